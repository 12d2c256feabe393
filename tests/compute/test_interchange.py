"""Arrays of other libraries, through DLPack."""

from contextlib import contextmanager
from types import ModuleType

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lidar_dask import FeatureComputer, RequestError, classify_points, compute_features
from lidar_dask.compute.interchange import adopted

from ..clouds import street
from ..conftest import HAS_GPU
from ..reference import assert_identical

STEPS, CLASSES = street(600)
XYZ = STEPS * 0.01
OPTIONS = {"features": "planarity,height_above_ground"}


class Foreign:
    """An array that offers nothing but the standard's protocols."""

    def __init__(self, values):
        self.values, self.streams = values, []

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()

    def __dlpack__(self, **options):
        self.streams.append(options.get("stream"))
        return self.values.__dlpack__(**options)

    def __array_namespace__(self, api_version=None):
        return NAMESPACE


NAMESPACE = ModuleType("foreign")
NAMESPACE.from_dlpack = Foreign


@pytest.fixture(scope="module")
def expected():
    return compute_features(XYZ, classification=CLASSES, device="cpu", **OPTIONS)


def test_an_array_on_the_host(device, expected):
    computer = FeatureComputer(device=device, **OPTIONS)
    assert np.shares_memory(adopted(Foreign(XYZ), computer.engine), XYZ)
    assert_identical(computer.compute(Foreign(XYZ), classification=Foreign(CLASSES)), expected)
    columns = computer.compute(Foreign(XYZ), classification=CLASSES, same_kind=True)
    assert_identical({name: column.values for name, column in columns.items()}, expected)


def test_an_array_on_the_gpu_stays_there(gpu, expected):
    import cupy

    computer, xyz = FeatureComputer(device=gpu, **OPTIONS), Foreign(cupy.asarray(XYZ))
    assert adopted(xyz, "gpu").data.ptr == xyz.values.data.ptr and xyz.streams[0] is not None
    columns = computer.compute(xyz, classification=Foreign(cupy.asarray(CLASSES)), same_kind=True)
    assert_identical({name: column.values.get() for name, column in columns.items()}, expected)
    assert computer.stats["upload_bytes"] < XYZ.nbytes / 4 and computer.stats["download_bytes"] < XYZ.nbytes / 4
    assert_identical(computer.compute(xyz, classification=CLASSES), expected)


def test_results_are_made_on_the_gpu_of_the_points(gpu, monkeypatch):
    """PyTorch's caller chooses a GPU by the tensor, and leaves CuPy's current one as it is."""
    import cupy

    chosen, at_work = [], []

    @contextmanager
    def choose(number):
        chosen.append(number)
        yield
        chosen.pop()

    computer, xyz = FeatureComputer(device=gpu, features="planarity"), Foreign(cupy.asarray(XYZ))
    monkeypatch.setattr(cupy.cuda, "Device", choose)
    monkeypatch.setattr("lidar_dask.compute.computer.compute_columns", lambda *given: at_work.extend(chosen) or {})
    computer.compute(xyz, same_kind=True)
    assert at_work == [xyz.values.device.id]


def test_the_cpu_engine_refuses_an_array_on_a_gpu(gpu):
    import cupy

    with pytest.raises(RequestError, match="is on GPU 0, and the CPU engine was chosen"):
        compute_features(Foreign(cupy.asarray(XYZ)), device="cpu")


def test_classes_of_an_array_on_the_gpu(gpu):
    import cupy

    found = classify_points(Foreign(cupy.asarray(XYZ)), same_kind=True, device=gpu)["classification"]
    assert np.array_equal(found.values.get(), classify_points(XYZ, device="cpu")["classification"])


def test_columns_that_dlpack_cannot_describe_still_work():
    withheld = CLASSES == 5
    options = {"ignore_withheld": True, "device": "cpu"}
    columns = compute_features(XYZ.astype(">f8"), withheld=pa.array(withheld), **options)
    assert_identical(columns, compute_features(XYZ, withheld=withheld, **options))


def test_a_table_has_no_same_kind():
    with pytest.raises(RequestError, match=r"not a DataFrame\. Leave it out"):
        compute_features(pd.DataFrame(XYZ), same_kind=True, device="cpu")


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch(place, expected):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    computer = FeatureComputer(device="gpu" if HAS_GPU else "cpu", **OPTIONS)
    xyz, classes = torch.from_numpy(XYZ).to(place), torch.from_numpy(CLASSES).to(place)
    assert_identical(computer.compute(xyz, classification=classes), expected)
    columns = computer.compute(xyz, classification=classes, same_kind=True)
    assert {column.device for column in columns.values()} == {xyz.device}
    assert_identical({name: column.cpu().numpy() for name, column in columns.items()}, expected)


@pytest.mark.gpu
def test_torch_on_a_busy_stream_of_its_own(expected):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    computer, ready = FeatureComputer(device="gpu", **OPTIONS), torch.from_numpy(XYZ).cuda()
    xyz = torch.zeros_like(ready)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)  # cycles
        xyz.copy_(ready)
        assert_identical(computer.compute(xyz, classification=CLASSES), expected)
