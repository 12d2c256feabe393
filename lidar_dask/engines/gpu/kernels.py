"""Compiles kernels on first use, and launches them. CuPy keeps the binaries on disk between runs."""

import threading
from functools import cache
from typing import Any

import cupy as cp
import numpy as np

from . import sources

WARP = 32
_compiling = threading.Lock()


class Kernel:
    def __init__(self, file: str, name: str, **constants: int | float | str) -> None:
        with _compiling:
            self._function = _function(cp.cuda.runtime.getDevice(), file, name, tuple(constants.items()))

    def __call__(self, threads: int, *arguments: Any, block: int = 256) -> None:
        """A Python int is passed as an int, a float as a double, and None as a null pointer."""
        if threads:
            self._function((-(-threads // block),), (block,), tuple(map(_typed, arguments)))


def _typed(argument: Any) -> Any:
    if argument is None:
        return np.uint64(0)
    if isinstance(argument, int):
        return np.int32(argument)
    return np.float64(argument) if isinstance(argument, float) else argument


@cache
def _module(device: int, file: str, constants: tuple[tuple[str, Any], ...]) -> Any:
    return cp.RawModule(code=sources.source(file, dict(constants)), options=sources.OPTIONS)


@cache
def _function(device: int, file: str, name: str, constants: tuple[tuple[str, Any], ...]) -> Any:
    return _module(device, file, constants).get_function(name)
