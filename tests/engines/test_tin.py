"""The TIN, against SciPy's Delaunay, and against its definition worked out in Python's unbounded integers."""

from contextlib import contextmanager
from fractions import Fraction
from itertools import combinations
from math import floor

import numpy as np
import pytest
from scipy.spatial import Delaunay

from lidar_dask.compute.executor import Executor
from lidar_dask.engines.base import Demand
from lidar_dask.engines.tin import MOST_COORDINATE, MOST_GAP, NO_LEVEL, curve_table
from lidar_dask.machine.metrics import Meter
from lidar_dask.spec.settings import Settings


@contextmanager
def session_on(device):
    with Executor(Settings.of({"device": device})).engine.session(Meter(), Demand(1 << 28, 1 << 28)) as session:
        yield session


def levels(device, ground, queries, max_gap, anchors=None):
    ground = np.array(ground, np.int32, order="C").reshape(-1, 3)
    queries = np.column_stack([np.asarray(queries)[:, :2], np.zeros(len(queries))]).astype(np.int32, order="C")
    with session_on(device) as session:
        tin = session.tin(session.upload(ground), max_gap)
        return session.to_host(tin.levels(session.upload(queries), anchors))


def by_scipy(ground, queries, max_gap):
    triangulation = Delaunay(ground[:, :2].astype(float))
    found = triangulation.find_simplex(queries[:, :2].astype(float))
    a, b, c = (ground[triangulation.simplices[found, corner]].astype(float) for corner in range(3))
    normal = np.cross(b - a, c - a)
    sides = [np.hypot(*(one - other)[:, :2].T) for one, other in ((a, b), (b, c), (c, a))]
    level = a[:, 2] - ((queries[:, :2] - a[:, :2]) * normal[:, :2]).sum(axis=1) / normal[:, 2]
    return np.where((found >= 0) & (np.prod(sides, axis=0) / np.abs(normal[:, 2]) <= max_gap), level, np.nan)


def by_definition(ground, queries, max_gap):
    """Every triple is tried. Ties are broken by really raising each lifted point, by far more than the one before."""
    lowest = {}
    for x, y, z in sorted(ground.tolist(), reverse=True):
        lowest[x, y] = z
    lifted = {p: p[0] ** 2 + p[1] ** 2 + Fraction(1, 2 ** (80 * (1 + rank))) for rank, p in enumerate(lowest)}

    def area(a, b, c):
        return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])

    def weights(p, a, b, c):
        return [Fraction(part, area(a, b, c)) for part in (area(p, b, c), area(a, p, c), area(a, b, p))]

    def plane(values, p, corners):
        return sum(weight * values[corner] for weight, corner in zip(weights(p, *corners), corners, strict=True))

    def is_narrow(a, b, c):
        ab, bc, ca = ((u[0] - v[0]) ** 2 + (u[1] - v[1]) ** 2 for u, v in ((a, b), (b, c), (c, a)))
        return area(a, b, c) and ab * bc * ca <= (area(a, b, c) * max_gap) ** 2

    narrow = (corners for corners in combinations(lowest, 3) if is_narrow(*corners))
    triangles = [corners for corners in narrow if all(plane(lifted, p, corners) <= lifted[p] for p in lowest)]

    def level(query):
        around = (corners for corners in triangles if min(weights(query, *corners)) >= 0)
        return next((floor(plane(lowest, query, corners) + Fraction(1, 2)) for corners in around), NO_LEVEL)

    return [lowest[query] if query in lowest else level(query) for query in map(tuple, queries[:, :2].tolist())]


def lattice(side, step=1):
    return np.indices((side, side)).reshape(2, -1).T * step


def with_voids(rng, count, side):
    xyz = rng.integers(0, side, (count, 3))
    for centre, radius in zip(rng.integers(0, side, (6, 2)), rng.uniform(0.02, 0.2, 6) * side, strict=True):
        xyz = xyz[np.hypot(*(xyz[:, :2] - centre).T) > radius]
    return xyz


def test_the_curve_visits_each_cell_once_and_never_jumps():
    for keys in curve_table().reshape(4, -1) & 255:
        assert sorted(keys) == list(range(256))
        assert (np.abs(np.diff(np.divmod(np.argsort(keys), 16))).sum(axis=0) == 1).all()


@pytest.mark.parametrize(("side", "max_gap"), [(4_000_000, 600_000), (2**27, MOST_GAP)])
def test_equals_scipy_across_voids_and_beyond_the_hull(device, side, max_gap):
    rng = np.random.default_rng(side)
    ground, queries = with_voids(rng, 6000, side) - side // 2, rng.integers(-0.55 * side, 0.55 * side, (4000, 2))
    found, expected = levels(device, ground, queries, max_gap), by_scipy(ground, queries, max_gap)
    assert np.array_equal(found == NO_LEVEL, np.isnan(expected))
    assert 0.5 < np.isfinite(expected).mean() < 0.9
    assert np.nanmax(np.abs(found - expected)) <= 0.501


@pytest.mark.parametrize("seed", range(4))
def test_ties_edges_duplicates_and_the_widest_circle_follow_the_definition(device, seed):
    """On a small lattice most circles have four points or more, and most queries lie on an edge or a point."""
    rng = np.random.default_rng(seed)
    ground = np.column_stack([rng.integers(0, 5, (16, 2)) * 2, rng.integers(-999, 999, 16)])
    queries, max_gap = lattice(11) - 1, (4, 5, 7, 40)[seed]
    expected = by_definition(ground, queries, max_gap)
    assert levels(device, ground, queries, max_gap).tolist() == expected
    for scale, shift in ((1, MOST_COORDINATE - 9), (MOST_GAP // 40, -MOST_COORDINATE + MOST_GAP)):
        moved = rng.permutation(ground) * [scale, scale, 1] + [shift, shift, 0]
        assert levels(device, moved, queries * scale + shift, max_gap * scale).tolist() == expected


def test_points_a_hair_off_a_wide_circle_are_told_apart(device):
    """Their powers are smaller than floating point can tell. Heights span the whole range."""
    rng = np.random.default_rng(5)
    reals = rng.integers(-3, 4, (4, 2)).tolist()
    roots = [complex(2, 1) ** a * complex(2, -1) ** (20 - a) for a in range(0, 21, 2)]  # all of length 5¹⁰
    rim = np.array([(round(z.real), round(z.imag)) for z in roots] + [(5**10, y) for y, _ in reals] + [(-(5**10), 1)])
    ground = np.column_stack([rim, rng.integers(-MOST_COORDINATE, MOST_COORDINATE, len(rim))])
    queries = rng.integers(-(5**10), 5**10, (60, 2))
    assert levels(device, ground, queries, MOST_GAP).tolist() == by_definition(ground, queries, MOST_GAP)


def test_a_lattice_has_no_hole_even_on_its_rim(device):
    plane = np.array([6, -10])
    ground, queries = lattice(40, 4), lattice(157)
    found = levels(device, np.column_stack([ground, ground @ plane]), queries, 6)
    assert np.array_equal(found, queries @ plane)


@pytest.mark.parametrize("count", [0, 1, 2, 50])
def test_points_in_a_line_give_a_level_only_on_themselves(device, count):
    ground = np.arange(count)[:, None] * [2, 2, 7]
    found = levels(device, ground, lattice(8), 1000).reshape(8, 8)
    expected = np.full((8, 8), NO_LEVEL)
    expected[ground[:4, 0], ground[:4, 1]] = ground[:4, 2]
    assert np.array_equal(found, expected)


def test_a_halo_of_the_gap_is_enough(device):
    rng = np.random.default_rng(6)
    ground, max_gap = with_voids(rng, 3000, 200), 30  # so coarse that ties abound
    queries = lattice(60) + 70
    near = ground[(np.abs(ground[:, :2] - 99.5) <= 30 + max_gap).all(axis=1)]
    assert np.array_equal(levels(device, near, queries, max_gap), levels("cpu", ground, queries, max_gap))


def test_anchors_leave_only_the_triangles_with_a_corner_in_them(device):
    ground = [[0, 0, 0], [10, 0, 10], [0, 10, 20], [12, 12, 30]]
    queries, box = [[2, 2], [9, 9], [0, 0], [12, 12]], np.array([[-1, -1, 0, 0]])
    assert levels(device, ground, queries, 100, box).tolist() == [6, NO_LEVEL, 0, NO_LEVEL]
    assert (levels(device, ground, queries, 100, box[:0]) == NO_LEVEL).all()


@pytest.mark.parametrize("max_gap", [12, 40, 1000])
def test_queries_that_share_a_triangle_get_the_levels_of_their_own_searches(gpu, max_gap):
    rng = np.random.default_rng(max_gap)
    ground = np.column_stack([rng.integers(0, 12, (50, 2)) * 5, rng.integers(0, 9999, 50)])
    queries = lattice(60)
    assert np.array_equal(levels(gpu, ground, queries, max_gap), levels("cpu", ground, queries, max_gap))
