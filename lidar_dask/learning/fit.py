"""The default model: its inputs, and how its trees are fitted."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..machine import host
from ..models.forest import Forest
from ..models.from_treelite import forest_of
from ..models.libraries import load_library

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
CUML_FOREST = {"n_estimators": 100, "max_depth": 14, "n_streams": 1}  # one stream makes it reproducible
BELOW_ALL = np.float32(-1e30)  # cuML takes no NaN
Progress = Callable[[float], None]  # takes the share of the work that is done


def fit_forest(
    learner: str,
    inputs: np.ndarray,
    names: Sequence[str],
    labels: np.ndarray,
    weights: np.ndarray,
    seed: int,
    progress: Progress = lambda share: None,
) -> Forest:
    """Trees that give each class's probability.

    `inputs` has a float32 row for each sample and a column for each of `names`. `labels` count from 0. `weights` say
    how many points each sample stands for.
    """
    if learner == "cuml":
        return _cumls_forest(inputs, labels, weights, seed)
    return forest_of(fit(inputs, names, labels, weights, seed, progress))


def _cumls_forest(inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int) -> Forest:
    from cuml.ensemble import RandomForestClassifier

    estimator = RandomForestClassifier(random_state=seed, **CUML_FOREST)
    known, weights = np.where(np.isnan(inputs), BELOW_ALL, inputs), (weights / weights.mean()).astype(np.float32)
    forest = forest_of(estimator.fit(known, labels, sample_weight=weights))
    return replace(forest, missing_left=np.ones_like(forest.missing_left))  # where BELOW_ALL went


def fit(
    inputs: np.ndarray, names: Sequence[str], labels: np.ndarray, weights: np.ndarray, seed: int, progress: Progress
) -> Any:
    """LightGBM's boosted trees. A seed gives the same trees on any number of threads."""
    lightgbm = load_library("lightgbm")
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
    rounds = min(MAX_ROUNDS, MAX_TREES // classes)
    return lightgbm.train(parameters, samples, rounds, callbacks=[lambda at: progress((at.iteration + 1) / rounds)])
