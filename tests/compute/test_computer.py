"""FeatureComputer: memory limits, batches, array kinds, and neighbours from elsewhere."""

import numpy as np
import psutil
import pytest
from scipy.spatial import cKDTree

from lidar_dask import FeatureComputer, RequestError, compute_features
from lidar_dask.compute import memory, partition
from lidar_dask.machine import host
from lidar_dask.tiles.task import TileTask

from ..clouds import street, write_las
from ..conftest import HAS_GPU, WHY_NO_GPU
from ..reference import assert_identical


def on_host(columns):
    return {name: values.get() for name, values in columns.items()}


@pytest.fixture
def tight(monkeypatch):
    """Makes a few thousand points as much of a load on 32 MB as millions are on a real card."""
    monkeypatch.setattr(memory, "SORT_BYTES", 14_000)
    monkeypatch.setattr(partition, "BLOCK_ROWS", 700)
    monkeypatch.setattr(partition, "COPIED_ROWS", 100)


@pytest.mark.parametrize(
    "options", [{"chunk_size": 97, "batch_size": 1, "streams": 1}, {"chunk_size": 333, "batch_size": 3, "streams": 2}]
)
def test_chunks_batches_and_streams_change_nothing(gpu, options):
    steps, classes = street(2000)
    whole = compute_features(steps * 0.01, classification=classes, features="full", device=gpu)
    computer = FeatureComputer(features="full", device=gpu, **options)
    assert_identical(computer.compute(steps * 0.01, classification=classes), whole)
    stats = computer.stats
    assert stats["batches"] == -(-2000 // (options["chunk_size"] * options["batch_size"]))
    assert stats["chunks"] >= 2000 // options["chunk_size"] and stats["downloads"] >= stats["batches"]
    assert stats["download_bytes"] >= 2000 * 30 * 4 and stats["seconds"]["features"] > 0 and stats["peak_bytes"] > 0


def test_a_cloud_that_does_not_fit_is_split_and_spilled(gpu, tight, monkeypatch):
    steps, classes = street(5000, size=400)
    whole = compute_features(steps * 0.01, classification=classes, features="full", device=gpu)
    monkeypatch.setenv(host.MEMORY_VARIABLE, "1000000")
    computer = FeatureComputer(features="full", device=gpu, vram_limit="32MB")
    assert_identical(computer.compute(steps * 0.01, classification=classes), whole)
    assert computer.stats["pieces"] > 2 and "spilled" in computer.stats["notes"][0]


@pytest.mark.parametrize("name", ["a.laz", "a.las"])
def test_files_are_identical_under_any_limit(run, gpu, tight, tmp_path, name):
    steps, classes = street(5000, size=400)
    paths = [
        write_las(tmp_path / name, steps, classes),
        write_las(tmp_path / "b.laz", steps[:300] + np.array([40_000, 0, 0])),
    ]
    whole = run(paths, device=gpu)
    cut = run(paths, tmp_path / "cut", device=gpu, vram_limit="32MB", chunk_size=500, streams=1)
    assert cut.tiles[0]["pieces"] > 1 and 0 < cut.tiles[0]["peak_bytes"] <= 32e6, cut
    assert [path.read_bytes() for path in whole.outputs] == [path.read_bytes() for path in cut.outputs]


@pytest.mark.gpu
def test_real_limits_hold(run, tmp_path):
    steps, classes = street(2_000_000, size=600)
    path = write_las(tmp_path / "a.laz", steps, classes)
    whole = compute_features(steps * 0.01, classification=classes, features="full", device="gpu")
    (expected,) = run(path, device="gpu").outputs
    for limit in (64_000_000, 300_000_000):
        computer = FeatureComputer(features="full", device="gpu", vram_limit=limit)
        assert_identical(computer.compute(steps * 0.01, classification=classes), whole)
        report = run(path, tmp_path / str(limit), device="gpu", vram_limit=limit)
        assert report.outputs[0].read_bytes() == expected.read_bytes()
        for stats in (computer.stats, report.tiles[0]):
            assert stats["peak_bytes"] <= limit and (stats["pieces"] > 1) == (limit < 1e8)
            # The plan fits the limit. Only fragments of a very small pool may still cost a retry.
            assert not any(("are allowed" if limit < 1e8 else "retried") in note for note in stats["notes"])


def test_a_spot_too_dense_for_the_limit_is_refused(gpu, tight):
    with pytest.raises(RequestError, match="Raise `vram_limit`"):
        compute_features(street(4000, size=5)[0] * 0.01, device=gpu, vram_limit="32MB")


def test_out_of_memory_is_retried_and_noted(gpu):
    import cupy

    xyz = street(1000)[0] * 0.01
    computer, calls = FeatureComputer(device=gpu), []

    def flaky(size, allocate=cupy.cuda.get_allocator()):  # noqa: B008
        calls.append(size)
        if len(calls) == 9:
            raise MemoryError("somebody else took it")
        return allocate(size)

    computer._executor.engine._allocator = flaky
    assert_identical(computer.compute(xyz), compute_features(xyz, device=gpu))
    assert "retried with smaller pieces" in computer.stats["notes"][0]


@pytest.mark.gpu
def test_use_stays_flat_over_hundreds_of_tiles(tmp_path):
    import cupy

    from lidar_dask.machine.metrics import Meter
    from lidar_dask.products.features import Features
    from lidar_dask.tiles import pipeline
    from lidar_dask.tiles.location import Location

    own, box = FeatureComputer(device="gpu")._executor, [[0, 0, 30, 30]]
    paths = [write_las(tmp_path / f"{n}.laz", *street(n)) for n in (20_000, 31_000, 12_000)]

    def use_after(tiles):
        for number in range(tiles):
            path, format = str(paths[number % 3]), ("laz", "las")[number % 2]
            assert pipeline.cut_strips(own, Meter(), path, Location("", box), {0: box}, True).is_cached
            pipeline.enrich(
                own, Meter(), TileTask(path, "a", str(tmp_path / "out"), format, {}, Features(own.settings).output), []
            )
        pool = cupy.get_default_memory_pool()
        return (
            pool.used_bytes(),
            pool.total_bytes(),
            own.engine._device.buffers.size,
            psutil.Process().memory_info().rss,
        )

    before, after = use_after(18), use_after(204)
    assert after[:3] == before[:3] and after[3] < before[3] + 30e6


def test_cupy_in_cupy_out(gpu):
    import cupy

    steps, classes = street(1000)
    columns = compute_features(
        cupy.asarray(steps * 0.01), classification=cupy.asarray(classes), features="full", device=gpu
    )
    assert all(isinstance(values, cupy.ndarray) and values.flags.c_contiguous for values in columns.values())
    assert_identical(
        on_host(columns), compute_features(steps * 0.01, classification=classes, features="full", device=gpu)
    )
    with pytest.raises(RequestError, match="takes NumPy arrays"):
        compute_features(cupy.asarray(steps * 0.01), device="cpu")


def test_layouts_and_types(device):
    xyz = street(4000)[0] * 0.25
    options = {"features": "minimal", "k": 5, "device": device}
    expected = compute_features(xyz, **options)
    wider = np.column_stack([xyz, xyz])
    for same in (np.asfortranarray(xyz), wider[:, 3:], xyz.tolist(), xyz.astype(np.float32), xyz.astype(">f8")):
        assert_identical(compute_features(same, **options), expected)


def test_float16(device):
    xyz = street(1001)[0] * 0.01
    for points, dense in ((xyz, False), (xyz / 1000, True)):
        computer = FeatureComputer(device=device, dtype="float16")
        half, full = computer.compute(points), compute_features(points, device=device)
        for name, values in half.items():
            assert values.dtype == (np.float32 if dense and name == "density" else np.float16)
            np.testing.assert_array_equal(values, full[name].astype(values.dtype))
    assert computer.stats["download_bytes"] < 0.65 * 1001 * 64 + 5000


def test_the_callers_neighbours(device):
    steps, classes = street(1500, size=10)
    xyz = steps * 0.01 + np.random.default_rng(0).integers(0, 10_000, steps.shape) * 1e-6  # no ties
    xyz[:, 2] = np.minimum(xyz[:, 2], 9.5)
    lists = cKDTree(xyz).query(xyz, 12)[1]
    options = {"classification": classes, "features": "full", "device": device}
    assert_identical(compute_features(xyz, neighbors=lists, **options), compute_features(xyz, k=12, **options))
    lists[:, 8:10], lists[:, 10:] = -1, len(xyz)
    assert_identical(compute_features(xyz, neighbors=lists, **options), compute_features(xyz, k=8, **options))
    far = compute_features(xyz * 100, neighbors=lists, device=device)
    np.testing.assert_allclose(far["planarity"], compute_features(xyz, k=8, device=device)["planarity"], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"xyz": np.zeros((5, 2))}, r"shape \(n, 3\)"),
        ({"xyz": np.full((5, 3), np.nan)}, "NaN"),
        ({"xyz": np.array([[0, 0, 0], [0, np.inf, 0]])}, "infinite"),
        ({"features": "full"}, "pass classification"),
        ({"features": "full", "classification": np.zeros(4, int)}, "shape"),
        ({"ignore_withheld": True}, "pass withheld"),
        ({"neighbors": np.full((5, 3), 6)}, "row numbers"),
        ({"neighbors": np.zeros((5, 3))}, "whole numbers"),
        ({"neighbors": np.zeros((5, 3), int), "k": 4}, "only 3 columns"),
        ({"dtype": "int8"}, "float16"),
    ],
)
def test_bad_arrays(device, arguments, message):
    with pytest.raises(RequestError, match=message):
        compute_features(**{"xyz": np.zeros((5, 3)), "device": device, **arguments})


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_the_gpu_is_never_replaced_in_silence():
    with pytest.raises(RequestError, match="GPU cannot be used"):
        FeatureComputer(device="gpu")
    assert FeatureComputer().engine == "cpu" and WHY_NO_GPU in repr(FeatureComputer())
