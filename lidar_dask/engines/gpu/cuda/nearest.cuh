// Finds the k nearest points in one walk, and sums their moments.
//
// Each lane keeps its nearest candidates in registers, as sorted keys: a float32 distance whose low bits say
// where the point is. Candidates are merged in a batch at a time by a sorting network, which has no branches.
// A few more than k are kept, so that those in the band of the k-th can be put in the exact order of the tie
// rule. Where they do not settle it, the k-th distance is still known, and `gather` walks again.

#include "neighbourhood.cuh"

constexpr int SPARE_KEYS = 3;
constexpr int BATCH = 8;
constexpr int NUMBERED_LEAVES = 128;  // that a warp can take candidates from, and still know where they are
constexpr u32 WHERE_BITS = NUMBERED_LEAVES * WARP - 1;  // of a key: the leaf's number, then the slot in it
constexpr u32 NO_KEY = 0xFFFFFFFFu;

// A distance has no sign, which leaves room for one more bit of it.
INLINE u32 key_of(float distance, u32 where) { return (__float_as_uint(distance) * 2 & ~WHERE_BITS) | where; }
// The distances that a key may stand for. Both are NaN for NO_KEY.
INLINE float least_distance(u32 key) { return __uint_as_float((key & ~WHERE_BITS) / 2); }
INLINE float most_distance(u32 key) { return __uint_as_float((key | WHERE_BITS) / 2); }

INLINE void order(u32& low, u32& high) {
    u32 lower = min(low, high);
    high = max(low, high);
    low = lower;
}

// Batcher's odd-even merge sort.
INLINE void sort_batch(u32 (&keys)[BATCH]) {
#pragma unroll
    for (int run = 1; run < BATCH; run *= 2)
#pragma unroll
        for (int span = BATCH / 2; span; span /= 2)
#pragma unroll
            for (int i = 0; i + span < BATCH; i++) {
                bool same_merge = span <= run && i / (2 * run) == (i + span) / (2 * run);
                if (same_merge && (span == run || (i & span))) order(keys[i], keys[i + span]);
            }
}

// The bitonic merge: sorts keys that rise and then fall.
template <int N, int SPAN = 128> INLINE void sort_peak(u32 (&keys)[N]) {
    static_assert(N <= 256);
#pragma unroll
    for (int back = 0; back + SPAN < N; back++)
        if (!(back & SPAN)) order(keys[N - 1 - back - SPAN], keys[N - 1 - back]);
    if constexpr (SPAN > 1) sort_peak<N, SPAN / 2>(keys);
}

// The visitor that keeps the keys of the K nearest, and the spare ones.
template <int K> struct Nearest : EntersAll {
    static constexpr int KEPT = K + SPARE_KEYS;
    u32 keys[KEPT];
    int* leaf_starts;  // the warp's: the first place of each numbered leaf
    u32 leaves = 0;
    bool numbered = true;  // whether all of this lane's candidates lie in numbered leaves

    INLINE Nearest(float first_reach, int* leaf_starts) : leaf_starts(leaf_starts) {
        reach = first_reach;
#pragma unroll
        for (int i = 0; i < KEPT; i++) keys[i] = NO_KEY;
    }

    INLINE void visit(const Walker& walker, u32 candidates, u32, int first, int copies) {
        if (!any_lane(candidates)) return;
        u32 leaf = leaves++;
        if (leaf < NUMBERED_LEAVES && lane_id() == 0) leaf_starts[leaf] = first;
        if (leaf >= NUMBERED_LEAVES && candidates) numbered = false;
        for (int left = min(copies, KEPT); left > 0; left -= WARP) {
            // A pile's point is staged in every slot, so slots can stand for its copies.
            u32 rest = copies > 1 && candidates ? ALL_LANES >> max(WARP - left, 0) : candidates;
            while (any_lane(rest)) merge_batch(walker, rest, leaf % NUMBERED_LEAVES);
        }
        float kth = most_distance(keys[K - 1]);
        if (keys[K - 1] != NO_KEY) reach = fminf(reach, walker.band(kth, kth).possible);
        if (keys[KEPT - 1] <= WHERE_BITS) reach = IDLE;  // all lie at the query, and more would not settle the tie
    }

    // Takes a batch of candidates out of the mask.
    INLINE void merge_batch(const Walker& walker, u32& candidates, u32 leaf) {
        u32 batch[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            int slot = (31 - __clz(candidates)) & (WARP - 1);  // any slot, once none is left
            u32 key = key_of(walker.distance(slot), leaf * WARP + slot);
            batch[i] = candidates ? key : NO_KEY;
            candidates &= ~(1u << slot);
        }
        sort_batch(batch);
#pragma unroll
        for (int i = 0; i < BATCH && i < KEPT; i++) keys[KEPT - 1 - i] = min(keys[KEPT - 1 - i], batch[i]);
        sort_peak(keys);
    }
};

// What that walk found. The keys are copied out of the registers, so that a loop can index them.
template <int K> struct Found {
    static constexpr int KEPT = Nearest<K>::KEPT;
    u32 keys[KEPT];
    const int* leaf_starts;
    bool numbered;

    INLINE void find(const Walker& walker, float bound, int* starts, bool active) {
        Nearest<K> nearest(active ? walker.band(bound, bound).possible : IDLE, starts);
        walker.walk(nearest);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < KEPT; i++) keys[i] = nearest.keys[i];
        leaf_starts = starts;
        numbered = nearest.numbered;
    }

    INLINE int place(int rank) const { return leaf_starts[(keys[rank] & WHERE_BITS) / WARP] + keys[rank] % WARP; }

    // The band around the neighbourhood's edge: the k-th point, or the bound if that is nearer.
    INLINE Band band(const Walker& walker, int k, float bound) const {
        return walker.band(fminf(least_distance(keys[k - 1]), bound), fminf(most_distance(keys[k - 1]), bound));
    }

    // Whether the keys lead to every point of that band.
    INLINE bool covers(const Band& band) const { return numbered && !(least_distance(keys[KEPT - 1]) <= band.possible); }

    // Adds the points that are surely inside, then those of the band that have fewer than k before them.
    INLINE void sum(const Walker& walker, int k, const Band& band, double bound, const u64* normals,
                    Neighbourhood& hood) const {
        const Point* points = walker.tree.points;
        int inside = k - 1;
        while (inside > 0 && !(most_distance(keys[inside - 1]) < band.sure)) inside--;
        int end = inside;
        while (least_distance(keys[end]) <= band.possible) end++;
#pragma unroll 4
        for (int rank = 0; rank < inside; rank++) {
            Point point = points[place(rank)], query = walker.query;
            hood.add(walker.weights, point.x - query.x, point.y - query.y, point.z - query.z, normals + place(rank), 1);
        }
#pragma unroll 1
        for (int rank = inside; rank < end; rank++) {
            Offset offset = walker.offset(points[place(rank)]);
            int before = inside;
#pragma unroll 1
            for (int rival = inside; rival < end; rival++) {
                if (rival == rank) continue;
                Offset other = walker.offset(points[place(rival)]);
                before += other < offset || (other == offset && rival < rank);
            }
            if (before >= k || offset.squared > bound) continue;
            hood.add(walker.weights, offset.x, offset.y, offset.z, normals + place(rank), 1);
            hood.farthest = fmax(hood.farthest, offset.squared);
        }
        if (hood.count == k) return;
#pragma unroll 1
        for (int rank = 0; rank < inside; rank++)  // short of k points, the farthest need not be in the band
            hood.farthest = fmax(hood.farthest, walker.offset(points[place(rank)]).squared);
    }
};
