"""An ensemble of decision trees as flat arrays. No `Forest` can make a kernel loop or read out of bounds."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ..errors import RequestError

LEAF = -1  # in `split_input`
ALL_CLASSES = -1  # in `tree_class`
MAX_INPUTS = 1 << 10
MAX_CLASSES = 256
MAX_TREES = 1 << 16
MAX_TREE_NODES = 1 << 21
MAX_NODES = 1 << 25
MAX_LEAF_VALUES = 1 << 27
MAX_DEPTH = 1 << 10
MAX_TOTAL_DEPTH = 1 << 17  # the trees' depths added up, which bounds the work for one point
MAX_SCORE = 1e30  # of a leaf or a base, so that no sum overflows float32
NODE_BYTES = 8  # on an engine

ARRAY_TYPES: dict[str, np.dtype] = {
    "base": np.dtype("<f8"),
    "tree_start": np.dtype("<i4"),
    "tree_class": np.dtype("<i4"),
    "split_input": np.dtype("<i4"),
    "threshold": np.dtype("<f4"),
    "child": np.dtype("<i4"),
    "leaves": np.dtype("<f4"),
    "missing_left": np.dtype("u1"),
}


class Link(IntEnum):
    """How the classes' scores become probabilities."""

    IDENTITY = 0  # they are probabilities already
    SOFTMAX = 1
    SIGMOID = 2  # each class against the rest


@dataclass(frozen=True, eq=False, repr=False)
class Forest:
    """A class's score is its base plus what the trees' leaves give it.

    A row goes from a split to `child` if its input is at most the threshold, and else to the node after that one.
    The arrays are copied, and cannot be changed.
    """

    inputs: int
    classes: int
    link: Link
    base: np.ndarray  # by class
    tree_start: np.ndarray  # each tree's root, and the number of nodes
    tree_class: np.ndarray  # the class that each tree scores; or ALL_CLASSES for every tree
    split_input: np.ndarray  # by node, as are the next three
    threshold: np.ndarray
    missing_left: np.ndarray  # 1 where NaN goes to `child`
    child: np.ndarray  # of a leaf: its row of `leaves`
    leaves: np.ndarray  # one column, or one for each class

    def __post_init__(self) -> None:
        for name, dtype in ARRAY_TYPES.items():
            given, dimensions = getattr(self, name), 2 if name == "leaves" else 1
            _require(
                isinstance(given, np.ndarray) and given.dtype == dtype and given.ndim == dimensions,
                f"{name} is not a {dimensions}-D array of {dtype.name}",
            )
            own = given.copy()
            own.flags.writeable = False
            object.__setattr__(self, name, own)
        self._check_sizes()
        self._check_values()
        self._check_branches()
        _limit("levels in all its trees", int(self.depths().sum()), 0, MAX_TOTAL_DEPTH)

    def __repr__(self) -> str:
        return f"Forest({self.trees:,} trees, {self.nodes:,} nodes, {self.inputs} inputs, {self.classes} classes)"

    @property
    def trees(self) -> int:
        return len(self.tree_class)

    @property
    def nodes(self) -> int:
        return len(self.child)

    @property
    def has_vector_leaves(self) -> bool:
        return self.leaves.shape[1] > 1

    @property
    def engine_bytes(self) -> int:
        """What it takes of a session's memory, from its first prediction on."""
        tables = self.base.nbytes + self.tree_start.nbytes + self.tree_class.itemsize * (self.classes + 1)
        return NODE_BYTES * self.nodes + self.leaves.nbytes * self.has_vector_leaves + tables

    def depths(self) -> np.ndarray:
        """For each tree, the most splits that a row can pass."""
        depths = np.zeros(self.trees, np.int32)
        level, trees = self.tree_start[:-1], np.arange(self.trees)
        for depth in range(1, MAX_DEPTH + 2):
            splits = self.split_input[level] != LEAF
            left, trees = self.child[level[splits]], trees[splits]
            if not len(left):
                return depths
            depths[trees] = depth
            level, trees = np.concatenate([left, left + 1]), np.concatenate([trees, trees])
        raise RequestError(f"The forest has a tree that is more than {MAX_DEPTH:,} levels deep.")

    def _check_sizes(self) -> None:
        _require(type(self.inputs) is int and type(self.classes) is int, "inputs and classes are not whole numbers")
        _require(isinstance(self.link, Link), "its link is unknown")
        _limit("inputs", self.inputs, 1, MAX_INPUTS)
        _limit("classes", self.classes, 2, MAX_CLASSES)
        _limit("trees", self.trees, 1, MAX_TREES)
        _limit("nodes", self.nodes, 1, MAX_NODES)
        _limit("leaf values", self.leaves.size, 1, MAX_LEAF_VALUES)
        _require(
            len(self.split_input) == len(self.threshold) == len(self.missing_left) == self.nodes
            and len(self.tree_start) == self.trees + 1
            and len(self.base) == self.classes
            and self.leaves.shape[1] in (1, self.classes),
            "its arrays differ in length",
        )
        sizes = np.diff(self.tree_start.astype(np.int64))
        _require(
            self.tree_start[0] == 0 and self.tree_start[-1] == self.nodes and sizes.min() > 0,
            "its trees do not follow one another",
        )
        _limit("nodes in one tree", int(sizes.max()), 1, MAX_TREE_NODES)

    def _check_values(self) -> None:
        scored = (ALL_CLASSES, ALL_CLASSES) if self.has_vector_leaves else (0, self.classes - 1)
        _require(_within(self.tree_class, *scored), "a tree scores a class that does not exist")
        _require(_within(self.split_input, LEAF, self.inputs - 1), "a split reads an input that does not exist")
        _require(_within(self.missing_left, 0, 1), "a split sends NaN to neither side")
        _require(not np.isnan(self.threshold).any(), "a threshold is NaN")
        for scores in (self.leaves, self.base):
            _require(_within(scores, -MAX_SCORE, MAX_SCORE), "a score is absurd or not finite")

    def _check_branches(self) -> None:
        is_leaf = self.split_input == LEAF
        _require(_within(self.child[is_leaf], 0, len(self.leaves) - 1), "a leaf has no values")
        splits = np.flatnonzero(~is_leaf)
        left, ends = self.child[splits], np.repeat(self.tree_start[1:], np.diff(self.tree_start))[splits]
        _require(bool(((splits < left) & (left < ends - 1)).all()), "a child is before its parent or outside its tree")
        reached = np.zeros(self.nodes, bool)
        reached[self.tree_start[:-1]] = reached[left] = reached[left + 1] = True
        _require(reached.all() and self.trees + 2 * len(left) == self.nodes, "a node has no parent, or several")


def _within(values: np.ndarray, low: float, high: float) -> bool:
    return not values.size or bool(np.isfinite(values).all() and low <= values.min() and values.max() <= high)


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise RequestError(f"The forest is not valid: {fault}.")


def _limit(what: str, count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        raise RequestError(f"The forest has {count:,} {what}, and may have {least:,} to {most:,}.")
