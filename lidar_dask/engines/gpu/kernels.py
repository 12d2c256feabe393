"""Compiles each file of kernels once, ahead or on first use, and launches them.

NVRTC releases the GIL, so several files compile at once. CuPy keeps the binaries on disk between runs.
"""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy as cp
import numpy as np

from ...machine import host
from ...machine.baton import baton
from ...machine.metrics import compiler
from ..base import Launch
from . import sources

WARP, BLOCK = 32, 256
Wanted = tuple[str, str, sources.Constants]  # the arguments of a `Kernel`


class Kernel:
    def __init__(self, file: str, name: str, **constants: int | float | str) -> None:
        self._function = _module(cp.cuda.runtime.getDevice(), file, constants).function(name)

    def __call__(self, threads: int, *arguments: Any, block: int = BLOCK) -> None:
        """A Python int is passed as an int, a float as a double, and None as a null pointer."""
        _launch(self._function, threads, arguments, block)


def launcher(file: str, constants: sources.Constants) -> Launch:
    """For a file with many kernels and many constants, which are then looked up only once."""
    module = _module(cp.cuda.runtime.getDevice(), file, constants)
    return lambda name, threads, *arguments: _launch(module.function(name), threads, arguments, BLOCK)


def _launch(function: Any, threads: int, arguments: tuple[Any, ...], block: int) -> None:
    if threads:
        function((-(-threads // block),), (block,), tuple(map(_typed, arguments)))


def _typed(argument: Any) -> Any:
    if argument is None:
        return np.uint64(0)
    if isinstance(argument, int):
        return np.int32(argument)
    return np.float64(argument) if isinstance(argument, float) else argument


def compile_ahead(device: int, kernels: Iterable[Wanted]) -> None:
    """Returns at once. A kernel that does not compile is tried again when it is needed, and raises its error then."""

    def load(file: str, name: str, constants: sources.Constants) -> None:
        with cp.cuda.Device(device):
            Kernel(file, name, **constants)

    threads = ThreadPoolExecutor(host.cores(), "lidar-dask-compile")
    for kernel in kernels:
        threads.submit(load, *kernel)
    threads.shutdown(wait=False)


def compile_each_source_once() -> None:
    """For a worker's process. CuPy compiles one of its own kernels in every thread that lacks it at that moment.

    Those compilations run one after another, so 16 tiles in flight take a second for each of some 40 kernels. With
    this, the others wait for the first, and find the kernel on the disk.
    """
    compile_module = getattr(cp.cuda.compiler, "_compile_module_with_cache", None)  # CuPy has no public hook
    locks: dict[int, threading.Lock] = {}

    def alone(source: str, *arguments: Any, **options: Any) -> Any:
        assert compile_module is not None
        with baton.passed_on(), locks.setdefault(hash(source), threading.Lock()):
            return compile_module(source, *arguments, **options)

    if compile_module:
        cp.cuda.compiler._compile_module_with_cache = alone


class _Module:
    """A file of kernels with its constants, on one GPU. A thread waits only for the module that it needs."""

    def __init__(self, file: str, constants: sources.Constants) -> None:
        self._file, self._constants, self._lock = file, constants, threading.Lock()
        self._compiled: Any = None
        self._functions: dict[str, Any] = {}

    def function(self, name: str) -> Any:
        if name not in self._functions:
            with baton.passed_on(), self._lock:
                self._functions[name] = self._functions.get(name) or self._load(name)
        return self._functions[name]

    def _load(self, name: str) -> Any:
        before = _last_change_of_cache()
        if self._compiled is None:
            self._compiled = cp.RawModule(code=sources.source(self._file, self._constants), options=sources.OPTIONS)
        function = self._compiled.get_function(name)  # the first call compiles the whole file
        if _last_change_of_cache() != before:
            compiler.note_use()
        return function


_modules: dict[tuple[Any, ...], _Module] = {}


def _module(device: int, file: str, constants: sources.Constants) -> _Module:
    key = device, file, *constants.items()
    return _modules.get(key) or _modules.setdefault(key, _Module(file, constants))


def _last_change_of_cache() -> int | None:
    """CuPy adds a file there whenever it has compiled, and does not otherwise say so."""
    try:
        return os.stat(os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))).st_mtime_ns
    except FileNotFoundError:
        return None
