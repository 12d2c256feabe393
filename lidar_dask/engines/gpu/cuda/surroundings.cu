// The values that do not depend on the neighbourhood: the count within a radius, the drop to the
// lowest point nearby, and the heights above the ground. Each kernel writes one value a query.

#include "terrain.cuh"

#define QUERY_ARGUMENTS                                                                                        \
    const Point *points, const Box *boxes, int count, const u32 *places, int queries, double weight_x,         \
        double weight_y, double weight_z, double per_metre, double bound

extern "C" __global__ void count_within(QUERY_ARGUMENTS, float* counts) {
    __shared__ Scratch scratch[WARPS_PER_BLOCK];
    if (warp_is_spare(queries)) return;
    Query query(points, places, 0, queries);
    Walker walker({points, boxes, count}, scratch[threadIdx.x / WARP], {weight_x, weight_y, weight_z}, query.point,
                  query.place);
    Counter counter(walker.band(bound, bound), bound, query.active);
    walker.walk(counter);
    if (query.active) counts[query.number] = counter.count;
}

struct Lowest {
    float reach, sure;
    double bound;
    Coordinate z;

    INLINE bool enters(const Walker&, const Box& box, int, int) const { return box.low.z < z; }

    INLINE void visit(const Walker& walker, u32 candidates, u32, int, int) {
        while (candidates) {
            int slot = pop(candidates);
            Point point = walker.staged(slot);
            if (point.z < z && (walker.distance(slot) < sure || walker.offset(point).squared <= bound)) z = point.z;
        }
    }
};

extern "C" __global__ void drop_below(QUERY_ARGUMENTS, float* drops) {
    __shared__ Scratch scratch[WARPS_PER_BLOCK];
    if (warp_is_spare(queries)) return;
    Query query(points, places, 0, queries);
    Walker walker({points, boxes, count}, scratch[threadIdx.x / WARP], {weight_x, weight_y, 0.0}, query.point,
                  query.place);
    Band band = walker.band(bound, bound);
    Lowest lowest = {query.active ? band.possible : IDLE, band.sure, bound, query.point.z};
    walker.walk(lowest);
    if (query.active) drops[query.number] = (query.point.z - lowest.z) * weight_z / per_metre;
}

struct Closest : EntersAll {
    Offset best;

    INLINE void visit(const Walker& walker, u32 candidates, u32, int, int) {
        float least = infinity();
        for (u32 rest = candidates; rest;) least = fminf(least, walker.distance(pop(rest)));
        if (candidates) reach = fminf(reach, walker.band(least, least).possible);
        u32 unused, nearest;
        walker.sift(reach, 0, nearest, unused);
        for (candidates &= nearest; candidates;) {
            Offset offset = walker.offset(walker.staged(pop(candidates)));
            if (offset < best) best = offset;
        }
    }
};

// The tree holds the ground points; the queries are among `cloud`.
extern "C" __global__ void height_above(QUERY_ARGUMENTS, const Point* cloud, const u8* tags, float* heights) {
    __shared__ Scratch scratch[WARPS_PER_BLOCK];
    if (warp_is_spare(queries)) return;
    Query query(cloud, places, 0, queries);
    bool on_ground = tags[query.point.row] & GROUND;
    Walker walker({points, boxes, count}, scratch[threadIdx.x / WARP], {weight_x, weight_y, 0.0}, query.point, NO_HOME);
    Closest closest;
    closest.reach = query.active && !on_ground ? walker.band(bound, bound).possible : IDLE;
    closest.best = {infinity(), 0, 0, 0};
    walker.walk(closest);
    float height = closest.best.squared <= bound ? -closest.best.z * weight_z / per_metre : not_a_number();
    if (query.active) heights[query.number] = on_ground ? 0.0f : height;
}

// The same tree and queries.
extern "C" __global__ void height_above_terrain(QUERY_ARGUMENTS, const Point* cloud, const u8* tags, float* heights) {
    __shared__ Scratch scratch[WARPS_PER_BLOCK];
    if (warp_is_spare(queries)) return;
    Query query(cloud, places, 0, queries);
    bool on_ground = tags[query.point.row] & GROUND;
    Walker walker({points, boxes, count}, scratch[threadIdx.x / WARP], {weight_x, weight_y, 0.0}, query.point, NO_HOME);
    NearestGround ground(query.active && !on_ground ? walker.band(bound, bound).possible : IDLE, bound);
    walker.walk(ground);
    if (query.active) heights[query.number] = on_ground ? 0.0 : -ground.level({weight_x, weight_y, weight_z}, per_metre);
}
