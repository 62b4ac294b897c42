"""The table that ends a run: each figure against its target."""

from statistics import median
from typing import NamedTuple

HEADINGS = ("Work", "Offerbook", "Baseline", "Measured", "By the clock", "Target", "Met")


class Row(NamedTuple):
    work: str
    ours: str
    baseline: str
    measured: str
    by_the_clock: str
    target: str
    met: bool


def duration(seconds):
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _times(ratio):
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def _ratios(runs, others):
    """In CPU time and by the clock. Sides that took every turn together are compared turn by turn:
    if the machine's speed changes, their medians can come from different spells."""
    if len(runs) != len(others):
        return runs.cpu / others.cpu, runs.wall / others.wall
    turns = list(zip(runs, others, strict=True))
    return (
        median(one.cpu / other.cpu for one, other in turns),
        median(one.wall / other.wall for one, other in turns),
    )


class Table(list[Row]):
    """Verdicts go by CPU time, which other load on the machine changes least."""

    def faster(self, work, ours, name, theirs, *, at_least):
        ratio, by_clock = _ratios(theirs, ours)
        cells = f"{_times(ratio)} as fast", _times(by_clock), f"at least {at_least}x"
        self._compare(work, ours, name, theirs, *cells, ratio >= at_least)

    def within(self, work, ours, name, theirs, *, at_most):
        ratio, by_clock = _ratios(ours, theirs)
        cells = f"{_times(ratio)} as long", _times(by_clock), f"at most {at_most}x"
        self._compare(work, ours, name, theirs, *cells, ratio <= at_most)

    def _compare(self, work, ours, name, theirs, *rest):
        self.append(Row(work, duration(ours.cpu), f"{name}: {duration(theirs.cpu)}", *rest))

    def seconds(self, work, ours, *, under):
        cells = duration(ours.cpu), "", "", duration(ours.wall), f"under {under} s"
        self.append(Row(work, *cells, ours.cpu < under))

    def memory(self, work, ours, name=None, theirs=None, *, at_most):
        baseline = f"{name}: {theirs.mib:,.0f} MiB" if theirs else ""
        cells = f"{ours.mib:,.0f} MiB", baseline, "", "", f"at most {at_most:,} MiB"
        self.append(Row(f"{work}: peak memory", *cells, ours.mib <= at_most))

    def markdown(self):
        lines = [HEADINGS, *((*row[:-1], "yes" if row.met else "MISSED") for row in self)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
