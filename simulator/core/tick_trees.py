"""What a thread knows of other clusters: a tree, by cluster, of each agent's latest tick.

A counter that every CTA adds to hands the next one the past of all the others. Trees never change
and share their branches, so joining two costs only as much as they differ, and such a launch takes
linear time.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from tiletwin.reference.base.element_types import Array

_SHIFTS = (15, 10, 5, 0)  # each level of the tree takes five bits of a cluster's serial
_NO_TICKS: Array = np.zeros(0, np.int32)


class TickTree:
    """The branches of the lowest level are arrays, with a tick for each agent of a cluster.

    >>> tree = TickTree.of(3, np.array([5, 0])).join(TickTree.of(70, np.array([9])))
    >>> tree[3].tolist(), tree[70].tolist(), tree[4].tolist()
    ([5, 0], [9], [])
    """

    __slots__ = ("_branches",)

    def __init__(self, branches: dict[int, Any]) -> None:
        self._branches = branches

    @staticmethod
    def of(cluster: int, ticks: Array) -> "TickTree":
        if not np.count_nonzero(ticks):
            return NO_CLUSTERS
        node: Any = ticks.copy()
        for shift in reversed(_SHIFTS):
            node = TickTree({cluster >> shift: node})
        tree: TickTree = node
        return tree

    def __getitem__(self, cluster: int) -> Array:
        node: Any = self
        for shift in _SHIFTS:
            if (node := node._branches.get(cluster >> shift)) is None:
                return _NO_TICKS
        ticks: Array = node
        return ticks

    def join(self, other: "TickTree") -> "TickTree":
        """The later tick of each agent. It is one of the two trees, if that holds the other."""
        if other is self or other is NO_CLUSTERS:
            return self
        return other if self is NO_CLUSTERS else _joined(self, other)


NO_CLUSTERS = TickTree({})


@lru_cache(maxsize=1024)  # the CTAs that leave a grid barrier all make the same joins
def _joined(one: TickTree, other: TickTree) -> TickTree:
    branches = one._branches.copy()
    one_holds = other_holds = True
    for key, theirs in other._branches.items():
        if (ours := branches.get(key)) is theirs:
            continue
        if ours is None:
            both = theirs
        else:
            both = _joined(ours, theirs) if isinstance(ours, TickTree) else _later(ours, theirs)
        branches[key] = both
        one_holds &= both is ours
        other_holds &= both is theirs
    if other_holds and len(branches) == len(other._branches):
        return other
    return one if one_holds else TickTree(branches)


def _later(one: Array, other: Array) -> Array:
    long, short = (one, other) if len(one) > len(other) else (other, one)
    both = long.copy()
    np.maximum(both[: len(short)], short, out=both[: len(short)])
    raw = both.tobytes()
    return next((ticks for ticks in (other, one) if ticks.tobytes() == raw), both)
