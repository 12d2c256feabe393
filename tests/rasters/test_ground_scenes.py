"""The ground filter on made-up scenes: one for each hard case, at several sizes, densities and noise levels."""

import numpy as np
import pytest

from . import scenes
from .scenes import Scene, hillside, level

SPARSE, DENSE = 0.3, 10  # points/m²

# The least share of the ground that is found, and the most of the rest that is taken for ground.
CASES = {
    scenes.large_roof: (0.999, 0.001),
    scenes.roof_cut_by_the_edge: (0.999, 0.001),
    scenes.courtyard: (0.997, 0.001),
    scenes.village: (0.99, 0.01),
    scenes.forest: (0.98, 0.01),
    scenes.steep_forest: (0.95, 0.02),
    scenes.ridge: (0.97, 0),
    scenes.peak: (0.97, 0),
    scenes.embankment: (0.99, 0),
    scenes.terraces: (0.94, 0),  # the edge of the data cuts three to slivers, which look like roofs
    scenes.quarry: (0.99, 0),
    scenes.escarpment: (0.99, 0),
    scenes.plateau: (0.99, 0),
    scenes.bridge: (0.99, 0.05),
    scenes.lake: (0.999, 0.001),
    scenes.low_noise: (0.999, 0),
    scenes.much_low_noise: (0.999, 0),
    scenes.low_clusters: (0.999, 0),
}


def check(scene, least_found, most_taken):
    ground, height = scene.filtered()
    assert ground.is_ground[height == 0].mean() >= least_found
    assert ground.is_ground[height != 0].sum() <= most_taken * np.count_nonzero(height)
    assert not (ground.is_ground & (ground.noise_side != 0)).any()
    return ground, height


@pytest.mark.parametrize("density", [SPARSE, DENSE])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_hard_cases(case, density):
    check(case(density), *CASES[case])


@pytest.mark.parametrize(
    ("density", "radius", "slope", "noise", "most_taken"),
    [(6, 4, 0, 0.05, 0), (6, 3, 0.3, 0.1, 0), (20, 6, 0, 0.02, 0), (1, 5, 0.1, 0.05, 0), (10, 4, 0.7, 0.05, 0.005)],
)
def test_a_canopy_that_no_ray_enters_is_not_ground(density, radius, slope, noise, most_taken):
    check(scenes.closed_canopy(density, radius, slope, noise), 0.99, most_taken)


@pytest.mark.parametrize(
    ("density", "noise", "slope"), [(300, 0.08, 0.02), (300, 0.15, 0.1), (100, 0.05, 0.4), (30, 0.12, 0), (1, 0.15, 0)]
)
def test_thick_ground(density, noise, slope):
    check(scenes.thick_ground(density, noise, slope), 0.98, 0)


@pytest.mark.parametrize(
    ("density", "offset", "share"),
    [(12, 0.25, 0.5), (12, 0.25, 0.25), (2, 0.25, 0.5), (40, 0.35, 0.7), (0.5, 0.2, 0.5)],
)
def test_misaligned_lines(density, offset, share):
    check(scenes.misaligned_lines(density, offset, share), 0.99, 0)


@pytest.mark.parametrize(("density", "share"), [(200, 0.01), (28, 0.01), (8, 0.03), (2, 0.01), (0.5, 0.01)])
def test_shallow_low_noise(density, share):
    ground, height = scenes.shallow_low_noise(density, share).filtered()
    assert ground.is_ground[height == 0].mean() > 0.99 and ground.is_ground[height < 0].mean() < 0.2


@pytest.mark.parametrize(
    ("density", "width", "depth", "share"), [(8, 5, 6, 0.4), (2, 5, 6, 0.4), (30, 8, 4, 0.2), (8, 6, 20, 0.7)]
)
def test_low_clusters(density, width, depth, share):
    ground, height = check(scenes.low_clusters(density, width, depth, share), 0.999, 0.01)
    assert np.mean(ground.noise_side[height < 0] == -1) > 0.99


@pytest.mark.parametrize(
    ("density", "width", "length", "height", "angle"),
    [(2, 100, 140, 8, 0.4), (4, 80, 90, 4, 0.2), (0.3, 250, 250, 6, 0), (1, 240, 300, 10, 0.4), (1, 250, 250, 5, 0.8)],
)
def test_wide_roofs(density, width, length, height, angle):
    ground, true = check(scenes.wide_roof(density, width, length, height, angle), 0.999, 0)
    assert np.percentile(abs(ground.height - true), 95) < 1.5 and not ground.noise_side.any()


@pytest.mark.parametrize(("density", "width", "span", "angle"), [(3, 12, 60, 0.35), (10, 8, 30, 0), (0.5, 20, 60, 0.8)])
def test_an_overpass(density, width, span, angle):
    check(scenes.overpass(density, width, span, angle), 0.99, 0.1)


@pytest.mark.parametrize("density", [1, DENSE])
def test_over_a_void_a_bridge_is_told_from_a_causeway_by_the_water_beside_it(density):
    """With no return at all from the water, nothing tells them apart, and both are ground."""
    scene = Scene(lambda x, y: np.clip((abs(y) - 40) / 2, 0, 6), density, 130)
    deck = (abs(scene.x - 0.2 * scene.y) < 6) & (abs(scene.y) < 50)
    water = ~deck & (abs(scene.y) < 40)
    ground, height = scene.put(deck, 6).without(water & scene.chance(1 - 0.15 / density)).filtered()
    assert ground.is_ground[height == 0].mean() > 0.97 and ground.is_ground[height > 2].mean() < 0.2


@pytest.mark.parametrize(("density", "width", "height"), [(2, 100, 300), (0.5, 220, 120), (8, 60, 80)])
def test_an_opaque_cloud(density, width, height):
    check(scenes.opaque_cloud(density, width, height), 0.999, 0)


@pytest.mark.parametrize(("density", "width", "count"), [(2, 150, 150), (1, 300, 300), (4, 80, 400)])
def test_noise_over_a_lake(density, width, count):
    ground, height = check(scenes.noise_over_lake(density, width, count), 0.999, 0)
    assert np.mean(ground.noise_side[height > 50] == 1) > 0.95 and not ground.noise_side[height == 0].any()


@pytest.mark.parametrize(
    ("density", "height", "crest", "slope"),
    [(4, 1.5, 2, 0.75), (1, 1.5, 2, 0.67), (20, 1, 2, 0.75), (10, 2.5, 2, 0.5), (0.3, 2, 4, 0.5)],
)
def test_the_crest_of_a_small_dyke(density, height, crest, slope):
    scene = scenes.dyke(density, height, crest, slope)
    assert scene.filtered()[0].is_ground[scene.terrain == height].mean() > 0.9


@pytest.mark.parametrize("density", [2, DENSE])
def test_a_solid_hedge_and_a_car_are_not_dykes(density):
    scene = Scene(level, density, 60)
    check(scene.put(scene.within(2, 50), 1.5).put(scene.within(2, 4.5, x=15), 1.7), 0.99, 0.01)


def test_a_crag_is_ground_and_a_building_of_its_shape_is_not():
    scene = Scene(level, DENSE)
    top, x, y = scene.within(30, 30), scene.x, scene.y
    roof = 38 - 0.8 * abs(x)
    ground, _ = scene.put(top, roof).filtered()
    assert not ground.is_ground[top].any()
    waves = scene.random.normal(0, 1, (30, 3))
    ground, _ = scene.put(top, roof + sum(0.07 * np.sin(a * x + b * y + 9 * c) for a, b, c in waves)).filtered()
    assert ground.is_ground[top].mean() > 0.8


def test_low_plants_are_not_ground_in_a_dense_survey():
    """They have many heights. A thin sheet so close to the ground would be a second flight line."""
    scene = Scene(level, DENSE, 40)
    ground, height = scene.put(scene.chance(0.4), scene.between(0.35, 1)).filtered()
    assert np.mean(ground.is_ground == (height == 0)) > 0.99


@pytest.mark.parametrize(
    ("case", "error"), [(scenes.forest, 0.2), (scenes.steep_forest, 0.2), (scenes.large_roof, 1.5)]
)
def test_heights(case, error):
    ground, height = case(DENSE).filtered()
    assert np.isfinite(ground.height).all()
    assert np.percentile(abs(ground.height - height), 95) < error


def test_lone_returns_under_a_closed_canopy_are_not_noise():
    """One in 20 m² reaches the ground, and there is no undergrowth."""
    scene = Scene(hillside, DENSE)
    check(scene.put(scene.chance(0.995), scene.between(12, 25)), 0.95, 0)


@pytest.mark.parametrize(("density", "share"), [(SPARSE, 0.01), (2, 0.001), (DENSE, 0.02), (40, 0.002)])
def test_planted_noise_gets_its_side(density, share):
    scene = Scene(lambda x, y: 0.2 * x + np.sin(y / 9), density, min((100_000 / density) ** 0.5, 200))
    scene.put(scene.chance(share), scene.between(-40, -2)).put(
        scene.within(20, 30) & scene.chance(0.6), scene.between(1, 25)
    )
    ground, height = check(scene.put(scene.chance(min(share, 0.005)), scene.between(50, 200)), 0.99, 0.005)
    sides = np.select([height < 0, height >= 50], [-1, 1])
    for side, least in ((-1, 0.97), (1, 0.97), (0, 0.9995)):
        assert np.mean(ground.noise_side[sides == side] == side) >= least


@pytest.mark.parametrize(("density", "spacing"), [(0.5, 3), (4, 2), (DENSE, 1), (30, 0.5)])
def test_wires_masts_and_tall_sparse_crowns_are_not_noise(density, spacing):
    scene = Scene(lambda x, y: 0, density, 80)
    scene.put(scene.within(24, 24, -20, 20) & scene.chance(0.5), scene.between(45, 55))
    along = np.arange(-40, 40, spacing)
    scene.add(along, 0.3 * along - 10, 60 + 0.004 * along**2).add(25, 25, np.arange(1, 90, spacing))
    ground, height = scene.filtered()
    assert np.count_nonzero(ground.noise_side) <= 0.02 * np.count_nonzero(height)
