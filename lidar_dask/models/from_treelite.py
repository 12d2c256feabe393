"""Turns a fitted classifier into a `Forest`, by way of Treelite. Only this conversion needs Treelite."""

from typing import Any, NamedTuple

import numpy as np

from ..errors import RequestError
from .forest import ALL_CLASSES, ARRAY_TYPES, LEAF, Forest, Link
from .libraries import not_a_classifier, treelite_model

# Treelite's numbers for tasks, kinds of node and comparisons.
BINARY, MULTICLASS = 0, 2
LEAF_NODE, CATEGORICAL_NODE = 0, 2
LESS, AT_MOST, GREATER, AT_LEAST = 2, 3, 4, 5

LINKS = {
    (BINARY, "sigmoid"): Link.SOFTMAX,  # with a score of 0 for the first class
    (BINARY, "identity"): Link.IDENTITY,
    (MULTICLASS, "softmax"): Link.SOFTMAX,
    (MULTICLASS, "multiclass_ova"): Link.SIGMOID,
    (MULTICLASS, "identity_multiclass"): Link.IDENTITY,
    (MULTICLASS, "identity"): Link.IDENTITY,
}
SCALED_BY_ALPHA = ("sigmoid", "multiclass_ova")


class Tree(NamedTuple):
    """As in `Forest`, but numbered from its own first node and leaf."""

    split_input: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    child: np.ndarray
    leaves: np.ndarray


def forest_of(estimator: Any) -> Forest:
    """The forest whose probabilities are the estimator's. Class number i is the estimator's i-th class."""
    model = treelite_model(estimator)
    field = model.get_header_accessor().get_field
    link = _link(field, type(estimator).__name__)
    if not model.num_tree:
        raise RequestError(f"This {type(estimator).__name__} has no trees. Fit it first.")
    width = int(field("leaf_vector_shape")[1])
    trees = [_tree(model.get_tree_accessor(number).get_field, width) for number in range(model.num_tree)]
    arrays = _joined(trees) | {"base": field("base_scores").astype(float), "tree_class": field("class_id").copy()}

    if field("average_tree_output")[0]:
        _, group, sizes = np.unique(arrays["tree_class"], return_inverse=True, return_counts=True)
        arrays["leaves"] /= np.repeat(sizes[group], [len(tree.leaves) for tree in trees])[:, None]
    if field("postprocessor") in SCALED_BY_ALPHA:
        for name in ("leaves", "base"):
            arrays[name] *= field("sigmoid_alpha")[0]
    if field("task_type")[0] == BINARY:
        arrays |= _as_two_classes(arrays["leaves"], arrays["base"][0], len(trees), link)
    with np.errstate(over="ignore"):  # Forest refuses what overflows
        typed = {name: array.astype(ARRAY_TYPES[name]) for name, array in arrays.items()}
    return Forest(model.num_feature, len(typed["base"]), link, **typed)


def _link(field: Any, name: str) -> Link:
    task, postprocessor = int(field("task_type")[0]), field("postprocessor")
    if task not in (BINARY, MULTICLASS):
        raise not_a_classifier(name)
    if field("num_target")[0] != 1:
        raise RequestError(f"This {name} predicts several targets. Fit it to one column of classes.")
    link = LINKS.get((task, postprocessor))
    if link is None or (link is Link.IDENTITY and not field("average_tree_output")[0]):
        raise RequestError(f"This {name} gives no probabilities. Fit it with a logistic or softmax objective.")
    return link


def _as_two_classes(leaves: np.ndarray, base: float, trees: int, link: Link) -> dict[str, np.ndarray]:
    """A binary model scores only the second class."""
    if link is Link.SOFTMAX:
        return {"base": np.array([0, base]), "tree_class": np.ones(trees)}
    return {
        "base": np.array([1 - base, base]),
        "tree_class": np.full(trees, ALL_CLASSES),
        "leaves": np.hstack([-leaves, leaves]),
    }


def _joined(trees: list[Tree]) -> dict[str, np.ndarray]:
    arrays = {name: np.concatenate(parts) for name, parts in zip(Tree._fields, zip(*trees, strict=True), strict=True)}
    sizes = [len(tree.child) for tree in trees]
    starts, leaf_starts = np.cumsum([0, *sizes]), np.cumsum([0, *(len(tree.leaves) for tree in trees)])
    is_leaf = arrays["split_input"] == LEAF
    arrays["child"] += np.where(is_leaf, np.repeat(leaf_starts[:-1], sizes), np.repeat(starts[:-1], sizes))
    return arrays | {"tree_start": starts}


def _tree(field: Any, width: int) -> Tree:
    """Renumbers the nodes level by level, which puts siblings side by side and leaves out pruned nodes."""
    kinds, comparison = field("node_type"), field("cmp")
    swapped = (comparison == GREATER) | (comparison == AT_LEAST)
    children = np.column_stack([field("cleft"), field("cright")])
    children[swapped] = children[swapped, ::-1]
    order = _by_level(children, kinds != LEAF_NODE)
    is_split, comparison = kinds[order] != LEAF_NODE, comparison[order]
    if (kinds[order] == CATEGORICAL_NODE).any() or (comparison[is_split] < LESS).any():
        raise RequestError("The classifier has categorical splits. Fit it with every input as a number.")

    leaves = order[~is_split]
    if width == 1:
        values = field("leaf_value")[leaves, None]
    else:
        values = field("leaf_vector")[field("leaf_vector_begin")[leaves, None].astype(np.int64) + np.arange(width)]
    threshold = _greatest_float32(field("threshold")[order], below=(comparison == LESS) | (comparison == AT_LEAST))
    return Tree(
        np.where(is_split, field("split_index")[order], LEAF),
        np.where(is_split, threshold, 0),
        is_split & (field("default_left").astype(bool) ^ swapped)[order],
        np.where(is_split, 2 * np.cumsum(is_split), np.cumsum(~is_split)) - 1,
        values.astype(float),
    )


def _by_level(children: np.ndarray, is_split: np.ndarray) -> np.ndarray:
    levels, seen = [np.zeros(1, np.int32)], 0
    while len(level := levels[-1]):
        seen += len(level)
        if seen > len(children) or level.min() < 0 or level.max() >= len(children):
            raise RequestError("The classifier has a tree whose branches loop or lead nowhere. Fit it again.")
        levels.append(children[level[is_split[level]]].ravel())
    return np.concatenate(levels)


def _greatest_float32(limits: np.ndarray, below: np.ndarray) -> np.ndarray:
    """The greatest float32 that is at most each limit, or below it. `<=` with that decides as the library does."""
    with np.errstate(over="ignore"):
        nearest = limits.astype(np.float32)
        too_high = (nearest > limits) | (below & (nearest == limits))
        return np.where(too_high, np.nextafter(nearest, np.float32(-np.inf)), nearest)
