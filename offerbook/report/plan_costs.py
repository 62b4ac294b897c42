"""The plan page's bars: where the money goes by task, and which cloud bills each item."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from offerbook.plan_bill import PARTS, Bill
from offerbook.report.markup import Html, counted, joined, tag

_TASK_BARS = 10
_TASKS_NAMED = 3


def by_task(bill: Bill) -> Html:
    """Return a bar for each of the most expensive tasks, and one for all the others."""
    bars = list(_largest_first(bill, "task").items())
    others = {name for name, _ in bars[_TASK_BARS:]}
    if len(others) > 1:
        rest = bill.where(lambda line: line.task in others)
        bars[_TASK_BARS:] = [(f"the other {len(others):,} tasks", rest)]
    full_width = _largest(own for _, own in bars)
    return joined(_bar(label, own, full_width) for label, own in bars)


def by_cloud(bill: Bill) -> Html:
    """Return a bar for each cloud, with the items that it bills beneath it."""
    clouds = _largest_first(bill, "cloud")
    full_width = _largest(clouds.values())
    rows = []
    for cloud, own in clouds.items():
        rows.append(_bar(cloud, own, full_width))
        rows += _item_rows(cloud, _largest_first(own, "name"))
    return joined(rows)


def _largest_first(bill: Bill, field: str) -> dict[str, Bill]:
    """Return a bill for each value of one field of the lines."""
    bills = bill.split(attrgetter(field))
    return dict(sorted(bills.items(), key=lambda entry: -entry[1].units))


def _largest(bills: Iterable[Bill]) -> int:
    return max(bill.units for bill in bills) or 1


def _bar(label: str, bill: Bill, full_width: int) -> Html:
    segments = []
    start = 0.0
    for name in PARTS:
        part = bill.part(name)
        width = 100 * max(part.units, 0) / full_width
        size = {"x": f"{start:.3f}%", "width": f"{width:.3f}%", "height": "100%"}
        segments.append(tag("rect", tag("title", f"{name} {part.text}"), class_=name, **size))
        start += width
    drawing = tag("svg", *segments, aria_hidden="true")
    return tag("li", tag("span", label), drawing, tag("b", bill.text), class_="bar")


def _item_rows(cloud: str, items: Mapping[str, Bill]) -> list[Html]:
    return [
        tag(
            "li",
            tag("span", f"{name} ", tag("small", f"for {_tasks_text(item)}")),
            tag("span", item.text, class_="number"),
            class_="item",
            data_cloud=cloud,
        )
        for name, item in items.items()
    ]


def _tasks_text(bill: Bill) -> str:
    names = list(dict.fromkeys(line.task for line in bill.lines))
    return ", ".join(names) if len(names) <= _TASKS_NAMED else counted(len(names), "task")
