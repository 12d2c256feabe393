"""A network as whole numbers, so that its answers are the same in any order of work.

Each point's inputs go through POINT_LAYERS to a code. The highest and the mean code of each 1 m cell make a raster,
which goes through a U-Net: DOWN_LAYERS on ever coarser cells, and UP_LAYERS back. HEAD_LAYERS then score each class
from the point's code and its cell's. Every value between two layers is a uint8.

The shapes are fixed by the model file's version. docs/builtin-model.md has the method.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import RequestError


class Shape(NamedTuple):
    """Of a layer's weights."""

    outputs: int
    taps: int  # 1, or 9 for the 3 × 3 cells around, row by row from the south-west. Beyond a raster there are zeros
    inputs: int


POINT_LAYERS = (Shape(64, 1, 32), Shape(32, 1, 64))
# For cells of 1, 2, 4 and 8 m. The first reads the highest codes and then the means, which are rounded down, and
# zeros in an empty cell. Each later level begins with the highest value of each 2 × 2 cells.
DOWN_LAYERS = (
    (Shape(32, 9, 64),),
    (Shape(64, 9, 32), Shape(64, 9, 64)),
    (Shape(64, 9, 64), Shape(64, 9, 64)),
    (Shape(64, 9, 64),),
)
# For cells of 4, 2 and 1 m. Each reads what its level gave on the way down, and then the coarser cell that it lies in.
UP_LAYERS = (Shape(64, 9, 128), Shape(32, 9, 128), Shape(32, 9, 64))
HEAD_LAYERS = (
    Shape(64, 1, 64),
    Shape(32, 1, 64),
    Shape(32, 1, 32),
)  # the first reads the point's code, then the cell's
SHAPES = (*POINT_LAYERS, *(shape for level in DOWN_LAYERS for shape in level), *UP_LAYERS, *HEAD_LAYERS)

COARSEST_CELL = 2 ** (len(DOWN_LAYERS) - 1)  # metres. Its edges lie on multiples of this in the CRS
REACH = 35  # cells along x or y within which another cell can change a cell's result
MOST_CLASSES = HEAD_LAYERS[-1].outputs  # a model's classes are the first outputs. Of equal scores the first wins
SCORE_STEPS = 8  # a class whose score is higher by this many is e times as probable
MULTIPLIER_BITS = 24
MOST_WEIGHT = (2**24 - 1) // 255  # for one output, in all. Its sums are then exact in float32 too
MOST_BIAS = 2**30


class Layer(NamedTuple):
    """An output is `(weights · inputs + bias) * multiplier >> MULTIPLIER_BITS`, limited to 0 to 255."""

    weights: np.ndarray  # int8, of a `Shape`
    biases: np.ndarray  # int32, for each output
    multipliers: np.ndarray  # int32, for each output


@dataclass(frozen=True, eq=False)
class Network:
    classes: int
    layers: tuple[Layer, ...]  # in the order of SHAPES

    def __post_init__(self) -> None:
        if not 2 <= self.classes <= MOST_CLASSES:
            raise RequestError(f"A network tells 2 to {MOST_CLASSES} classes apart, not {self.classes}.")
        if tuple(layer.weights.shape for layer in self.layers) != SHAPES:
            raise RequestError("Its layers have the wrong shapes.")
        for weights, biases, multipliers in self.layers:
            total = np.abs(weights.astype(np.int32)).sum(axis=(1, 2)).max()
            if total > MOST_WEIGHT or np.abs(biases.astype(np.int64)).max() > MOST_BIAS or multipliers.min() <= 0:
                raise RequestError("Its weights are absurd.")
