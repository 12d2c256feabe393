// Single passes over all points: bounds, grids, footprints, strips, and the layout of results.

#include "warp.cuh"

// Adds to `misses` the decimal grids that a value is not on: bit d for a step of 10^-d from `first`, and
// bit DECIMALS if it is not finite.
INLINE void try_grids(double value, double first, u32& misses) {
    if (value - value != 0) misses |= 1 << DECIMALS;
    double per_unit = 1;
    for (int decimals = 0; decimals < DECIMALS; decimals++, per_unit *= 10) {
        if (misses >> decimals & 1) continue;
        double steps = (value - first) * per_unit;
        if (fabs(steps - rint(steps)) <= DECIMAL_TOLERANCE * per_unit) return;  // it fits the finer ones too
        misses |= 1 << decimals;
    }
}

// Each warp writes its lowest and highest coordinates, then the grids that its points miss.
extern "C" __global__ void inspect(const VALUE* xyz, i64 row_stride, i64 axis_stride, i64 count, int find_grid,
                                   double* results) {
    double first[3], low[3], high[3], *result = results + thread_id() / WARP * 7;
    u32 misses = 0;
    for (int axis = 0; axis < 3; axis++) first[axis] = low[axis] = high[axis] = xyz[axis * axis_stride];
    for (i64 row = thread_id(); row < count; row += thread_count()) {
        double values[3];
        for (int axis = 0; axis < 3; axis++) values[axis] = xyz[row * row_stride + axis * axis_stride];
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            low[axis] = fmin(low[axis], values[axis]), high[axis] = fmax(high[axis], values[axis]);
            if (find_grid) try_grids(values[axis], first[axis], misses);
        }
    }
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        double lowest = warp_min(low[axis]), highest = warp_max(high[axis]);
        if (lane_id() == 0) result[axis] = lowest, result[3 + axis] = highest;
    }
    for (int span = WARP / 2; span; span /= 2) misses |= __shfl_xor_sync(ALL_LANES, misses, span);
    if (lane_id() == 0) result[6] = misses;
}

// Adds to `total` the number of tags whose `bits` are as `wanted`.
extern "C" __global__ void count_tags(const u8* tags, i64 count, int bits, int wanted, u64* total) {
    int found = 0;
    for (i64 row = thread_id(); row < count; row += thread_count()) found += (tags[row] & bits) == wanted;
    for (int span = WARP / 2; span; span /= 2) found += __shfl_xor_sync(ALL_LANES, found, span);
    if (lane_id() == 0 && found) atomicAdd(total, (u64)found);
}

// Adds to `counts` how often each value occurs. Few do, so a warp adds once for each that it has.
extern "C" __global__ void count_values(const int* values, i64 count, u64* counts) {
    const int value = thread_id() < count ? values[thread_id()] : -1;
    for (u32 left = __ballot_sync(ALL_LANES, value >= 0); left;) {
        const int first = __ffs(left) - 1;
        const u32 same = __ballot_sync(ALL_LANES, value == from_lane(value, first));
        if (lane_id() == first) atomicAdd(counts + value, (u64)__popc(same));
        left &= ~same;
    }
}

// `terms` holds, for each axis, what is subtracted, the factor, and what is added.
INLINE void snap_value(VALUE given, const double* terms, i64 index, int wide, void* snapped) {
    const int axis = index % 3;
    const double value = rint((given - terms[axis]) * terms[3 + axis] + terms[6 + axis]);
    if (wide) ((i64*)snapped)[index] = (i64)value;
    else ((int*)snapped)[index] = (int)value;
}

extern "C" __global__ void snap(const VALUE* xyz, i64 row_stride, i64 axis_stride, i64 count, const double* terms,
                                int wide, void* snapped) {
    const i64 index = thread_id();
    if (index < 3 * count) snap_value(xyz[index / 3 * row_stride + index % 3 * axis_stride], terms, index, wide, snapped);
}

// Each run of rows has terms of its own. `ends` holds the row at which each run ends.
extern "C" __global__ void snap_runs(const VALUE* xyz, const i64* ends, int runs, const double* terms, int wide,
                                     void* snapped) {
    const i64 index = thread_id(), row = index / 3;
    if (row >= ends[runs - 1]) return;
    int first = 0, last = runs - 1;
    while (first < last) {
        const int middle = (first + last) / 2;
        if (row < ends[middle]) last = middle;
        else first = middle + 1;
    }
    snap_value(xyz[index], terms + 9 * first, index, wide, snapped);
}

// Widens, for each point, the box of its cell. Cells wrap around in a table of `side` by `side`.
extern "C" __global__ void bound_cells(const int* xyz, i64 count, int shift_x, int shift_y, int side, int* boxes) {
    i64 row = min(thread_id(), count - 1);
    int x = xyz[3 * row], y = xyz[3 * row + 1];
    int cell = ((x >> shift_x) & (side - 1)) * side + ((y >> shift_y) & (side - 1));
    volatile int* seen = boxes + 4 * cell;  // nearly every point lies inside already, and needs no atomic
    if (x < seen[0]) atomicMin(boxes + 4 * cell, x);
    if (y < seen[1]) atomicMin(boxes + 4 * cell + 1, y);
    if (x > seen[2]) atomicMax(boxes + 4 * cell + 2, x);
    if (y > seen[3]) atomicMax(boxes + 4 * cell + 3, y);
}

// The XY box of each chunk, one warp a chunk. `starts` holds each one's first row, and the end.
extern "C" __global__ void bound_chunks(const int* xyz, const i64* starts, int* boxes) {
    i64 first = starts[blockIdx.x], end = starts[blockIdx.x + 1];
    int x0 = xyz[3 * first], y0 = xyz[3 * first + 1], x1 = x0, y1 = y0;
#pragma unroll 8
    for (i64 row = first + lane_id(); row < end; row += WARP) {
        int x = xyz[3 * row], y = xyz[3 * row + 1];
        x0 = min(x0, x), y0 = min(y0, y), x1 = max(x1, x), y1 = max(y1, y);
    }
    x0 = warp_min(x0), y0 = warp_min(y0), x1 = warp_max(x1), y1 = warp_max(y1);
    int* box = boxes + 4 * blockIdx.x;
    if (lane_id() == 0) box[0] = x0, box[1] = y0, box[2] = x1, box[3] = y1;
}

// For each set of boxes, puts the points that lie in one of them, and have its tag bits, at that set's cursor, in no
// set order. Set s has the boxes from first_boxes[s] up to the next set's. With no room given it only moves the cursors.
extern "C" __global__ void select_points(const int* xyz, const u8* tags, i64 count, const i64* boxes,
                                         const i64* first_boxes, int sets, u32* cursors, int* selected_xyz,
                                         u8* selected_tags, int* selected_rows) {
    i64 row = min(thread_id(), count - 1);
    int x = xyz[3 * row], y = xyz[3 * row + 1], tag = tags[row];
    for (int set = 0; set < sets; set++) {
        bool inside = false;
        for (const i64* box = boxes + 5 * first_boxes[set]; box < boxes + 5 * first_boxes[set + 1]; box += 5)
            inside |= x >= box[0] && y >= box[1] && x <= box[2] && y <= box[3] && (tag & box[4]) == box[4];
        inside &= thread_id() < count && !(tag & IGNORED);
        u32 lanes = __ballot_sync(ALL_LANES, inside), start = 0;
        if (!lanes) continue;
        if (lane_id() == 0) start = atomicAdd(cursors + set, (u32)__popc(lanes));
        i64 place = from_lane(start, 0) + __popc(lanes & ((1u << lane_id()) - 1));
        if (inside && selected_xyz) {
            int* out = selected_xyz + 3 * place;
            out[0] = x, out[1] = y, out[2] = xyz[3 * row + 2], selected_tags[place] = tag;
            if (selected_rows) selected_rows[place] = (int)row;
        }
    }
}

// Adds to `total` the NaN among values that lie `stride` apart.
extern "C" __global__ void count_nan(const float* values, i64 stride, i64 count, u64* total) {
    const float value = thread_id() < count ? values[thread_id() * stride] : 0;
    const u32 lanes = __ballot_sync(ALL_LANES, value != value);
    if (lanes && lane_id() == 0) atomicAdd(total, (u64)__popc(lanes));
}

INLINE u16 to_half(float value) {
    u16 half;
#ifndef ON_HOST
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
#else
    half = half_bits(value);
#endif
    return value == value ? half : 0x7E00;
}

constexpr int COLUMNS_AT_ONCE = 16;

// Deals rows out to columns. `targets` holds each column's address, then whether it is float16.
// A thread reads several values before it writes any, so that it waits for memory once.
extern "C" __global__ void split_columns(const float* rows, i64 count, int columns, const u64* targets) {
    i64 row = thread_id();
    if (row >= count) return;
    for (int first = 0; first < columns; first += COLUMNS_AT_ONCE) {
        float values[COLUMNS_AT_ONCE];
#pragma unroll
        for (int i = 0; i < COLUMNS_AT_ONCE; i++) values[i] = rows[row * columns + min(first + i, columns - 1)];
#pragma unroll
        for (int i = 0; i < COLUMNS_AT_ONCE; i++) {
            if (first + i >= columns) break;
            const u64* target = targets + 2 * (first + i);
            if (target[1]) ((u16*)target[0])[row] = to_half(values[i]);
            else ((float*)target[0])[row] = values[i];
        }
    }
}
