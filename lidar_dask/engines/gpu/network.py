"""Launches the kernels of a network."""

from typing import Any

import cupy as cp
import numpy as np

from ...models.network_inputs import WIDTH
from ..base import Array, Session
from ..network import OnMap
from .kernels import Kernel
from .sources import NETWORK_INPUT_CONSTANTS


def code_inputs(
    session: Session, features: Array, table: np.ndarray, places: OnMap, return_number: Array, number_of_returns: Array
) -> Array:
    inputs = cp.empty((len(features), WIDTH), np.uint8)
    kernel = Kernel("network_inputs", "code_inputs", **NETWORK_INPUT_CONSTANTS)
    arguments = np.int64(len(features)), features, features.shape[1], session.upload(table), *_on_map(places)
    with session.stage("features"):
        kernel(inputs.size, *arguments, return_number, number_of_returns, inputs)
    return inputs


def _on_map(places: OnMap) -> tuple[Any, ...]:
    return places.xyz, int(places.xyz.dtype == np.int64), *places.factors, *places.shifts
