"""The rules that hold for a built-in provider whose module does not say otherwise."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from catalog.facts import registry
from catalog.facts.account_keys import names_ending_key
from catalog.facts.fabrics import imported_fabric
from catalog.facts.needs import Limits, Needs, Obstacle
from catalog.schema import Offer

if TYPE_CHECKING:
    from catalog.config import Config

OfferRule = Callable[[Offer, Needs, Limits], Iterator[Obstacle]]


def limits(cloud: str, config: "Config") -> Limits:
    from catalog.config.clouds import settings_model
    from catalog.config.ending_key import EndingKeySettings

    model = settings_model(cloud)
    takes_key = model is not None and issubclass(model, EndingKeySettings)
    return Limits(has_ending_rights=takes_key and names_ending_key(config, cloud))


def without_fabric(cloud: str, own_rule: OfferRule | None) -> OfferRule | None:
    """The provider's own rule, after the refusal of a fabric that its driver would leave unused."""
    if not any(provider.name == cloud and provider.driver for provider in registry.PROVIDERS):
        return own_rule

    def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
        yield from imported_fabric(offer, needs)
        if own_rule:
            yield from own_rule(offer, needs, limits)

    return offer_obstacles
