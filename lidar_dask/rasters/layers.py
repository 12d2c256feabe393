"""Measures the layer of points that the ground makes, from a histogram of heights in each cell.

A dense survey's lowest points are its worst: the more points a cell has, the likelier one is noise, and the deeper
the lowest lies in a thick ground. Heights are millimetres.
"""

import operator

import numpy as np

from ..engines.base import Array
from .cells import NO_HIGHEST, NO_LOWEST, Cells, Samples
from .morphology import ZERO, blur, coarser, finer

BINS = 16

FLOOR_BIN = 128
FEWEST_POINTS = 4  # of a layer: two bins that hold half of the histogram
STRAY_RATIO = 6  # one point under a layer is a stray, and one more for so many of the layer's

THICKNESS_BIN = 80
THICKEST = 9  # bins
TAIL = 40  # a layer ends where only one point in this many is higher
MEANS = 3.5  # and at most this many times its mean height, since a thin tail above the ground is plants


def find_floor(cells: Cells, bottom: Array) -> Samples:
    """Each cell's lowest point that is neither below the raster `bottom`, nor a stray under a thin, dense layer."""
    start = np.maximum(cells.lowest, np.fmax(bottom, np.float32(NO_HIGHEST)).astype(np.int32))
    counts = _histogram(cells, (cells.z - cells.at_points(start)) // FLOOR_BIN)
    enough = np.maximum((counts.sum(axis=0, dtype=np.int32) + 1) // 2, FEWEST_POINTS)
    gaps = np.arange(1, BINS - 2, dtype=np.uint8)[:, None, None]  # the bin between the strays and the layer
    layers, below = counts[2:-1] + counts[3:], np.cumsum(counts[:-3], axis=0, dtype=np.int32)
    skipped = (gaps * ((layers >= enough) & (below <= layers // STRAY_RATIO + 1))).max(axis=0).astype(np.int32)
    del counts, layers, below
    is_left_out = cells.z < cells.at_points(start + skipped * FLOOR_BIN)
    return cells.samples(cells.least(np.where(is_left_out, np.int32(NO_LOWEST), cells.z)))


def thickness(cells: Cells, height: Array) -> Array:
    """The float32 raster of where the points' heights above the floor end, within about 6 m. 0 if they go on."""
    most = np.float32(BINS)
    bins = np.where(height < -THICKNESS_BIN, most, np.fmin(height / THICKNESS_BIN, most)).astype(np.int32)
    counts = blur(coarser(_histogram(cells, bins), operator.add))
    higher = total = counts.sum(axis=0, dtype=np.int32)
    tail = total // TAIL
    filled = moment = np.zeros(total.shape, np.int32)
    for number in range(THICKEST):
        filled, higher, moment = filled + (higher > tail), higher - counts[number], moment + counts[number] * number
    mean = moment.astype(np.float32) / np.maximum(total - higher, 1).astype(np.float32)
    top = np.minimum(filled.astype(np.float32) + 0.5, MEANS * (mean + 0.5)) * THICKNESS_BIN
    return finer(np.where(higher <= tail, top, ZERO))


def _histogram(cells: Cells, bins: Array) -> Array:
    """A stack of BINS rasters that count the points, by their int32 `bins`. Those outside it are not counted."""
    counts = np.zeros((BINS + 1) * cells.size, np.int32)
    bins = np.minimum(bins.view(np.uint32), np.uint32(BINS)).view(np.int32)  # a negative one is then large
    np.add.at(counts, cells.index + bins * cells.size, np.int32(1))
    return counts.reshape(BINS + 1, *cells.shape)[:BINS]
