"""Sums over the neighbours that a search has left in the scratch. They are exact, so their order does not matter."""

import math

import numpy as np

from ...spec.features import DISTANCE_STEPS
from ..jit import helper
from .lanes import WIDTH, Lanes, counting_from, greater, greatest, if_within, points_at, spread, store, total
from .scratch import Scratch
from .shape import UNDEFINED, Shape, Symmetric, eigenvalues
from .tree import Group, Tree, Vector, squared

EXACT_SUM = 2.0**52  # whole numbers add up exactly below this
ROUNDER = 1.5 * 2.0**82  # adding and subtracting it rounds to a multiple of 2^30


@helper
def _offsets(
    tree: Tree, query: Vector, first: int, taken: int, bound: float, weights: Vector, scratch: Scratch
) -> tuple[Group, Lanes]:
    """Of the neighbours from `first`, one a lane: 0 past the last, and beyond the bound. Then their distances."""
    x, y, z = points_at(tree.points, scratch.places, first)
    x, y, z = x - query[0], y - query[1], z - query[2]
    apart = if_within(counting_from(first + 1), taken, squared(x, y, z, weights), math.nan)
    return (if_within(apart, bound, x, 0.0), if_within(apart, bound, y, 0.0), if_within(apart, bound, z, 0.0)), apart


@helper
def _split_add(halves: tuple[Lanes, Lanes], term: Lanes) -> tuple[Lanes, Lanes]:
    """Each half of a large whole number adds up exactly."""
    high = (term + ROUNDER) - ROUNDER
    return halves[0] + high, halves[1] + (term - high)


@helper
def _rejoined(halves: tuple[Lanes, Lanes]) -> float:
    return total(halves[0]) + total(halves[1])


@helper
def _large_products(
    tree: Tree, query: Vector, taken: int, bound: float, weights: Vector, scratch: Scratch
) -> Symmetric:
    """The sums of the offsets' products, where they are too large to add up exactly as they are."""
    xx = xy = xz = yy = yz = zz = (spread(0.0), spread(0.0))
    for first in range(0, taken, WIDTH):
        dx, dy, dz = _offsets(tree, query, first, taken, bound, weights, scratch)[0]
        xx, xy, xz = _split_add(xx, dx * dx), _split_add(xy, dx * dy), _split_add(xz, dx * dz)
        yy, yz, zz = _split_add(yy, dy * dy), _split_add(yz, dy * dz), _split_add(zz, dz * dz)
    return _rejoined(xx), _rejoined(xy), _rejoined(xz), _rejoined(yy), _rejoined(yz), _rejoined(zz)


@helper
def _moments(
    tree: Tree, query: Vector, taken: int, bound: float, weights: Vector, scratch: Scratch
) -> tuple[int, float, Vector, Symmetric]:
    """The count, the farthest distance, and the sums of the offsets and of their products."""
    count = farthest = x = y = z = xx = xy = xz = yy = yz = zz = spread(0.0)
    for first in range(0, taken, WIDTH):
        (dx, dy, dz), apart = _offsets(tree, query, first, taken, bound, weights, scratch)
        store(scratch.distances, first // WIDTH, apart)
        count = if_within(apart, bound, count + 1.0, count)
        farthest = if_within(apart, bound, greater(farthest, apart), farthest)
        x, y, z = x + dx, y + dy, z + dz
        xx, xy, xz, yy, yz, zz = xx + dx * dx, xy + dx * dy, xz + dx * dz, yy + dy * dy, yz + dy * dz, zz + dz * dz
    products = total(xx), total(xy), total(xz), total(yy), total(yz), total(zz)
    if products[0] + products[3] + products[5] >= EXACT_SUM:
        products = _large_products(tree, query, taken, bound, weights, scratch)
    return int(total(count)), greatest(farthest), (total(x), total(y), total(z)), products


@helper
def shape_of(
    tree: Tree, query: Vector, taken: int, bound: float, weights: Vector, per_metre: float, scratch: Scratch
) -> Shape:
    """Of those of the first `taken` neighbours that are within the bound."""
    n, farthest, (x, y, z), (xx, xy, xz, yy, yz, zz) = _moments(tree, query, taken, bound, weights, scratch)
    wx, wy, wz = weights
    scale = n * per_metre
    covariance = (
        (n * xx - x * x) * (wx * wx) / (scale * scale),
        (n * xy - x * y) * (wx * wy) / (scale * scale),
        (n * xz - x * z) * (wx * wz) / (scale * scale),
        (n * yy - y * y) * (wy * wy) / (scale * scale),
        (n * yz - y * z) * (wy * wz) / (scale * scale),
        (n * zz - z * z) * (wz * wz) / (scale * scale),
    )
    values = eigenvalues(covariance)
    return Shape(
        n,
        math.sqrt(farthest / (per_metre * per_metre)) if n else math.nan,
        (x * wx / scale, y * wy / scale, z * wz / scale),
        covariance,
        values if n >= 3 and values[0] > 0 else UNDEFINED,
    )


@helper
def tensor_of(normals: np.ndarray, taken: int, bound: float, scratch: Scratch) -> Symmetric:
    """The mean outer product of the normals of the neighbours that `shape_of` was last given."""
    xx = xy = xz = yy = yz = zz = 0
    for i in range(taken):
        if scratch.distances[i // WIDTH, i % WIDTH] <= bound:
            normal = normals[scratch.places[i]]
            x, y, z = int(normal[0]) + 0, int(normal[1]) + 0, int(normal[2]) + 0  # + 0 widens to 64 bits
            xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
    trace = float(xx + yy + zz)
    return xx / trace, xy / trace, xz / trace, yy / trace, yz / trace, zz / trace


@helper
def total_distance(taken: int, bound: float, per_metre: float, scratch: Scratch) -> float:
    """In metres, of the neighbours that `shape_of` was last given."""
    steps = 0.0
    for i in range(taken):
        apart = scratch.distances[i // WIDTH, i % WIDTH]
        if apart <= bound:
            steps += np.rint(math.sqrt(apart / (per_metre * per_metre)) * DISTANCE_STEPS)
    return steps / DISTANCE_STEPS
