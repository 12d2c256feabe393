"""A made-up town as an aircraft would scan it: terrain, roofs, walls, and trees with several returns."""

import datetime
from pathlib import Path

import laspy
import numpy as np
import pyproj

from .errors import RequestError

ORIGIN = (652_000, 6_862_000, 0)
TILE, TILES = 100, (3, 2)  # metres, and tiles along x and y
BLOCK, STREET = 50, 10
PULSES_PER_METRE = 3
GROUND, LOW_VEGETATION, HIGH_VEGETATION, BUILDING = 2, 3, 5, 6
SOFTWARE = "lidar-dask demo"


def _terrain(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return 40 + 0.02 * x + 1.5 * np.sin(x / 45) * np.cos(y / 35)


class _Scan:
    """Pulses from above. Each holds the surface that stops it, and the foliage that it meets first."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        raster = np.indices([TILE * tiles * PULSES_PER_METRE for tiles in TILES]).reshape(2, -1)
        self.x, self.y = (raster + rng.uniform(0.3, 0.7, raster.shape)) / PULSES_PER_METRE
        count = len(self.x)
        self.z, self.kind = _terrain(self.x, self.y), np.full(count, GROUND)
        self.crown_top, self.crown_base = np.full(count, -np.inf), np.zeros(count)
        self.walls: list[np.ndarray] = []
        grass = (np.minimum(self.x % BLOCK, self.y % BLOCK) > STREET) & (rng.random(count) < 0.12)
        self.z[grass] += rng.uniform(0.08, 0.4, grass.sum())
        self.kind[grass] = LOW_VEGETATION

    def add_house(self, x: float, y: float) -> None:
        rng = self.rng
        half, angle = rng.uniform([5, 3.5], [8, 5.5]), rng.choice([0, np.pi / 2]) + rng.normal(0, 0.1)
        pitch = rng.uniform(0.5, 0.9) if rng.random() < 0.75 else 0.0
        eaves = _terrain(np.array(x), np.array(y)) + rng.uniform(3, 7 if pitch else 14)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        u, v = turn @ np.array([self.x - x, self.y - y])
        under = (np.abs(u) < half[0] + 0.5) & (np.abs(v) < half[1] + 0.5)
        self.z[under], self.kind[under] = eaves + pitch * (half[1] - np.abs(v[under])), BUILDING

        around = rng.uniform(-1, 1, (2, 500))
        around = around / np.abs(around).max(axis=0) * half[:, None]
        wall_x, wall_y = turn.T @ around + [[x], [y]]
        top = eaves + pitch * (half[1] - np.abs(around[1]))
        self.walls.append(np.column_stack([wall_x, wall_y, rng.uniform(_terrain(wall_x, wall_y), top)]))

    def add_tree(self, x: float, y: float) -> None:
        radius = self.rng.uniform(2, 5)
        middle = _terrain(np.array(x), np.array(y)) + 1.5 + radius * self.rng.uniform(1.3, 2)
        left = radius**2 - (self.x - x) ** 2 - (self.y - y) ** 2
        under = np.flatnonzero((left > 0) & (self.kind != BUILDING))
        depth = 1.3 * np.sqrt(left[under])
        self.crown_top[under], self.crown_base[under] = (
            np.maximum(self.crown_top[under], middle + depth),
            middle - depth,
        )

    def echoes(self) -> dict[str, np.ndarray]:
        rng, leafy = self.rng, np.isfinite(self.crown_top)
        in_crown = np.where(leafy, rng.integers(1, 4, len(leafy)), 0)
        returns = in_crown + (~leafy | (rng.random(len(leafy)) < 0.5))
        pulse = np.repeat(np.arange(len(returns)), returns)
        number = np.arange(len(pulse)) - (np.cumsum(returns) - returns)[pulse] + 1
        foliage = number <= in_crown[pulse]
        z, hit = self.z[pulse], pulse[foliage]
        z[foliage] = (
            self.crown_top[hit] - (self.crown_top - self.crown_base)[hit] * (number[foliage] - rng.random(len(hit))) / 4
        )
        walls = np.concatenate(self.walls)
        once = np.ones(len(walls), int)
        return {
            "x": np.append(self.x[pulse], walls[:, 0]),
            "y": np.append(self.y[pulse], walls[:, 1]),
            "z": np.append(z, walls[:, 2]) + rng.normal(0, 0.02, len(z) + len(walls)),
            "classification": np.append(np.where(foliage, HIGH_VEGETATION, self.kind[pulse]), once * BUILDING),
            "return_number": np.append(number, once),
            "number_of_returns": np.append(returns[pulse], once),
        }


def write_town(folder: Path) -> list[Path]:
    """The same bytes every time. Files that the demo did not write are never replaced."""
    rng = np.random.default_rng(2024)
    scan = _Scan(rng)
    lots = [
        (block_x + x + rng.normal(0, 1), block_y + y + rng.normal(0, 1))
        for block_x in range(0, TILE * TILES[0], BLOCK)
        for block_y in range(0, TILE * TILES[1], BLOCK)
        for x in (20, 40)
        for y in (20, 40)
    ]
    built = rng.random(len(lots)) < 0.7
    for lot in np.array(lots)[built]:
        scan.add_house(*lot)
    for lot in np.repeat(np.array(lots)[~built], 4, axis=0):
        scan.add_tree(*(lot + rng.uniform(-8, 8, 2)))
    for x in range(6, TILE * TILES[0], 12):
        scan.add_tree(x, TILE + 1)
    points = scan.echoes()
    points["gps_time"] = 3e8 + np.floor(points["y"] * 2) / 100 + points["x"] * 1e-5  # one sweep every half metre
    points["intensity"] = (400 + 150 * (points["classification"] % 5) + rng.normal(0, 40, len(points["x"]))).astype(
        np.uint16
    )
    order = np.argsort(points["gps_time"], kind="stable")
    column, row = (np.clip(points[axis][order] // TILE, 0, tiles - 1) for axis, tiles in zip("xy", TILES, strict=True))

    paths = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for i, j in np.ndindex(TILES):
            paths.append(folder / f"town_{i}_{j}.laz")
            _write(paths[-1], {name: values[order[(column == i) & (row == j)]] for name, values in points.items()})
    except OSError as error:
        raise RequestError(f"{folder} cannot be written: {error.strerror}. Choose another folder with -o.") from None
    return paths


def _write(path: Path, points: dict[str, np.ndarray]) -> None:
    if path.exists() and path.stat().st_size and SOFTWARE.encode() not in path.read_bytes()[:100]:
        raise RequestError(f"{path} is not the demo's own. Choose another folder with -o.")
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = np.full(3, 0.01), np.array(ORIGIN, float)
    header.generating_software, header.creation_date = SOFTWARE, datetime.date(2026, 1, 1)
    header.add_crs(pyproj.CRS("EPSG:2154"))
    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(points["x"]), header=header))
    for name, values in points.items():
        if name in "xyz":
            las[name.upper()] = np.rint(values * 100).astype(np.int32)
        else:
            las[name] = values
    las.write(path)
