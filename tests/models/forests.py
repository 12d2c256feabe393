"""Small seeded forests and their inputs, and predictions on an engine."""

import numpy as np

from lidar_dask.compute.executor import Executor
from lidar_dask.engines.base import Demand
from lidar_dask.machine.metrics import Meter
from lidar_dask.models.forest import ALL_CLASSES, ARRAY_TYPES, LEAF, Forest, Link
from lidar_dask.spec.settings import Settings


def on_engine(device, work, meter=None):
    return Executor(Settings.of({"device": device})).run(work, meter or Meter(), Demand(1 << 24, 1 << 26))


def predict(forest, rows, device="cpu"):
    return on_engine(device, lambda session: session.to_host(session.predict(forest, session.upload(rows))))


def random_forest(seed, inputs=5, classes=3, link=Link.SOFTMAX, vectors=False, trees=6, splits=7):
    """Trees in the order of a binary heap, the first of them a single leaf."""
    rng = np.random.default_rng(seed)
    sizes = np.array([1, *[2 * splits + 1] * (trees - 1)])
    starts = np.cumsum([0, *sizes])
    first = np.repeat(starts[:-1], sizes)
    place = np.arange(starts[-1]) - first
    is_leaf = place >= np.repeat(sizes // 2, sizes)
    arrays = {
        "base": rng.normal(size=classes),
        "tree_start": starts,
        "tree_class": np.full(trees, ALL_CLASSES) if vectors else rng.integers(0, classes, trees),
        "split_input": np.where(is_leaf, LEAF, rng.integers(0, inputs, len(place))),
        "threshold": rng.normal(size=len(place)),
        "missing_left": rng.integers(0, 2, len(place)),
        "child": np.where(is_leaf, np.cumsum(is_leaf) - 1, first + 2 * place + 1),
        "leaves": rng.normal(size=(is_leaf.sum(), classes if vectors else 1)),
    }
    return Forest(inputs, classes, link, **{name: array.astype(ARRAY_TYPES[name]) for name, array in arrays.items()})


def random_rows(seed, count, inputs):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, inputs)).astype(np.float32)
    rows[rng.random(rows.shape) < 0.1] = np.nan
    return rows


def walk(forest, rows):
    """The probabilities, by the definition in `Forest`."""
    scores = np.tile(forest.base, (len(rows), 1))
    for row, score in zip(rows, scores, strict=True):
        for node, scored in zip(forest.tree_start, forest.tree_class, strict=False):
            while forest.split_input[node] != LEAF:
                value = row[forest.split_input[node]]
                left = forest.missing_left[node] if np.isnan(value) else value <= forest.threshold[node]
                node = forest.child[node] + (not left)
            score[slice(None) if scored == ALL_CLASSES else slice(scored, scored + 1)] += forest.leaves[
                forest.child[node]
            ]
    if forest.link is Link.SOFTMAX:
        return np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
    return np.exp(-np.logaddexp(0, -scores)) if forest.link is Link.SIGMOID else scores
