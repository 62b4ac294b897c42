"""The warning that some of the prices shown are old or undated."""

from collections.abc import Collection, Iterable

from catalog.errors import OfferbookError
from catalog.facts.updating import OWN_RATES_ADVICE, import_command, is_from_dated_list
from catalog.paths import resolve_home
from catalog.query.search import is_own_list
from catalog.schema import STALE_AFTER_DAYS, Offer
from offerbook.output import price_age_text, say

_CLOUDS_NAMED = 4


def warn_if_stale(offers: Iterable[Offer]) -> None:
    """Say which clouds' prices are old or undated, and how to get newer ones."""
    # Offers that were fetched together are alike in age, so one of them is enough.
    examples = {(offer.cloud, offer.source, offer.observed_at): offer for offer in offers}
    old: dict[str, Offer] = {}
    undated: dict[str, Offer] = {}
    for offer in sorted(examples.values(), key=_cloud_then_age):
        if offer.undated:
            undated[offer.cloud] = offer
        elif offer.stale:
            old[offer.cloud] = offer  # the oldest comes last, and stays
    for cloud in [cloud for cloud, offer in old.items() if is_from_dated_list(offer)]:
        age = price_age_text(old.pop(cloud))
        say(f"The {cloud} prices are up to {age} old, and it has no price API: {OWN_RATES_ADVICE}")
    if old:
        ages = [f"{cloud} {price_age_text(old[cloud])}" for cloud in _to_name(old)]
        say(
            f"Some prices are over {STALE_AFTER_DAYS} days old ({_and_the_rest(ages, old)}). "
            f"Update them with: {_update_commands(old.values())}"
        )
    if undated:
        clouds = _and_the_rest(_to_name(undated), undated)
        say(
            f"Some prices are undated, and may be of any age ({clouds}). "
            f"Update them with: {_update_commands(undated.values())}"
        )


def _cloud_then_age(offer: Offer) -> tuple[str, float]:
    return offer.cloud, offer.age_days or 0


def _to_name(clouds: Collection[str]) -> list[str]:
    """All of a few clouds. Of many, the first few, and before them those that the user has."""
    if len(clouds) <= _CLOUDS_NAMED:
        return list(clouds)
    from catalog.facts.in_use import looks_set_up  # reading the facts is slow

    with_settings = _clouds_with_settings()
    ranked = sorted(clouds, key=lambda cloud: not looks_set_up(cloud, with_settings))
    return ranked[:_CLOUDS_NAMED]


def _clouds_with_settings() -> Collection[str]:
    if not (resolve_home() / "config.yaml").exists():
        return ()
    from catalog.config import load_config  # slow to import

    try:
        config = load_config()
    except OfferbookError:  # a query needs no settings, so their mistakes must not fail it
        return ()
    return config.clouds.keys() - config.disabled_clouds


def _and_the_rest(named: list[str], clouds: Collection[str]) -> str:
    rest = len(clouds) - len(named)
    return ", ".join(named) + (f", and {rest} more" if rest else "")


def _update_commands(offers: Iterable[Offer]) -> str:
    """Return the commands that update the prices of these offers' clouds."""
    refreshed_clouds, commands = [], []
    for offer in offers:
        if is_own_list(offer):
            commands.append(import_command(offer.cloud))
        else:
            refreshed_clouds.append(offer.cloud)
    if len(refreshed_clouds) > _CLOUDS_NAMED:
        from catalog.facts.providers import facts_of  # slow to load

        closed = [cloud for cloud in refreshed_clouds if facts_of(cloud).needs_contract]
        by_name = [f"offerbook refresh {' '.join(closed)}"] if closed else []
        commands = ["offerbook refresh", *by_name, *commands]
    elif refreshed_clouds:
        commands.insert(0, f"offerbook refresh {' '.join(refreshed_clouds)}")
    return "; ".join(commands)
