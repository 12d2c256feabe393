"""Neighbours from cuML."""

import importlib.machinery
import sys
import types

import numpy as np
import pytest

from lidar_dask import FeatureComputer, RequestError, compute_features

from ..clouds import street


def assert_like_the_exact_search(device):
    steps, classes = street(3000, size=600)
    steps[:1500] = street(1500)[0]
    xyz = steps * 0.01 + np.array([770_000, 6_277_000, 0])
    options = {"classification": classes, "ignore_classes": 7, "features": "standard,neighbor_count", "device": device}
    found, exact = compute_features(xyz, search="cuml", **options), compute_features(xyz, **options)
    for name in exact:  # ties may go another way
        assert np.isclose(found[name], exact[name], 1e-4, 1e-4, equal_nan=True).mean() > 0.99, name


def test_the_cuml_path_with_scikit_learn_in_its_place(gpu, monkeypatch):
    import cupy
    from sklearn.neighbors import NearestNeighbors

    class StandIn:
        def __init__(self, *, n_neighbors, algorithm, metric, output_type):
            assert (algorithm, output_type) == ("rbc", "cupy")
            self.model = NearestNeighbors(n_neighbors=n_neighbors, metric=metric)

        def fit(self, points):
            assert points.dtype == np.float32 and self.model.n_neighbors**2 <= len(points)
            self.model.fit(points.get())

        def kneighbors(self, points, return_distance):
            assert np.abs(points.get()[:, :2]).max() <= 251
            return cupy.asarray(self.model.kneighbors(points.get(), return_distance=return_distance))

    for name in ("cuml", "cuml.neighbors"):
        module = types.ModuleType(name)
        module.__spec__, module.NearestNeighbors = importlib.machinery.ModuleSpec(name, None), StandIn
        monkeypatch.setitem(sys.modules, name, module)
    assert_like_the_exact_search(gpu)


@pytest.mark.gpu
def test_cuml_itself():
    pytest.importorskip("cuml", reason="needs cuML")
    assert_like_the_exact_search("gpu")


def test_cuml_missing_is_a_clear_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuml", None)
    with pytest.raises(RequestError, match="needs cuML, which is not installed"):
        FeatureComputer(search="cuml")
