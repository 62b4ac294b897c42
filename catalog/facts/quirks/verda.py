"""What Verda refuses, and how its instances end."""

import re
from collections.abc import Iterator

from catalog.facts.account_keys import ways_with_key
from catalog.facts.needs import Limits, Needs, Obstacle, impossible, unsupported
from catalog.schema import Offer

# https://github.com/verda-cloud/verdacloud-sdk-go/blob/main/pkg/verda/tags_types.go
MOST_TAGS, _LONGEST_KEY, _LONGEST_VALUE = 10, 63, 127
_MOST_LABELS = MOST_TAGS - 3  # beside the cluster's id and name, and the node's rank
_LEAST_DISK_GB = 50  # the size of its images
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

ways_to_end = ways_with_key


def cloud_obstacles(needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    if needs.disk_gb < _LEAST_DISK_GB:
        yield impossible(f"on verda, `disk_size` is at least {_LEAST_DISK_GB} GB", "disk_size")
    # Verda would take a volume's id, boot from that volume, and delete it with the machine.
    if needs.image_id and _UUID.fullmatch(needs.image_id):
        reason = "on verda, `image_id` is an image's name, such as 24.04.cuda12.9.docker"
        yield unsupported(reason, "image_id")
    if len(needs.labels) > _MOST_LABELS:
        yield unsupported(f"Verda takes at most {_MOST_LABELS} `labels`", "labels")
    for key, value in needs.labels.items():
        if len(key) > _LONGEST_KEY or len(value) > _LONGEST_VALUE:
            yield unsupported(
                f"Verda refuses the label {key[:80]!r}: a key is up to {_LONGEST_KEY} characters, "
                f"and a value up to {_LONGEST_VALUE}",
                "labels",
            )


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    if offer.launch_data.get("needs_image") and not needs.image_id:
        yield unsupported(f"{offer.instance_type} takes no usual image of Verda's; set `image_id`")


def remarks(offer: Offer) -> Iterator[str]:
    if not offer.region:
        yield (
            "this Verda price names no location: a launch takes the cheapest that has stock, at "
            "its price then. With credentials, `offerbook refresh verda` lists each location"
        )
