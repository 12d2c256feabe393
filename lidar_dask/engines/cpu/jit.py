"""How the kernels are compiled.

They allocate nothing, so numba's reference counting is off: its atomic updates of shared arrays would
make the threads queue. numba's cache notices changes only in a kernel's own file: after editing a helper
in another, delete `cpu/__pycache__`.
"""

from numba import njit

kernel = njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
helper = njit(error_model="numpy", _nrt=False, forceinline=True)
