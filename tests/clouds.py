"""Small seeded clouds, and LAS files made from them."""

import datetime

import laspy
import numpy as np


def street(count=4000, seed=0, size=30.0):
    """Centimetre coordinates and classes: ground, a roof, a wall, a tree, duplicates and lone points."""
    rng = np.random.default_rng(seed)
    xyz = rng.uniform(0, size, (count, 3))
    kind = rng.choice(5, count, p=[0.5, 0.2, 0.1, 0.19, 0.01])
    x, y, z = xyz.T
    z[kind == 0] = (0.05 * x + rng.normal(0, 0.02, count))[kind == 0]
    x[kind == 1] = size * 0.2 + x[kind == 1] * 0.3
    z[kind == 1] = 6 + 0.1 * y[kind == 1]
    x[kind == 2], z[kind == 2] = size * 0.2, z[kind == 2] * 6 / size
    xyz[kind == 3] = rng.normal([size * 0.75, size * 0.5, 7], 1.5, ((kind == 3).sum(), 3))
    z[kind == 4] *= 3
    steps = np.rint(xyz * 100).astype(np.int64)
    steps[-count // 50 :] = steps[: -(-count // 50)]
    return steps, np.array([2, 6, 6, 5, 7], np.uint8)[kind]


def make_las(
    steps, classes=None, point_format=6, scale=0.01, offset=(700_000, 6_600_000, 0), crs=None, seed=0, extra=()
):
    """Every other field is random."""
    header = laspy.LasHeader(
        point_format=point_format, version="1.4" if point_format > 5 else "1.3" if point_format > 3 else "1.2"
    )
    header.scales, header.offsets = np.broadcast_to(scale, 3).astype(float), np.array(offset, float)
    header.creation_date = datetime.date(2026, 1, 1)  # else it is today, and the file's digest changes daily
    header.add_extra_dims(list(extra))
    if crs is not None:
        import pyproj

        header.add_crs(pyproj.CRS(crs))
    rng = np.random.default_rng(seed)
    noise = rng.integers(0, 256, (len(steps), header.point_format.size), np.uint8)
    las = laspy.LasData(
        header, laspy.PackedPointRecord(noise.reshape(-1).view(header.point_format.dtype()), header.point_format)
    )
    las.X, las.Y, las.Z = np.asarray(steps).reshape(-1, 3).T
    las.classification = np.ones(len(steps), np.uint8) if classes is None else classes
    if "gps_time" in header.point_format.dimension_names:
        las.gps_time = np.arange(len(steps)) // 2 * 1e-5
    return las


def write_las(path, *arguments, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    make_las(*arguments, **options).write(
        path, laz_backend=laspy.LazBackend.Laszip if options.get("point_format") in (4, 5, 9, 10) else None
    )
    return path


def columns_of(path, names):
    las = laspy.read(path)
    return {name: np.asarray(las[name]) for name in names}
