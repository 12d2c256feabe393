// The Delaunay TIN at query points. engines/tin.py has the strategy. A corner's x and y are measured from the query.
//
// One search may cost a hundred times what the next does, so a whole warp takes each: its lanes test the 32 points of a
// leaf, or the 32 children of a node. Queries are sorted along the curve too, so most of a warp's need no search: they
// are ground points, or lie in a triangle that was found for another. The sorts are CuPy's.

#include "warp.cuh"

struct Corner {
    int x, y, z;

    INLINE Corner operator-(const Corner& other) const { return {x - other.x, y - other.y, z - other.z}; }
    INLINE i64 squared() const { return (i64)x * x + (i64)y * y; }
    INLINE bool is_after(const Corner& other) const { return x != other.x ? x > other.x : y > other.y; }
};

struct alignas(16) Point {
    int x, y, z, unused;
};

struct alignas(16) Box {  // inside out if it is empty
    int x0, y0, x1, y1;
};

struct Ground {
    const Point* points;  // along the curve
    const Box* boxes;     // the children of node n begin at WARP * n + 1
    int count, first_leaf;
};

struct Query {
    int x, y, max_gap;
    int nudge;  // its direction: 1 or -1

    INLINE Corner to(const Point& point) const { return {point.x - x, point.y - y, point.z}; }
};

INLINE Corner from_lane(const Corner& own, int lane) {
    return {from_lane(own.x, lane), from_lane(own.y, lane), from_lane(own.z, lane)};
}

INLINE i64 cross(const Corner& a, const Corner& b) { return (i64)a.x * b.y - (i64)a.y * b.x; }

// A product modulo 2^64. A sum of these is exact if it is known to be small.
INLINE u64 wrapped(i64 a, i64 b) { return (u64)a * (u64)b; }

// Whether the line has the nudged query on its left.
INLINE bool passes_right(const Corner& start, const Corner& end, int nudge) {
    const i64 side = cross(start, end);
    return side ? side > 0 : nudge * (start.y != end.y ? start.y - end.y : end.x - start.x) > 0;
}

struct Triangle {
    Corner a, b, c;  // anticlockwise

    INLINE i64 area() const { return cross(b - a, c - a); }  // doubled
    INLINE bool has_query_on_edge() const { return !cross(a, b) || !cross(b, c) || !cross(c, a); }
    INLINE bool has_query_inside() const { return cross(a, b) > 0 && cross(b, c) > 0 && cross(c, a) > 0; }

    INLINE void swap_in(const Corner& point, int nudge) {
        const bool to_a = passes_right(point, a, nudge), to_b = passes_right(point, b, nudge);
        const bool to_c = passes_right(point, c, nudge);
        if (to_b && !to_c) a = point;
        else if (to_c && !to_a) b = point;
        else c = point;
    }

    // For a point whose power is in doubt.
    INLINE bool circle_holds(const Corner& point) const {
        const Corner to_a = a - point, to_b = b - point, to_c = c - point;
        const i64 aa = to_a.squared(), bb = to_b.squared(), cc = to_c.squared();
        if (!aa || !bb || !cc) return false;
        const i64 facing_a = cross(to_b, to_c), facing_b = cross(to_c, to_a), facing_c = cross(to_a, to_b);
        const i64 depth = (i64)(wrapped(aa, facing_a) + wrapped(bb, facing_b) + wrapped(cc, facing_c));
        if (depth) return depth > 0;
        Corner last = point;
        i64 weight = 0;
        if (a.is_after(last)) last = a, weight = facing_a;
        if (b.is_after(last)) last = b, weight = facing_b;
        if (c.is_after(last)) weight = facing_c;
        return weight > 0;
    }

    // The sides are multiplied in the order of their lengths, so that the rounding is the triangle's own.
    INLINE bool is_narrow(int max_gap) const {
        const i64 ab = (a - b).squared(), bc = (b - c).squared(), ca = (c - a).squared();
        const i64 shortest = min(ab, min(bc, ca)), longest = max(ab, max(bc, ca));
        const double limit = (double)area() * max_gap;
        return (double)shortest * (double)(ab + bc + ca - shortest - longest) * (double)longest <= limit * limit;
    }

    // Floating point comes within a step of it, and the exact remainder settles that. Halves round up.
    INLINE int level() const {
        const i64 weight_b = cross(c, a), weight_c = cross(a, b), to_b = b.z - a.z, to_c = c.z - a.z, whole = area();
        const i64 rise = (i64)floor(((double)weight_b * (double)to_b + (double)weight_c * (double)to_c) / (double)whole);
        const i64 left = (i64)(wrapped(weight_b, to_b) + wrapped(weight_c, to_c) - wrapped(whole, rise));
        return (int)(a.z + rise + (2 * left >= whole));
    }
};

// With p measured from the first corner, the power `area * |p|^2 - along_x * p.x - along_y * p.y` is negative inside.
struct Circle {
    double area, along_x, along_y;
    double doubt;  // the most that rounding can add to a power

    INLINE Circle(const Triangle& triangle, int max_gap) {
        const Corner b = triangle.b - triangle.a, c = triangle.c - triangle.a;
        const double bb = (double)b.squared(), cc = (double)c.squared();
        const double side = max(max(abs(b.x), abs(b.y)), max(abs(c.x), abs(c.y)));
        area = (double)cross(b, c), along_x = bb * c.y - cc * b.y, along_y = cc * b.x - bb * c.x;
        doubt = ROUNDING * side * side * side * (2.0 * max_gap + 2);
    }

    INLINE double power(double x, double y) const { return x * (area * x - along_x) + y * (area * y - along_y); }
};

// A circle's, from the first corner, and no further from the query than max_gap.
struct Centre {
    double x, y;

    INLINE Centre(const Circle& circle, const Corner& a, int max_gap) {
        const double half = 0.5 / circle.area;
        x = fmin(fmax(circle.along_x * half, (double)(-max_gap - a.x)), (double)(max_gap - a.x));
        y = fmin(fmax(circle.along_y * half, (double)(-max_gap - a.y)), (double)(max_gap - a.y));
    }
};

// What is deep inside the circle and near the query bids highest and is tried first, which saves swaps. No result
// depends on that. A bid is never 0, and its low bits are the lane.
INLINE u32 bid_of(double power, float x, float y) {
    return (__float_as_uint(fabs(__fdividef((float)power, x * x + y * y + 1))) | WARP) / WARP * WARP + lane_id();
}

// The search for one query's triangle. Every lane holds the same.
struct Search {
    Query query;
    Triangle triangle;
    Circle circle;

    INLINE Search(const Query& query, int far)
        : query(query), triangle{{-far, -far, 0}, {far, -far, 0}, {0, far, 0}}, circle(triangle, query.max_gap) {}

    // Swaps in points from `first` on, one a lane, until the circle holds none of them. Returns whether it held any.
    INLINE bool try_points(const Ground& ground, int first) {
        const Corner point = query.to(ground.points[min(first + lane_id(), ground.count - 1)]);
        const bool counts = max(abs(point.x), abs(point.y)) <= query.max_gap;
        for (bool has_moved = false;; has_moved = true) {
            const double power = counts ? circle.power(point.x - triangle.a.x, point.y - triangle.a.y) : infinity();
            const bool intrudes = power <= circle.doubt && (power < -circle.doubt || triangle.circle_holds(point));
            const u32 best = warp_max(intrudes ? bid_of(power, point.x, point.y) : 0u);
            if (!best) return has_moved;
            triangle.swap_in(from_lane(point, best % WARP), query.nudge);
            circle = Circle(triangle, query.max_gap);
        }
    }

    // 0 if the box cannot meet the circle.
    INLINE u32 bid_for(const Box& box, const Centre& centre) const {
        const int x0 = box.x0 - query.x, y0 = box.y0 - query.y, x1 = box.x1 - query.x, y1 = box.y1 - query.y;
        const int x = max(max(x0, -x1), 0), y = max(max(y0, -y1), 0);
        if (x0 > x1 || max(x, y) > query.max_gap) return 0;
        const Corner& a = triangle.a;
        const double power = circle.power(fmin(fmax(centre.x, (double)x0 - a.x), (double)x1 - a.x),
                                          fmin(fmax(centre.y, (double)y0 - a.y), (double)y1 - a.y));
        return power > circle.doubt ? 0 : bid_of(power, x, y);
    }

    // Tries every leaf that may meet the circle. If the circle moves meanwhile, it may now meet one that was passed by.
    INLINE bool walk(const Ground& ground) {
        Centre centre(circle, triangle.a, query.max_gap);
        bool has_moved = false;
        u32 waiting = 1;  // for each node on the path, from this one up: whether the lane's child is yet to be tried
        for (int node = 0;;) {
            const int children = WARP * node + 1;
            const u32 bid = waiting & 1 ? bid_for(ground.boxes[children + lane_id()], centre) : 0;
            const u32 best = warp_max(bid);
            if (!bid || bid == best) waiting &= ~1u;
            const int child = children + best % WARP;
            if (!best && !node) return has_moved;
            if (!best) {
                node = (node - 1) / WARP, waiting >>= 1;
            } else if (child < ground.first_leaf) {
                node = child, waiting = waiting << 1 | 1;
            } else if (try_points(ground, (child - ground.first_leaf) * WARP)) {
                centre = Centre(circle, triangle.a, query.max_gap), has_moved = true;
            }
        }
    }
};

// `place` is the query's on the curve.
INLINE Triangle delaunay_triangle(const Ground& ground, const Query& query, int place) {
    Search search(query, query.max_gap + 1);
    search.try_points(ground, max(place + 1 - WARP / 2, 0));
    while (search.walk(ground)) {}
    return search.triangle;
}

// The same if it is narrow, or else the one across an edge that the query lies on. It is flat if neither is narrow.
INLINE Triangle narrow_triangle(const Ground& ground, int x, int y, int max_gap, int place) {
#pragma unroll 1
    for (int nudge = 1; nudge >= -1; nudge -= 2) {
        const Triangle found = delaunay_triangle(ground, {x, y, max_gap, nudge}, place);
        if (found.is_narrow(max_gap)) return found;
        if (!found.has_query_on_edge()) break;
    }
    return {};
}

INLINE u64 key_of(int x, int y, const u16* curve) {
    constexpr u32 DIGIT = (1 << CURVE_BITS) - 1, SIGN = 1u << 31;
    u64 key = 0;
    u32 turn = 0;
    for (int shift = 32 - CURVE_BITS; shift >= 0; shift -= CURVE_BITS) {
        const u32 across = ((u32)x ^ SIGN) >> shift & DIGIT, up = ((u32)y ^ SIGN) >> shift & DIGIT;
        const u32 entry = curve[(turn << CURVE_BITS | across) << CURVE_BITS | up];
        key = key << 2 * CURVE_BITS | (entry & ((1 << 2 * CURVE_BITS) - 1));
        turn = entry >> 2 * CURVE_BITS;
    }
    return key;
}

// The last point whose key is not greater, or else the first.
INLINE int place_on_curve(const u64* keys, int count, u64 key) {
    int place = 0;
    while (count > 1) {
        const int half = count >> 1;
        if (keys[place + half] <= key) place += half;
        count -= half;
    }
    return place;
}

extern "C" __global__ void make_keys(const int* xyz, int count, const u16* curve, u64* keys) {
    const i64 row = thread_id();
    if (row < count) keys[row] = key_of(xyz[3 * row], xyz[3 * row + 1], curve);
}

// `keys` are sorted, and each run of equal ones begins at one of `firsts`.
extern "C" __global__ void place_lowest(const int* xyz, const i64* order, const u64* keys, int rows, const i64* firsts,
                                        int count, Point* points, u64* placed) {
    const i64 place = thread_id();
    if (place >= count) return;
    const i64 first = firsts[place], end = place + 1 < count ? firsts[place + 1] : rows;
    const int* point = xyz + 3 * order[first];
    int z = point[2];
    for (i64 at = first + 1; at < end; at++) z = min(z, xyz[3 * order[at] + 2]);
    points[place] = {point[0], point[1], z, 0}, placed[place] = keys[first];
}

// Bounds the nodes from `first` up to `end`, whose children have their boxes already.
extern "C" __global__ void bound_nodes(const Point* points, Box* boxes, int count, int first_leaf, int nodes, int first,
                                       int end) {
    const i64 node = first + thread_id();
    if (node >= end) return;
    Box box = {MOST_COORDINATE, MOST_COORDINATE, -MOST_COORDINATE, -MOST_COORDINATE};
    const bool is_leaf = node >= first_leaf;
    const i64 start = is_leaf ? (node - first_leaf) * WARP : WARP * node + 1;
    for (i64 at = start; at < min(start + WARP, (i64)(is_leaf ? count : nodes)); at++) {
        const Box part = is_leaf ? Box{points[at].x, points[at].y, points[at].x, points[at].y} : boxes[at];
        box = {min(box.x0, part.x0), min(box.y0, part.y0), max(box.x1, part.x1), max(box.y1, part.y1)};
    }
    boxes[node] = box;
}

INLINE bool is_anchored(int x, int y, const i64* anchors, int count) {
    bool found = !anchors;
    for (const i64* box = anchors; box < anchors + 4 * count; box += 4)
        found |= box[0] <= x && x <= box[2] && box[1] <= y && y <= box[3];
    return found;
}

// The level at a query, whose place the triangle's corners are measured from.
INLINE int level_in(const Triangle& found, int x, int y, const i64* anchors, int anchor_count) {
    const bool counts = is_anchored(x + found.a.x, y + found.a.y, anchors, anchor_count) ||
                        is_anchored(x + found.b.x, y + found.b.y, anchors, anchor_count) ||
                        is_anchored(x + found.c.x, y + found.c.y, anchors, anchor_count);
    return counts ? found.level() : NO_LEVEL;
}

extern "C" __global__ void find_levels(const Point* points, const Box* boxes, int count, int first_leaf,
                                       const u64* keys, const int* queries, const u64* query_keys, const i64* order,
                                       int rows, int max_gap, const i64* anchors, int anchor_count, int* levels) {
    const Ground ground = {points, boxes, count, first_leaf};
    const bool has_query = thread_id() < rows;
    const i64 row = order[has_query ? thread_id() : 0];
    const int x = queries[3 * row], y = queries[3 * row + 1], place = place_on_curve(keys, count, query_keys[row]);
    const bool is_ground = keys[place] == query_keys[row];
    const Box all_round = boxes[0];
    const bool is_among_ground = all_round.x0 <= x && x <= all_round.x1 && all_round.y0 <= y && y <= all_round.y1;
    bool is_open = has_query && is_among_ground && !is_ground;
    Triangle own = {};
    while (const u32 open = __ballot_sync(ALL_LANES, is_open)) {
        const int asker = __ffs(open) - 1;
        const Corner asked = {from_lane(x, asker), from_lane(y, asker), 0};
        const Triangle found = narrow_triangle(ground, asked.x, asked.y, max_gap, from_lane(place, asker));
        const Corner moved = Corner{x, y, 0} - asked;
        if (!is_open || max(abs(moved.x), abs(moved.y)) > max_gap) continue;
        const Triangle around = {found.a - moved, found.b - moved, found.c - moved};
        if (lane_id() == asker || around.has_query_inside()) own = around, is_open = false;
    }
    int level = is_ground && is_anchored(x, y, anchors, anchor_count) ? points[place].z : NO_LEVEL;
    if (own.area()) level = level_in(own, x, y, anchors, anchor_count);
    if (has_query) levels[row] = level;
}
