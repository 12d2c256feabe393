// Lays points out on a cloud's three rasters in one pass, and tags the extremes of cells and blocks.
// Points keep their rows. Those that are not near only leave their z in the middle raster or the far one.

#include "raster_cells.cuh"

// The rasters' shapes, and their south-west corners in the CRS.
#define EXTENT(name) int name##_rows, int name##_columns, i64 name##_west, i64 name##_south

INLINE int clipped_z(i64 z) { return min(max(z, -(i64)PLACING_HIGHEST_Z), (i64)PLACING_HIGHEST_Z); }

INLINE Cell cell_at(const i64* point, int side, SHAPE, i64 west, i64 south) {
    i64 x = point[0] - west, y = point[1] - south;
    if (x < 0 || y < 0 || x >= (i64)columns * side || y >= (i64)rows * side) return {rows, columns, -1, -1};
    return {rows, columns, (int)y / side, (int)x / side};
}

#define CELL_IN(name, point, side) cell_at(point, side, name##_rows, name##_columns, name##_west, name##_south)

extern "C" __global__ void place_points(i64 count, const i64* millimetres, EXTENT(near), EXTENT(middle), EXTENT(far),
                                        int* xyz, int* lowest, int* highest, int* counts, int* middle_lowest,
                                        int* middle_highest, int* far_lowest) {
    i64 number = thread_id();
    if (number >= count) return;
    const i64* point = millimetres + 3 * number;
    Cell near = CELL_IN(near, point, CELL), middle = CELL_IN(middle, point, CELL), far = CELL_IN(far, point, BLOCK);
    int z = clipped_z(point[2]);
    xyz[number] = near.exists() ? point[0] - near_west : NOT_NEAR;
    xyz[count + number] = near.exists() ? point[1] - near_south : 0;
    xyz[2 * count + number] = z;
    if (near.exists()) {
        lower_to(lowest + near.index(), z);
        raise_to(highest + near.index(), z);
        atomicAdd(counts + near.index(), 1);
    } else if (middle.exists()) {
        lower_to(middle_lowest + middle.index(), z);
        raise_to(middle_highest + middle.index(), z);
    } else if (far.exists()) {
        lower_to(far_lowest + far.index(), z);
    }
}

// `keys` has a layer for the lowest point and one for the highest. Of several, the first counts.
extern "C" __global__ void find_extremes(i64 count, const i64* millimetres, EXTENT(all), u64* keys) {
    i64 number = thread_id();
    if (number >= count) return;
    const i64* point = millimetres + 3 * number;
    Cell cell = CELL_IN(all, point, CELL);
    lower_to(keys + cell.index(0), key_of(clipped_z(point[2]), number));
    lower_to(keys + cell.index(1), key_of(-clipped_z(point[2]), number));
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
