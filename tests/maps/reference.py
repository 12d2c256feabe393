"""The rasters as NumPy and SciPy give them, in float64 and a cell at a time."""

import numpy as np
from scipy.spatial import Delaunay


def tin(ground, xy, max_gap=200):
    """NaN outside the hull, and where the triangle's circle is too wide."""
    ground = ground[np.argsort(ground[:, 2])]
    ground = ground[np.unique(ground[:, :2], axis=0, return_index=True)[1]]
    middle = np.append(ground[:, :2].mean(axis=0), 0)
    ground, xy = ground - middle, xy - middle[:2]
    triangulation = Delaunay(ground[:, :2])
    found = triangulation.find_simplex(xy)
    a, b, c = (ground[triangulation.simplices[found, corner]] for corner in range(3))
    normal = np.cross(b - a, c - a)
    sides = [np.hypot(*(one - other)[:, :2].T) for one, other in ((a, b), (b, c), (c, a))]
    level = a[:, 2] - ((xy - a[:, :2]) * normal[:, :2]).sum(axis=1) / normal[:, 2]
    return np.where((found >= 0) & (np.prod(sides, axis=0) <= max_gap * np.abs(normal[:, 2])), level, np.nan)


def rasters(xyz, classes, returns, corner, shape, cell, products, max_gap=200, min_height=-np.inf, unit=1.0):
    """With rows from the south. Lengths are in the cloud's unit, of which `unit` is the size in metres."""
    is_ground = np.isin(classes, (2, 9))
    centres = (np.indices(shape).reshape(2, -1).T[:, ::-1] + 0.5) * cell + corner
    levels = tin(xyz[is_ground], np.vstack([centres, xyz[:, :2]]), max_gap)
    heights = xyz[:, 2] - levels[len(centres) :]
    lowest = {(x, y): z for x, y, z in sorted(xyz[is_ground].tolist(), reverse=True)}
    on_ground = np.array([lowest.get((x, y), np.nan) for x, y in xyz[:, :2].tolist()])
    heights = np.where(np.isnan(on_ground), heights, xyz[:, 2] - on_ground)
    made = {name: np.full(shape, np.nan) for name in products}
    made["dtm"] = levels[: len(centres)].reshape(shape)
    columns, rows = np.floor(np.round((xyz[:, :2] - corner) / cell, 7)).astype(int).T
    order = np.argsort(rows * shape[1] + columns)
    for members in np.split(order, np.flatnonzero(np.diff((rows * shape[1] + columns)[order])) + 1):
        defined = members[np.isfinite(heights[members])]
        counted, firsts = heights[defined][heights[defined] >= min_height], heights[defined][returns[defined] == 1]
        values = {
            "dsm": xyz[members, 2].max(),
            "density": len(members) / (cell * unit) ** 2,
            "ground_density": is_ground[members].sum() / (cell * unit) ** 2,
            "class": max(zip(xyz[members, 2], classes[members], strict=True))[1],
            "chm": max(heights[defined].max(), 0) if len(defined) else np.nan,
            "cover": (firsts > 2 / unit).mean() if len(firsts) else np.nan,
            "mean": counted.mean() if len(counted) else np.nan,
            "sd": counted.std(ddof=1) if len(counted) > 1 else np.nan,
        }
        for name in set(products) - {"dtm"}:
            if name not in values:
                values[name] = np.percentile(counted, int(name[1:])) if len(counted) else np.nan
            made[name][rows[members[0]], columns[members[0]]] = values[name]
    return {name: made[name] for name in products}
