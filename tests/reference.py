"""The features in float64 with SciPy, written from docs/features.md and sharing no code with the engines."""

import numpy as np
from scipy.spatial import cKDTree

SQUARE_METRES = ("eigenvalue_1", "eigenvalue_2", "eigenvalue_3", "omnivariance", "sum_eigenvalues")
FROM_NORMAL = ("normal_x", "normal_y", "normal_z", "verticality", "horizontality", "surface_roughness")
FROM_NORMAL += ("wall_score", "roof_score", "overhang_indicator")
FROM_NEIGHBOUR_NORMALS = ("normal_variation", "edge_strength", "corner_likelihood")
EPSILON = 1e-9


class Reference:
    """`steps` are coordinates in units of `scale` metres; differences of whole numbers keep ties exact.

    The last `cores` of them are core points, which have no class.
    """

    def __init__(self, steps, scale=1.0, classification=None, cores=0):
        self.steps = np.asarray(steps, float)
        self.scale = np.broadcast_to(np.asarray(scale, float), 3)
        self.xyz = (self.steps - self.steps[0]) * self.scale
        self.count = len(self.steps) - cores
        self.tree = cKDTree(self.xyz[: self.count])
        self.ground = np.empty(0, int) if classification is None else np.flatnonzero(classification == 2)

    def ordered(self, point, others, axes=3):
        """Nearest first, ties by dx, dy, dz; and the distances."""
        others = np.asarray(others, int)
        offsets = self.steps[others] - self.steps[point]
        weights = np.round(self.scale / self.scale.min(), 9)
        squared = ((offsets * weights)[:, :axes] ** 2).sum(axis=1)
        order = np.lexsort([*offsets.T[::-1], squared])
        return others[order], np.sqrt(squared[order]) * self.scale.min()

    def neighbours(self, point, k, radius):
        reach = min(radius, self.tree.query(self.xyz[point], k)[0][-1]) if k else radius
        others, distances = self.ordered(point, self.tree.query_ball_point(self.xyz[point], reach + 1e-6))
        return others[distances <= radius + EPSILON][: k or None]

    def shape(self, point, k, radius):
        others = self.neighbours(point, k, radius)
        offsets = (self.steps[others] - self.steps[point]) * self.scale
        covariance = np.cov(offsets.T, bias=True) if len(others) > 1 else np.zeros((3, 3))
        values, vectors = np.linalg.eigh(covariance)
        values, normal = np.maximum(values[::-1], 0), np.where(np.abs(vectors[:, 0]) < 1e-10, 0, vectors[:, 0])
        normal = normal * np.sign(next(c for c in normal[::-1] if c))
        if len(others) < 3 or values[0] == 0:
            values = np.full(3, np.nan)
        if not values[1] >= 1e-6 * values[0]:
            normal = np.full(3, np.nan)
        return others, offsets, covariance, values, normal

    def best_k(self, point, radius):
        entropies = np.float32([entropy(self.shape(point, k, radius)[3]) for k in range(10, 51, 5)])
        return np.nan if np.isnan(entropies).all() else 10 + 5 * int(np.nanargmin(entropies))

    def features(self, points, k=20, radius=10.0, full=True):
        """Columns for some points, and two masks of where normals are well-conditioned."""
        flat, ground = cKDTree(self.xyz[: self.count, :2]), cKDTree(self.xyz[self.ground, :2])
        shapes = {}

        def shape_at(point):
            if point not in shapes:
                best = self.best_k(point, radius) if k == "auto" else k
                own = 10 if np.isnan(best) else best
                shapes[point] = (best, own, *self.shape(point, own, radius))
            return shapes[point]

        rows = []
        for point in points:
            best, own_k, others, offsets, covariance, values, normal = shape_at(point)
            l1, l2, l3 = values
            n, extent, planarity = len(others), max(np.linalg.norm(offsets, axis=1), default=np.nan), (l2 - l3) / l1
            rest = n - (point < self.count)
            r = extent if n == own_k else radius
            row = {
                **dict(zip(("normal_x", "normal_y", "normal_z"), normal, strict=True)),
                **dict(zip(SQUARE_METRES, (l1, l2, l3, np.cbrt(l1 * l2 * l3), values.sum()), strict=True)),
                "curvature": l3 / values.sum(),
                "planarity": planarity,
                "verticality": 1 - normal[2],
                "density": n / (4 / 3 * np.pi * r**3) if r else np.nan,
                "linearity": (l1 - l2) / l1,
                "sphericity": l3 / l1,
                "anisotropy": (l1 - l3) / l1,
                "eigenentropy": entropy(values),
                "neighborhood_extent": extent,
                "horizontality": normal[2],
                "surface_roughness": abs(offsets.mean(axis=0) @ normal) if n else np.nan,
                "vertical_std": np.sqrt(covariance[2, 2]) if n else np.nan,
                "height_extent_ratio": np.sqrt(covariance[2, 2]) / extent if extent else np.nan,
                "neighbor_count": n,
                "wall_score": planarity * (1 - normal[2]),
                "optimal_k": best,
                "mean_distance": np.linalg.norm(offsets, axis=1).sum() / rest if rest else np.nan,
                "firm": is_firm(values),
            }
            if full:
                here = self.xyz[point]
                drop = here[2] - self.xyz[flat.query_ball_point(here[:2], 0.5 + EPSILON), 2].min(initial=here[2])
                height = self.height(point, ground)
                normals = np.array([shape_at(other)[-1] for other in others]).reshape(-1, 3)
                normals = normals[~np.isnan(normals[:, 0])]
                tensor = normals.T @ normals / max(len(normals), 1)
                mu = np.full(3, np.nan) if np.isnan(normal[0]) else np.linalg.eigvalsh(tensor)[::-1]
                row |= {
                    "num_points_2m": self.tree.query_ball_point(here, 2 + EPSILON, return_length=True),
                    "height_above_ground": height,
                    "height_above_terrain": self.height_above_terrain(point, ground),
                    "roof_score": planarity * normal[2] * np.clip(height / 2, 0, 1),
                    "overhang_indicator": planarity * normal[2] * np.clip(drop / 2, 0, 1),
                    "normal_variation": 1 - normal @ tensor @ normal,
                    "edge_strength": 2 * (mu[1] - mu[2]),
                    "corner_likelihood": 3 * mu[2],
                    "all_firm": all(is_firm(shape_at(other)[-2]) for other in others),
                }
            rows.append(row)
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def height(self, point, tree):
        if point in self.ground:
            return 0.0
        nearest = tree.query(self.xyz[point, :2])[0] if len(self.ground) else np.inf
        if nearest > 50 + EPSILON:
            return np.nan
        others, _ = self.ordered(point, self.ground[tree.query_ball_point(self.xyz[point, :2], nearest + 1e-6)], 2)
        return (self.steps[point, 2] - self.steps[others[0], 2]) * self.scale[2]

    def height_above_terrain(self, point, tree):
        if point in self.ground:
            return 0.0
        reach = min(50, tree.query(self.xyz[point, :2], 8)[0][-1])
        others, d = self.ordered(point, self.ground[tree.query_ball_point(self.xyz[point, :2], reach + 1e-6)], 2)
        others, d = others[d <= 50 + EPSILON][:8], d[d <= 50 + EPSILON][:8]
        if not len(others):
            return np.nan
        offsets = (self.steps[others] - self.steps[point]) * self.scale
        if d[-1] == 0:
            return -offsets[:, 2].mean()
        weights = 1 / (d**2 + 0.1 * d[-1] ** 2)
        centre, c = np.average(offsets, axis=0, weights=weights), np.cov(offsets.T, aweights=weights, bias=True)
        penalty = 0.001 * (c[0, 0] + c[1, 1]) + 0.03 * centre[:2] @ centre[:2]
        slope = np.linalg.solve(c[:2, :2] + penalty * np.eye(2), c[:2, 2])
        return -np.clip(centre[2] - slope @ centre[:2], offsets[:, 2].min(), offsets[:, 2].max())


def entropy(values):
    shares = values / values.sum()
    return -sum(share * np.log(share) for share in shares if share != 0)


def is_firm(values):
    """Whether the normal is well-conditioned, or does not exist."""
    return not (values[1] - values[2] < 1e-3 * values[0] and values[1] >= 1e-6 * values[0])


def assert_close(columns, expected, points, suffix=""):
    """Holds the columns that end in `suffix` to the documented tolerance."""
    names = [name for name in columns if name.endswith(suffix)]
    assert names
    for column in names:
        name = column.removesuffix(suffix)
        found, wanted = np.asarray(columns[column])[points].astype(float), expected[name]
        floor = np.nan_to_num(expected["eigenvalue_1"]) if name in SQUARE_METRES else 1
        good = (np.abs(found - wanted) <= 1e-4 * (floor + np.abs(wanted))) | (np.isnan(found) & np.isnan(wanted))
        if name in FROM_NORMAL + FROM_NEIGHBOUR_NORMALS:
            good |= ~expected["firm" if name in FROM_NORMAL else "all_firm"] & (np.isnan(found) == np.isnan(wanted))
        assert good.all(), f"{column} at {np.asarray(points)[~good][:5]}: {found[~good][:5]}, not {wanted[~good][:5]}"


def assert_identical(columns, others):
    assert list(columns) == list(others)
    for name in columns:
        a, b = (np.ascontiguousarray(values[name]) for values in (columns, others))
        a, b = a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}")
        assert np.array_equal(a, b), f"{name} differs at {np.flatnonzero(a != b)[:5]} ({(a != b).sum()} points)"
