// The spatial index: points sorted along a Hilbert curve, in leaves of 32, under a 32-way tree of boxes.
// The boxes lie level after level, leaves first, up to a level of at most 32.
// Core points come after the tree's `count` and are in no box. So they are queries, and no walk meets them.

#include "warp.cuh"

#if WIDE
typedef i64 Coordinate;
#else
typedef int Coordinate;
#endif

constexpr int MAX_LEVELS = 6;

struct alignas(16) Point {
    Coordinate x, y, z;
    Coordinate row;  // its place in the input
};

struct Box {
    Point low, high;

    INLINE bool is_one_spot() const { return low.x == high.x && low.y == high.y && low.z == high.z; }
};

INLINE Box warp_box(const Point& low, const Point& high) {
    return {{warp_min(low.x), warp_min(low.y), warp_min(low.z), 0},
            {warp_max(high.x), warp_max(high.y), warp_max(high.z), 0}};
}

struct Tree {
    const Point* points;
    const Box* boxes;
    int count;

    INLINE static int shift(int level) { return 5 * (level + 1); }  // log2 of the points under a node
    INLINE int nodes(int level) const { return ((count - 1) >> shift(level)) + 1; }
};
