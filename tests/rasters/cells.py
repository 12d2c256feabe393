"""Puts a cloud on a raster, as the product does."""

import numpy as np

from lidar_dask.rasters.cells import ALIGNMENT, CELL, MILLIMETRES, Cells


def cells_of(xyz, margin, multiple=None, xp=np):
    """`xyz` and `margin` are in metres."""
    x, y, z = np.rint(np.asarray(xyz) * MILLIMETRES).astype(np.int64).T
    block, reach = ALIGNMENT * CELL, int(margin * MILLIMETRES)
    x, y = (axis - (axis.min() - reach) // block * block for axis in (x, y))
    shape = tuple(int((axis.max() + reach) // block + 1) * ALIGNMENT for axis in (y, x))
    multiple = np.zeros(len(z), bool) if multiple is None else np.asarray(multiple)
    return Cells(xp, shape, *(xp.asarray(axis.astype(np.int32)) for axis in (x, y, z)), xp.asarray(multiple))
