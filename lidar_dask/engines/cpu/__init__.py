"""The CPU engine: numba kernels that release the GIL, run on this process's threads."""
