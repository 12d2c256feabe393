"""The default model: its inputs, and how its trees are fitted."""

from collections.abc import Sequence
from typing import Any

import lightgbm
import numpy as np

from ..machine import host

# Heights above the lowest point or the terrain are left out. Trees learn from them that ground is level, and then
# take a cliff for vegetation. Wider shares of multiple returns are left out too: they make dense hedges into roofs.
DEFAULT_INPUTS: dict[str, Any] = {
    "features": (
        *("curvature", "planarity", "verticality", "eigenvalue_3", "surface_roughness"),
        *("is_ground", "object_height", "height_in_tolerances", "ground_share_1m", "ground_share_3m"),
        *("below_highest_1m", "below_highest_3m", "height_above_roof", "roof_share_3m", "roof_share_9m"),
        "multiple_returns_1m",
    ),
    "k": 20,
}
DEFAULT_FIELDS = ("return_number", "number_of_returns")
SAMPLES_PER_CLASS = 100_000  # over all tiles
MAX_TREES = 450  # a round of boosting adds one for each class
MAX_ROUNDS = 100
SAMPLES_PER_THREAD = 20_000  # LightGBM's threads spin while they wait, so on a busy machine spare ones can stall it


def fit(
    inputs: np.ndarray, names: Sequence[str], labels: np.ndarray, weights: np.ndarray, seed: int
) -> lightgbm.Booster:
    """Boosted trees that give each class's probability. A seed gives the same trees on any number of threads.

    `inputs` has a float32 row for each sample and a column for each of `names`. `labels` count from 0. `weights` say
    how many points each sample stands for.
    """
    classes = int(labels.max()) + 1
    parameters = {
        "objective": "multiclass",
        "num_class": classes,
        "max_depth": 6,
        "num_leaves": 32,
        "learning_rate": 0.2,
        "extra_trees": True,  # random thresholds fit the training sites less closely, and other sites better
        "feature_fraction": 0.7,
        "lambda_l2": 10,
        "seed": seed,
        "num_threads": min(host.cores(), 1 + len(labels) // SAMPLES_PER_THREAD),
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    samples = lightgbm.Dataset(inputs, labels, weight=weights / weights.mean(), feature_name=list(names))
    return lightgbm.train(parameters, samples, min(MAX_ROUNDS, MAX_TREES // classes))
