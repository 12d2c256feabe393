"""Ray casting against a world's shapes.

A ray starts where the pulse would end if there were no shapes, and points at the scanner. So the terrain needs no
search, and the echo with the greatest distance along the ray comes first. A grid lists the shapes over each cell.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.ndimage import gaussian_filter

from training.towns.world import CONE_CROWN, HEDGE, ROUND_CROWN, SCREEN, SOLID, World

X, Y, Z, COS, SIN, HALF_LENGTH, HALF_WIDTH, BOTTOM, TOP, FIRST_PLANE, PLANE_COUNT = range(11)
LABEL, FILL, ECHOES, ROUGHNESS, STOPPING, GAPS = range(11, 17)
GRID_CELL = 3.0
MOST_SHAPES, MOST_ECHOES, MOST_RETURNS = 256, 48, 6  # along one ray
WEAKEST = 0.08  # a pulse with less of its energy left gives no more echoes
NO_ECHO = 255  # the label of a surface that absorbs the pulse
Vector = tuple[float, float, float]


class Geometry(NamedTuple):
    shapes: np.ndarray
    planes: np.ndarray
    starts: np.ndarray  # where each cell's shapes start in `members`
    members: np.ndarray
    tops: np.ndarray  # the highest shape over each cell
    noise: np.ndarray


@cache
def _noise_field() -> np.ndarray:
    field = gaussian_filter(np.random.default_rng(0).normal(size=(64, 64, 64)), 1.6, mode="wrap")
    return (field / field.std()).astype(np.float32)


def geometry_of(world: World) -> Geometry:
    shapes = np.array(world.shapes, float).reshape(-1, GAPS + 1)
    shapes = shapes[np.argsort(shapes[:, Z] + shapes[:, TOP], kind="stable")]
    rows, columns = (int(count * world.cell / GRID_CELL) + 1 for count in world.terrain.shape)
    cells, members, tops = _cells_under(shapes, rows, columns)
    order = np.argsort(cells, kind="stable")
    starts = np.searchsorted(cells[order], np.arange(rows * columns + 1))
    return Geometry(shapes, np.array(world.planes, float).reshape(-1, 4), starts, members[order], tops, _noise_field())


@njit(cache=True)
def _cells_under(shapes: np.ndarray, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cells, members, tops = [], [], np.full((rows, columns), -1e9)
    for index, s in enumerate(shapes):
        length, width = s[HALF_LENGTH] + GRID_CELL, s[HALF_WIDTH] + GRID_CELL
        reach = math.hypot(length, width)
        for i in range(max(int((s[X] - reach) / GRID_CELL), 0), min(int((s[X] + reach) / GRID_CELL) + 1, rows)):
            for j in range(max(int((s[Y] - reach) / GRID_CELL), 0), min(int((s[Y] + reach) / GRID_CELL) + 1, columns)):
                x, y = (i + 0.5) * GRID_CELL - s[X], (j + 0.5) * GRID_CELL - s[Y]
                if abs(x * s[COS] + y * s[SIN]) < length and abs(y * s[COS] - x * s[SIN]) < width:
                    cells.append(i * columns + j)
                    members.append(index)
                    tops[i, j] = max(tops[i, j], s[Z] + s[TOP])
    return np.array(cells), np.array(members), tops


@njit(inline="always")
def _cut(near: float, far: float, rate: float, room: float) -> tuple[float, float]:
    """The part of an interval of t where rate * t <= room."""
    if rate > 1e-9:
        return near, min(far, room / rate)
    if rate < -1e-9:
        return max(near, room / rate), far
    return near, far if room >= 0 else -1.0


@njit(inline="always")
def _in_frame(shapes: np.ndarray, k: int, p: Vector, d: Vector) -> tuple[Vector, Vector]:
    x, y, cos, sin = p[0] - shapes[k, X], p[1] - shapes[k, Y], shapes[k, COS], shapes[k, SIN]
    start = x * cos + y * sin, y * cos - x * sin, p[2] - shapes[k, Z]
    return start, (d[0] * cos + d[1] * sin, d[1] * cos - d[0] * sin, d[2])


@njit(cache=True, fastmath=True, _nrt=False)
def _crossing(shapes: np.ndarray, planes: np.ndarray, k: int, start: Vector, direction: Vector) -> tuple[float, float]:
    """The distances between which a ray is inside shape k. They are out of order if it misses."""
    p, d = _in_frame(shapes, k, start, direction)
    near, far = max((shapes[k, BOTTOM] - p[2]) / d[2], 0.0), (shapes[k, TOP] - p[2]) / d[2]
    for axis in range(2):
        near, far = _cut(near, far, d[axis], shapes[k, HALF_LENGTH + axis] - p[axis])
        near, far = _cut(near, far, -d[axis], shapes[k, HALF_LENGTH + axis] + p[axis])
    for i in range(int(shapes[k, FIRST_PLANE]), int(shapes[k, FIRST_PLANE] + shapes[k, PLANE_COUNT])):
        if near >= far:
            break
        a, b, c = planes[i, 0], planes[i, 1], planes[i, 2]
        near, far = _cut(near, far, a * d[0] + b * d[1] + c * d[2], planes[i, 3] - a * p[0] - b * p[1] - c * p[2])
    return near, far


@njit(inline="always")
def _noise_at(noise: np.ndarray, x: float, y: float, z: float) -> float:
    return noise[math.floor(x) & 63, math.floor(y) & 63, math.floor(z) & 63]


@njit(cache=True, fastmath=True, _nrt=False)
def _has_leaves(shapes: np.ndarray, noise: np.ndarray, k: int, u: float, v: float, z: float) -> bool:
    if _noise_at(noise, 4 * u + 7 * k, 4 * v + 3 * k, 5 * z) < shapes[k, GAPS]:
        return False
    if shapes[k, FILL] == HEDGE:
        return True
    u, v = u / shapes[k, HALF_LENGTH], v / shapes[k, HALF_WIDTH]
    height = (z - shapes[k, BOTTOM]) / (shapes[k, TOP] - shapes[k, BOTTOM])
    radius = math.sqrt(u * u + v * v)
    lobes = 5 + shapes[k, HALF_LENGTH]
    edge = 1 + shapes[k, ROUGHNESS] * (
        _noise_at(noise, lobes * u + 5 * k, lobes * v + 11 * k, 2 * lobes * height) - 1.3
    )
    if shapes[k, FILL] == ROUND_CROWN:
        return radius**2 + max((height - 0.4) / 0.6, (0.4 - height) / 0.4) ** 2 < edge**2
    if shapes[k, FILL] == CONE_CROWN:
        return radius < edge * min((1 - height) * (1 + 0.5 * height) + 0.03, 0.5 + 5 * height)
    frond = math.cos(11 * math.atan2(v, u) + k) > 1.6 * radius - 1.1
    return frond and radius < edge and abs(height - 0.75 + 1.6 * (radius - 0.35) ** 2) < 0.25


@njit(cache=True, fastmath=True, _nrt=False)
def _shapes_along(
    g: Geometry, ceiling: float, p: Vector, d: Vector, ray: int, seen: np.ndarray, out: np.ndarray
) -> int:
    """List the shapes in the cells that a ray crosses, each once, and count them."""
    rows, columns = g.tops.shape
    i, j = math.floor(p[0] / GRID_CELL), math.floor(p[1] / GRID_CELL)
    step_x, step_y = GRID_CELL / max(abs(d[0]), 1e-9), GRID_CELL / max(abs(d[1]), 1e-9)
    next_x, next_y = abs(i + (d[0] > 0) - p[0] / GRID_CELL) * step_x, abs(j + (d[1] > 0) - p[1] / GRID_CELL) * step_y
    count, z = 0, p[2]
    while z < ceiling and 0 <= i < rows and 0 <= j < columns:
        if z < g.tops[i, j]:
            for member in range(g.starts[i * columns + j], g.starts[i * columns + j + 1]):
                k = g.members[member]
                if seen[k] != ray and count < MOST_SHAPES and z < g.shapes[k, Z] + g.shapes[k, TOP]:
                    seen[k], out[count] = ray, k
                    count += 1
        z = p[2] + d[2] * min(next_x, next_y)
        if next_x < next_y:
            i, next_x = i + (1 if d[0] > 0 else -1), next_x + step_x
        else:
            j, next_y = j + (1 if d[1] > 0 else -1), next_y + step_y
    return count


@njit(cache=True, fastmath=True, _nrt=False)
def _first_solid(g: Geometry, nearby: np.ndarray, count: int, p: Vector, d: Vector, label: int) -> tuple[float, int]:
    """The distance and label of the solid that stops a ray, or else 0 and the given label."""
    distance, hit = 0.0, -1
    for i in range(count):
        if g.shapes[nearby[i], FILL] == SOLID:
            near, far = _crossing(g.shapes, g.planes, nearby[i], p, d)
            if far > max(near, distance):
                distance, hit = far, nearby[i]
    if hit < 0:
        return 0.0, label
    distance = max(distance + g.shapes[hit, ROUGHNESS] * (np.random.random() - 0.5), 1e-3)
    return distance, int(g.shapes[hit, LABEL]) if np.random.random() < g.shapes[hit, ECHOES] else NO_ECHO


@njit(inline="always")
def _insert(echoes: np.ndarray, count: int, distance: float, share: float, label: float) -> int:
    """Add an echo to a list that is in order of arrival. A full list loses its last."""
    i = count
    while i > 0 and echoes[i - 1, 0] < distance:
        for column in range(3):
            echoes[i, column] = echoes[i - 1, column]
        i -= 1
    echoes[i, 0], echoes[i, 1], echoes[i, 2] = distance, share, label
    return min(count + 1, MOST_ECHOES)


@njit(inline="always")
def _spent_at(echoes: np.ndarray, count: int) -> float:
    """The distance of the echo that uses up the pulse, or 0."""
    energy = 1.0
    for i in range(count):
        energy -= echoes[i, 1]
        if energy <= WEAKEST:
            return echoes[i, 0]
    return 0.0


@njit(cache=True, fastmath=True, _nrt=False)
def _soft_echoes(g: Geometry, k: int, start: Vector, direction: Vector, floor: float, out: np.ndarray, n: int) -> int:
    """Add the echoes of a screen or of foliage, above the distance `floor`, to the n in `out`."""
    shapes = g.shapes
    near, far = _crossing(shapes, g.planes, k, start, direction)
    near = max(near, floor)
    if near >= far:
        return n
    if shapes[k, FILL] == SCREEN:
        seen = np.random.random() < shapes[k, ECHOES]
        return _insert(out, n, far, 2 * shapes[k, STOPPING] * np.random.random(), shapes[k, LABEL]) if seen else n
    p, d = _in_frame(shapes, k, start, direction)
    if shapes[k, FILL] == HEDGE:
        far -= shapes[k, ROUGHNESS] * (_noise_at(g.noise, 3 * start[0], 3 * start[1], 0.0) + 2)
    spent = 0.0
    while spent < 1:
        far += math.log(1 - np.random.random()) / shapes[k, ECHOES]
        if far <= near:
            break
        if _has_leaves(shapes, g.noise, k, p[0] + far * d[0], p[1] + far * d[1], p[2] + far * d[2]):
            share = 2 * shapes[k, STOPPING] * np.random.random()
            n = _insert(out, n, far, share, shapes[k, LABEL])
            spent += share
    return n


@njit(cache=True, fastmath=True)
def cast(
    g: Geometry, ends: np.ndarray, directions: np.ndarray, labels: np.ndarray, footprint: float, gap: float, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each return's ray, distance along it and label, in order of arrival.

    `labels` are those of the rays' ends. A second ray, up to `footprint` aside, splits a pulse on an edge.
    The scanner cannot tell apart echoes that are less than `gap` metres apart.
    """
    np.random.seed(seed)
    room = len(ends) * MOST_RETURNS
    rays, distances, classes = np.empty(room, np.int32), np.empty(room, np.float32), np.empty(room, np.uint8)
    seen, nearby = np.full(len(g.shapes), -1), np.empty(MOST_SHAPES, np.int64)
    echoes = np.empty((MOST_ECHOES + 1, 3))
    total, ceiling = 0, g.tops.max()
    for ray in range(len(ends)):
        p, d = (ends[ray, 0], ends[ray, 1], ends[ray, 2]), (directions[ray, 0], directions[ray, 1], directions[ray, 2])
        count = _shapes_along(g, ceiling, p, d, ray, seen, nearby)
        floor, label = _first_solid(g, nearby, count, p, d, int(labels[ray]))
        n = _insert(echoes, 0, floor, 1.0, label)
        aside = p[0] + footprint * (2 * np.random.random() - 1), p[1] + footprint * (2 * np.random.random() - 1), p[2]
        second, label = _first_solid(g, nearby, count, aside, d, int(labels[ray]))
        if abs(second - floor) > gap:
            echoes[0, 1] = 0.5
            n = _insert(echoes, n, second, 0.5, label)
        for i in range(count - 1, -1, -1):  # roughly from the top down, so that hidden foliage is passed over
            if g.shapes[nearby[i], FILL] != SOLID:
                n, before = _soft_echoes(g, nearby[i], p, d, floor, echoes, n), n
                if n > before:
                    floor = max(floor, _spent_at(echoes, n))
        energy, previous, first = 1.0, 1e9, total
        for i in range(n):
            if (
                energy > WEAKEST
                and echoes[i, 2] != NO_ECHO
                and previous - echoes[i, 0] > gap
                and total - first < MOST_RETURNS
            ):
                rays[total], distances[total], classes[total] = ray, echoes[i, 0], int(echoes[i, 2])
                previous, total = echoes[i, 0], total + 1
            energy -= echoes[i, 1]
    return rays[:total], distances[:total], classes[:total]
