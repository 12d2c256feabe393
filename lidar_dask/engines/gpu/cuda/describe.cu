// The fused kernel: search, moments, eigenvalues and features, one query a thread.
//
// It is specialised by constants: KS lists each scale's k; NEAREST is 0 for radius neighbourhoods;
// LISTS takes neighbours from a table instead of searching; AUTO keeps the scale of lowest entropy;
// NORMALS_ONLY stores packed normals for a later launch with TENSOR, which sums those of the neighbours;
// DISTANCES also sums the neighbours' distances; TERRAIN copies the heights above the terrain.

#include "nearest.cuh"
#include "shape.cuh"

// The caller's neighbours, less missing and ignored points and those beyond the bound.
INLINE Neighbourhood listed(const Walker& walker, const int* list, int k, const u32* place_of, int rows, double bound,
                            const u64* normals) {
    Neighbourhood hood;
    for (int i = 0; i < k; i++) {
        u32 place = (u32)list[i] < (u32)rows ? place_of[list[i]] : NO_CHILD;
        if (place >= (u32)walker.tree.count) continue;
        Offset offset = walker.offset(walker.tree.points[place]);
        if (offset.squared > bound) continue;
        hood.add(walker.weights, offset.x, offset.y, offset.z, normals + place, 1);
        hood.farthest = fmax(hood.farthest, offset.squared);
    }
    return hood;
}

INLINE bool is_listed(int row, const int* list, int k) {
    bool found = false;
    for (int i = 0; i < k; i++) found |= list[i] == row;
    return found;
}

// Few warps come here. Kept out of line, it does not take registers from the walk that all of them make.
__device__ __noinline__ Neighbourhood gather_again(Tree tree, Scratch& scratch, Weights weights, Point query, int place,
                                                   int k, Band band, double bound, const u64* normals, bool active) {
    return gather(Walker(tree, scratch, weights, query, place), k, band, bound, normals, active);
}

extern "C" __global__ void __launch_bounds__(WARPS_PER_BLOCK * WARP, MIN_BLOCKS)
describe(const Point* points, const Box* boxes, int count, const u32* places, int first_place, int queries,
         double weight_x, double weight_y, double weight_z, double per_metre,
         const double* bounds,  // for each scale: squared on the grid, then in metres
         const int* lists, const u32* place_of, int cloud_rows, u64* normals,
         const float* counts, const float* drops, const float* heights, const float* terrain,
         const int* slots, int dropped_bits, int first_row, int columns, float* rows, int* crowded) {
    __shared__ Scratch scratch[WARPS_PER_BLOCK];
    __shared__ int leaf_starts[WARPS_PER_BLOCK][NUMBERED_LEAVES];
    if (warp_is_spare(queries) || any_lane(*(volatile int*)crowded)) return;
    Query query(points, places, first_place, queries);
    Weights weights = {weight_x, weight_y, weight_z, DISTANCES ? per_metre : 0};
    Walker walker({points, boxes, count}, scratch[threadIdx.x / WARP], weights, query.point, query.place);
    Found<IN_REGISTERS> found;
    if (NEIGHBOURHOOD && NEAREST && !LISTS)
        found.find(walker, bounds[2 * (SCALES - 1)], leaf_starts[threadIdx.x / WARP], query.active);

    i64 row_number = query.point.row - first_row;
    Row row = {rows + row_number * columns, slots, 1u << dropped_bits};
    float drop = drops ? drops[query.number] : 0, height = heights ? heights[query.number] : 0;
    if (!NORMALS_ONLY && query.active) {
        if (counts) row.put_count(F_NUM_POINTS_2M, counts[query.number]);
        row.put(F_HEIGHT_ABOVE_GROUND, height);
        if (TERRAIN) row.put(F_HEIGHT_ABOVE_TERRAIN, terrain[query.number]);
    }
    if (!NEIGHBOURHOOD) return;

    constexpr int ks[SCALES] = {KS};
    Neighbourhood chosen;
    int chosen_scale = 0;
    float lowest_entropy = infinity();
#pragma unroll 1
    for (int scale = 0; scale < SCALES; scale++) {
        int k = ks[scale], output = AUTO ? 0 : scale;
        double bound = bounds[2 * scale];
        u64* scale_normals = normals + (i64)output * count;
        Neighbourhood hood;
        if (LISTS) {
            hood = listed(walker, lists + row_number * ks[SCALES - 1], k, place_of, cloud_rows, bound, scale_normals);
        } else if (!NEAREST) {
            hood = gather(walker, k, walker.band(bound, bound), bound, scale_normals, query.active);
            if (hood.count > MAX_NEIGHBOURS) *crowded = 1;
        } else if (ks[SCALES - 1] > IN_REGISTERS && k > IN_REGISTERS) {
            float guess = found.band(walker, IN_REGISTERS, bound).possible * k / IN_REGISTERS;
            Band band = narrow_down(walker, k, guess, bound, query.active);
            hood = gather(walker, k, band, bound, scale_normals, query.active);
        } else {
            Band band = found.band(walker, k, bound);
            bool covered = found.covers(band);
            if (any_lane(query.active && !covered))
                hood = gather_again(walker.tree, walker.scratch, weights, query.point, query.place, k, band, bound,
                                    scale_normals, query.active && !covered);
            if (query.active && covered) found.sum(walker, k, band, bound, scale_normals, hood);
        }
        if (AUTO) {
            float entropy = Shape(hood, weights, per_metre).entropy();
            if (entropy < lowest_entropy || scale == 0) chosen = hood, chosen_scale = scale;
            lowest_entropy = fminf(lowest_entropy, entropy);
            if (scale < SCALES - 1) continue;
            hood = chosen;
            k = ks[chosen_scale];
        }
        if (!query.active) continue;
        if (NORMALS_ONLY) {
            scale_normals[query.place] = packed_normal(Shape(hood, weights, per_metre));
        } else {
            row.slots = slots + output * FEATURE_COUNT;
            put_features(row, hood, weights, per_metre, NEAREST && hood.count == k ? infinity() : bounds[2 * scale + 1],
                         height, drop);
#if DISTANCES
            bool itself = LISTS ? is_listed(query.point.row, lists + row_number * ks[SCALES - 1], k) : query.place < count;
            row.put(F_MEAN_DISTANCE, ratio(hood.distance / DISTANCE_STEPS, hood.count - itself));
#endif
            if (AUTO) row.put_count(F_OPTIMAL_K, lowest_entropy < infinity() ? k : not_a_number());
        }
    }
}
