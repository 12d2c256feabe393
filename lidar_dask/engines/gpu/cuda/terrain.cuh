// The height above the terrain: a weighted plane through the nearest ground points in XY.
//
// Each lane keeps the exact offsets of its nearest in registers, in the order of the tie rule: a candidate passes down
// the list, and changes places with each entry that it precedes. The plane's sums are taken in that order, and in
// metres, so they depend neither on the tree nor on the grid.

#include "walk.cuh"

struct NearestGround : EntersAll {
    double bound;
    Offset nearest[TERRAIN_POINTS];  // those not found are infinitely far

    INLINE NearestGround(float first_reach, double bound) : bound(bound) {
        reach = first_reach;
#pragma unroll
        for (int i = 0; i < TERRAIN_POINTS; i++) nearest[i] = {infinity(), 0, 0, 0};
    }

    INLINE void visit(const Walker& walker, u32 candidates, u32, int, int copies) {
        while (candidates) {
            const int slot = pop(candidates);
            if (walker.distance(slot) > reach) continue;
            const Offset offset = walker.offset(walker.staged(slot));
            if (offset.squared > bound) continue;
#pragma unroll 1
            for (int left = min(copies, TERRAIN_POINTS); left > 0; left--) insert(offset);
            const float last = nearest[TERRAIN_POINTS - 1].squared;
            if (last < infinity()) reach = fminf(reach, walker.band(last, last).possible);
        }
    }

    INLINE void insert(Offset passing) {
#pragma unroll
        for (int i = 0; i < TERRAIN_POINTS; i++) {
            const Offset held = nearest[i];
            if (passing < held) nearest[i] = passing, passing = held;
        }
    }

    // The terrain's z at the query, from the query's own.
    INLINE double level(const Weights& weights, double per_metre) const {
        if (nearest[0].squared > bound) return not_a_number();
        Offset last = nearest[0];
#pragma unroll
        for (int i = 1; i < TERRAIN_POINTS; i++)
            if (nearest[i].squared <= bound) last = nearest[i];
        double x = last.x * weights.x / per_metre, y = last.y * weights.y / per_metre;
        const double softening = TERRAIN_SOFTENING * (x * x + y * y);
        double lowest = infinity(), highest = -lowest;
        double total = 0, mx = 0, my = 0, mz = 0, xx = 0, xy = 0, yy = 0, xz = 0, yz = 0;
#pragma unroll
        for (int i = 0; i < TERRAIN_POINTS; i++) {
            if (nearest[i].squared > bound) continue;
            x = nearest[i].x * weights.x / per_metre, y = nearest[i].y * weights.y / per_metre;
            const double z = nearest[i].z * weights.z / per_metre;
            const double w = softening != 0 ? 1 / (x * x + y * y + softening) : 1;
            total += w, mx += w * x, my += w * y, mz += w * z;
            xx += w * x * x, xy += w * x * y, yy += w * y * y, xz += w * x * z, yz += w * y * z;
            lowest = fmin(lowest, z), highest = fmax(highest, z);
        }
        mx /= total, my /= total, mz /= total;
        xx = xx / total - mx * mx, xy = xy / total - mx * my, yy = yy / total - my * my;
        xz = xz / total - mx * mz, yz = yz / total - my * mz;
        const double penalty = TERRAIN_RIDGE * (xx + yy) + TERRAIN_DAMPING * (mx * mx + my * my);
        xx += penalty, yy += penalty;
        const double rise = softening != 0 ? ((xz * yy - yz * xy) * mx + (yz * xx - xz * xy) * my) / (xx * yy - xy * xy) : 0;
        return fmin(fmax(mz - rise, lowest), highest);
    }
};
