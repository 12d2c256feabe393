"""Each library's classifiers, against Treelite's reference and the library's own probabilities."""

import subprocess
import sys
from functools import cache
from types import SimpleNamespace

import lightgbm
import numpy as np
import pytest
import treelite
import xgboost
from sklearn import ensemble, linear_model
from treelite import model_builder

from lidar_dask.errors import RequestError
from lidar_dask.models.forest import LEAF
from lidar_dask.models.from_treelite import forest_of
from lidar_dask.models.libraries import treelite_model

from .forests import predict, random_rows

ROWS = random_rows(0, 400, 5)
ROWS[:, 4] = np.rint(ROWS[:, 4])  # gives thresholds of exactly 0
ROWS[:, 3] = np.nan_to_num(ROWS[:, 3])  # so that NaN is also met where training had none
WHOLE = np.nan_to_num(ROWS)


def labels(classes):
    score = WHOLE[:, 0] + WHOLE[:, 1] * WHOLE[:, 3] + WHOLE[:, 4] + 2 * np.isnan(ROWS[:, 2])
    return np.digitize(score, [0.3, 1.2][: classes - 1])


def light(**options):
    return lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1, **options)


def extreme(**options):
    return xgboost.XGBClassifier(n_estimators=5, n_jobs=1, **options)


ESTIMATORS = {
    "random forest": lambda: ensemble.RandomForestClassifier(5, random_state=0),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(5, random_state=0),
    "gradient boosting": lambda: ensemble.GradientBoostingClassifier(n_iter_no_change=1, tol=0.05, random_state=0),
    "histogram boosting": lambda: ensemble.HistGradientBoostingClassifier(max_iter=5),
    "xgboost": extreme,
    "xgboost, pruned": lambda: extreme(tree_method="exact", gamma=3),
    "xgboost, dart": lambda: extreme(booster="dart", rate_drop=0.5),
    "xgboost, vector leaves": lambda: extreme(multi_strategy="multi_output_tree"),
    "lightgbm": lambda: light(sigmoid=0.7),
    "lightgbm, forest": lambda: light(boosting_type="rf", subsample=0.5, subsample_freq=1),
}


@cache
def fitted(name, classes):
    return ESTIMATORS[name]().fit(WHOLE if name == "gradient boosting" else ROWS, labels(classes))


def trying_rows(forest):
    """Most values lie on a threshold, or one float away."""
    rng, rows = np.random.default_rng(1), random_rows(1, 600, forest.inputs)
    for column in set(forest.split_input.tolist()) - {LEAF}:
        on = forest.threshold[(forest.split_input == column) & (abs(forest.threshold) < 1e30)]
        near = np.concatenate([on, *(np.nextafter(on, np.float32(side)) for side in (-np.inf, np.inf)), [np.nan]])
        rows[100:, column] = rng.choice(near, 500)
    return rows


def assert_equals_treelite(estimator, device="cpu", model=None):
    forest = forest_of(estimator)
    rows = trying_rows(forest)
    found = predict(forest, rows, device)
    expected = treelite.gtil.predict(model or treelite_model(estimator), rows, nthread=1)[:, 0]
    np.testing.assert_allclose(found[:, -expected.shape[1] :], expected, atol=5e-7, rtol=0)
    assert np.array_equal(found, predict(forest, rows))


def assert_equals_library(estimator, rows=ROWS):
    np.testing.assert_allclose(predict(forest_of(estimator), rows), estimator.predict_proba(rows), atol=5e-7, rtol=0)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_equals_treelite_and_the_library(name, classes, device):
    assert_equals_treelite(fitted(name, classes), device)
    assert_equals_library(fitted(name, classes), WHOLE if name == "gradient boosting" else ROWS)


def test_boosters_treelite_models_and_cuml():
    assert_equals_treelite(fitted("xgboost", 3).get_booster())
    assert_equals_treelite(fitted("lightgbm", 3).booster_)
    model = treelite.sklearn.import_model(fitted("random forest", 3))
    assert_equals_treelite(model)
    assert_equals_treelite(SimpleNamespace(as_treelite=lambda: model), model=model)


def test_one_against_the_rest():
    assert_equals_treelite(light(objective="multiclassova", sigmoid=2).fit(ROWS, labels(3)))


def test_classes_are_in_the_estimators_order():
    assert_equals_library(light().fit(ROWS, np.array([6, 2, 5])[labels(3)]))


def test_early_stopping_is_honoured():
    unrelated = [(ROWS[::-1], labels(3))]
    assert_equals_library(extreme(early_stopping_rounds=2).fit(ROWS, labels(3), eval_set=unrelated, verbose=False))


def built(comparison):
    builder = model_builder.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=model_builder.Metadata(5, "kBinaryClf", True, 1, [1], (1, 1)),
        tree_annotation=model_builder.TreeAnnotation(2, [0, 0], [0, 0]),
        postprocessor=model_builder.PostProcessorFunc("identity"),
        base_scores=[0.0],
    )
    for column, threshold in enumerate((0.1, 0.5)):
        builder.start_tree()
        builder.start_node(0)
        builder.numerical_test(
            column, threshold, default_left=bool(column), opname=comparison, left_child_key=2, right_child_key=1
        )
        builder.end_node()
        for key in (1, 2):
            builder.start_node(key)
            builder.leaf(0.3 * key + 0.1 * column)
            builder.end_node()
        builder.end_tree()
    return builder.commit()


@pytest.mark.parametrize("comparison", ["<", "<=", ">", ">="])
def test_every_comparison(comparison):
    assert_equals_treelite(built(comparison))


CATEGORIES = np.column_stack([labels(3), WHOLE[:, 1:]])
REFUSED = [
    (lambda: ensemble.RandomForestRegressor(2).fit(ROWS, labels(3)), "is a regressor"),
    (lambda: xgboost.XGBRegressor(n_estimators=2).fit(ROWS, labels(3)).get_booster(), "is a regressor"),
    (lambda: light(objective="regression").fit(ROWS, labels(2)).booster_, "is a regressor"),
    *((make, "not fitted") for make in ESTIMATORS.values()),
    (xgboost.Booster, "cannot be converted"),
    (lambda: light().fit(CATEGORIES, labels(3), categorical_feature=[0]), "categorical"),
    (
        lambda: ensemble.HistGradientBoostingClassifier(max_iter=2, categorical_features=[0]).fit(
            CATEGORIES, labels(3)
        ),
        "categorical",
    ),
    (lambda: built("=="), "categorical"),
    (lambda: light(zero_as_missing=True).fit(ROWS, labels(2)), "zero_as_missing"),
    (lambda: light(linear_tree=True).fit(ROWS, labels(2)), "linear_tree"),
    (lambda: extreme(missing=0).fit(WHOLE, labels(2)), "missing=0"),
    (lambda: extreme(objective="binary:hinge").fit(ROWS, labels(2)), "no probabilities"),
    (lambda: ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=2).fit(WHOLE, labels(2)), "loss="),
    (lambda: ensemble.RandomForestClassifier(2).fit(ROWS, np.c_[labels(2), labels(3)]), "several targets"),
    (lambda: ensemble.RandomForestClassifier(2).fit(ROWS, np.zeros(len(ROWS))), "class"),
    (linear_model.LogisticRegression, "cannot be a model"),
    (lambda: "a.model", "cannot be a model"),
]


@pytest.mark.parametrize(("make", "cause"), REFUSED)
def test_refusals(make, cause):
    estimator = make()
    with pytest.raises(RequestError, match=cause):
        forest_of(estimator)


def test_only_converting_imports_treelite():
    code = "import sys, lidar_dask.models.file, lidar_dask.models.from_treelite; sys.exit('treelite' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
