"""Finding the user's price rules that cover nothing: a typo would leave list prices in force."""

from collections.abc import Iterator

from catalog.config import Prices, Selector
from catalog.errors import did_you_mean
from catalog.query.engine import Engine
from catalog.query.search import known_clouds

_FIELDS = ("region", "zone", "instance_type", "family", "accelerator")


def idle_rules(engine: Engine, prices: Prices) -> Iterator[str]:
    """A warning for each name in a rule that no offer has."""
    known = known_clouds(engine) if any(rules for _, rules in prices) else set()
    for section, rules in prices:
        for rule in rules:
            start = f"a rule under prices.{section} has no effect: no offer has the"
            if rule.cloud not in known and (hint := did_you_mean(rule.cloud, known, 1)):
                yield f"{start} cloud {rule.cloud!r}.{hint}"
            if rule.cloud not in engine.snapshots or not isinstance(rule, Selector):
                continue
            for field in _FIELDS:
                value = getattr(rule, field)
                if value is None:
                    continue
                column = "instance_type" if field == "family" else field
                offered = _offered(engine, rule.cloud, column)
                if column == "instance_type":
                    offered = [*offered, *_made_to_order(rule.cloud, value)]
                if rule.unmatched(field, offered):
                    hint = did_you_mean(value, offered, 1) if field != "family" else ""
                    yield f"{start} {field} {value!r} on {rule.cloud}.{hint}"


def _offered(engine: Engine, cloud: str, column: str) -> list[str]:
    def read() -> list[str]:
        rows = engine.rows(f"SELECT DISTINCT {column} FROM ({engine.scan([cloud])})")
        return [name for (name,) in rows if name]

    return engine.kept(f"distinct {column} of {cloud}", read, at_once=True) or []


def _made_to_order(cloud: str, pattern: str) -> list[str]:
    # Imported here because it is slow, and most plans have no such rule.
    from catalog.sizing.names import names_made_like

    return list(names_made_like(cloud, pattern))
