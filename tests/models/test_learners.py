"""Fitting with each learner, and what happens where their libraries cannot be loaded."""

import os
import sys
import types

import numpy as np
import pytest
import treelite
from sklearn.ensemble import RandomForestClassifier

from lidar_dask import Report, RequestError
from lidar_dask.learning.fit import fit_forest
from lidar_dask.models import libraries

from ..processes import cli
from .forests import predict


class CumlStandIn(RandomForestClassifier):
    def __init__(self, n_estimators, max_depth, n_streams, random_state):
        super().__init__(10, max_depth=max_depth, random_state=random_state)
        self.n_streams = n_streams

    def as_treelite(self):
        return treelite.sklearn.import_model(self)


@pytest.mark.parametrize("learner", ["lightgbm", "cuml"])
def test_samples_count_by_their_weights(learner, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuml", types.ModuleType("cuml"))
    monkeypatch.setitem(sys.modules, "cuml.ensemble", types.SimpleNamespace(RandomForestClassifier=CumlStandIn))
    labels = np.arange(2000, dtype=np.int32) % 2
    inputs = (np.arange(2000, dtype=np.float32) // 1000)[:, None]  # which tell nothing of the labels
    forest = fit_forest(learner, inputs, ["x"], labels, np.where(labels, 9.0, 1.0), 0)
    assert predict(forest, inputs)[:, 1] == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(("system", "package"), [("linux", "libgomp1"), ("darwin", "brew install libomp")])
def test_the_package_of_openmp_is_named(monkeypatch, tmp_path, system, package):
    (tmp_path / "lightgbm.py").write_text("import ctypes; ctypes.CDLL('libabsent.so.1')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    monkeypatch.setattr(sys, "platform", system)
    with pytest.raises(RequestError, match=f"needs OpenMP.*libabsent.*{package}"):
        libraries.require_learner("lightgbm")
    libraries.require_learner("cuml")


@pytest.fixture
def without_openmp(tmp_path):
    """An environment in which the loader finds an empty file for it."""
    if sys.platform != "linux":
        pytest.skip("needs Linux's loader")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libgomp.so.1").touch()
    return os.environ | {"LD_LIBRARY_PATH": f"{tmp_path / 'lib'}:{os.environ.get('LD_LIBRARY_PATH', '')}"}


@pytest.mark.slow
def test_doctor_without_openmp(without_openmp):
    result = cli("doctor", env=without_openmp)
    assert result.returncode == 1 and "BAD Training: " in result.text and "libgomp1" in result.text


@pytest.mark.slow
def test_the_demo_without_openmp(without_openmp, tmp_path):
    result = cli("demo", "-o", tmp_path / "demo", env=without_openmp)
    assert result.returncode == 0 and Report.load(tmp_path / "demo" / "classified").ok
