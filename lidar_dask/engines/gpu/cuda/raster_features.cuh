// Windows of cells, and a kernel for each kind of feature, which rounds its values and writes them into a column.

#include "raster_roofs.cuh"

// Combines nine windows whose side is `step` into one. `how` is a WINDOW_ constant.
extern "C" __global__ void widen_windows(SHAPE, const int* windows, int step, int how, int* wider) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    int least = cell.of(windows), most = least, sum = 0;
    for (int number = 0; number < 9; number++) {
        int value = cell.moved((number / 3 - 1) * step, (number % 3 - 1) * step).of(windows);
        least = min(least, value), most = max(most, value), sum += how == WINDOW_SUM ? value : 0;
    }
    wider[cell.index()] = how == WINDOW_SUM ? sum : how == WINDOW_MINIMUM ? least : most;
}

// The first `queries` points have values, unless they are ignored. `places` are their rows in the column, or null.
#define COLUMN POINTS, i64 queries, const int* places, int dropped_bits, float* column
#define WRITE_COLUMN(value)                                     \
    Point point = thread_point(rows, columns, count, xyz);      \
    if (point.number < queries && point.is_near())              \
    column[places ? places[point.number] : point.number] = rounded_value(value, dropped_bits)

// With one NaN, and no negative zero.
INLINE float rounded_value(float value, int dropped_bits) {
    u32 step = 1u << dropped_bits;
    if (is_nan(value)) return not_a_number();
    return value == 0 ? 0.0f : __uint_as_float((__float_as_uint(value) + step / 2) & ~(step - 1));
}

INLINE float metres(float millimetres) { return millimetres / MILLIMETRES; }

extern "C" __global__ void write_above_lowest(COLUMN, const int* lowest) {
    WRITE_COLUMN(metres(point.z - point.cell.of(lowest)));
}

extern "C" __global__ void write_below_highest(COLUMN, const int* highest) {
    WRITE_COLUMN(metres(point.cell.of(highest) - point.z));
}

// The points that `aside` counts, if it is given, are not a part of the whole.
INLINE float share_in(Cell cell, const int* part, const int* whole, const int* aside) {
    return (float)cell.of(part) / (float)max(cell.of(whole) - (aside ? cell.of(aside) : 0), 1);
}

extern "C" __global__ void write_share(COLUMN, const int* part, const int* whole, const int* aside) {
    WRITE_COLUMN(share_in(point.cell, part, whole, aside));
}

extern "C" __global__ void write_bytes(COLUMN, const signed char* bytes) { WRITE_COLUMN(bytes[point.number]); }

extern "C" __global__ void write_is_nonzero(COLUMN, const u8* bytes) { WRITE_COLUMN(bytes[point.number] != 0); }

// It is 0 for the points that are `flat`, if any are given.
extern "C" __global__ void write_height(COLUMN, const float* heights, const bool* flat) {
    WRITE_COLUMN(flat && flat[point.number] ? 0.0f : heights[point.number]);
}

extern "C" __global__ void write_height_in_tolerances(COLUMN, const float* heights, const float* tolerance) {
    WRITE_COLUMN(heights[point.number] / metres(point.cell.of(tolerance)));
}

extern "C" __global__ void write_height_above_roof(COLUMN, const float* planes) {
    WRITE_COLUMN(metres(above_roof(point, planes)));
}
