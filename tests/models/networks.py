"""Random networks, and what a network computes, in plain int64 NumPy."""

from functools import cache

import numpy as np

from lidar_dask.compute import network as compute
from lidar_dask.learning.classes import parse_classes
from lidar_dask.learning.description import Description
from lidar_dask.learning.model import save_model
from lidar_dask.models import network_inputs
from lidar_dask.models.network import SHAPES, Layer, Network

from ..clouds import street

CLASSES = "1,2,5=3+4+5,6"


def reference_inputs(columns, xyz, return_number, number_of_returns):
    """From features by their names, and metres that are whole millimetres. Also returns the cells."""
    inputs, millimetres = [], np.rint(xyz[:, :2] * 1000).astype(np.int64)
    for name, (scale, steps) in network_inputs.COLUMNS:
        value = np.asarray(columns[name], np.float32)
        bits = (np.abs(value) * np.float32(scale) + np.float32(1)).view(np.int32).astype(np.int64)
        size = np.minimum(127, (bits - 0x3F800000) * steps >> 23)
        inputs.append(np.where(np.isnan(value), 0, np.where(value < 0, 128 - size, 128 + size)))
    inputs.append(np.where(return_number > 1, 255, 128))
    inputs.append(np.where((return_number >= 1) & (return_number < number_of_returns), 255, 128))
    return np.column_stack([*inputs, millimetres % 1000 * 256 // 1000]).astype(np.uint8), millimetres // 1000


def sums_of(weights, values):
    """Of points, or of a raster of shape (north, east, channels)."""
    weights = weights.astype(np.int64)
    if weights.shape[1] == 1:
        return values @ weights[:, 0].T
    (rows, columns, _), padded = values.shape, np.pad(values, ((1, 1), (1, 1), (0, 0)))
    return sum(padded[t // 3 : t // 3 + rows, t % 3 : t % 3 + columns] @ weights[:, t].T for t in range(9))


def applied(layer, values):
    return np.clip((sums_of(layer.weights, values) + layer.biases) * layer.multipliers >> 24, 0, 255)


def through_layers(apply, inputs, cells, rim=40):
    """`apply` is called once for each layer, in order."""
    codes = apply(apply(inputs.astype(np.int64)))
    corner = (cells.min(axis=0) - rim) // 8 * 8
    (east, north), (columns, rows) = (cells - corner).T, (cells.max(axis=0) + rim - corner) // 8 * 8 + 8
    highest, total, count = (np.zeros((rows, columns, 32), np.int64) for _ in range(3))
    np.maximum.at(highest, (north, east), codes)
    np.add.at(total, (north, east), codes)
    np.add.at(count, (north, east), 1)
    levels = [apply(np.dstack([highest, total // np.maximum(count, 1)]))]
    for depth in (2, 2, 1):
        fine = levels[-1]
        raster = np.max([fine[0::2, 0::2], fine[0::2, 1::2], fine[1::2, 0::2], fine[1::2, 1::2]], axis=0)
        for _ in range(depth):
            raster = apply(raster)
        levels.append(raster)
    raster = levels.pop()
    while levels:
        raster = apply(np.dstack([levels.pop(), raster.repeat(2, axis=0).repeat(2, axis=1)]))
    return apply(apply(apply(np.hstack([codes, raster[north, east]]))))


def reference_scores(network, inputs, cells):
    layers = iter(network.layers)
    return through_layers(lambda values: applied(next(layers), values), inputs, cells)[:, : network.classes]


def fitted_to(inputs, cells, seed=0, classes=4):
    """Random weights, scaled so that on these points each output is neither dead nor saturated."""
    rng, layers = np.random.default_rng(seed), []

    def apply(values):
        weights = rng.integers(-100, 101, SHAPES[len(layers)]).astype(np.int8)
        sums = sums_of(weights, values).reshape(-1, len(weights))
        spread = np.maximum(sums.std(axis=0), 100)
        is_last = len(layers) == len(SHAPES) - 1
        biases = (6 if is_last else 0.7) * spread - sums.mean(axis=0)
        layers.append(
            Layer(weights, biases.astype(np.int32), ((20 if is_last else 60) * 2**24 / spread).astype(np.int32))
        )
        return applied(layers[-1], values)

    through_layers(apply, inputs, cells, rim=0)
    return Network(classes, tuple(layers))


def random_points(seed, count, side, corner=(0, 0)):
    """Inputs and cells."""
    rng = np.random.default_rng(seed)
    return rng.integers(0, 256, (count, 32)).astype(np.uint8), rng.integers(0, side, (count, 2)) + corner


@cache
def random_network(seed=0, classes=4):
    return fitted_to(*random_points(seed, 600, 23), seed, classes)


@cache
def street_network():
    """Scaled for the inputs of points that look real."""
    returns = np.random.default_rng(0).integers(1, 3, (2, 1500))
    return fitted_to(*compute.network_inputs(compute.input_executor("cpu"), street(1500, size=47)[0] / 100, *returns))


def saved(path, network, classes=CLASSES):
    return save_model(str(path), Description.of_network(parse_classes(classes, partial=True)), network)
