"""Raster features follow their formulas, and have the same bits on any tile and either engine."""

import numpy as np
import pytest

from lidar_dask.rasters.features import raster_columns
from lidar_dask.rasters.ground import find_ground
from lidar_dask.rasters.placing import whole_cloud
from lidar_dask.spec.features import FEATURES
from lidar_dask.spec.raster_features import RASTER_FEATURES

from .reference import Reference

ORIGIN = np.array([651_003, 6_862_017, 40])
MARGIN = 16


def hamlet():
    """A gabled house with a wall, a flat shed, a tree over the house, a pond and noise, and which is which."""
    random, count = np.random.default_rng(3), 7000
    x, y = random.uniform(0, 50, count), random.uniform(0, 26, count)
    z = 0.08 * x + random.normal(0, 0.02, count)
    house, shed = (abs(x - 14) < 6.3) & (abs(y - 12) < 5.4), (abs(x - 42) < 3.2) & (abs(y - 19) < 3.6)
    z += house * (8 - 0.7 * abs(y - 12)) + shed * 2.5
    wall = (abs(x - 7.5) < 0.2) & (abs(y - 12) < 5.4)
    tree = (np.hypot(x - 23, y - 14) < 5) & (random.random(count) < 0.6)
    z += wall * random.uniform(0, 4, count) + tree * random.uniform(2, 9, count)
    side = (np.arange(count) % 200 == 0) * 1 - (np.arange(count) % 200 == 1)
    z += side * (side > 0) * random.uniform(50, 200, count) - (side < 0) * random.uniform(20, 40, count)
    dry = np.hypot(x - 42, y - 12) > 3
    return (np.c_[x, y, z] + ORIGIN).round(3)[dry], tree[dry], ((house | shed) & ~tree)[dry], side[dry]


XYZ, TREE, ROOF, NOISE_SIDE = hamlet()


def computed(xyz, multiple, margin=MARGIN):
    cloud = whole_cloud(xyz, multiple, margin)
    columns = raster_columns(cloud.near, list(RASTER_FEATURES), find_ground(cloud))
    return dict(zip(RASTER_FEATURES, columns, strict=True))


@pytest.fixture(scope="module")
def found():
    return computed(XYZ, TREE)


@pytest.fixture(scope="module")
def expected():
    cloud = whole_cloud(XYZ)
    cells, ground = cloud.near, find_ground(cloud)
    left, bottom = np.rint(XYZ[0, :2] - np.array([cells.x[0], cells.y[0]]) / 1000).astype(int)
    height, tolerance = ground.height.astype(float), cells.at_points(ground.tolerance).astype(float) / 1000

    noise = {"is_noise": NOISE_SIDE != 0, "noise_side": NOISE_SIDE}

    def surface(cell):
        return float(ground.surface[cell[1] - bottom, cell[0] - left]) / 1000

    return Reference(XYZ, TREE, ground.is_ground, height, tolerance, surface).features() | noise


@pytest.mark.parametrize("name", RASTER_FEATURES)
def test_the_formula(found, expected, name):
    assert found[name].dtype == np.float32 and np.nanstd(expected[name]) > 0.05
    np.testing.assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-4)


def test_heights_above_a_known_slope():
    """The reference is told the filter's surface and tolerance. Here they are known: 4 points/m² and no scatter."""
    x, y = (axis.ravel() for axis in np.meshgrid(*[np.arange(0.25, 30, 0.5)] * 2))
    height = np.where((x % 1 > 0.5) & (y % 1 > 0.5), 1.3 + x / 10, 0)
    own = computed(np.c_[x, y, 0.08 * x + height] + ORIGIN, None)
    inner, tolerance = (abs(x - 15) < 12) & (abs(y - 15) < 12), 0.17 + (0.1 + 0.5 * 0.08) * 0.5
    np.testing.assert_allclose(own["height_above_surface"][inner], height[inner], atol=0.003)
    np.testing.assert_allclose(own["height_in_tolerances"][inner], height[inner] / tolerance, rtol=0.02, atol=0.01)


def test_roofs_are_found_and_trees_are_not(found):
    on_roof = abs(found["height_above_roof"]) < 0.2
    assert on_roof[ROOF].mean() > 0.9 and on_roof[TREE].mean() < 0.05


def test_order_and_corner_change_nothing(found):
    order = np.random.default_rng(0).permutation(len(XYZ))
    np.testing.assert_equal(computed(XYZ[order], TREE[order], 70), {name: own[order] for name, own in found.items()})


@pytest.mark.parametrize("near", sorted({FEATURES[name].near for name in RASTER_FEATURES}))
def test_a_tile_needs_only_its_halo(found, near):
    x, cells, extreme = XYZ[:, 0] - ORIGIN[0], whole_cloud(XYZ).near, np.zeros(len(XYZ), bool)
    extreme[np.r_[cells.rows_at(cells.lowest), cells.rows_at(cells.highest)]] = True
    beyond = abs(x - 22) - 1.01
    names = [name for name in RASTER_FEATURES if FEATURES[name].near == near]
    for far in {FEATURES[name].far for name in names}:
        kept = (beyond <= near) | ((beyond <= far) & extreme)
        cut = computed(XYZ[kept], TREE[kept])
        for name in (name for name in names if FEATURES[name].far == far):
            np.testing.assert_array_equal(cut[name][beyond[kept] <= 0], found[name][beyond <= 0], name)


def test_a_lone_point():
    own = {name: values[0] for name, values in computed([ORIGIN], None).items()}
    for name in ("height_above_roof", "height_above_surface", "object_height", "height_in_tolerances"):
        assert np.isnan(own.pop(name))
    assert own == {name: float("noise" in name) for name in own}
