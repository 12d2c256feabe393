// Where a point lies on a network's cells. This is `OnMap` of engines/network.py.

#include "warp.cuh"

#define ON_MAP const void *xyz, int wide, double factor_x, double factor_y, double shift_x, double shift_y
#define MILLIMETRES(point, axis) \
    millimetres(xyz, wide, 3 * (point) + (axis), (axis) ? factor_y : factor_x, (axis) ? shift_y : shift_x)

INLINE i64 millimetres(const void* xyz, int wide, i64 place, double factor, double shift) {
    const i64 steps = wide ? ((const i64*)xyz)[place] : ((const int*)xyz)[place];
    return (i64)rint(steps * factor + shift);
}

INLINE i64 cell_of(i64 millimetres) { return millimetres / CELL - (millimetres % CELL < 0); }
