"""Raster features and found ground, as part of a recipe."""

import tracemalloc

import numpy as np
import pytest

from lidar_dask import RequestError, compute_features
from lidar_dask.compute import rasterize
from lidar_dask.rasters.features import raster_columns
from lidar_dask.rasters.ground import find_ground
from lidar_dask.rasters.placing import whole_cloud
from lidar_dask.spec.raster_features import RASTER_FEATURES
from lidar_dask.spec.raster_step import CELL_BYTES, FAR_CELL_BYTES, POINT_BYTES

from ..clouds import street
from ..rasters.scenes import shallow_low_noise
from ..reference import assert_identical
from ..tiles.test_seams import assert_tiles_equal, cut

ORIGIN = np.array([700_000, 6_600_000, 0])
MIXED = "above_lowest_9m,planarity,is_ground,normal_z,height_above_surface"


def test_columns_come_in_the_order_asked_for(real_device):
    xyz = street(2000)[0] / 100 + ORIGIN
    mixed = compute_features(xyz, features=MIXED, k=[10, 20], device=real_device)
    assert list(mixed)[:3] == ["above_lowest_9m", "planarity_k10", "is_ground"] and len(mixed) == 7
    searched = compute_features(xyz, features="planarity,normal_z", k=[10, 20], device=real_device)
    assert_identical(searched, {name: mixed[name] for name in searched})
    assert np.array_equal(mixed["is_ground"], find_ground(whole_cloud(xyz)).is_ground)


def test_heights_from_found_ground(real_device):
    xyz = street(2000)[0] / 100 + ORIGIN
    options = {"features": "height_above_ground,roof_score", "device": real_device}
    found = compute_features(xyz, features="is_ground", device=real_device)["is_ground"].astype(np.uint8)
    assert_identical(
        compute_features(xyz, ground="auto", **options), compute_features(xyz, classification=2 * found, **options)
    )


def test_strays_and_ignored_points_change_nothing(device):
    steps, classes = street(2000)
    xyz, kept = steps / 100 + ORIGIN, classes != 7
    options = {"features": MIXED + ",height_above_ground", "ground": "auto", "device": device}
    with_strays = np.vstack([xyz, [[0, 0, -2e6]]])
    found = compute_features(with_strays, classification=np.append(classes, 1), ignore_classes=7, **options)
    assert_identical(compute_features(xyz[kept], **options), {name: own[:-1][kept] for name, own in found.items()})
    assert all(np.isnan(values[:-1][~kept]).all() for values in found.values())


def test_ignored_noise_shapes_no_ground_and_no_noise(real_device):
    scene = shallow_low_noise(28, 0.05)
    xyz, is_noise = np.c_[scene.x, scene.y, scene.z].round(2) + ORIGIN, scene.z < scene.terrain
    options = {"features": "is_ground,is_noise,noise_side,height_above_surface", "device": real_device}
    found = compute_features(xyz, classification=np.where(is_noise, 7, 1), ignore_classes=7, **options)
    assert_identical(compute_features(xyz[~is_noise], **options), {name: found[name][~is_noise] for name in found})


def test_strays_are_noise_and_cost_few_cells(real_device, monkeypatch):
    sizes = []

    def counting(cloud):
        sizes.append(cloud.near.size)
        return find_ground(cloud)

    monkeypatch.setattr(rasterize, "find_ground", counting)
    strays = np.random.default_rng(0).integers(-25_000, 25_000, (100, 3)) * [1, 1, 0.01]
    xyz = np.vstack([street(2000)[0] / 100, strays]) + ORIGIN
    found = compute_features(xyz, features="noise_side,above_lowest_9m,is_ground", device=real_device)
    assert len(sizes) < 10 and sum(sizes) < 200**2
    assert [np.unique(values[-100:]).tolist() for values in found.values()] == [[1], [0], [0]]


def test_tiles_have_no_seam_in_found_ground(run, real_device, tmp_path):
    """The strip is wider than one raster, and than the reach."""
    steps, classes = street(9000, size=150)
    steps[:, 0] += np.arange(len(steps)) % 12 * 15_000
    paths, rows = cut(tmp_path / "in", steps, classes, np.digitize(steps[:, 0], [4500, 4560, 21_000]))
    options = {
        "features": "height_above_ground,is_ground,below_highest_27m,roof_share_9m",
        "ground": "auto",
        "device": real_device,
    }
    assert run(paths, **options).ok
    assert_tiles_equal(compute_features(steps / 100 + ORIGIN, **options), paths, rows, tmp_path / "out")


@pytest.mark.slow
def test_every_engine_cuts_the_far_halo(run, device, tmp_path):
    """Two pairs of tiles lie beyond the reach of each other's cells, and within that of their blocks."""
    steps, classes = street(1500)
    steps[750:, 0] += 25_000
    paths, rows = cut(tmp_path / "in", steps, classes, steps[:, 0] // 2000)
    options = {"features": "noise_side,height_above_surface,height_above_ground", "ground": "auto"}
    assert run(paths, device=device, **options).ok
    assert_tiles_equal(compute_features(steps / 100 + ORIGIN, device="cpu", **options), paths, rows, tmp_path / "out")


def test_returns_must_be_given():
    with pytest.raises(RequestError, match=r"pass number_of_returns=las\.number_of_returns"):
        compute_features(np.zeros((5, 3)), features="multiple_returns_3m", device="cpu")


@pytest.mark.parametrize(("count", "side"), [(30_000, 300), (300_000, 30)])
def test_the_memory_constants_cover_every_feature(count, side):
    xyz = np.random.default_rng(0).uniform(0, side, (count, 3))
    tracemalloc.start()
    cloud = whole_cloud(xyz)
    for column in raster_columns(cloud.near, list(RASTER_FEATURES), find_ground(cloud)):
        assert len(column) == count
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.5 < peak / (count * POINT_BYTES + cloud.near.size * (CELL_BYTES + FAR_CELL_BYTES)) < 1
