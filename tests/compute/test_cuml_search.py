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


class EmulatedStreams:
    """The emulator does all work at once. This adds streams whose work is pending until it is awaited."""

    def __init__(self, cupy, monkeypatch):
        self._busy, self._later = False, []
        allocate = cupy.empty

        def empty(*arguments):  # whatever fills a new array is still running when the call returns
            self._busy = True
            return allocate(*arguments)

        monkeypatch.setattr(cupy, "empty", empty)
        monkeypatch.setattr(cupy.cuda.Event, "synchronize", lambda event: setattr(self, "_busy", False), raising=False)
        monkeypatch.setattr(cupy.cuda.Stream, "ptds", self, raising=False)

    def __enter__(self):
        assert not self._busy, "cuML would read what the session's stream has yet to write"

    def __exit__(self, *error):
        self._busy = False

    def write(self, array, values):
        self._later.append((array, values))

    def synchronize(self):
        while self._later:
            array, values = self._later.pop()
            array.set(values)


class RealStreams:
    def __init__(self, cupy):
        self._cupy = cupy

    def __enter__(self):
        assert self._cupy.cuda.get_current_stream().done, "cuML would read what the session's stream has yet to write"
        self._cupy.cuda.Stream.ptds.__enter__()

    def __exit__(self, *error):
        self._cupy.cuda.Stream.ptds.__exit__(*error)

    def write(self, array, values):
        array.set(values, self._cupy.cuda.Stream.ptds)


@pytest.fixture
def batches(gpu, monkeypatch):
    """Puts scikit-learn in cuML's place. Returns the number of queries in each call.

    Like cuML, it works on the thread's default stream, waits for no other, returns before its results are written,
    and takes memory for its work and its results.
    """
    import cupy
    from sklearn.neighbors import NearestNeighbors

    own_stream, sizes = EmulatedStreams(cupy, monkeypatch) if hasattr(cupy, "EMULATED") else RealStreams(cupy), []

    class StandIn:
        def __init__(self, *, n_neighbors, algorithm, metric, output_type):
            assert (algorithm, output_type) == ("rbc", "cupy")
            self.model = NearestNeighbors(n_neighbors=n_neighbors, metric=metric)

        def fit(self, points):
            assert points.dtype == np.float32 and self.model.n_neighbors**2 <= len(points)
            with own_stream:
                self.model.fit(points.get())

        def kneighbors(self, points, return_distance):
            sizes.append(len(points))
            with own_stream:
                assert np.abs(points.get()[:, :2]).max() <= 251
                found = self.model.kneighbors(points.get(), return_distance=return_distance)
                work, distances = cupy.empty((len(points), 900), np.uint8), cupy.empty(found.shape, np.float32)
                rows = cupy.empty(found.shape, np.int64)
                own_stream.write(rows, found)
                del work, distances
            return rows

    for name in ("cuml", "cuml.neighbors"):
        module = types.ModuleType(name)
        module.__spec__, module.NearestNeighbors = importlib.machinery.ModuleSpec(name, None), StandIn
        monkeypatch.setitem(sys.modules, name, module)
    return sizes


def test_the_cuml_path_with_scikit_learn_in_its_place(gpu, batches):
    assert_like_the_exact_search(gpu)
    assert len(batches) > 1


def test_cumls_results_keep_within_the_sessions_memory(gpu, batches):
    """All at once, they would take 37 MB, where the rest of the work takes 10."""
    computer = FeatureComputer(search="cuml", k=100, features="minimal", device=gpu)
    computer.compute(street(15_000)[0] * 0.01)
    assert computer.stats["notes"] == [] and sum(batches) == 15_000 and 1 < len(batches) < 10


@pytest.mark.gpu
def test_cuml_itself():
    pytest.importorskip("cuml", reason="needs cuML")
    assert_like_the_exact_search("gpu")


def test_cuml_missing_is_a_clear_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuml", None)
    with pytest.raises(RequestError, match="needs cuML, which is not installed"):
        FeatureComputer(search="cuml")
