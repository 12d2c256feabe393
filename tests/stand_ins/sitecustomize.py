"""Puts a process, and those that it starts, on an imagined host. Python imports this at start-up."""

import importlib.util
import sys
from types import SimpleNamespace

import nvml_stand_in

nvml_stand_in.install()

if "resource_tracker" not in " ".join(sys.orig_argv):
    import cupy  # the emulator, with what dask-cuda and doctor need added

    def device_properties(number):
        device = nvml_stand_in.visible_device()
        if device.get("broken"):
            raise cupy.cuda.runtime.CUDARuntimeError("cudaErrorECCUncorrectable")
        return {"name": device["name"].encode(), "uuid": b"emulated"}

    def set_allocator(allocator):
        cupy._malloc, cupy.cuda.get_allocator = allocator, lambda: allocator

    cupy.__version__, sys.modules["cupy.cuda"] = "emulated", cupy.cuda
    cupy.cuda.set_allocator, cupy.cuda.nvrtc = set_allocator, SimpleNamespace(getVersion=lambda: (13, 0))
    cupy.cuda.compiler = SimpleNamespace()
    cupy.cuda.runtime.getDeviceProperties, cupy.cuda.runtime.runtimeGetVersion = device_properties, lambda: 13000

if "--multiprocessing-fork" in sys.orig_argv and importlib.util.find_spec("meddle"):
    import meddle  # noqa: F401  (this file hides the one that `processes.meddling` writes)
