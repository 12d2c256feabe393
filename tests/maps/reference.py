"""The rasters as NumPy and SciPy give them, in float64 and a cell at a time."""

import numpy as np
from scipy.spatial import Delaunay, cKDTree


def triangles(ground, xy):
    """The distinct ground and the queries, both about the middle; the corners of each one's triangle, if it has one."""
    ground = ground[np.argsort(ground[:, 2])]
    ground = ground[np.unique(ground[:, :2], axis=0, return_index=True)[1]]
    middle = np.append(ground[:, :2].mean(axis=0), 0)
    ground, xy = ground - middle, xy - middle[:2]
    triangulation = Delaunay(ground[:, :2])
    found = triangulation.find_simplex(xy)
    return ground, xy, [ground[triangulation.simplices[found, corner]] for corner in range(3)], found >= 0


def tin(ground, xy, max_gap=200):
    """NaN outside the hull, and where the triangle's circle is too wide."""
    _, xy, (a, b, c), is_inside = triangles(ground, xy)
    normal = np.cross(b - a, c - a)
    sides = [np.hypot(*(one - other)[:, :2].T) for one, other in ((a, b), (b, c), (c, a))]
    level = a[:, 2] - ((xy - a[:, :2]) * normal[:, :2]).sum(axis=1) / normal[:, 2]
    return np.where(is_inside & (np.prod(sides, axis=0) <= max_gap * np.abs(normal[:, 2])), level, np.nan)


def has_a_choice(ground, xy):
    """Where a query has more than one triangle: a fourth point is on the circle, or the query is on an edge."""
    ground, xy, corners, _ = triangles(ground, xy)
    a, b, c = (corner[:, 0] + 1j * corner[:, 1] for corner in corners)
    centre = a + 1j * (abs(c - a) ** 2 * (b - a) - abs(b - a) ** 2 * (c - a)) / (2 * (np.conj(b - a) * (c - a)).imag)
    fourth = cKDTree(ground[:, :2]).query(np.column_stack([centre.real, centre.imag]), 4)[0][:, 3]
    edges = [abs((np.conj(v - u) * (xy @ [1, 1j] - u)).imag) for u, v in ((a, b), (b, c), (c, a))]
    return (fourth < abs(centre - a) + 1e-7) | (np.min(edges, axis=0) < 1e-7)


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
