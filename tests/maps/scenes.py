"""A made-up survey: hills, trees, roofs and lakes."""

import numpy as np
import rasterio

from ..clouds import make_las

ALL_PRODUCTS = ("dtm", "dsm", "chm", "density", "ground_density", "class", "p5", "p50", "p99", "mean", "sd", "cover")
CORNER = np.array([651_000.0, 6_861_000.0, 0.0])


def landscape(seed, side=120.0, count=9000, step=0.001):
    """Coordinates on a grid of that step, classes and return numbers."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, side, (count, 2))
    terrain = 40 + 6 * np.sin(xy[:, 0] / 17) * np.cos(xy[:, 1] / 23) + rng.normal(0, 0.05, count)
    classes = rng.choice([1, 2, 2, 2, 5, 5, 9], count).astype(np.uint8)
    kept = np.ones(count, bool)
    for centre, radius in zip(rng.uniform(0, side, (4, 2)), rng.uniform(0.05, 0.22, 4) * side, strict=True):
        kept &= np.hypot(*(xy - centre).T) > radius
    for centre in rng.uniform(0, side, (3, 2)):
        classes[(np.abs(xy - centre) < 0.08 * side).all(axis=1)] = 6
    z = terrain + np.select(
        [classes == 1, classes == 5, classes == 6], [rng.normal(0, 1, count), rng.uniform(1, 25, count), 9]
    )
    xyz = np.round(np.column_stack([xy, z]) / step) * step + CORNER
    return xyz[kept], classes[kept], rng.integers(1, 4, count).astype(np.uint8)[kept]


def write_tile(path, scene, rows=slice(None), scale=0.001, offset=CORNER, crs=2154, **options):
    xyz, classes, returns = (array[rows] for array in scene)
    las = make_las(np.rint((xyz - offset) / scale), classes, scale=scale, offset=offset, crs=crs, **options)
    las.withheld, las.return_number, las.number_of_returns = np.zeros(len(xyz), bool), returns, np.full(len(xyz), 3)
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return path


def write_quarters(folder, scene, middle=(61.3, 58.8), **options):
    east, north = (scene[0][:, :2] - CORNER[:2] >= middle).T
    return [write_tile(folder / f"{number}.laz", scene, east + 2 * north == number, **options) for number in range(4)]


def cells_of(path):
    """The cells that have data, as rows of x, y and the value."""
    with rasterio.open(path) as raster:
        values = raster.read(1, masked=True)
        rows, columns = np.nonzero(~np.ma.getmaskarray(values))
        x, y = raster.bounds.left + (columns + 0.5) * raster.res[0], raster.bounds.top - (rows + 0.5) * raster.res[1]
    return np.column_stack([np.round(x, 5), np.round(y, 5), values.compressed()])


def assert_same_mosaics(one, other, products):
    for name in products:
        expected = cells_of(other / f"{name}.vrt")
        assert len(expected)
        np.testing.assert_array_equal(cells_of(one / f"{name}.vrt"), expected, name)
