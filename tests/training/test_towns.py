"""Made-up training scenes. All are slow, as Numba takes some seconds to compile the ray caster."""

from dataclasses import astuple

import numpy as np
import pytest
from scipy.spatial import cKDTree

from lidar_dask.learning.network.scans import Scan
from training.towns import build_on, buildings, make_town, make_wilderness
from training.towns.scanner import fly_over
from training.towns.terrain import make_land
from training.towns.world import Frame

pytestmark = pytest.mark.slow
CORNER = np.array([650_000.0, 6_400_000.0, 300.0])


def same(a, b):
    return all(np.array_equal(x, y) for x, y in zip(astuple(a), astuple(b), strict=True))


def meadow(returns=1):
    """Level ground of 100 m at 8 points/m², with 3 cm of noise."""
    random = np.random.default_rng(0)
    xyz = np.column_stack([random.uniform(0, 100, (80_000, 2)), random.normal(0, 0.03, 80_000)]) + CORNER
    numbers = np.full(len(xyz), returns, np.uint8)
    return Scan(xyz, numbers, numbers, np.full(len(xyz), 2, np.uint8))


def test_the_seed_decides_the_scene():
    assert same(make_town(3, 60, 4), make_town(3, 60, 4))
    assert not same(make_town(3, 60, 4), make_town(11, 60, 4))
    assert same(build_on(meadow(), 3), build_on(meadow(), 3))
    assert not same(build_on(meadow(), 3), build_on(meadow(), 4))


@pytest.mark.parametrize("density", [0.3, 5])
def test_towns_have_the_density_asked_for_and_every_class(density):
    towns = [make_town(seed, 120, density) for seed in range(8)]
    pulses = [(town.return_number == 1).sum() / 120**2 for town in towns]
    assert np.median(pulses) == pytest.approx(density, rel=0.1)
    assert {1, 2, 5, 6} <= set(np.concatenate([town.classes for town in towns])) <= {0, 1, 2, 5, 6, 17, 101}
    for town in towns:
        assert [column.dtype for column in astuple(town)] == [np.float64, np.uint8, np.uint8, np.uint8]
        assert ((town.xyz[:, :2] >= 0) & (town.xyz[:, :2] < 120)).all()
        assert ((town.return_number >= 1) & (town.return_number <= town.number_of_returns)).all()
        assert (town.return_number == town.number_of_returns)[town.classes == 2].all()


def test_a_wilderness_has_only_ground_and_plants():
    assert {int(code) for seed in range(4) for code in np.unique(make_wilderness(seed, 80, 2).classes)} == {2, 5}


@pytest.mark.parametrize("seed", range(4))
def test_a_solid_roof_has_its_shape_and_hides_the_ground(seed):
    world = make_land(seed, 60)
    buildings.wing(world, Frame(30, 30, 0), 20, 10, 5, "gable", 0.8, material=buildings.MASONRY)
    scan = fly_over(world, 60, 0, 10)
    x, y, z = (scan.xyz - [30, 30, 0]).T
    inside = (abs(x) < 9) & (abs(y) < 4)
    assert inside.sum() > 500
    assert (scan.classes[inside] == 6).all()
    assert np.median(abs(z - (9 - 0.8 * abs(y)))[inside]) < 0.15


@pytest.mark.parametrize("returns", [0, 1])
def test_new_buildings_take_over_the_pulses_that_they_stop(returns):
    before = meadow(returns)
    after = build_on(before, 1)
    assert same(before, meadow(returns))
    assert {1, 2, 6} <= set(after.classes) <= {0, 1, 2, 6, 101}
    assert len(after.xyz) == pytest.approx(len(before.xyz), rel=0.05)
    assert set(after.return_number) == set(after.number_of_returns) == {returns}
    ground, roofs = after.xyz[after.classes == 2], after.xyz[after.classes == 6]
    assert cKDTree(before.xyz).query(ground)[0].max() == 0
    assert np.median(cKDTree(ground[:, :2]).query(roofs[:, :2])[0]) > 1


def test_real_buildings_are_not_built_on():
    scan = meadow()
    roof = (abs(scan.xyz - CORNER - [50, 50, 0]) < 15).all(axis=1)
    scan.xyz[roof, 2] += 4
    scan.classes[roof] = 6
    after = build_on(scan, 2)
    middle = after.xyz[(abs(after.xyz[:, :2] - CORNER[:2] - 50) < 7).all(axis=1)]
    assert abs(middle[:, 2] - CORNER[2] - 4).max() < 0.2


def test_a_scan_without_ground_is_refused():
    scan = meadow()
    scan.classes[:] = 0
    with pytest.raises(ValueError, match="ground points"):
        build_on(scan, 0)
