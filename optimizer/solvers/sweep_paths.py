"""A sweep as paths that share only a few tasks, its hubs. With those placed, it falls apart."""

from collections import Counter, defaultdict
from typing import NamedTuple

from optimizer.solvers.problem import Edge, Problem

_LONGEST_PATH = 16  # in edges
_PATHS_OF_A_HUB = 4
_MOST_HUBS = 8


class Path(NamedTuple):
    tasks: list[int]
    edges: list[int]  # positions in `Problem.edges`


class Cover(NamedTuple):
    """Paths that between them hold every task, and every edge that bears on cost or time."""

    paths: list[Path]
    rows: list[dict[int, int]]  # for each task, the numbers of its paths, each with its rank
    edge_uses: Counter[int]  # how many paths cross each
    hubs: list[int]  # the tasks on many paths, those on the most first


def sweep_cover(problem: Problem, is_timed: bool) -> Cover | None:
    """None if the job is no sweep: its paths are long or entwined, or many tasks are hubs."""
    edges = {
        number: edge
        for number, edge in enumerate(problem.edges)
        if is_timed or edge.cost is not None
    }
    paths = _paths(edges, len(problem.options))
    # A deadline holds on every way through the job, so the paths must be most of those ways.
    if paths is None or (is_timed and _ways_through(problem) > 2 * len(paths)):
        return None
    rows: list[dict[int, int]] = [{} for _ in problem.options]
    for number, path in enumerate(paths):
        for task in path.tasks:
            rows[task][number] = len(rows[task])
    hubs = [task for task, of_task in enumerate(rows) if len(of_task) >= _PATHS_OF_A_HUB]
    if len(hubs) > _MOST_HUBS:
        return None
    hubs.sort(key=lambda hub: -len(rows[hub]))
    return Cover(paths, rows, Counter(edge for path in paths for edge in path.edges), hubs)


def _ways_through(problem: Problem) -> int:
    ways_to: list[int] = []
    for edges in problem.inbound:
        ways_to.append(sum(ways_to[edge.source] for edge in edges) or 1)
    followed = {edge.source for edge in problem.edges}
    return sum(ways for task, ways in enumerate(ways_to) if task not in followed)


def _paths(edges: dict[int, Edge], tasks: int) -> list[Path] | None:
    """Each goes from a task that waits for none to one that none waits for."""
    into: dict[int, list[int]] = defaultdict(list)
    out_of: dict[int, list[int]] = defaultdict(list)
    for number, edge in reversed(edges.items()):
        into[edge.target].append(number)
        out_of[edge.source].append(number)
    paths = [Path([task], []) for task in range(tasks) if not (into[task] or out_of[task])]
    covered: set[int] = set()
    for number in edges:
        if number in covered:
            continue
        crossed = [number]
        while (ways := into[edges[crossed[0]].source]) and len(crossed) <= _LONGEST_PATH:
            crossed.insert(0, _new_if_any(ways, covered))
        while (ways := out_of[edges[crossed[-1]].target]) and len(crossed) <= _LONGEST_PATH:
            crossed.append(_new_if_any(ways, covered))
        if len(crossed) > _LONGEST_PATH:
            return None
        covered.update(crossed)
        first = edges[crossed[0]].source
        paths.append(Path([first, *(edges[step].target for step in crossed)], crossed))
    return paths


def _new_if_any(ways: list[int], covered: set[int]) -> int:
    """One of the edges, if possible one on no path yet. It forgets those that it passes over."""
    while len(ways) > 1 and ways[-1] in covered:
        ways.pop()
    return ways[-1]
