"""A network's layers as products of float32 matrices, which are exact since every sum is a whole number below 2²⁴.

Each thread takes a block of points or cells that stays in its cache. A block of points passes through all of its
layers there.
"""

from collections.abc import Callable

import numpy as np

from ....machine import host
from ....machine.metrics import Meter
from ....models.network import HEAD_LAYERS, MULTIPLIER_BITS, POINT_LAYERS, Network
from ...jit import kernel
from ...network import CODE_BYTES, FULL_ODDS, NO_CELL, ODDS, Layers, OnMap, Window
from .blas import parallel_with_blas
from .pooling import halve, pool

BLOCK_VALUES = 1 << 16  # float32 inputs that a thread multiplies at once
BLOCKS_IN_TASK = 16


class CpuLayers(Layers):
    def __init__(self, network: Network, meter: Meter) -> None:
        self._network, self._meter = network, meter
        self._matrices = [
            np.ascontiguousarray(layer.weights.reshape(len(layer.weights), -1).T, np.float32)
            for layer in network.layers
        ]
        self._terms = [np.array([layer.biases, layer.multipliers], np.int32) for layer in network.layers]

    def encode(self, inputs: np.ndarray) -> np.ndarray:
        codes = np.empty((len(inputs), CODE_BYTES), np.uint8)

        def one(block: slice) -> None:
            codes[block] = self._through(range(len(POINT_LAYERS)), inputs[block].astype(np.float32))

        self._in_blocks(one, len(inputs), POINT_LAYERS[-1].inputs)
        return codes

    def _pool(
        self, codes: np.ndarray, places: OnMap, tags: np.ndarray, window: Window
    ) -> tuple[np.ndarray, np.ndarray]:
        with self._meter.stage("features"):
            return pool(codes, places, tags, window)

    def _halve(self, raster: np.ndarray) -> np.ndarray:
        with self._meter.stage("features"):
            return halve(raster)

    def _convolve(self, number: int, raster: np.ndarray, coarser: np.ndarray | None) -> np.ndarray:
        (rows, columns, _), (width, outputs) = raster.shape, self._matrices[number].shape
        second = np.empty((rows // 2, columns // 2, 0), np.uint8) if coarser is None else coarser
        result = np.empty((rows * columns, outputs), np.uint8)

        def one(block: slice) -> None:
            values = np.empty((block.stop - block.start, width), np.float32)
            _gather_taps(raster, second, block.start, values)
            result[block] = self._through(range(number, number + 1), values)

        self._in_blocks(one, len(result), width // 2)
        return result.reshape(rows, columns, outputs)

    def _choose(self, codes: np.ndarray, cells: np.ndarray, raster: np.ndarray) -> np.ndarray:
        chosen, width = np.empty((len(codes), 2), np.float32), HEAD_LAYERS[0].inputs
        numbers, by_cell = range(len(self._matrices))[-len(HEAD_LAYERS) :], raster.reshape(-1, raster.shape[2])

        def one(block: slice) -> None:
            values = np.empty((block.stop - block.start, width), np.float32)
            _gather_codes(codes[block], cells[block], by_cell, values)
            _most_probable(self._through(numbers, values), self._network.classes, ODDS, chosen[block])

        self._in_blocks(one, len(codes), width)
        return chosen

    def _through(self, numbers: range, values: np.ndarray) -> np.ndarray:
        for number in numbers:
            values = values @ self._matrices[number]
            _rescale(values, *self._terms[number])
        return values

    def _in_blocks(self, work: Callable[[slice], None], count: int, width: int) -> None:
        blocks = host.slices(count, BLOCK_VALUES // width)

        def task(part: slice) -> None:
            for block in blocks[part]:
                work(block)

        with self._meter.stage("features"):
            parallel_with_blas(task, host.slices(len(blocks), BLOCKS_IN_TASK))


@kernel
def _rescale(sums: np.ndarray, biases: np.ndarray, multipliers: np.ndarray) -> None:
    """In float64, which has vector instructions. A product that it rounds is far beyond 255 either way."""
    for row in range(len(sums)):
        for at in range(sums.shape[1]):
            scaled = (np.float64(sums[row, at]) + biases[at]) * multipliers[at] * 2.0**-MULTIPLIER_BITS
            sums[row, at] = np.floor(min(max(scaled, 0.0), 255.0))


@kernel
def _gather_taps(raster: np.ndarray, coarser: np.ndarray, first: int, values: np.ndarray) -> None:
    rows, columns, channels = raster.shape
    width = channels + coarser.shape[2]
    for at in range(len(values)):
        for tap in range(9):
            row, column = (first + at) // columns + tap // 3 - 1, (first + at) % columns + tap % 3 - 1
            target = values[at, tap * width : (tap + 1) * width]
            if 0 <= row < rows and 0 <= column < columns:
                near, far, rest = raster[row, column], coarser[row >> 1, column >> 1], target[channels:]
                for channel in range(len(near)):
                    target[channel] = near[channel]
                for channel in range(len(far)):
                    rest[channel] = far[channel]
            else:
                for channel in range(width):
                    target[channel] = 0


@kernel
def _gather_codes(codes: np.ndarray, cells: np.ndarray, by_cell: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(codes)):
        of_cell, is_in_cell = by_cell[max(cells[row], 0)], np.uint8(cells[row] != NO_CELL)
        target, rest = values[row], values[row, codes.shape[1] :]
        for channel in range(codes.shape[1]):
            target[channel] = codes[row, channel]
        for channel in range(len(of_cell)):
            rest[channel] = np.uint8(of_cell[channel] * is_in_cell)


@kernel
def _most_probable(scores: np.ndarray, classes: int, odds: np.ndarray, chosen: np.ndarray) -> None:
    for row in range(len(scores)):
        best, total = 0, 0
        for other in range(1, classes):
            best = other if scores[row, other] > scores[row, best] else best
        for other in range(classes):
            total += odds[int(scores[row, best] - scores[row, other])]
        chosen[row, 0], chosen[row, 1] = best, FULL_ODDS / total
