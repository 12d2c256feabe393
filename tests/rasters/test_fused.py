"""The kernels give the same bits as the NumPy code: step by step on seeded rasters, and whole on made-up surveys."""

from dataclasses import fields

import numpy as np
import pytest

from lidar_dask.compute.columns import rounded
from lidar_dask.compute.executor import Executor
from lidar_dask.engines.base import Demand
from lidar_dask.machine.metrics import Meter
from lidar_dask.rasters import choice, fused, ground, morphology, planes, rock
from lidar_dask.rasters.cells import CELL, Samples
from lidar_dask.rasters.features import raster_columns
from lidar_dask.rasters.fused import ground as fused_ground
from lidar_dask.rasters.fused import outline as fused_outline
from lidar_dask.rasters.fused.launching import FLOATS
from lidar_dask.rasters.outline import outliers, walls, wide_roofs
from lidar_dask.rasters.outline.blocks import find_outline
from lidar_dask.rasters.placing import nested_extents, place_cloud
from lidar_dask.spec.raster_features import RASTER_FEATURES
from lidar_dask.spec.settings import Settings
from lidar_dask.spec.tags import MULTIPLE

from .scenes import wide_roof
from .test_features import XYZ as HAMLET
from .test_ground import landscape

SEEDS = range(3)
NAMES = ["is_ground", *RASTER_FEATURES]


@pytest.fixture
def kernels(gpu):
    with Executor(Settings.of({"device": gpu})).engine.session(Meter(), Demand(1 << 28, 1 << 28)) as session:
        yield fused.Kernels.of(session)


def upload(kernels, *arrays):
    return [kernels.session.upload(np.ascontiguousarray(array)) for array in arrays]


def assert_same(kernels, found, expected):
    """Of arrays, or of dataclasses of them. All NaN are the same, and so are both zeros."""
    if isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(kernels.session.to_host(found), expected, strict=True)
    else:
        for field in fields(expected):
            assert_same(kernels, getattr(found, field.name), getattr(expected, field.name))


def relief(seed, shape, hills=3000, boxes=12, widest=14):
    """Whole millimetres of z on both sides of 0, with boxes up and down, rough areas, spikes, pits and gaps."""
    random, (y, x) = np.random.default_rng(seed), np.indices(shape)
    z = hills * np.sin(x / 9 + seed) * np.cos(y / 13) + random.normal(0, 25, shape)
    z += (np.sin(x / 5 + y / 11) > 0.7) * random.normal(0, 300, shape)
    for number in range(boxes):
        (row, column), (rows, columns) = random.integers(0, shape), random.integers(2, widest, 2)
        z[row : row + rows, column : column + columns] += (6000, 900, np.nan, 14_000, -5000)[number % 5]
    z += (random.random(shape) < 0.02) * random.normal(0, 6000, shape)
    return np.where(random.random(shape) < 0.03, np.nan, z.round()).astype(np.float32)


def floor_of(z, seed):
    x, y = np.random.default_rng(seed).integers(-CELL // 2, CELL // 2, (2, *z.shape)).astype(np.float32)
    return Samples(x, y, z), np.stack([x, y, z])


def as_ints(z):
    return np.where(np.isnan(z), -(2**30), z).astype(np.int32)


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (37, 41)])
def test_octagons_and_means(kernels, shape):
    z = relief(0, shape)
    values = np.nan_to_num(z) / np.float32(7)
    on_gpu, values_on_gpu = upload(kernels, z, values)
    for radius in range(1, max(walls.RADII) + 1):
        for name, step in (("erode_raster", morphology.erode), ("dilate_raster", morphology.dilate)):
            assert_same(kernels, kernels.over(shape, name, on_gpu, radius, None, FLOATS), step(z, radius))
    for steps in (rock.WINDOW, rock.FACE_WINDOW):
        assert_same(kernels, kernels.mean_around(values_on_gpu, steps), morphology.mean_around(values, steps))


@pytest.mark.parametrize("weights", [(1,), choice.GROWTH_WEIGHTS, choice.BROAD_WEIGHTS, ground.SURFACE_WEIGHTS])
@pytest.mark.parametrize(("level", "share"), [(0, 0.9), (8_848_000, 0.3), (-400_000, 0.01)])
def test_planes(kernels, weights, level, share):
    floor, stack = floor_of(relief(1, (44, 52)) + level, 1)
    chosen = np.isfinite(floor.z) & (np.random.default_rng(2).random(floor.z.shape) < share)
    expected = planes.fit_planes(floor, chosen, weights)
    found = fused_ground.fit_planes(kernels, *upload(kernels, stack, chosen), weights)
    assert_same(kernels, found, np.stack([expected.z, expected.east, expected.north, expected.scatter]))


@pytest.mark.parametrize("seed", SEEDS)
def test_chosen_cells(kernels, seed):
    random = np.random.default_rng(seed)
    floor, stack = floor_of(relief(seed, (72, 88)), seed)
    top = floor.z + random.integers(0, 450, floor.z.shape).astype(np.float32)
    allowed = np.isfinite(floor.z) & (random.random(top.shape) < 0.95)
    expected = choice.choose_cells(floor, top, allowed)
    assert 0.2 < expected.mean() < 0.9
    assert_same(kernels, fused_ground.choose_cells(kernels, *upload(kernels, stack, as_ints(top), allowed)), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_outliers(kernels, seed):
    random = np.random.default_rng(seed)
    lowest = relief(seed, (92, 108), hills=1000, boxes=25)
    highest = lowest + (np.indices(lowest.shape)[1] > 60) * random.integers(0, 9000, lowest.shape).astype(np.float32)
    lowest -= (random.random(lowest.shape) < 0.05) * np.float32(4000)
    high = morphology.coarser(highest, np.fmax)
    expected = outliers.without_outliers(lowest, high)
    assert 0.01 < (lowest < expected[1]).mean() < 0.2
    for pair in zip(fused_outline.without_outliers(kernels, *upload(kernels, lowest, high)), expected, strict=True):
        assert_same(kernels, *pair)


@pytest.mark.parametrize("seed", SEEDS)
def test_terrain(kernels, seed):
    lowest = relief(seed, (61, 67), hills=2000 + 9000 * seed, boxes=20)
    lowest[20:27, 5:50] = 25_000  # a bridge
    expected = walls.find_terrain(lowest)
    assert np.isfinite(expected.deck).any() and 0.3 < np.isfinite(expected.z).mean() < 0.95
    assert_same(kernels, fused_outline.find_terrain(kernels, *upload(kernels, lowest)), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_wide_roofs(kernels, seed):
    lowest = relief(seed, (92, 180), hills=1500)
    lowest[20:65, 30 + 40 * seed : 85 + 40 * seed] += (9000, 20_000, 70_000)[seed]
    expected = wide_roofs.find_wide_roofs(lowest)
    assert 0.05 < expected.is_roof.mean() < 0.3
    assert_same(kernels, fused_outline.find_wide_roofs(kernels, *upload(kernels, lowest)), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_crags_and_rock(kernels, seed):
    random, (y, x) = np.random.default_rng(seed), np.indices((57, 131))
    low = relief(seed, x.shape) + (750 * np.clip(4 * x + y, 120, 220) + random.integers(0, 900, x.shape)).astype("f4")
    high = low + random.integers(1000, 4000, x.shape).astype(np.float32)
    allowed = rock.near_crags(low, high)
    assert 0.1 < allowed.mean() < 0.9
    assert_same(kernels, fused_outline.near_crags(kernels, *upload(kernels, low, high)), allowed)
    floor, stack = floor_of((low / 2).round(), seed)
    floor.x[:], floor.y[:] = stack[:2] = stack[:2] // 4
    top = (high / 2).round()
    expected = rock.find_rock(floor, top, allowed)
    assert 0.02 < expected.mean() < 0.5
    assert_same(kernels, fused_ground.find_rock(kernels, *upload(kernels, stack, as_ints(top), allowed)), expected)


def compare_whole(kernels, metres, is_query, reaches, dropped_bits=0):
    """The outline, the filter and every column. Returns NumPy's ground."""
    xyz, queries = np.rint(metres[np.argsort(~is_query, kind="stable")] * 1000).astype(np.int64), int(is_query.sum())
    multiple = np.random.default_rng(0).random(len(xyz)) < 0.3
    extents = nested_extents(*((part.min(axis=0), part.max(axis=0)) for part in (xyz[:queries], xyz)), reaches)
    cloud, halo = place_cloud(xyz, multiple, queries, extents)
    points = fused.GridPoints(*upload(kernels, xyz, multiple * np.uint8(MULTIPLE)), np.ones(3), np.zeros(3))
    on_gpu = fused.place_cloud(kernels, points, extents)
    assert_same(kernels, fused_outline.find_outline(on_gpu)[0], find_outline(cloud))

    expected, found, near = ground.find_ground(cloud), fused.find_ground(on_gpu), np.r_[:queries, halo]
    for name in ("surface", "tolerance"):
        assert_same(kernels, getattr(found, name), getattr(expected, name))
    for name, elsewhere in (("is_ground", False), ("noise_side", 0), ("height", np.nan)):
        values = np.full(len(xyz), elsewhere, getattr(expected, name).dtype)
        values[near] = getattr(expected, name)
        assert_same(kernels, getattr(found, name), values)

    columns = {name: kernels.array((queries,), FLOATS) for name in NAMES}
    fused.write_columns(on_gpu, found, columns, queries, None, dropped_bits)
    for name, values in zip(NAMES, raster_columns(cloud.near, NAMES, expected), strict=True):
        bits = rounded(np, values[:queries], dropped_bits).view(np.uint32)
        np.testing.assert_array_equal(kernels.session.to_host(columns[name]).view(np.uint32), bits, name)
    return expected


def test_a_whole_survey(kernels):
    xyz = landscape(90, 60, 40_000)
    found = compare_whole(kernels, xyz, np.ones(len(xyz), bool), (16, 16, 16))
    assert 0.2 < found.is_ground.mean() < 0.8 and set(found.noise_side) == {-1, 0, 1}


def test_a_hamlet(kernels):
    compare_whole(kernels, HAMLET, np.ones(len(HAMLET), bool), (16, 16, 16))


@pytest.mark.slow
def test_a_wide_roof_and_a_crag(kernels):
    scene = wide_roof(4, 80, 90, 6, 0.3)
    x, y, crag = scene.x, scene.y, scene.within(26, 26, -80, -80)
    scene.put(crag, 38 - 0.8 * abs(x + 80) + 0.3 * np.sin(1.3 * x) * np.sin(1.7 * y))
    found = compare_whole(kernels, np.c_[x, y, scene.z], np.ones(len(x), bool), (16, 16, 16))
    assert found.is_ground[crag].mean() > 0.5


def test_a_tile_with_three_halos_west_of_the_origin(kernels):
    xyz = landscape(200, 90, 30_000) * (-1, -1, 1)
    compare_whole(kernels, xyz, (abs(xyz - np.median(xyz, axis=0))[:, :2] < (20, 9)).all(axis=1), (9, 30, 60), 9)


def test_thick_ground_strays_under_it_and_company_in_the_air(kernels):
    random = np.random.default_rng(3)
    xyz = random.uniform(0, 24, (30_000, 3))
    xyz[:, 2] = random.normal(0, 0.01 + xyz[:, 0] / 100) - (random.random(len(xyz)) < 0.02) * 0.8
    xyz[:150, 2] = random.uniform(20, 200, 150)
    found = compare_whole(kernels, xyz - (0, 0, 100), np.ones(len(xyz), bool), (16, 16, 16))
    assert 0.1 < (found.noise_side[:150] == 1).mean() < 0.9 and found.tolerance.max() > 400


@pytest.mark.parametrize(
    "xyz", [[[0, 0, 0]], [[3, 3, -1e6], [3, 3, 1e6], [4, 3, 0]], [[x, 0, 8848] for x in range(30)]]
)
def test_a_few_points(kernels, xyz):
    compare_whole(kernels, np.array(xyz, float), np.ones(len(xyz), bool), (16, 16, 16))
