"""The cheapest way along one path of tasks within a deadline, by dynamic programming.

A front holds, for each amount of time, the least that the tasks on one side of a task can cost.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optimizer.solvers.problem import Choice, Floats, Indices

_MOST_TIMES = 128  # in a front; beyond that, times that are close count as one


class Leg(NamedTuple):
    """A task on the path, with its options as parallel arrays."""

    cost: Floats  # infinite for an option that may not be used
    hours: Floats
    place: Indices
    before: float  # the hours that must pass before it starts, whatever this path does
    after: float  # likewise, after it ends


class Link(NamedTuple):
    """The edge between two legs. Other paths may cross it too, and pay the rest of its cost."""

    cost: Floats  # of a move, by the kinds of the two places
    hours: float
    share: float
    forfeits: Floats | None  # of a stay, by the option of the earlier leg


class _Front(NamedTuple):
    times: Floats  # in rising order
    costs: Floats  # by time, and by the option of the leg that it faces; falling with time


class Route:
    """A path, to be finished within `limit` hours."""

    def __init__(
        self, legs: Sequence[Leg], links: Sequence[Link], kind_of: Indices, limit: float
    ) -> None:
        self.legs, self.links, self.kind_of, self.limit = legs, links, kind_of, limit

    def floors(self) -> list[Floats]:
        """For each leg and option, a cost that the path cannot beat with it.

        It is exact unless a front has too many times, and infinite if the option cannot serve.
        """
        earlier = self._fronts(forward=True, hopeful=True)
        later = self._fronts(forward=False, hopeful=True)
        return [
            leg.cost
            + (front.costs + self._rest(rest, front.times[:, None] + leg.hours)).min(axis=0)
            for leg, front, rest in zip(self.legs, earlier, later, strict=True)
        ]

    def cheapest(self) -> Choice | None:
        """An option for each leg, or None if none were found that end in time."""
        choice: Choice = []
        finish = 0.0
        for step, rest in enumerate(self._fronts(forward=False, hopeful=False)):
            leg = self.legs[step]
            arrival, ready = np.zeros(len(leg.cost)), np.full(len(leg.cost), finish)
            if step:
                arrival, moving = self._transfer(step - 1, choice[-1])
                ready += moving
            finishes = np.maximum(ready, leg.before) + leg.hours
            costs = arrival + leg.cost + self._rest(rest, finishes)
            choice.append(int(np.argmin(costs)))
            if costs[choice[-1]] == np.inf:
                return None
            finish = float(finishes[choice[-1]])
        return choice

    def _transfer(self, step: int, pick: int) -> tuple[Floats, Floats]:
        """The cost and hours from one option of a leg to each option of the next."""
        link, place = self.links[step], self.legs[step].place[pick]
        targets = self.legs[step + 1].place
        moves = targets != place
        of_move = link.cost[self.kind_of[place], self.kind_of[targets]]
        of_stay = 0.0 if link.forfeits is None else link.forfeits[pick]
        return link.share * np.where(moves, of_move, of_stay), moves * link.hours

    def _rest(self, rest: _Front, finishes: Floats) -> Floats:
        """What the later legs cost if each option finishes then."""
        rows = np.searchsorted(rest.times, self.limit - finishes, side="right") - 1
        return np.where(rows >= 0, rest.costs[rows, np.arange(rest.costs.shape[1])], np.inf)

    def _fronts(self, *, forward: bool, hopeful: bool) -> list[_Front]:
        """For each leg, the front of the legs before it, or of those after it."""
        legs, links = self.legs, self.links
        if not forward:
            legs = [leg._replace(before=leg.after, after=leg.before) for leg in reversed(legs)]
            links = [link._replace(cost=link.cost.T) for link in reversed(links)]
        fronts = [_Front(np.array([legs[0].before]), np.zeros((1, len(legs[0].cost))))]
        for (leg, following), link in zip(pairwise(legs), links, strict=True):
            fronts.append(_thinned(self._step(fronts[-1], leg, link, following, forward), hopeful))
        return fronts if forward else fronts[::-1]

    def _step(self, front: _Front, leg: Leg, link: Link, following: Leg, forward: bool) -> _Front:
        """Take in one more leg, and the link beyond it."""
        rows, picks = np.nonzero(_falls(front.costs))
        finishes = front.times[rows] + leg.hours[picks]
        costs = front.costs[rows, picks] + leg.cost[picks]
        is_usable = (finishes + leg.after <= self.limit) & (costs < np.inf)
        if not is_usable.any():
            return _Front(np.zeros(1), np.full((1, len(following.cost)), np.inf))
        times, when = np.unique(finishes[is_usable], return_inverse=True)
        picks, costs = picks[is_usable], costs[is_usable]
        places = leg.place[picks]

        forfeits = None if link.forfeits is None else link.share * link.forfeits
        staying = costs + forfeits[picks] if forward and forfeits is not None else costs
        stayed = _least_by(when, places, staying, len(self.kind_of))[:, following.place]
        if not forward and forfeits is not None:
            stayed += forfeits

        by_kind = np.minimum.accumulate(
            _least_by(when, self.kind_of[places], costs, len(link.cost))
        )
        rows, kinds = np.nonzero(_falls(by_kind))
        firsts = np.flatnonzero(np.diff(rows, prepend=-1))
        moves = by_kind[rows, kinds][:, None] + link.share * link.cost[kinds]
        moved = np.minimum.reduceat(moves, firsts)[:, self.kind_of[following.place]]

        ready = np.concatenate([times, times[rows[firsts]] + link.hours])
        return _front_of(np.maximum(ready, following.before), np.concatenate([stayed, moved]))


def _falls(costs: Floats) -> NDArray[np.bool_]:
    """Where a cost is lower than at any earlier time."""
    falls = np.empty(costs.shape, np.bool_)
    falls[0] = costs[0] < np.inf
    falls[1:] = costs[1:] < costs[:-1]
    return falls


def _least_by(rows: Indices, columns: Indices, costs: Floats, width: int) -> Floats:
    least = np.full((int(rows.max()) + 1) * width, np.inf)
    np.minimum.at(least, rows * width + columns, costs)
    return least.reshape(-1, width)


def _front_of(times: Floats, costs: Floats) -> _Front:
    """Each time once, in order, and only if it makes some option cheaper."""
    order = np.argsort(times, kind="stable")
    times, costs = times[order], np.minimum.accumulate(costs[order])
    is_last_of_its_time = np.append(times[1:] != times[:-1], True)
    times, costs = times[is_last_of_its_time], costs[is_last_of_its_time]
    is_useful = _falls(costs).any(axis=1)
    return _Front(times[is_useful], costs[is_useful])


def _thinned(front: _Front, hopeful: bool) -> _Front:
    """A front of bounded size. A `hopeful` one gives a lower bound, and any other can be met."""
    count = len(front.times)
    if count <= _MOST_TIMES:
        return front
    kept = np.linspace(0, count - 1, _MOST_TIMES).astype(np.intp)
    earliest = np.append(0, kept[:-1] + 1)
    return _Front(front.times[earliest if hopeful else kept], front.costs[kept])
