"""Made-up scenes with known ground, one for each hard case, in a sparse and a dense survey."""

import numpy as np
import pytest

from lidar_dask.rasters.ground import find_ground

from .cells import cells_of

SPARSE, DENSE = 0.3, 10  # points/m²


class Scene:
    """A square survey around the origin. `terrain` is a function of x and y."""

    def __init__(self, terrain, density, side=100):
        self.random = np.random.default_rng(1)
        steps = np.arange(-side / 2, side / 2, density**-0.5)
        self.x, self.y = (
            axis.ravel() + self.random.uniform(0, 0.6 * density**-0.5, axis.size) for axis in np.meshgrid(steps, steps)
        )
        self.terrain = terrain(self.x, self.y) + 0 * self.x
        self.z = self.terrain.copy()
        self.kept = np.ones(len(self.z), bool)

    def chance(self, share):
        return self.random.random(len(self.z)) < share

    def within(self, width, length, x=0, y=0, angle=0.4):
        u, v = self.x - x, self.y - y
        across, along = u * np.cos(angle) + v * np.sin(angle), v * np.cos(angle) - u * np.sin(angle)
        return (abs(across) < width / 2) & (abs(along) < length / 2)

    def put(self, where, z):
        self.z = np.where(where, z, self.z)
        return self

    def plant(self, cover):
        return self.put(self.chance(cover), self.terrain + self.random.uniform(2, 25, len(self.z)))

    def without(self, where):
        self.kept &= ~where
        return self

    def filtered(self):
        """What the filter finds, and each point's true height."""
        z = self.z + self.random.normal(0, 0.03, len(self.z)) + 700
        ground = find_ground(cells_of(np.c_[self.x, self.y, z][self.kept], margin=8))
        return ground, (self.z - self.terrain)[self.kept]


def level(x, y):
    return 0.02 * x


def large_roof(density):
    scene = Scene(level, density, 150)
    return scene.put(scene.within(64, 100), 7)


def roof_cut_by_the_edge(density):
    scene = Scene(level, density)
    return scene.put(scene.within(50, 50, x=48), 7)


def courtyard(density):
    scene = Scene(level, density)
    return scene.put(scene.within(50, 50) & ~scene.within(18, 18), 15)


def village(density):
    """Pitched roofs, wall to wall, on a hillside."""
    scene = Scene(lambda x, y: 0.25 * y, density)
    for x in range(-30, 31, 10):
        for y in (-28, 0, 28):
            scene.put(scene.within(10, 16, x, y, angle=0), 0.25 * y + 10 + x % 3 - 0.8 * abs(scene.x - x))
    return scene


def forest(density):
    return Scene(lambda x, y: 3 * np.sin(x / 15) + 0.1 * y, density).plant(0.6 if density == SPARSE else 0.98)


def steep_forest(density):
    return Scene(lambda x, y: 0.7 * x + 0.4 * y, density).plant(0.4 if density == SPARSE else 0.9)


def ridge(density):
    return Scene(lambda x, y: -0.8 * np.hypot(0.9 * x + 0.4 * y, 2), density)


def peak(density):
    return Scene(lambda x, y: -1.2 * np.sqrt(x * x + y * y + 25), density, 120)


def embankment(density):
    return Scene(lambda x, y: np.clip(8 - 0.6 * abs(x + 0.3 * y), 0, 5), density)


def terraces(density):
    return Scene(lambda x, y: 3 * np.floor((x + 0.3 * y + 3 * np.sin(y / 12)) / 15), density)


def bridge(density):
    scene = Scene(lambda x, y: np.clip(0.7 * (abs(y) - 20), 0, 8), density)
    return scene.put((abs(scene.x - 0.2 * scene.y) < 6) & (abs(scene.y) < 29), 8)


def lake(density):
    scene = Scene(level, density)
    return scene.put(scene.within(14, 20, x=27, y=11), 6).without(scene.within(40, 60))


def low_noise(density):
    scene = Scene(lambda x, y: 0.1 * x, density)
    return scene.put(scene.chance(0.003 / density), scene.terrain - scene.random.uniform(3, 40, len(scene.z)))


def much_low_noise(density):
    scene = Scene(lambda x, y: 0.1 * x, density)
    return scene.put(scene.chance(0.005), scene.terrain - scene.random.uniform(2, 40, len(scene.z)))


def low_clusters(density):
    scene = Scene(lambda x, y: 0.1 * x, density)
    for x in (-30, 0, 30):
        scene.put(scene.within(3, 3, x, x) & scene.chance(0.7), scene.terrain - 12)
    return scene


# The least share of the ground that is found, and the most of the rest that is taken for ground.
CASES = {
    large_roof: (0.999, 0.001),
    roof_cut_by_the_edge: (0.999, 0.001),
    courtyard: (0.999, 0.001),
    village: (0.99, 0.01),
    forest: (0.98, 0.01),
    steep_forest: (0.95, 0.02),
    ridge: (0.97, 0),
    peak: (0.97, 0),
    embankment: (0.99, 0),
    terraces: (0.97, 0),
    bridge: (0.99, 0.2),
    lake: (0.999, 0.001),
    low_noise: (0.999, 0.05),
    much_low_noise: (0.999, 0.1),
    low_clusters: (0.999, 0),
}


@pytest.mark.parametrize("density", [SPARSE, DENSE])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_hard_cases(case, density):
    ground, height = case(density).filtered()
    least_found, most_taken = CASES[case]
    assert ground.is_ground[height == 0].mean() >= least_found
    assert ground.is_ground[height != 0].sum() <= most_taken * np.count_nonzero(height)


def test_a_crag_is_ground_and_a_building_of_its_shape_is_not():
    scene = Scene(level, DENSE)
    top, x, y = scene.within(24, 24), scene.x, scene.y
    roof = 25 - 0.8 * abs(x)
    ground, _ = scene.put(top, roof).filtered()
    assert not ground.is_ground[top].any()
    waves = scene.random.normal(0, 1, (30, 3))
    ground, _ = scene.put(top, roof + sum(0.07 * np.sin(a * x + b * y + 9 * c) for a, b, c in waves)).filtered()
    assert ground.is_ground[top].mean() > 0.8


def test_low_plants_are_not_ground_in_a_dense_survey():
    scene = Scene(level, DENSE, 40)
    ground, height = scene.put(scene.chance(0.4), scene.terrain + 0.35).filtered()
    assert np.mean(ground.is_ground == (height == 0)) > 0.99


@pytest.mark.parametrize(("case", "error"), [(forest, 0.2), (steep_forest, 0.2), (large_roof, 1.5)])
def test_heights(case, error):
    ground, height = case(DENSE).filtered()
    assert np.isfinite(ground.height).all()
    assert np.percentile(abs(ground.height - height), 95) < error


def test_dense_low_noise_in_the_open():
    """One point in 5 m², so that hardly a ring of cells is free of it."""
    scene = Scene(lambda x, y: 0.1 * x, DENSE)
    ground, height = scene.put(scene.chance(0.02), scene.terrain - scene.random.uniform(3, 80, len(scene.z))).filtered()
    assert ground.is_ground[height == 0].mean() > 0.95


def test_lone_returns_under_a_closed_canopy_are_not_noise():
    """One in 20 m² reaches the ground, and there is no undergrowth."""
    scene = Scene(lambda x, y: 0.1 * x, DENSE)
    ground, height = scene.put(
        scene.chance(0.995), scene.terrain + scene.random.uniform(12, 25, len(scene.z))
    ).filtered()
    assert ground.is_ground[height == 0].mean() > 0.95 and not ground.is_ground[height != 0].any()
