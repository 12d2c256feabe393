// Lays points out on a cloud's three rasters in one pass, and tags them. Points keep their rows. Those that are not
// near only leave their z in the middle raster or the far one, and those that are ignored leave nothing.

#include "raster_cells.cuh"

// Points on a grid, as int32 or int64, and the terms that turn those into millimetres in the CRS.
#define GRID_POINTS                                                                                            \
    i64 count, const void *steps, int wide, const u8 *tags, double factor_x, double factor_y, double factor_z, \
        double shift_x, double shift_y, double shift_z
#define POSITION_OF(number) \
    position_of(steps, wide, number, {factor_x, factor_y, factor_z}, {shift_x, shift_y, shift_z})

// A raster's shape, and its south-west corner in the CRS.
#define EXTENT(name) int name##_rows, int name##_columns, i64 name##_west, i64 name##_south
#define CELL_IN(name, position, side) cell_at(position, side, name##_rows, name##_columns, name##_west, name##_south)

struct Terms {
    double x, y, z;
};

struct Position {
    i64 x, y;
    int z;
};

INLINE Position position_of(const void* steps, int wide, i64 number, Terms factors, Terms shifts) {
    auto millimetres = [&](int axis, double factor, double shift) {
        i64 value = wide ? ((const i64*)steps)[3 * number + axis] : ((const int*)steps)[3 * number + axis];
        return (i64)rint(value * factor + shift);
    };
    i64 z = min(max(millimetres(2, factors.z, shifts.z), -(i64)PLACING_HIGHEST_Z), (i64)PLACING_HIGHEST_Z);
    return {millimetres(0, factors.x, shifts.x), millimetres(1, factors.y, shifts.y), (int)z};
}

INLINE Cell cell_at(Position position, int side, SHAPE, i64 west, i64 south) {
    i64 x = position.x - west, y = position.y - south;
    if (x < 0 || y < 0 || x >= (i64)columns * side || y >= (i64)rows * side) return {rows, columns, -1, -1};
    return {rows, columns, (int)y / side, (int)x / side};
}

// Lowers `bounds` to the least x, y, -x and -y of the queries, and then the same of all the points.
extern "C" __global__ void bound_points(GRID_POINTS, i64 queries, i64 no_bound, i64* bounds) {
    i64 least[8];
    for (int side = 0; side < 8; side++) least[side] = no_bound;
    for (i64 number = thread_id(); number < count; number += thread_count()) {
        if (tags[number] & IGNORED) continue;
        Position position = POSITION_OF(number);
        i64 values[4] = {position.x, position.y, -position.x, -position.y};
        for (int side = 0; side < 8; side++)
            if (side >= 4 || number < queries) least[side] = min(least[side], values[side % 4]);
    }
#pragma unroll
    for (int side = 0; side < 8; side++) {
        i64 of_warp = warp_min(least[side]);
        if (lane_id() == 0) lower_to(bounds + side, of_warp);
    }
}

extern "C" __global__ void place_points(GRID_POINTS, EXTENT(near), EXTENT(middle), EXTENT(far), int* xyz, int* lowest,
                                        int* highest, int* counts, int* middle_lowest, int* middle_highest,
                                        int* far_lowest) {
    i64 number = thread_id();
    if (number >= count) return;
    Position point = POSITION_OF(number);
    Cell near = CELL_IN(near, point, CELL), middle = CELL_IN(middle, point, CELL), far = CELL_IN(far, point, BLOCK);
    bool is_ignored = tags[number] & IGNORED, is_near = near.exists() && !is_ignored;
    xyz[number] = is_near ? point.x - near_west : NOT_NEAR;
    xyz[count + number] = is_near ? point.y - near_south : 0;
    xyz[2 * count + number] = point.z;
    if (is_ignored) return;
    if (is_near) {
        lower_to(lowest + near.index(), point.z);
        raise_to(highest + near.index(), point.z);
        atomicAdd(counts + near.index(), 1);
    } else if (middle.exists()) {
        lower_to(middle_lowest + middle.index(), point.z);
        raise_to(middle_highest + middle.index(), point.z);
    } else if (far.exists()) {
        lower_to(far_lowest + far.index(), point.z);
    }
}

// Tags the ground within a box on the near raster. `places` are the points' rows in `tags`, if they differ.
extern "C" __global__ void tag_ground(POINTS, const bool* is_ground, int west, int south, int east, int north,
                                      const int* places, u8* tags) {
    Point point = thread_point(rows, columns, count, xyz);
    if (!point.is_near() || !is_ground[point.number]) return;
    if (point.x >= west && point.x <= east && point.y >= south && point.y <= north)
        tags[places ? places[point.number] : point.number] |= GROUND;
}

// `keys` has a layer for the lowest point and one for the highest. Of several, the first counts.
extern "C" __global__ void find_extremes(GRID_POINTS, EXTENT(all), u64* keys) {
    i64 number = thread_id();
    if (number >= count || tags[number] & IGNORED) return;
    Position point = POSITION_OF(number);
    Cell cell = CELL_IN(all, point, CELL);
    lower_to(keys + cell.index(0), key_of(point.z, number));
    lower_to(keys + cell.index(1), key_of(-point.z, number));
}

// Over blocks, so one thread writes all of a point's tags. `places` are the points' rows in `tags`, if they differ.
extern "C" __global__ void tag_extremes(SHAPE, const u64* keys, const int* places, u8* tags) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    auto tag = [&](u64 key, u8 bits) {
        if (key != NO_KEY) tags[places ? places[(u32)key] : (u32)key] |= bits;
    };
    u64 lowest = NO_KEY;
    for (int number = 0; number < 4; number++) {
        u64 key = block.quarter(number).of(keys, 0);
        tag(key, TAGS_EXTREME);
        tag(block.quarter(number).of(keys, 1), TAGS_EXTREME);
        if (key >> 32 < lowest >> 32) lowest = key;
    }
    tag(lowest, TAGS_BLOCK_LOWEST);
}
