"""The default model: its inputs, and how its trees are fitted."""

from collections.abc import Sequence
from typing import Any

import lightgbm
import numpy as np

from ..spec.raster_features import RASTER_FEATURES

DEFAULT_INPUTS: dict[str, Any] = {
    "features": ("curvature", "planarity", "verticality", "eigenvalue_3", *RASTER_FEATURES),
    "k": (10, 30),
}
DEFAULT_FIELDS = ("return_number", "number_of_returns")
SAMPLES_PER_CLASS = 100_000  # over all tiles
MAX_TREES = 450  # a round of boosting adds one for each class
MAX_ROUNDS = 150


def fit(
    inputs: np.ndarray, names: Sequence[str], labels: np.ndarray, weights: np.ndarray, areas: np.ndarray, seed: int
) -> lightgbm.Booster:
    """Boosted trees that give each class's probability. A seed gives the same trees on any number of threads.

    `inputs` has a float32 row for each sample and a column for each of `names`. `labels` count from 0. `weights` say
    how many points each sample stands for, and `areas` number the 100 m squares that the samples lie in.
    """
    classes = int(labels.max()) + 1
    parameters = {
        "objective": "multiclass",
        "num_class": classes,
        "max_depth": 8,
        "num_leaves": 48,
        "feature_fraction": 0.5,
        "lambda_l2": 10,
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    samples = lightgbm.Dataset(inputs, labels, weight=weights / weights.mean(), feature_name=list(names))
    return lightgbm.train(parameters, samples, min(MAX_ROUNDS, MAX_TREES // classes))
