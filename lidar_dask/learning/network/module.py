"""The network of `models/network.py` in floating point, for PyTorch to fit, and the way there and back."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.network import (
    DOWN_LAYERS,
    HEAD_LAYERS,
    MOST_BIAS,
    MOST_WEIGHT,
    MULTIPLIER_BITS,
    POINT_LAYERS,
    SCORE_STEPS,
    SHAPES,
    Layer,
    Network,
    Shape,
)
from ...models.network_inputs import COLUMNS, ZERO


class Scale(NamedTuple):
    """A byte stands for `(byte - zero) * step`."""

    zero: int | np.ndarray  # the same for all of a layer's inputs, or one for each
    step: float


# A fit is quicker if its inputs lie about 0, so those that are never negative are measured from a usual value.
SIGNED, USUAL = ("normal_", "height_", "noise_side"), 176
CENTRES = np.array([*(ZERO if name.startswith(SIGNED) else USUAL for name, _ in COLUMNS), *[ZERO] * 4], np.float32)
INPUTS, HIDDEN, SCORES = Scale(CENTRES, 1 / 48), Scale(0, 6 / 255), Scale(128, 1 / SCORE_STEPS)
SCALES = (INPUTS, *[HIDDEN] * (len(SHAPES) - 1), SCORES)  # before and after each layer
HIGHEST_WEIGHT = 127


class Batch(NamedTuple):
    """The points of some rasters, sorted by their cells."""

    inputs: Tensor  # on the scale INPUTS
    counts: Tensor  # of the points in each cell that has any
    cells: Tensor  # where those cells lie in the flattened rasters
    shape: tuple[int, int, int]  # rasters, rows and columns
    asked: Tensor  # the points to score
    asked_cells: Tensor  # and where their cells lie


class Module(nn.Module):
    def __init__(self, classes: int, seed: int = 0) -> None:
        super().__init__()
        self.classes, random = classes, torch.Generator().manual_seed(seed)
        self.weights = nn.ParameterList(
            torch.randn(shape, generator=random) * (2 / (shape.taps * shape.inputs)) ** 0.5 for shape in SHAPES
        )
        self.biases = nn.ParameterList(torch.zeros(shape.outputs) for shape in SHAPES)
        self.weights[-1].data.zero_()

    def forward(self, batch: Batch) -> Tensor:
        """The score of each class, for each point that is asked about."""
        layers = zip(SHAPES, self.weights, self.biases, strict=True)

        def through(values: Tensor, count: int) -> Tensor:
            for _ in range(count):
                values = functional.relu6(_apply(values, *next(layers)))
            return values

        codes = through(batch.inputs, len(POINT_LAYERS))
        raster, finer = _pooled(codes, batch), list[Tensor]()
        for level in DOWN_LAYERS:
            raster = through(functional.max_pool2d(raster, 2) if finer else raster, len(level))
            finer.append(raster)
        for beside in reversed(finer[:-1]):
            raster = through(torch.cat([beside, functional.interpolate(raster, scale_factor=2).to(beside.dtype)], 1), 1)
        of_cells = raster.permute(0, 2, 3, 1).flatten(0, 2).float().index_select(0, batch.asked_cells)
        hidden = through(torch.cat([codes.index_select(0, batch.asked), of_cells], 1), len(HEAD_LAYERS) - 1)
        return _apply(hidden, *next(layers))[:, : self.classes].float()

    def rounded(self) -> Network:
        """With whole numbers."""
        floats = ([array.detach().cpu().double().numpy() for array in arrays] for arrays in (self.weights, self.biases))
        return Network(self.classes, tuple(map(_rounded, *floats, SCALES, SCALES[1:])))

    @classmethod
    def of(cls, network: Network, outputs: list[int | None]) -> "Module":
        """`outputs` says which of the network's classes each class begins as, if any."""
        module = cls(len(outputs))
        for at, layer in enumerate(network.layers):
            weights, biases = map(torch.from_numpy, _unrounded(layer, SCALES[at], SCALES[at + 1]))
            if at < len(SHAPES) - 1:
                module.weights[at].data[:], module.biases[at].data[:] = weights, biases
        for new, old in enumerate(outputs):
            if old is not None:
                module.weights[-1].data[new], module.biases[-1].data[new] = weights[old], biases[old]
        return module


def _apply(values: Tensor, shape: Shape, weights: Tensor, biases: Tensor) -> Tensor:
    if shape.taps == 1:
        return functional.linear(values, weights[:, 0], biases)
    return functional.conv2d(values, weights.unflatten(1, (3, 3)).permute(0, 3, 1, 2), biases, padding=1)


def _pooled(codes: Tensor, batch: Batch) -> Tensor:
    exact = codes.float()
    pooled = [torch.segment_reduce(exact, how, lengths=batch.counts, unsafe=True) for how in ("max", "mean")]
    raster = codes.new_zeros(int(np.prod(batch.shape)), 2 * codes.shape[1])
    raster = raster.index_copy(0, batch.cells, torch.cat(pooled, 1).to(codes.dtype))
    return raster.unflatten(0, batch.shape).permute(0, 3, 1, 2)


def _rounded(weights: np.ndarray, biases: np.ndarray, before: Scale, after: Scale) -> Layer:
    """Each output's weights get the finest step that keeps them, their sum and its bias within their limits."""
    weights, biases = weights * before.step / after.step, biases / after.step + after.zero + 0.5  # the half rounds
    sizes, taken = np.abs(weights), weights[0].size
    least = (
        sizes.max(axis=(1, 2)) / HIGHEST_WEIGHT,
        sizes.sum(axis=(1, 2)) / (MOST_WEIGHT - taken),
        2 * np.abs(biases) / MOST_BIAS,
    )
    multipliers = np.maximum(np.ceil(np.max(least, axis=0) * 2**MULTIPLIER_BITS), 1)
    steps = multipliers / 2**MULTIPLIER_BITS
    whole = np.rint(weights / steps[:, None, None])
    biases = np.rint(biases / steps - (before.zero * whole).sum(axis=(1, 2)))
    return Layer(whole.astype(np.int8), biases.astype(np.int32), multipliers.astype(np.int32))


def _unrounded(layer: Layer, before: Scale, after: Scale) -> tuple[np.ndarray, np.ndarray]:
    steps, whole = layer.multipliers / 2**MULTIPLIER_BITS, layer.weights.astype(np.float64)
    biases = (layer.biases + (before.zero * whole).sum(axis=(1, 2))) * steps - after.zero - 0.5
    return whole * steps[:, None, None] * after.step / before.step, biases * after.step
