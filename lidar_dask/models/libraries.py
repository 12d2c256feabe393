"""Hands each library's classifiers to Treelite, and refuses those whose predictions Treelite would change."""

import copy
import importlib.util
import re
import sys
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import RequestError

SUPPORTED = (
    "scikit-learn's random forest, extra trees, gradient boosting or histogram boosting; "
    "XGBoost; LightGBM; cuML's random forest; or a treelite.Model"
)
OPENMP_ON_LINUX = "Install the package libgomp1 with apt, or libgomp with dnf or conda"
OPENMP_ON_MACOS = "Install the package libomp: brew install libomp"
SKLEARN_CLASSIFIERS = (
    "RandomForestClassifier",
    "ExtraTreesClassifier",
    "GradientBoostingClassifier",
    "HistGradientBoostingClassifier",
)


def load_library(name: str) -> ModuleType:
    """Imports lightgbm or treelite. The first needs the system's OpenMP, and on macOS both do."""
    try:
        return importlib.import_module(name)
    except OSError as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        cure = OPENMP_ON_MACOS if sys.platform == "darwin" else OPENMP_ON_LINUX
        raise RequestError(f"Training needs OpenMP, without which {name} cannot be loaded ({cause}). {cure}.") from None


def require_learner(learner: str = "lightgbm") -> None:
    """Refuses a training that would fail only after its sampling, for lack of a library."""
    if learner == "network" and importlib.util.find_spec("torch") is None:
        raise RequestError('Training a network needs PyTorch. In the clone, run: pip install ".[network]"')
    for name in {"lightgbm": ("lightgbm", "treelite"), "cuml": ("treelite",), "network": ()}[learner]:
        load_library(name)


def treelite_model(estimator: Any) -> Any:
    treelite = load_library("treelite")
    if isinstance(estimator, treelite.Model):
        return estimator
    name = type(estimator).__name__
    if "Regressor" in name:
        raise not_a_classifier(name)
    try:
        if hasattr(estimator, "as_treelite"):
            return estimator.as_treelite()
        if _is(estimator, "xgboost", "Booster", "XGBModel"):
            return treelite.frontend.from_xgboost(_xgboost_booster(estimator))
        if _is(estimator, "lightgbm", "Booster", "LGBMModel"):
            return treelite.frontend.from_lightgbm(_lightgbm_booster(estimator))
        if _is(estimator, "sklearn.ensemble", *SKLEARN_CLASSIFIERS):
            return treelite.sklearn.import_model(_sklearn_ensemble(estimator))
    except RequestError:
        raise
    except (treelite.TreeliteError, NotImplementedError, ValueError, AttributeError) as error:
        # Each library's error for an unfitted estimator is one of the last two.
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise RequestError(f"This {name} cannot be converted ({cause}). Give a fitted classifier of trees.") from error
    raise RequestError(f"A {name} cannot be a model. Give a fitted classifier: {SUPPORTED}.")


def not_a_classifier(name: str) -> RequestError:
    return RequestError(f"This {name} is a regressor or a ranker. Fit a classifier, which gives probabilities.")


def _is(estimator: Any, module: str, *classes: str) -> bool:
    """Imports nothing: an estimator's library is loaded already."""
    library = sys.modules.get(module)
    return library is not None and isinstance(estimator, tuple(getattr(library, name) for name in classes))


def _require_fitted(estimator: Any) -> None:
    if not hasattr(estimator, "n_features_in_"):
        raise RequestError(f"This {type(estimator).__name__} is not fitted. Call its fit() first.")


def _unsupported(setting: str) -> RequestError:
    return RequestError(f"A classifier with {setting} cannot be a model. Fit it without that setting.")


def _xgboost_booster(estimator: Any) -> Any:
    if _is(estimator, "xgboost", "Booster"):
        return estimator
    _require_fitted(estimator)
    if estimator.missing is not None and not np.isnan(estimator.missing):
        raise _unsupported(f"missing={estimator.missing}")
    booster = estimator.get_booster()
    best = booster.attr("best_iteration")  # after early stopping, the wrapper predicts with no later round
    return booster if best is None else booster[: int(best) + 1]


def _lightgbm_booster(estimator: Any) -> Any:
    if not _is(estimator, "lightgbm", "Booster"):
        _require_fitted(estimator)
        estimator = estimator.booster_
    if found := re.search(r"^\[(zero_as_missing|linear_tree): 1]$", estimator.model_to_string(1), re.MULTILINE):
        raise _unsupported(found[1])
    return estimator


def _sklearn_ensemble(estimator: Any) -> Any:
    _require_fitted(estimator)
    if getattr(estimator, "loss", "log_loss") != "log_loss":
        raise _unsupported(f"loss={estimator.loss!r}")
    if hasattr(estimator, "estimators_"):  # Treelite reads n_estimators of them, even after early stopping
        estimator = copy.copy(estimator)
        estimator.n_estimators = len(estimator.estimators_)
    return estimator
