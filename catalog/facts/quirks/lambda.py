"""What Lambda refuses, and how its instances end."""

import re
from collections.abc import Iterator

from catalog.facts.account_keys import ways_with_key
from catalog.facts.needs import Limits, Needs, Obstacle, no_access, unsupported
from catalog.schema import Offer

ways_to_end = ways_with_key


def cloud_obstacles(needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    for key, value in needs.labels.items():
        if not re.fullmatch(r"[a-z][a-z0-9:-]{1,54}", key) or len(value) > 128:
            yield unsupported(
                f"Lambda refuses the label {key!r}: a key is 2 to 55 lower-case letters, "
                "digits, '-' and ':', starting with a letter, and a value up to 128 characters",
                "labels",
            )


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    if not offer.region:
        yield no_access("a Lambda type that was sold out has no region; refresh the prices")
