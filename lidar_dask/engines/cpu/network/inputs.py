"""The bytes that a network reads of each point. `models/network_inputs.py` defines them."""

import numpy as np

from ....machine import host
from ....models.network_inputs import EAST, LATER_RETURN, NOT_LAST_RETURN, WIDTH, ZERO
from ...jit import kernel
from ...network import CELL, FRACTION_BITS, ONE_BITS, OnMap

BLOCK = 1 << 14  # rows


def code_inputs(
    features: np.ndarray, table: np.ndarray, places: OnMap, return_number: np.ndarray, number_of_returns: np.ndarray
) -> np.ndarray:
    inputs, scales = np.empty((len(features), WIDTH), np.uint8), table[:, 1].copy().view(np.float32)

    def one(part: slice) -> None:
        _code_features(features[part], table, scales, inputs[part])
        _code_places(places.xyz[part], places.factors, places.shifts, inputs[part])
        number, total = return_number[part], number_of_returns[part]
        inputs[part, LATER_RETURN] = np.where(number > 1, 255, ZERO)
        inputs[part, NOT_LAST_RETURN] = np.where((number >= 1) & (number < total), 255, ZERO)

    host.parallel(one, host.slices(len(features), BLOCK))
    return inputs


@kernel
def _code_features(features: np.ndarray, table: np.ndarray, scales: np.ndarray, inputs: np.ndarray) -> None:
    for row in range(len(features)):
        for at in range(len(table)):
            value = features[row, table[at, 0]]
            bits = np.int64(np.float32(abs(value) * scales[at] + np.float32(1)).view(np.int32)) - ONE_BITS
            size = min(bits * table[at, 2] >> FRACTION_BITS, ZERO - 1)
            inputs[row, at] = 0 if value != value else ZERO - size if value < 0 else ZERO + size


@kernel
def _code_places(xyz: np.ndarray, factors: tuple[float, ...], shifts: tuple[float, ...], inputs: np.ndarray) -> None:
    for row in range(len(xyz)):
        for axis in range(2):
            inputs[row, EAST + axis] = (
                np.int64(np.rint(xyz[row, axis] * factors[axis] + shifts[axis])) % CELL * 256 // CELL
            )
