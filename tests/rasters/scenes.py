"""Made-up surveys whose ground and noise are known."""

import numpy as np

from lidar_dask.rasters.ground import find_ground
from lidar_dask.rasters.placing import whole_cloud


class Scene:
    """A square survey around the origin. `terrain` is a function of x and y, and `noise` the range noise in metres."""

    def __init__(self, terrain, density, side=100, noise=0.03):
        self.random, self.noise = np.random.default_rng(1), noise
        steps = np.arange(-side / 2, side / 2, density**-0.5)
        self.x, self.y = (
            axis.ravel() + self.random.uniform(0, 0.6 * density**-0.5, axis.size) for axis in np.meshgrid(steps, steps)
        )
        self.terrain = terrain(self.x, self.y) + 0 * self.x
        self.z = self.terrain.copy()
        self.kept = np.ones(len(self.z), bool)

    def chance(self, share):
        return self.random.random(len(self.z)) < share

    def between(self, low, high):
        """A random z for each point, that far above the terrain."""
        return self.terrain + self.random.uniform(low, high, len(self.z))

    def within(self, width, length, x=0, y=0, angle=0.4):
        u, v = self.x - x, self.y - y
        across, along = u * np.cos(angle) + v * np.sin(angle), v * np.cos(angle) - u * np.sin(angle)
        return (abs(across) < width / 2) & (abs(along) < length / 2)

    def put(self, where, z):
        self.z = np.where(where, z, self.z)
        return self

    def add(self, x, y, height):
        """More points, each that high above the terrain of the first point."""
        x, y, z = np.broadcast_arrays(x, y, self.terrain[0] + height)
        self.x, self.y, self.z = np.r_[self.x, x], np.r_[self.y, y], np.r_[self.z, z]
        self.terrain, self.kept = np.r_[self.terrain, z - height], np.r_[self.kept, np.ones(len(z), bool)]
        return self

    def plant(self, cover):
        return self.put(self.chance(cover), self.between(2, 25))

    def crowns(self, count, radius, spread):
        """Trees that no ray enters, as in photogrammetry."""
        for x, y, size, top in self.random.uniform((-spread, -spread, 0.7, 4), (spread, spread, 1.3, 14), (count, 4)):
            away = np.hypot(self.x - x, self.y - y) / (size * radius)
            crown = self.terrain[np.argmin(away)] + top + 1.4 * radius * (1 - away**1.6) + 0.2 * np.sin(2 * self.x + y)
            self.put((away < 1) & (crown > self.z), crown)
        return self

    def without(self, where):
        self.kept &= ~where
        return self

    def filtered(self):
        """What the filter finds, and each point's true height."""
        z = self.z + self.random.normal(0, self.noise, len(self.z)) + 700
        ground = find_ground(whole_cloud(np.c_[self.x, self.y, z][self.kept]))
        return ground, (self.z - self.terrain)[self.kept]


def level(x, y):
    return 0.02 * x


def hillside(x, y):
    return 0.1 * x


def large_roof(density):
    scene = Scene(level, density, 150)
    return scene.put(scene.within(64, 100), 7)


def wide_roof(density, width, length, height, angle):
    """With a higher bay and a lower wing."""
    scene = Scene(lambda x, y: 0.005 * x, density, length + 110)
    scene.put(scene.within(30, 60, x=width / 2, angle=angle), 0.6 * height + 1)
    scene.put(scene.within(width, length, angle=angle), height + 1 - 0.005 * abs(scene.x))
    return scene.put(scene.within(width / 4, length / 2, angle=angle), height + 5)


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
    return Scene(lambda x, y: 3 * np.sin(x / 15) + 0.1 * y, density).plant(0.6 if density < 1 else 0.98)


def steep_forest(density):
    return Scene(lambda x, y: 0.7 * x + 0.4 * y, density).plant(0.4 if density < 1 else 0.9)


def closed_canopy(density, radius, slope, noise=0.05):
    """Crowns over most of a square of 70 m, and some that stand alone."""
    scene = Scene(lambda x, y: slope * x, density, noise=noise)
    return scene.crowns(round(2400 / radius**2), radius, 32).crowns(8, radius, 45)


def ridge(density):
    return Scene(lambda x, y: -0.8 * np.hypot(0.9 * x + 0.4 * y, 2), density)


def peak(density):
    return Scene(lambda x, y: -1.2 * np.sqrt(x * x + y * y + 25), density, 120)


def embankment(density):
    return Scene(lambda x, y: np.clip(8 - 0.6 * abs(x + 0.3 * y), 0, 5), density)


def dyke(density, height, crest, slope):
    return Scene(lambda x, y: np.clip(height + (crest / 2 - abs(0.9 * x + 0.44 * y)) * slope, 0, height), density, 60)


def terraces(density):
    return Scene(lambda x, y: 3 * np.floor((x + 0.3 * y + 3 * np.sin(y / 12)) / 15), density)


def quarry(density):
    """Three benches, each with a face of 8 m, in a level field."""
    return Scene(lambda x, y: 8 * np.clip(np.floor((np.hypot(x, 1.3 * y) - 12) / 14), 0, 3), density, 140)


def escarpment(density):
    """A sheer face between two plains."""
    return Scene(lambda x, y: 12.0 * (x + 0.2 * y + 4 * np.sin(y / 17) > 0), density, 160)


def plateau(density):
    """As wide as a factory, but with banks for sides."""
    return Scene(lambda x, y: np.clip((62 - np.maximum(abs(x), abs(y))) / 1.5, 0, 7), density, 170)


def bridge(density):
    scene = Scene(lambda x, y: np.clip(0.7 * (abs(y) - 20), 0, 8), density)
    return scene.put((abs(scene.x - 0.2 * scene.y) < 6) & (abs(scene.y) < 29), 8)


def overpass(density, width, span, angle):
    """A deck between two embankments."""

    def across_and_along(x, y):
        return abs(y * np.cos(angle) - x * np.sin(angle)), abs(x * np.cos(angle) + y * np.sin(angle))

    def terrain(x, y):
        across, along = across_and_along(x, y)
        return np.clip(6 - (across - width / 2) / 2, 0, 6) * (along > span / 2)

    scene = Scene(terrain, density, span + 70)
    across, along = across_and_along(scene.x, scene.y)
    return scene.put((across < width / 2) & (along <= span / 2), 6)


def lake(density):
    scene = Scene(level, density)
    return scene.put(scene.within(14, 20, x=27, y=11), 6).without(scene.within(40, 60))


def opaque_cloud(density, width, height):
    scene = Scene(level, density, width + 80)
    billows = 6 * np.sin(scene.x / 19) * np.cos(scene.y / 23) + scene.random.normal(0, 2.5, len(scene.z))
    return scene.put(np.hypot(scene.x, scene.y) < width / 2, height + billows)


def noise_over_lake(density, width, count):
    scene = Scene(level, density, width + 50)
    water = np.hypot(scene.x, scene.y) < width / 2
    return scene.put(water, scene.between(20, 400)).without(water & ~scene.chance(count / water.sum()))


def thick_ground(density, noise, slope):
    return Scene(lambda x, y: slope * x, density, (60_000 / density) ** 0.5, noise)


def misaligned_lines(density, offset, share):
    """Two flight lines that overlap. The upper has this share of the points there. Both are ground."""
    scene = Scene(level, density, 60)
    scene.terrain = scene.z = scene.terrain + offset * ((scene.x > 15) | (scene.x > -15) & scene.chance(share))
    return scene


def shallow_low_noise(density, share):
    """With a house and some trees."""
    scene = Scene(lambda x, y: 0.05 * x + 0.3 * np.sin(y / 7), density, min((80_000 / density) ** 0.5, 150))
    scene.put(scene.chance(share), scene.between(-1.5, -0.3))
    scene.put(scene.within(8, 12, x=6) & scene.chance(0.6), scene.between(2, 15))
    return scene.put(scene.within(7, 9, x=-7), 6)


def low_noise(density):
    scene = Scene(hillside, density)
    return scene.put(scene.chance(0.003 / density), scene.between(-40, -3))


def much_low_noise(density):
    scene = Scene(hillside, density)
    return scene.put(scene.chance(0.005), scene.between(-40, -2))


def low_clusters(density, width=3, depth=12, share=0.7):
    scene = Scene(hillside, density)
    for x in (-30, 0, 30):
        scene.put(scene.within(width, width, x, x) & scene.chance(share), scene.between(-depth - 0.7, -depth + 0.7))
    return scene
