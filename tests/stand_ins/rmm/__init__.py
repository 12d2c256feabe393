"""A stand-in for the parts of RMM that dask-cuda, Dask's metrics and the GPU engine use."""

import nvml_stand_in

from . import mr

__version__ = "stand-in"


def reinitialize(
    *, pool_allocator, managed_memory, initial_pool_size, maximum_pool_size, logging=False, log_file_name=None
):
    assert pool_allocator and not managed_memory and initial_pool_size == maximum_pool_size
    assert initial_pool_size % 256 == 0
    if initial_pool_size > nvml_stand_in.visible_device()["free"]:
        raise MemoryError("std::bad_alloc: out_of_memory")
    mr.set_current_device_resource(mr.PoolMemoryResource(initial_pool_size))
