"""PyTorch shares a worker with the tiles. On a GPU, the points stay there."""

import functools
import os
import time

import laspy
import numpy as np
import pandas as pd
import pytest

from lidar_dask import map_tiles, start_cluster
from lidar_dask.products.function_code import Code

from ..clouds import write_las

WEIGHTS = [0.5, -2.0, 3.0]
LOCATING_BYTES = 1_100_000  # the table of cells from which a tile's footprint is found, whatever its size


@functools.cache
def network(device):
    import torch

    layer = torch.nn.Linear(3, 1, bias=False)
    layer.weight.data = torch.tensor([WEIGHTS])
    return layer.to(device)


def score(tile):
    import torch

    xyz = torch.from_dlpack(tile.xyz)
    assert xyz.is_cuda == (tile.xp is not np)
    inputs = torch.stack(
        [xyz[:, 2].float(), torch.from_dlpack(tile["planarity"]), torch.ones_like(xyz[:, 0]).float()], 1
    )
    return {"score": network(xyz.device)(inputs)[:, 0], "seen": tile["planarity"], "high": xyz[:, 2] > 0.5}


def write_tiles(folder, tiles, points, side):
    rng, columns = np.random.default_rng(0), int(tiles**0.5)
    for number in range(tiles):
        corner = np.array([number % columns, number // columns, 0]) * side * 100
        write_las(folder / f"{number:03}.laz", corner + rng.integers(0, [side * 100, side * 100, 100], (points, 3)))
    return folder


def assert_scored(report):
    assert report.ok, report
    for path in report.outputs:
        las = laspy.read(path)
        assert np.allclose(las["score"], np.column_stack([las.z, las["seen"], np.ones(len(las))]) @ WEIGHTS, atol=1e-4)
        assert np.array_equal(las["high"], las.Z > 50) and las["seen"].std() > 0.01


@pytest.mark.slow
def test_a_model_on_the_cpu(client, tmp_path):
    pytest.importorskip("torch")
    tiles, options = write_tiles(tmp_path / "in", 2, 500, 10), {"features": "planarity", "device": "cpu"}
    assert_scored(map_tiles(score, tiles, tmp_path / "out", reach=2, client=client, **options).wait())


@pytest.mark.slow
def test_a_models_weights_are_a_part_of_the_function():
    torch = pytest.importorskip("torch")

    def version(seed):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU())
        return Code.of(lambda tile: {"a": model(tile)}, None).version

    assert version(0) == version(0) != version(1)


@pytest.mark.slow
def test_no_points_pass_through_the_host(client, gpu, tmp_path):
    """All that comes down is the compressed results, beside a few tables."""
    tiles = write_tiles(tmp_path / "in", 1, 20_000, 50)
    job = map_tiles(lambda tile: {"high": tile.xyz[:, 2] > 0.5}, tiles, tmp_path / "out", client=client, device=gpu)
    (tile,) = job.wait().tiles
    assert tile["status"] == "done" and tile["encoder"] == "gpu splice"
    assert np.array_equal(laspy.read(tile["output"])["high"], laspy.read(tiles / "000.laz").Z > 50)
    assert tile["download_bytes"] < 4 * tile["points"] + LOCATING_BYTES


@pytest.fixture(scope="module")
def gpu_cluster():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    with start_cluster(device="gpu", workers=1, vram_limit="8GB", dashboard_address="127.0.0.1:0") as client:
        yield client


@pytest.mark.gpu
def test_a_cuda_model_gets_the_points_where_they_are(gpu_cluster, tmp_path):
    tiles = write_tiles(tmp_path / "in", 4, 1_000_000, 400)
    options = {"reach": 5, "features": "planarity", "memory": "500MB", "device": "gpu"}
    report = map_tiles(score, tiles, tmp_path / "out", client=gpu_cluster, **options).wait()
    assert_scored(report)
    for tile in report.tiles:
        new_layers = tile["output_bytes"] - (tiles / tile["name"]).stat().st_size
        assert tile["download_bytes"] - new_layers < 6 * tile["points"]  # strips and tables. A point alone has 12


def held(tile):
    """Runs the model, and tells what the pool and the card hold, and whether PyTorch draws on the pool."""
    import rmm
    import torch

    score(tile)
    pool = rmm.mr.get_current_device_resource()
    tensor = torch.empty(200_000_000, dtype=torch.uint8, device="cuda")
    free, total = torch.cuda.mem_get_info()
    return pd.DataFrame(
        {"time": [time.time()], "pool": [pool.get_allocated_bytes()], "card": total - free, "tensor": len(tensor)}
    )


@pytest.mark.gpu
def test_memory_is_flat_over_hundreds_of_tiles(gpu_cluster, tmp_path):
    def left_in_use():
        import rmm

        from lidar_dask.engines.gpu.device import device

        return rmm.mr.get_current_device_resource().get_allocated_bytes(), device(0).small_arrays.used_bytes()

    tiles = write_tiles(tmp_path / "in", 225, 2000, 20)
    options = {"reach": 5, "features": "planarity", "memory": "600MB", "device": "gpu", "client": gpu_cluster}
    report = map_tiles(held, tiles, tmp_path / "out", **options).wait()
    assert report.ok, report
    seen = pd.read_parquet(tmp_path / "out").sort_values("time")
    assert len(seen) == 225 and (seen["pool"] >= seen["tensor"]).all()
    if "PYTEST_XDIST_WORKER" not in os.environ:  # otherwise other tests' processes take memory on the same card
        assert seen["card"].iloc[-50:].max() - seen["card"].iloc[100:150].max() < 200e6
    ((in_pool, in_small_arrays),) = gpu_cluster.run(left_in_use).values()
    assert in_pool < 100e6 * sum(gpu_cluster.nthreads().values())  # cuBLAS has workspaces for each thread
    assert in_small_arrays < 5e6  # the tiles' coordinates alone took 20 MB
