"""What brings a price up to date."""

from catalog.facts import registry
from catalog.schema import Offer

OWN_RATES_ADVICE = "give today's as `prices.rates` in config.yaml"


def is_from_dated_list(offer: Offer) -> bool:
    """Whether the price is from a list that ships with Offerbook, and that no refresh renews."""
    if not offer.source or offer.cloud in registry.RESERVED_NAMES:
        return False
    from catalog.facts.providers import facts_of  # slow to load, and most queries can do without

    return offer.source == facts_of(offer.cloud).dated_list_source


def import_command(cloud: str) -> str:
    """The command that brings a user's own price list up to date."""
    return f"offerbook import FILE --cloud {cloud} --observed-at DATE"
