"""What trees make of some samples: their confusion matrix, and the inputs that they rely on."""

from collections.abc import Sequence

import numpy as np

from ..engines.cpu.engine import CpuSession
from ..machine.metrics import Meter
from ..models.forest import Forest

SHUFFLED_SAMPLES = 3000


def _probabilities(forest: Forest, inputs: np.ndarray) -> np.ndarray:
    return CpuSession(Meter()).predict(forest, np.ascontiguousarray(inputs, np.float32))


def confusion(forest: Forest, inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> list[list[int]]:
    """In the points that the samples stand for."""
    points = np.zeros((forest.classes, forest.classes))
    np.add.at(points, (labels, _probabilities(forest, inputs).argmax(axis=1)), weights)
    return np.rint(points).astype(np.int64).tolist()


def importance(forest: Forest, inputs: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> dict[str, float]:
    """Each input's share of the fall in the true class's probability when that input is shuffled; the largest first."""
    random = np.random.default_rng(0)
    rows = random.permutation(len(inputs))[:SHUFFLED_SAMPLES]
    inputs, labels = inputs[rows], labels[rows]

    def right(shuffled: int | None) -> float:
        changed = inputs.copy()
        if shuffled is not None:
            changed[:, shuffled] = random.permutation(inputs[:, shuffled])
        return float(_probabilities(forest, changed)[np.arange(len(labels)), labels].mean(dtype=np.float64))

    falls = np.maximum(right(None) - np.array([right(column) for column in range(len(names))]), 0)
    shares = (falls / (falls.sum() or 1)).round(4).tolist()
    return dict(sorted(zip(names, shares, strict=True), key=lambda item: -item[1]))
