"""From a neighbourhood's moments to its eigenvalues, its normal and the features."""

import math
from typing import NamedTuple

import numpy as np

from ...spec.features import FULL_HEIGHT, LINE_RATIO, NORMAL_NOISE, F
from ..jit import helper
from .lanes import greater, lesser
from .tree import Vector

Symmetric = tuple[float, float, float, float, float, float]  # xx, xy, xz, yy, yz, zz
UNDEFINED = (math.nan, math.nan, math.nan)


class Shape(NamedTuple):
    """Undefined parts are NaN, and so is every feature computed from them."""

    count: int  # type: ignore[assignment]
    extent: float
    centre: Vector  # from the query
    covariance: Symmetric
    values: Vector


@helper
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@helper
def longer(a: Vector, b: Vector) -> Vector:
    return b if dot(b, b) > dot(a, a) else a


@helper
def eigenvalues(matrix: Symmetric) -> Vector:
    """Largest first, by the trigonometric solution of the characteristic cubic."""
    xx, xy, xz, yy, yz, zz = matrix
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    spread = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    if spread == 0:
        return mean, mean, mean
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    cosine = math.cos(math.acos(lesser(greater(determinant / (2 * spread**3), -1.0), 1.0)) / 3)
    side = math.sqrt(3 * (1 - cosine) * (1 + cosine))
    first = mean + 2 * spread * cosine
    second = lesser(greater(mean - spread * (cosine - side), 0.0), first)
    return first, second, lesser(greater(mean - spread * (cosine + side), 0.0), second)


@helper
def denoised(component: float) -> float:
    return 0.0 if abs(component) < NORMAL_NOISE else component


@helper
def normal_of(shape: Shape) -> Vector:
    """The unit eigenvector of the smallest eigenvalue, pointing up. Where that is repeated, any of them."""
    first, second, third = shape.values
    if not second >= LINE_RATIO * first:
        return UNDEFINED
    xx, xy, xz, yy, yz, zz = shape.covariance
    a, b, c = (xx - third, xy, xz), (xy, yy - third, yz), (xz, yz, zz - third)
    n = longer(longer(cross(a, b), cross(a, c)), cross(b, c))
    floor = 1e-12 * first * first
    if dot(n, n) <= floor * floor:
        row = longer(longer(a, b), c)
        across = longer(cross(row, (1.0, 0.0, 0.0)), cross(row, (0.0, 1.0, 0.0)))
        n = (0.0, 0.0, 1.0) if dot(row, row) <= floor else across
    inverse = 1 / math.sqrt(dot(n, n))
    x, y, z = denoised(n[0] * inverse), denoised(n[1] * inverse), denoised(n[2] * inverse)
    return (-x, -y, -z) if (z if z != 0 else y if y != 0 else x) < 0 else (x, y, z)


@helper
def entropy_of(shape: Shape) -> float:
    total, entropy = shape.values[0] + shape.values[1] + shape.values[2], 0.0
    for value in shape.values:
        if value != 0:
            entropy -= value / total * math.log(value / total)
    return entropy


@helper
def ratio(a: float, b: float) -> float:
    return math.nan if b == 0 else a / b


@helper
def saturated(metres: float) -> float:
    return 0.0 if metres < 0 else 1.0 if metres > FULL_HEIGHT else metres / FULL_HEIGHT


@helper
def put_features(
    values: np.ndarray, slots: np.ndarray, shape: Shape, n: Vector, radius: float, height: float, drop: float
) -> None:
    """`radius` is the neighbourhood's bound, or infinite where the farthest neighbour is to stand for it."""
    first, second, third = shape.values
    total, planarity = first + second + third, (second - third) / first
    r = shape.extent if radius == math.inf else radius
    values[F.NORMAL_X.value], values[F.NORMAL_Y.value], values[F.NORMAL_Z.value] = n
    values[F.CURVATURE.value] = third / total
    values[F.PLANARITY.value] = planarity
    values[F.VERTICALITY.value] = 1 - n[2]
    values[F.DENSITY.value] = ratio(shape.count, 4 * math.pi / 3 * r**3)
    values[F.EIGENVALUE_1.value], values[F.EIGENVALUE_2.value], values[F.EIGENVALUE_3.value] = shape.values
    values[F.LINEARITY.value] = (first - second) / first
    values[F.SPHERICITY.value] = third / first
    values[F.ANISOTROPY.value] = (first - third) / first
    if slots[F.OMNIVARIANCE.value] >= 0:
        values[F.OMNIVARIANCE.value] = np.cbrt(first * second * third)
    if slots[F.EIGENENTROPY.value] >= 0:
        values[F.EIGENENTROPY.value] = entropy_of(shape)
    values[F.NEIGHBORHOOD_EXTENT.value] = shape.extent
    values[F.SUM_EIGENVALUES.value] = total
    values[F.HORIZONTALITY.value] = n[2]
    values[F.SURFACE_ROUGHNESS.value] = abs(dot(n, shape.centre))
    values[F.VERTICAL_STD.value] = math.sqrt(shape.covariance[5])
    values[F.HEIGHT_EXTENT_RATIO.value] = ratio(values[F.VERTICAL_STD.value], shape.extent)
    values[F.NEIGHBOR_COUNT.value] = shape.count
    values[F.WALL_SCORE.value] = planarity * (1 - n[2])
    values[F.ROOF_SCORE.value] = planarity * n[2] * saturated(height)
    values[F.OVERHANG_INDICATOR.value] = planarity * n[2] * saturated(drop)


@helper
def put_tensor_features(values: np.ndarray, tensor: Symmetric, n: Vector) -> None:
    """`tensor` is the mean outer product of the neighbours' normals."""
    xx, xy, xz, yy, yz, zz = tensor
    variation = 1 - dot(n, (dot(n, (xx, xy, xz)), dot(n, (xy, yy, yz)), dot(n, (xz, yz, zz))))
    mu = UNDEFINED if math.isnan(variation) else eigenvalues(tensor)
    values[F.NORMAL_VARIATION.value] = 0.0 if variation < 0 else variation
    values[F.EDGE_STRENGTH.value] = 2 * (mu[1] - mu[2])
    values[F.CORNER_LIKELIHOOD.value] = 3 * mu[2]
