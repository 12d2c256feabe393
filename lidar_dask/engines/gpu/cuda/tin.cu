// The Delaunay TIN at query points. engines/tin.py has the strategy. A corner's x and y are measured from the query.
//
// Queries are sorted along the curve too, so that a warp's lie under one roof or tree, and take about the same path and
// time. A thread takes a run of them, and many need no search: they are ground points, or lie in the last triangle.
// A search is one loop of two phases, a scan of some points and then a swap or a walk to the next leaf, so that the
// lanes meet again after each. The sorts are CuPy's.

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
    const Box* boxes;
    int count, first_leaf, nodes;
};

struct Query {
    int x, y, max_gap;
    int nudge;  // its direction: 1 or -1

    INLINE Corner to(const Point& point) const { return {point.x - x, point.y - y, point.z}; }
};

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
    double doubt;               // the most that rounding can add to a power
    double centre_x, centre_y;  // from the first corner, and no further from the query than max_gap

    INLINE Circle(const Triangle& triangle, int max_gap) {
        const Corner &a = triangle.a, b = triangle.b - a, c = triangle.c - a;
        const double bb = (double)b.squared(), cc = (double)c.squared();
        const double side = max(max(abs(b.x), abs(b.y)), max(abs(c.x), abs(c.y)));
        area = (double)cross(b, c), along_x = bb * c.y - cc * b.y, along_y = cc * b.x - bb * c.x;
        doubt = ROUNDING * side * side * side * (2.0 * max_gap + 2);
        const double half = 0.5 / area;
        centre_x = fmin(fmax(along_x * half, (double)(-max_gap - a.x)), (double)(max_gap - a.x));
        centre_y = fmin(fmax(along_y * half, (double)(-max_gap - a.y)), (double)(max_gap - a.y));
    }

    INLINE double power(double x, double y) const { return x * (area * x - along_x) + y * (area * y - along_y); }
};

// What is deep inside the circle and near the query is tried first, which saves swaps. No result depends on it.
INLINE float score_of(double power, float x, float y) { return __fdividef((float)power, x * x + y * y + 1); }

// The place of a point inside the circle, or -1.
INLINE int worst_intruder(const Ground& ground, int first, int end, const Query& query, const Triangle& triangle,
                          const Circle& circle) {
    float best = 0;
    int best_place = -1;
    for (int place = first; place < end; place++) {
        const Corner point = query.to(ground.points[place]);
        if (max(abs(point.x), abs(point.y)) > query.max_gap) continue;
        const double power = circle.power(point.x - triangle.a.x, point.y - triangle.a.y);
        if (power > circle.doubt || (power >= -circle.doubt && !triangle.circle_holds(point))) continue;
        const float score = score_of(power, point.x, point.y);
        if (best_place < 0 || score < best) best = score, best_place = place;
    }
    return best_place;
}

struct Walk {
    int* waiting;  // an array of its own, so that the count can stay in a register
    int count;

    // Goes on to a leaf that may meet the circle, or to -1.
    INLINE int next_leaf(const Ground& ground, const Query& query, const Corner& a, const Circle& circle) {
        while (count) {
            const int node = waiting[--count];
            if (node >= ground.first_leaf) return node - ground.first_leaf;
            float best = 0;
            int best_child = -1;
            for (int child = BRANCHES * node + 1; child < min(BRANCHES * (node + 1) + 1, ground.nodes); child++) {
                const Box box = ground.boxes[child];
                const int x0 = box.x0 - query.x, y0 = box.y0 - query.y, x1 = box.x1 - query.x, y1 = box.y1 - query.y;
                const int x = max(max(x0, -x1), 0), y = max(max(y0, -y1), 0);
                if (x0 > x1 || max(x, y) > query.max_gap) continue;
                const double power = circle.power(fmin(fmax(circle.centre_x, (double)x0 - a.x), (double)x1 - a.x),
                                                  fmin(fmax(circle.centre_y, (double)y0 - a.y), (double)y1 - a.y));
                if (power > circle.doubt) continue;
                const float score = score_of(power, x, y);
                const bool is_best = best_child < 0 || score < best;
                if (best_child >= 0) waiting[count++] = is_best ? best_child : child;
                if (is_best) best = score, best_child = child;
            }
            if (best_child >= 0) waiting[count++] = best_child;
        }
        return -1;
    }
};

INLINE Triangle delaunay_triangle(const Ground& ground, const Query& query, int place) {
    const int far = query.max_gap + 1;
    Triangle triangle = {{-far, -far, 0}, {far, -far, 0}, {0, far, 0}};
    Circle circle(triangle, query.max_gap);
    int waiting[MOST_WAITING];
    Walk walk = {waiting, 0};
    int first = max(place + 1 - FIRST_TRIES / 2, 0), end = first + FIRST_TRIES;
    bool must_walk = true;  // whether the circle has moved since the last walk began
    for (;;) {
        const int intruder = worst_intruder(ground, first, min(end, ground.count), query, triangle, circle);
        if (intruder >= 0) {
            triangle.swap_in(query.to(ground.points[intruder]), query.nudge);
            circle = Circle(triangle, query.max_gap), must_walk = true;
            continue;
        }
        int leaf = -1;
        while (leaf < 0) {
            if (!walk.count && !must_walk) return triangle;
            if (!walk.count) walk.waiting[walk.count++] = 0, must_walk = false;
            leaf = walk.next_leaf(ground, query, triangle.a, circle);
        }
        first = leaf * LEAF_POINTS, end = first + LEAF_POINTS;
    }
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
    const i64 start = is_leaf ? (node - first_leaf) * LEAF_POINTS : BRANCHES * node + 1;
    for (i64 at = start; at < (is_leaf ? min(start + LEAF_POINTS, (i64)count) : min(start + BRANCHES, (i64)nodes)); at++) {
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

extern "C" __global__ void find_levels(const Point* points, const Box* boxes, int count, int first_leaf, int nodes,
                                       const u64* keys, const int* queries, const u64* query_keys, const i64* order,
                                       int rows, int run, int max_gap, const i64* anchors, int anchor_count, int* levels) {
    const i64 end = min((thread_id() + 1) * run, (i64)rows);
    const Box all_round = boxes[0];
    Triangle last = {};  // the latest narrow one that a search found, measured from `last_query`
    Corner last_query = {};
    for (i64 at = thread_id() * run; at < end; at++) {
        i64 row;
        int x, y, place;
        for (; at < end; at++) {  // answers queries until one needs a search, so that the lanes all search together
            row = order[at], x = queries[3 * row], y = queries[3 * row + 1];
            levels[row] = NO_LEVEL;
            if (x < all_round.x0 || x > all_round.x1 || y < all_round.y0 || y > all_round.y1) continue;
            const Corner moved = Corner{x, y, 0} - last_query;
            if (max(abs(moved.x), abs(moved.y)) <= max_gap) {
                const Triangle around = {last.a - moved, last.b - moved, last.c - moved};
                if (around.has_query_inside()) {
                    levels[row] = level_in(around, x, y, anchors, anchor_count);
                    continue;
                }
            }
            const u64 key = query_keys[row];
            place = place_on_curve(keys, count, key);
            if (keys[place] != key) break;
            if (is_anchored(x, y, anchors, anchor_count)) levels[row] = points[place].z;
        }
        if (at == end) return;
#pragma unroll 1
        for (int nudge = 1; nudge >= -1; nudge -= 2) {
            const Triangle found = delaunay_triangle({points, boxes, count, first_leaf, nodes}, {x, y, max_gap, nudge}, place);
            if (found.is_narrow(max_gap)) {
                levels[row] = level_in(found, x, y, anchors, anchor_count);
                last = found, last_query = {x, y, 0};
                break;
            }
            if (!found.has_query_on_edge()) break;
        }
    }
}
