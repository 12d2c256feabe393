"""The ground filter. Each function gives what the one of its name in NumPy does.

`Samples` and `Planes` are each one array here, with a layer for each of their fields.
"""

import math

import numpy as np

from ...engines.base import Array
from .. import choice, rock
from ..cells import BLOCK
from ..ground import SURFACE_WEIGHTS, Ground
from ..layers import BINS
from .launching import COUNTS, FLOATS, INTS, MARKS, FusedCloud, Kernels, New
from .outline import find_outline
from .placing import lowest_samples

PLANES, MOMENTS, LIMITS = New(np.float32, 4), New(np.uint64, 10), New(np.float32, 4)
HISTOGRAM = New(np.int32, BINS, fill=0)
SLOTS_PER_POINT = 1.25  # in the hash table of voxels, which is fullest if each point has one to itself


def find_ground(cloud: FusedCloud) -> Ground:
    """Has a value for each of the cloud's points. Those that are not near are not ground."""
    kernels, (outline, has_crags) = cloud.kernels, find_outline(cloud)
    floor = find_floor(cloud, outline.bottom)
    is_rock = find_rock(kernels, floor, cloud.highest, outline.may_be_rock) if has_crags else None
    allowed = cloud.over_cells("allow_cells", floor, outline.ceiling, outline.deck, MARKS)
    chosen = choose_cells(kernels, floor, cloud.highest, allowed)
    if is_rock is not None:
        chosen = chosen | is_rock
    planes = fit_planes(kernels, floor, chosen, SURFACE_WEIGHTS)

    blocks = cloud.extents[0].shape(BLOCK)
    histogram, high_points = kernels.array(blocks, HISTOGRAM), kernels.array((1,), COUNTS)
    height = cloud.over_points("measure_heights", planes, outline.beneath, histogram, high_points, FLOATS)
    thickness = kernels.over(blocks, "measure_thickness", histogram, FLOATS)
    rasters = floor, chosen, is_rock, planes, outline.deck, outline.beneath, cloud.counts, thickness
    limits, surface, tolerance, density = cloud.over_cells("set_limits", *rasters, LIMITS, FLOATS, FLOATS, FLOATS)
    is_ground, noise_side = cloud.over_points("label_points", limits, height, MARKS, New(np.int8))

    if slots := math.ceil(SLOTS_PER_POINT * kernels.read_count(high_points)):
        table = slots, kernels.array((slots,), New(np.uint64, fill=0)), kernels.array((slots,), COUNTS)
        cloud.over_points("count_voxels", outline.beneath, *table)
        cloud.over_points("mark_high_noise", outline.beneath, density, *table, is_ground, noise_side)
    return Ground(is_ground, noise_side, height, surface, tolerance)


def find_floor(cloud: FusedCloud, bottom: Array) -> Array:
    histogram = cloud.scatter("count_floor_bins", cloud.lowest, bottom, HISTOGRAM)
    start = cloud.over_cells("skip_strays", cloud.lowest, bottom, histogram, INTS)
    del histogram
    return lowest_samples(cloud, start)


def find_rock(kernels: Kernels, floor: Array, highest: Array, allowed: Array) -> Array:
    cells, over = allowed.shape, kernels.over
    solid, rocky, known = over(cells, "describe_rock", floor, highest, allowed, MARKS, FLOATS, FLOATS)
    means = (kernels.mean_around(marks, rock.WINDOW) for marks in (rocky, known))
    is_rock = over(cells, "find_sure_rock", solid, rocky, *means, MARKS)
    for _ in range(rock.SPREAD):
        is_rock = over(cells, "spread_marks", is_rock, 1, solid, MARKS)
    return is_rock


def choose_cells(kernels: Kernels, floor: Array, highest: Array, allowed: Array) -> Array:
    cells, over = allowed.shape, kernels.over
    eroded = over(cells, "erode_floors", floor, New(np.float32, len(choice.RADII)))
    chosen = over(cells, "drop_small_objects", floor, eroded, allowed, MARKS)
    del eroded
    planes = fit_planes(kernels, floor, chosen, choice.BROAD_WEIGHTS)
    over(cells, "drop_low_objects", floor, planes, over(cells, "drop_pits", floor, planes, chosen, FLOATS), chosen)
    del planes
    planes = fit_planes(kernels, floor, chosen, choice.GROWTH_WEIGHTS)
    smooth = over(cells, "find_smooth_cells", floor, highest, MARKS, MARKS, MARKS)
    over(cells, "win_back_cells", floor, planes, *smooth, allowed, chosen)
    return chosen


def fit_planes(kernels: Kernels, samples: Array, chosen: Array, weights: tuple[int, ...]) -> Array:
    (rows, columns), of_blocks, of_squares = chosen.shape, None, None
    if len(weights) > 1:
        of_blocks = kernels.over((rows // 2, columns // 2), "sum_block_moments", samples, chosen, MOMENTS)
    if len(weights) > 2:
        of_squares = kernels.over((rows // 4, columns // 4), "sum_square_moments", of_blocks, MOMENTS)
    three_weights = *weights, *[0] * (3 - len(weights))
    return kernels.over((rows, columns), "fit_planes", samples, chosen, of_blocks, of_squares, *three_weights, PLANES)
