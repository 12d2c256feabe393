// One warp walks the tree for 32 queries that lie close together, one a lane.
//
// The walk starts at the queries' own leaf and widens level by level, nearest boxes first. A box is
// opened only if some lane can still gain from it, so an isolated point or an idle lane costs the others
// little. A box whose points all coincide counts as one point with many copies.
//
// Distances here are float32, from an origin among the queries. They only sort candidates into "surely
// inside", "surely outside" and a thin Band between, which visitors settle in exact arithmetic.
//
// A visitor has `reach`, the squared distance that still interests its lane (IDLE for none), `enters`,
// asked once for each box, and `visit`, given a leaf's candidates as a bit mask, and those of them that
// are certainly nearer than its `sure`.

#include "tree.cuh"

constexpr int WARPS_PER_BLOCK = 4;
constexpr int SIFT_RUN = 8;  // points sifted without a branch; all 32 at once would take too many registers
constexpr float IDLE = -1.0f;
constexpr u32 NO_CHILD = 0xFFFFFFFFu;
constexpr int NO_HOME = -1;
// Two float32 distances err by less than 12 * 2^-24 of (the distance + the query's own coordinates).
constexpr float SLACK = 1.0f / (1 << 19);

struct alignas(16) Near {
    float x, y, z, squared;
};

// A warp's shared memory. A leaf is staged axis by axis, so that lanes read any of its points without a bank conflict.
struct alignas(16) Scratch {
    float x[WARP], y[WARP], z[WARP], squared[WARP];
    Coordinate exact[3][WARP];
    u32 waiting[MAX_LEVELS][WARP];
};

struct Weights {
    double x, y, z;
    double per_metre;  // only for sums of distances
};

// A neighbour's exact offset from the query. The order is the tie rule: distance, then dx, dy, dz.
struct Offset {
    double squared;
    Coordinate x, y, z;

    INLINE bool operator==(const Offset& other) const { return x == other.x && y == other.y && z == other.z; }
    INLINE bool operator<(const Offset& other) const {
        if (squared != other.squared) return squared < other.squared;
        return x != other.x ? x < other.x : y != other.y ? y < other.y : z < other.z;
    }
};

// Squared float32 distances below `sure` are inside, and those above `possible` are outside.
struct Band {
    float sure, possible;
};

INLINE float squared_length(float x, float y, float z) { return fmaf(x, x, fmaf(y, y, z * z)); }

INLINE float gap(const Near& low, const Near& high, const Near& other_low, const Near& other_high) {
    return squared_length(fmaxf(fmaxf(low.x - other_high.x, other_low.x - high.x), 0.0f),
                          fmaxf(fmaxf(low.y - other_high.y, other_low.y - high.y), 0.0f),
                          fmaxf(fmaxf(low.z - other_high.z, other_low.z - high.z), 0.0f));
}

// Takes a candidate out of a mask.
INLINE int pop(u32& candidates) {
    int slot = 31 - __clz(candidates);
    candidates ^= 1u << slot;
    return slot;
}

// The queries of a launch: places in the sorted points, ascending. A null list means first, first + 1...
struct Query {
    i64 number;
    bool active;
    int place;
    Point point;

    INLINE Query(const Point* points, const u32* places, int first, int count) {
        number = min(thread_id(), (i64)count - 1);
        active = thread_id() < count;
        place = places ? places[number] : first + (int)number;
        point = points[place];
    }
};

INLINE bool warp_is_spare(int count) { return !any_lane(thread_id() < count); }

struct Walker {
    Tree tree;
    Scratch& scratch;
    Weights weights;  // a zero z makes every distance horizontal
    Near scale;
    Point query, origin;
    Near here, all_low, all_high;
    int home;

    INLINE Walker(const Tree& tree, Scratch& scratch, const Weights& weights, const Point& query, int place)
        : tree(tree), scratch(scratch), weights(weights), query(query) {
        scale = {(float)weights.x, (float)weights.y, (float)weights.z};
        origin = {from_lane(query.x, WARP / 2), from_lane(query.y, WARP / 2), from_lane(query.z, WARP / 2), 0};
        here = near(query);
        Box all = warp_box(query, query);
        all_low = near(all.low);
        all_high = near(all.high);
        home = from_lane(place < tree.count ? place : NO_HOME, WARP / 2) >> Tree::shift(0);
    }

    INLINE Near near(const Point& point) const {
        float x = (float)(point.x - origin.x) * scale.x, y = (float)(point.y - origin.y) * scale.y,
              z = (float)(point.z - origin.z) * scale.z;
        return {x, y, z, squared_length(x, y, z)};
    }

    INLINE float distance(int slot) const {
        return squared_length(scratch.x[slot] - here.x, scratch.y[slot] - here.y, scratch.z[slot] - here.z);
    }

    INLINE Point staged(int slot) const { return {scratch.exact[0][slot], scratch.exact[1][slot], scratch.exact[2][slot], 0}; }

    INLINE Offset offset(const Point& point) const {
        Offset offset = {0.0, point.x - query.x, point.y - query.y, point.z - query.z};
        double x = offset.x * weights.x, y = offset.y * weights.y, z = offset.z * weights.z;
        offset.squared = x * x + y * y + z * z;
        return offset;
    }

    // The band around a boundary known to lie between two squared distances.
    INLINE Band band(float least, float most) const {
        float outer = sqrtf(most), slack = SLACK * (outer + fabsf(here.x) + fabsf(here.y) + fabsf(here.z));
        float inner = fmaxf(sqrtf(least) - slack, 0.0f);
        return {inner * inner, (outer + slack) * (outer + slack)};
    }

    // Marks the staged points that may be within `reach`, and those that are certainly within `sure`.
    // Expanding the square halves the arithmetic; a margin covers the accuracy that it loses.
    INLINE void sift(float reach, float sure, u32& candidates, u32& certain) const {
        float margin = SLACK * (4 * here.squared + reach);
        float outer = reach - here.squared + margin + 0.5f, inner = sure - here.squared - margin;
        float x = -2 * here.x, y = -2 * here.y, z = -2 * here.z;
        candidates = certain = 0;
#pragma unroll 1
        for (int run = WARP / SIFT_RUN - 1; run >= 0; run--) {
#pragma unroll
            for (int i = SIFT_RUN - 1; i >= 0; i--) {
                int slot = run * SIFT_RUN + i;
                float partial = fmaf(scratch.z[slot], z, scratch.squared[slot]);
                partial = fmaf(scratch.x[slot], x, fmaf(scratch.y[slot], y, partial));
                candidates = __funnelshift_l(__float_as_uint(partial - outer), candidates, 1);  // takes in the sign
                certain = __funnelshift_l(__float_as_uint(partial - inner), certain, 1);
            }
        }
    }

    // Each lane ranks one child of `parent`: by distance between centres, with its number in the low bits.
    INLINE u32 rank_children(const Box* boxes, int level, int parent, float reach) const {
        float widest = __int_as_float(warp_max(__float_as_int(reach)));
        int node = parent * WARP + lane_id();
        if (node >= tree.nodes(level)) return NO_CHILD;
        Box box = boxes[node];
        Near low = near(box.low), high = near(box.high);
        if (gap(low, high, all_low, all_high) > widest) return NO_CHILD;
        float apart = squared_length(low.x + high.x - all_low.x - all_high.x, low.y + high.y - all_low.y - all_high.y,
                                     low.z + high.z - all_low.z - all_high.z);
        return (__float_as_uint(apart) & ~(WARP - 1u)) | lane_id();
    }

    template <class Visitor> INLINE void scan(Visitor& visitor, bool wanted, int first, int count, int copies) const {
        int slot = lane_id();
        Point point = tree.points[first + min(slot, count - 1)];
        Near other = near(point);
        __syncwarp();
        scratch.exact[0][slot] = point.x, scratch.exact[1][slot] = point.y, scratch.exact[2][slot] = point.z;
        scratch.x[slot] = other.x, scratch.y[slot] = other.y, scratch.z[slot] = other.z;
        scratch.squared[slot] = other.squared;
        __syncwarp();
        u32 candidates, certain;
        sift(visitor.reach, visitor.sure, candidates, certain);
        candidates &= wanted ? ALL_LANES >> (WARP - count) : 0u;
        visitor.visit(*this, candidates, certain & candidates, first, copies);
    }

    template <class Visitor> INLINE void walk(Visitor& visitor) const {
        // `top` is the highest level opened so far. At -1 only the home leaf is waiting.
        int top = -1, level = 0, parent = home / WARP;
        const Box* boxes = tree.boxes;
        u32 rank = lane_id() == home % WARP ? lane_id() : NO_CHILD;
        if (home == NO_HOME) {
            while (tree.nodes(level) > WARP) boxes += tree.nodes(level++);
            top = level;
            rank = rank_children(boxes, level, 0, visitor.reach);
        }
        for (;;) {
            u32 next = warp_min(rank);
            if (next == NO_CHILD) {
                if (level == top && tree.nodes(level) <= WARP) return;
                if (top >= 0) {
                    boxes += tree.nodes(level++);
                    parent /= WARP;
                }
                if (level <= top) {
                    rank = scratch.waiting[level][lane_id()];
                } else {
                    top = level;
                    rank = rank_children(boxes, level, parent, visitor.reach);
                    if (lane_id() == (home >> (5 * level)) % WARP) rank = NO_CHILD;
                }
                continue;
            }
            if (rank == next) rank = NO_CHILD;
            int node = parent * WARP + next % WARP;
            Box box = boxes[node];
            int first = node << Tree::shift(level), count = min(1 << Tree::shift(level), tree.count - first);
            bool wanted = gap(near(box.low), near(box.high), here, here) <= visitor.reach &&
                          visitor.enters(*this, box, first, count);
            if (!any_lane(wanted)) continue;
            bool pile = box.is_one_spot();
            if (level == 0 || pile) {
                scan(visitor, wanted, first, pile ? 1 : count, pile ? count : 1);
            } else {
                scratch.waiting[level][lane_id()] = rank;
                boxes -= tree.nodes(--level);
                parent = node;
                rank = rank_children(boxes, level, parent, visitor.reach);
            }
        }
    }
};

struct EntersAll {
    float reach, sure = 0;

    INLINE bool enters(const Walker&, const Box&, int, int) const { return true; }
};

// Counts the points below band.sure, and those of the band that are within `bound` exactly.
struct Counter {
    float reach, sure;
    double bound;
    int count = 0;
    int whole_first = 0, whole_end = 0;  // the box last counted whole, which other lanes may still open

    INLINE Counter(const Band& band, double bound, bool active)
        : reach(active ? band.possible : IDLE), sure(band.sure), bound(bound) {}

    INLINE bool enters(const Walker& walker, const Box& box, int first, int points) {
        if (first >= whole_first && first < whole_end) return false;
        Near low = walker.near(box.low), high = walker.near(box.high), here = walker.here;
        float farthest = squared_length(fmaxf(here.x - low.x, high.x - here.x), fmaxf(here.y - low.y, high.y - here.y),
                                        fmaxf(here.z - low.z, high.z - here.z));
        if (farthest >= sure) return true;
        count += points;
        whole_first = first;
        whole_end = first + points;
        return false;
    }

    INLINE void visit(const Walker& walker, u32 candidates, u32 certain, int, int copies) {
        count += __popc(certain) * copies;
        for (candidates &= ~certain; candidates;) {
            int slot = pop(candidates);
            if (walker.distance(slot) < sure || walker.offset(walker.staged(slot)).squared <= bound) count += copies;
        }
    }
};
