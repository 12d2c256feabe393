// Builds the tree of tree.cuh. The sort between hilbert_keys and place_points is CuPy's.

#include "tree.cuh"

constexpr int KEY_BITS = 21;
constexpr u64 LEFT_OUT = ~0ull;  // sorts after every key
constexpr u64 AFTER_THE_TREE = 1ull << 63;

// Puts two zero bits after each bit.
INLINE u64 spread(u64 bits) {
    bits = (bits | bits << 32) & 0x001F00000000FFFFull;
    bits = (bits | bits << 16) & 0x001F0000FF0000FFull;
    bits = (bits | bits << 8) & 0x100F00F00F00F00Full;
    bits = (bits | bits << 4) & 0x10C30C30C30C30C3ull;
    return (bits | bits << 2) & 0x1249249249249249ull;
}

// Skilling's method: undo the rotation of each octant from the top bit down, then Gray-code.
INLINE u64 hilbert(u32 (&cell)[3]) {
    for (u32 bit = 1u << (KEY_BITS - 1); bit > 1; bit >>= 1) {
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            u32 swapped = (cell[0] ^ cell[axis]) & (bit - 1);
            if (cell[axis] & bit) {
                cell[0] ^= bit - 1;
            } else {
                cell[0] ^= swapped;
                cell[axis] ^= swapped;
            }
        }
    }
    u64 key = spread(cell[0]) << 2 | spread(cell[1]) << 1 | spread(cell[2]);
    for (int span = 1; span < 64; span *= 2) key ^= key >> span;
    return key;
}

// `cells` holds the lowest corner, then the cells per step. Cells wrap around, so that a far stray
// does not coarsen the curve for all other points. Only points with tag & mask == wanted get a key,
// and `with_core` the core points, after those.
extern "C" __global__ void hilbert_keys(const Coordinate* xyz, const u8* tags, int mask, int wanted, int with_core,
                                        int count, const double* cells, u64* keys) {
    i64 row = thread_id();
    if (row >= count) return;
    u32 cell[3];
    for (int axis = 0; axis < 3; axis++)
        cell[axis] = (u64)(i64)((xyz[3 * row + axis] - cells[axis]) * cells[3 + axis]) & ((1u << KEY_BITS) - 1);
    const u64 key = hilbert(cell);
    if (!tags || (tags[row] & mask) == wanted) keys[row] = key;
    else keys[row] = with_core && (tags[row] & CORE) == CORE ? AFTER_THE_TREE | key >> 1 : LEFT_OUT;
}

extern "C" __global__ void place_points(const Coordinate* xyz, const i64* order, int count, Point* points,
                                        u32* places) {
    i64 place = thread_id();
    if (place >= count) return;
    i64 row = order[place];
    points[place] = {xyz[3 * row], xyz[3 * row + 1], xyz[3 * row + 2], (Coordinate)row};
    if (places) places[row] = (u32)place;
}

// One warp bounds 32 children. A child is `stride` Points: one for a point, two for a box.
extern "C" __global__ void bound_children(const Point* children, int count, int stride, Box* boxes) {
    i64 child = thread_id();
    if (child - lane_id() >= count) return;
    const Point* corners = children + min(child, (i64)count - 1) * stride;
    Box box = warp_box(corners[0], corners[stride - 1]);
    if (lane_id() == 0) boxes[child / WARP] = box;
}
