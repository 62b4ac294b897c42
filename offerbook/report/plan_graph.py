"""A plan's tasks as an SVG graph that runs downwards, so that any size scrolls one way."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from rich.cells import chop_cells

from offerbook.plan_bill import Bill
from offerbook.plan_text import machine_text
from offerbook.report.markup import Html, duration_text, tag
from optimizer import Plan, TaskPlan

_WIDTH = 208
_LINE_HEIGHT, _PADDING = 18, 12
_GAP_X, _GAP_Y = 16, 40
_MARGIN = 16  # room for the links that bend around a task
_PER_ROW = 5
_LETTERS = 26  # as many as fit across a box
_MANY_LINKS = 200


class Point(NamedTuple):
    x: int
    y: int


class _Frame(NamedTuple):
    """Where a task's box is."""

    x: int
    y: int
    height: int


class _Label(NamedTuple):
    """A box's lines of text. They wrap, since any cut could make two names read alike."""

    name: list[str]
    details: list[str]

    @property
    def height(self) -> int:
        return _PADDING + _LINE_HEIGHT * (len(self.name) + len(self.details))


def task_graph(plan: Plan, bill_of: Mapping[str, Bill]) -> Html:
    rows = _rows(plan)
    columns = max(map(len, rows))
    labels = {task.name: _label(task, bill_of[task.name]) for task in plan.tasks}
    frames = _frames(rows, columns, labels)
    links, boxes = [], []
    for position, task in enumerate(plan.tasks):
        frame = frames[task.name]
        boxes.append(_box(position, task, frame, labels[task.name]))
        if task.task.after:
            paths = [_link(frames[earlier], frame) for earlier in dict.fromkeys(task.task.after)]
            links.append(tag("path", id=f"into-{position}", d="".join(paths)))
    is_crowded = sum(len(task.task.after) for task in plan.tasks) > _MANY_LINKS
    return tag(
        "svg",
        tag("g", *links, class_="links crowded" if is_crowded else "links"),
        *boxes,
        width=2 * _MARGIN + columns * (_WIDTH + _GAP_X) - _GAP_X,
        height=4 + max(frame.y + frame.height for frame in frames.values()),
    )


def _label(task: TaskPlan, bill: Bill) -> _Label:
    cost = "cost unknown" if bill.text == "unknown" else bill.dollar_text
    region = task.offer._replace(zone=None).place
    details = (region, f"{cost}, {duration_text(task.hours)}")
    return _Label(
        name=chop_cells(task.name, _LETTERS),
        details=[line for text in details for line in chop_cells(text, _LETTERS)],
    )


def _rows(plan: Plan) -> list[list[str]]:
    """Put each task below all that it waits for, and near them. A wide stage takes several rows."""
    depth: dict[str, int] = {}
    stages: dict[int, list[TaskPlan]] = defaultdict(list)
    for task in plan.tasks:
        depth[task.name] = max((depth[earlier] + 1 for earlier in task.task.after), default=0)
        stages[depth[task.name]].append(task)

    position_in_stage: dict[str, int] = {}

    def middle_of_earlier_tasks(task: TaskPlan) -> float:
        return fmean([position_in_stage[earlier] for earlier in task.task.after] or [0])

    rows = []
    for _, stage in sorted(stages.items()):
        names = [task.name for task in sorted(stage, key=middle_of_earlier_tasks)]
        for position, name in enumerate(names):
            position_in_stage[name] = position
        for start in range(0, len(names), _PER_ROW):
            rows.append(names[start : start + _PER_ROW])
    return rows


def _frames(rows: list[list[str]], columns: int, labels: Mapping[str, _Label]) -> dict[str, _Frame]:
    """Place each task's box, with each row centred and as high as its longest label."""
    frames = {}
    top = 4
    for row in rows:
        height = max(labels[name].height for name in row)
        # Boxes keep to whole columns, which leaves clear lanes between them for the long links.
        first_column = (columns - len(row)) // 2
        for column, name in enumerate(row, first_column):
            frames[name] = _Frame(_MARGIN + column * (_WIDTH + _GAP_X), top, height)
        top += height + _GAP_Y
    return frames


def _link(source: _Frame, target: _Frame) -> str:
    """Return the SVG path from the foot of one box to the top of another."""
    start = Point(source.x + _WIDTH // 2, source.y + source.height)
    end = Point(target.x + _WIDTH // 2, target.y)
    bend_y = end.y - _GAP_Y // 2
    if end.y - start.y == _GAP_Y:
        return f"M{start.x} {start.y}C{start.x} {bend_y} {end.x} {start.y + 8} {end.x} {end.y}"
    # Drawn straight, it would pass behind other tasks and seem to come from them.
    lane_x = target.x - _GAP_X // 2
    return f"M{start.x} {start.y}V{start.y + 8}H{lane_x}V{bend_y + 4}H{end.x}V{end.y}"


def _box(position: int, task: TaskPlan, frame: _Frame, label: _Label) -> Html:
    lines = [(line, "name") for line in label.name] + [(line, "detail") for line in label.details]
    texts = [
        tag("text", line, x=frame.x + 10, y=frame.y + 20 + _LINE_HEIGHT * number, class_=kind)
        for number, (line, kind) in enumerate(lines)
    ]
    return tag(
        "a",
        tag("title", f"{task.name}: {machine_text(task)} in {task.offer.place}"),
        tag("rect", x=frame.x, y=frame.y, width=_WIDTH, height=frame.height, rx=6),
        *texts,
        href=f"#task-{position}",
        data_links=f"into-{position}",
    )
