// Sums the moments of a neighbourhood whose edge is known, without ever storing the neighbours.
//
// The edge is a radius, or the distance of the k-th neighbour. A walk sums every point that is surely
// nearer, and takes the rest from the band at that distance in the exact order of the tie rule: one
// distinct offset a walk, so another walk is needed only where neighbours tie. All sums are exact.

#include "walk.cuh"

#if WIDE
// Splits each term at 2^30, so that both halves add up exactly in float64.
struct Sum {
    double high = 0, low = 0;

    INLINE void add(Coordinate a, Coordinate b, int copies) {
        constexpr double ROUNDER = 1.5 * (1ull << 41) * (1ull << 41);
        double term = (double)a * (double)b, rounded = (term + ROUNDER) - ROUNDER;
        high += rounded * copies;
        low += (term - rounded) * copies;
    }
    INLINE double value() const { return high + low; }
};
#else
struct Sum {
    i64 total = 0;

    INLINE void add(int a, int b, int copies) { total += (i64)a * b * copies; }
    INLINE double value() const { return (double)total; }
};
#endif

#if NEAREST && !WIDE
typedef int Total;  // k offsets within the narrow reach fit
#else
typedef i64 Total;
#endif

// A unit normal in three fields of 21 bits, or 0 where there is none.
constexpr int NORMAL_BITS = 21;
INLINE int normal_field(u64 packed, int axis) { return (int)((i64)(packed << (43 - NORMAL_BITS * axis)) >> 43); }

struct Neighbourhood {
    int count = 0;
    Total x = 0, y = 0, z = 0;
    Sum xx, xy, xz, yy, yz, zz;
    double farthest = 0;  // squared
    int normal_count = 0;
    i64 tensor[6] = {};
#if DISTANCES
    double distance = 0;  // a whole number of DISTANCE_STEPS
#endif

    INLINE void add(const Weights& w, Coordinate dx, Coordinate dy, Coordinate dz, const u64* normal, int copies) {
        count += copies;
        x += (Total)dx * copies, y += (Total)dy * copies, z += (Total)dz * copies;
        xx.add(dx, dx, copies), xy.add(dx, dy, copies), xz.add(dx, dz, copies);
        yy.add(dy, dy, copies), yz.add(dy, dz, copies), zz.add(dz, dz, copies);
#if DISTANCES
        const double wx = dx * w.x, wy = dy * w.y, wz = dz * w.z;
        distance += rint(sqrt((wx * wx + wy * wy + wz * wz) / (w.per_metre * w.per_metre)) * DISTANCE_STEPS) * copies;
#endif
        if (TENSOR) {
            u64 packed = *normal;
            i64 nx = normal_field(packed, 0), ny = normal_field(packed, 1), nz = normal_field(packed, 2);
            normal_count += packed ? copies : 0;
            tensor[0] += nx * nx * copies, tensor[1] += nx * ny * copies, tensor[2] += nx * nz * copies;
            tensor[3] += ny * ny * copies, tensor[4] += ny * nz * copies, tensor[5] += nz * nz * copies;
        }
    }
};

constexpr int LEFT_TO_CHOOSE = 2;  // neighbours in the band; each costs `gather` a walk, and spares `narrow_down` several
constexpr float LEAST_STEP = 0.2f;  // of the interval, by which a probe keeps away from its ends

// For a k too large for registers: narrows the k-th distance down by counting, from a first guess.
// Once both ends are counted, it probes where the k-th would be if the points between them were evenly spread.
INLINE Band narrow_down(const Walker& walker, int k, float guess, float bound, bool active) {
    float least = 0, most = bound;
    int nearer = 0, within = 0;  // the counts at `least` and at `most`
    for (guess = fmaxf(guess, 0.5f); any_lane(active); guess *= 2) {
        float share = within ? fminf(fmaxf((k - 0.5f - nearer) / (within - nearer), LEAST_STEP), 1 - LEAST_STEP) : 0.5f;
        float probe = fminf(guess, least + (most - least) * share);
        Counter counter({probe, probe}, -1.0, active);
        walker.walk(counter);
        if (active && counter.count < k) least = probe, nearer = counter.count;
        else if (active) most = probe, within = counter.count;
        // Stop when few neighbours are left to choose, or when the rest are too close to tell apart.
        bool few_left = k - nearer <= LEFT_TO_CHOOSE && most <= 2 * least;
        if (few_left || most - least <= 4 * SLACK * most || most - least < 1) active = false;
    }
    return walker.band(least, most);
}

struct Gatherer : EntersAll {
    double bound;
    const u64* normals;
    bool may_fall_short;  // of k points, so that the farthest need not be in the band
    bool first_walk = true;
    Neighbourhood hood;
    Offset taken, next;
    int next_place, next_copies, waiting;

    INLINE void visit(const Walker& walker, u32 candidates, u32 certain, int first, int copies) {
        u32 inside = may_fall_short ? 0 : certain;
        for (candidates &= ~inside; candidates;) {
            int slot = pop(candidates);
            Offset offset = walker.offset(walker.staged(slot));
            if (offset.squared > bound) continue;
            if (NEAREST && walker.distance(slot) >= sure) {
                consider(offset, first + slot, copies);
            } else {
                hood.farthest = fmax(hood.farthest, offset.squared);
                inside |= 1u << slot;
            }
        }
        if (!first_walk) return;
        if (copies == 1) add(walker, inside, first, 1);  // spares the multiplications
        else add(walker, inside, first, copies);
        if (hood.count > MAX_NEIGHBOURS) reach = IDLE;
    }

    INLINE void add(const Walker& walker, u32 inside, int first, int copies) {
        while (inside) {
            int slot = pop(inside);
            Point point = walker.staged(slot), query = walker.query;
            hood.add(walker.weights, point.x - query.x, point.y - query.y, point.z - query.z, normals + first + slot, copies);
        }
    }

    INLINE void consider(const Offset& offset, int place, int copies) {
        if (!(taken < offset)) return;
        waiting += copies;
        if (offset < next) next = offset, next_place = place, next_copies = copies;
        else if (offset == next) next_copies += copies;
    }
};

INLINE Neighbourhood gather(const Walker& walker, int k, const Band& band, double bound, const u64* normals,
                            bool active) {
    Gatherer gatherer;
    gatherer.reach = active ? band.possible : IDLE;
    gatherer.sure = band.sure;
    gatherer.bound = bound;
    gatherer.normals = normals;
    gatherer.may_fall_short = band.possible >= (float)bound * (1 - SLACK);
    gatherer.taken = {-1.0, 0, 0, 0};
    do {
        gatherer.next = {infinity(), 0, 0, 0};
        gatherer.next_copies = gatherer.waiting = 0;
        walker.walk(gatherer);
        gatherer.first_walk = false;
        Neighbourhood& hood = gatherer.hood;
        int copies = min(gatherer.next_copies, k - hood.count);
        if (copies > 0) {
            gatherer.taken = gatherer.next;
            hood.add(walker.weights, gatherer.next.x, gatherer.next.y, gatherer.next.z, normals + gatherer.next_place, copies);
            hood.farthest = fmax(hood.farthest, gatherer.next.squared);
        }
        if (hood.count >= k || gatherer.waiting == gatherer.next_copies) gatherer.reach = IDLE;
    } while (any_lane(gatherer.reach != IDLE));
    return gatherer.hood;
}
