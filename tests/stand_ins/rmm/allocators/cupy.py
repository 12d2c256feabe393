import weakref

import cupy

from .. import mr


def rmm_cupy_allocator(size):
    resource = mr.get_current_device_resource()
    if resource.get_allocated_bytes() + size > resource.upstream_mr.pool_size():
        raise MemoryError("Maximum pool size exceeded")
    memory, key = cupy.cuda.Memory(size), object()
    resource.sizes[key] = size
    weakref.finalize(memory, resource.sizes.pop, key)
    return cupy.cuda.MemoryPointer(memory, 0)
