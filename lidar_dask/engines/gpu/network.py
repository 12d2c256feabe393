"""Launches the kernels of a network."""

from typing import Any

import cupy as cp
import numpy as np

from ...models.network import HEAD_LAYERS, SHAPES, Network
from ...models.network_inputs import WIDTH
from ..base import Array, Session
from ..network import CODE_BYTES, NO_POINT, Layers, OnMap, Window
from .kernels import WARP, Kernel, launcher
from .network_weights import packed
from .sources import NETWORK_CONSTANTS, NETWORK_INPUT_CONSTANTS, SLAB

WARP_ROWS = 16  # the points or cells that a warp takes
POOLING_THREADS = CODE_BYTES // 4  # for each cell


def code_inputs(
    session: Session, features: Array, table: Array, places: OnMap, return_number: Array, number_of_returns: Array
) -> Array:
    inputs = cp.empty((len(features), WIDTH), np.uint8)
    kernel = Kernel("network_inputs", "code_inputs", **NETWORK_INPUT_CONSTANTS)
    arguments = np.int64(len(features)), features, features.shape[1], table, *_on_map(places)
    with session.stage("features"):
        kernel(inputs.size, *arguments, return_number, number_of_returns, inputs)
    return inputs


class GpuLayers(Layers):
    def __init__(self, session: Session, network: Network) -> None:
        self._session, self._classes, self._launch = session, network.classes, launcher("network", NETWORK_CONSTANTS)
        data, starts = packed(network)
        data = session.upload(data)
        *self._weights, self._odds = (data[start:] for start in starts)

    def encode(self, inputs: Array) -> Array:
        codes = cp.empty((len(inputs), CODE_BYTES), np.uint8)
        with self._session.stage("features"):
            self._launch("encode_points", _threads(len(inputs)), np.int64(len(inputs)), self._weights[0], inputs, codes)
        return codes

    def classify(self, codes: Array, places: OnMap, tags: Array, window: Window, queries: int) -> Array:
        with self._session.stage("features"):
            return super().classify(codes, places, tags, window, queries)

    def _pool(self, codes: Array, places: OnMap, tags: Array, window: Window) -> tuple[Array, Array]:
        (rows, columns, west, south), count = window, len(codes)
        last = cp.full(rows * columns, NO_POINT, np.int32)
        cells, before = cp.empty(count, np.int32), cp.empty(count, np.int32)
        arguments = *_on_map(places), tags, rows, columns, np.int64(west), np.int64(south)
        self._launch("link_points", count, np.int64(count), *arguments, cells, last, before)
        raster = cp.empty((rows, columns, 2 * CODE_BYTES), np.uint8)
        self._launch("pool_codes", len(last) * POOLING_THREADS, len(last), last, before, codes, raster)
        return raster, cells

    def _halve(self, raster: Array) -> Array:
        rows, columns, channels = raster.shape
        coarser = cp.empty((rows // 2, columns // 2, channels), np.uint8)
        self._launch("halve", coarser.size, *coarser.shape, raster, coarser)
        return coarser

    def _convolve(self, number: int, raster: Array, coarser: Array | None) -> Array:
        rows, columns, _ = raster.shape
        result = cp.empty((rows, columns, SHAPES[number].outputs), np.uint8)
        arrays = (*_with_slabs(raster), *_with_slabs(coarser), *_with_slabs(result))
        threads = _threads(rows * columns) * (result.shape[2] // SLAB)
        self._launch("convolve", threads, rows, columns, self._weights[number], *arrays)
        return result

    def _choose(self, codes: Array, cells: Array, raster: Array) -> Array:
        count, weights = len(codes), self._weights[-len(HEAD_LAYERS)]
        chosen = cp.empty((count, 2), np.float32)
        arguments = np.int64(count), weights, codes, cells, raster, self._classes, self._odds, chosen
        self._launch("choose_classes", _threads(count), *arguments)
        return chosen


def _threads(rows: int) -> int:
    return -(-rows // WARP_ROWS) * WARP


def _with_slabs(raster: Array | None) -> tuple[Array | None, int]:
    return raster, 0 if raster is None else raster.shape[2] // SLAB


def _on_map(places: OnMap) -> tuple[Any, ...]:
    return places.xyz, int(places.xyz.dtype == np.int64), *places.factors, *places.shifts
