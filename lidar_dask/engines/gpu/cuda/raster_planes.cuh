// Least-squares planes. The ten moments are integers that wrap around, so they can be summed in any order. Those of
// blocks and of squares of 4 m are stored, and those of cells are made from the samples whenever they are needed.

#include "raster_morphology.cuh"

struct Plane {
    float z, east, north, scatter;

    INLINE float height_of(Sample sample) const { return sample.z - z - east * sample.x - north * sample.y; }
    INLINE float slope() const { return sqrtf(east * east + north * north); }
};

INLINE Plane plane_of(Cell cell, const float* planes) {
    return {cell.of(planes, 0), cell.of(planes, 1), cell.of(planes, 2), cell.of(planes, 3)};
}

INLINE void store(Plane plane, Cell cell, float* planes) {
    planes[cell.index(0)] = plane.z, planes[cell.index(1)] = plane.east;
    planes[cell.index(2)] = plane.north, planes[cell.index(3)] = plane.scatter;
}

enum Moment { X, Y, Z, WEIGHT, XX, YY, ZZ, XY, XZ, YZ, MOMENTS };

struct Moments {
    u64 sums[MOMENTS] = {};

    // Without a raster `chosen`, every sample is.
    INLINE void add_sample(Cell cell, const float* samples, const bool* chosen, u64 weight) {
        if (!(chosen ? cell.of(chosen) : is_finite(cell.of(samples, SAMPLE_Z)))) return;
        Sample sample = sample_of(cell, samples);
        u64 x = (i64)sample.x + cell.column * CELL, y = (i64)sample.y + cell.row * CELL, z = (i64)sample.z;
        u64 terms[MOMENTS] = {x, y, z, 1, x * x, y * y, z * z, x * y, x * z, y * z};
        for (int moment = 0; moment < MOMENTS; moment++) sums[moment] += weight * terms[moment];
    }

    INLINE void add_stored(Cell cell, const u64* stored, u64 weight) {
        if (!cell.exists()) return;
        for (int moment = 0; moment < MOMENTS; moment++) sums[moment] += weight * stored[cell.index(moment)];
    }

    INLINE void store(Cell cell, u64* stored) const {
        for (int moment = 0; moment < MOMENTS; moment++) stored[cell.index(moment)] = sums[moment];
    }

    INLINE Plane plane_at(Cell cell) const {
        u64 weight = sums[WEIGHT];
        i64 level = floor_divide((i64)sums[Z], max((i64)weight, (i64)1));
        u64 origin[] = {(u64)cell.column * CELL, (u64)cell.row * CELL, (u64)level};
        float divisor = only_if(weight > 0, weight);
        auto centred = [&](Moment axis) { return sums[axis] - weight * origin[axis]; };
        auto mean = [&](Moment axis) { return (float)(i64)centred(axis) / divisor; };
        auto covariance = [&](Moment product, Moment one, Moment other) {
            u64 total = sums[product] - origin[one] * sums[other] - centred(one) * origin[other];
            return (float)(i64)total / divisor - mean(one) * mean(other);
        };
        float x = mean(X), y = mean(Y), z = mean(Z), damping = PLANES_DAMPING + PLANES_FAR_DAMPING * (x * x + y * y);
        float xx = covariance(XX, X, X) + damping, yy = covariance(YY, Y, Y) + damping, zz = covariance(ZZ, Z, Z);
        float xy = covariance(XY, X, Y), xz = covariance(XZ, X, Z), yz = covariance(YZ, Y, Z);
        float determinant = xx * yy - xy * xy;
        float east = (xz * yy - yz * xy) / determinant, north = (yz * xx - xz * xy) / determinant;
        float unexplained = zz - east * xz - north * yz - damping * (east * east + north * north);
        return {(float)level + (z - east * x - north * y), east, north, sqrtf(fabsf(unexplained))};
    }
};

// Visits the 3 x 3 around a cell, with weights 1, 2, 1 along each axis.
template <class Visit> INLINE void blur_around(Cell cell, Visit visit) {
#pragma unroll 1
    for (int number = 0; number < 9; number++) {
        int north = number / 3 - 1, east = number % 3 - 1;
        visit(cell.moved(north, east), (2 - abs(north)) * (2 - abs(east)));
    }
}

// The same around each of its four quarters: 4 x 4 finer cells, with weights 1, 3, 3, 1.
template <class Visit> INLINE void blur_around_quarters(Cell cell, Visit visit) {
#pragma unroll 1
    for (int number = 0; number < 16; number++) {
        int north = number / 4, east = number % 4;
        visit(cell.quarter(0).moved(north - 1, east - 1), (north % 3 ? 3 : 1) * (east % 3 ? 3 : 1));
    }
}

INLINE Moments moments_around(Cell cell, const float* samples, const bool* chosen, u64 weight) {
    Moments moments;
    blur_around(cell, [&](Cell other, int share) { moments.add_sample(other, samples, chosen, share * weight); });
    return moments;
}

extern "C" __global__ void sum_block_moments(SHAPE, const float* samples, const bool* chosen, u64* of_blocks) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    Moments moments;
    blur_around_quarters(block, [&](Cell cell, int share) { moments.add_sample(cell, samples, chosen, share); });
    moments.store(block, of_blocks);
}

extern "C" __global__ void sum_square_moments(SHAPE, const u64* of_blocks, u64* of_squares) {
    Cell square = thread_cell(rows, columns);
    if (!square.exists()) return;
    Moments moments;
    blur_around_quarters(square, [&](Cell block, int share) { moments.add_stored(block, of_blocks, share); });
    moments.store(square, of_squares);
}

// A scale whose weight is 0 needs no moments.
extern "C" __global__ void fit_planes(SHAPE, const float* samples, const bool* chosen, const u64* of_blocks,
                                      const u64* of_squares, int cell_weight, int block_weight, int square_weight,
                                      float* planes) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    Moments moments = moments_around(cell, samples, chosen, cell_weight);
    auto add_scale = [&](Cell centre, const u64* stored, u64 weight) {
        if (!weight) return;
        blur_around(centre, [&](Cell other, int share) { moments.add_stored(other, stored, share * weight); });
    };
    add_scale(cell.coarser(), of_blocks, block_weight);
    add_scale(cell.coarser().coarser(), of_squares, square_weight);
    store(moments.plane_at(cell), cell, planes);
}
