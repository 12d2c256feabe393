// Finds wide roofs, over the far blocks. Each step of each ray is stored, and a thread adds up its eight rays in the
// order of NumPy's halves. Only a block that stands above the opening can be roof, so the others send no rays.

#include "raster_rays.cuh"

extern "C" __global__ void drop_stray_blocks(SHAPE, const float* lowest, bool* known, float* dilated) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    known[block.index()] = count_known(block, lowest, 1) >= WIDE_ROOFS_FEWEST_BLOCKS;
    dilated[block.index()] = dilate(block, lowest, 1);
}

// Over squares of 8 m.
extern "C" __global__ void lowest_of_squares(SHAPE, const float* top, float* squares, bool* known) {
    Cell square = thread_cell(rows, columns);
    if (!square.exists()) return;
    float lowest = not_a_number();
    for (int number = 0; number < 4; number++) lowest = fminf(lowest, lowest_quarter(square.quarter(number), top));
    squares[square.index()] = lowest, known[square.index()] = is_finite(lowest);
}

// NaN in the blocks that hold no points.
extern "C" __global__ void measure_gains(SHAPE, const float* top, float* gains) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
#pragma unroll 1
    for (int ray = 0; ray < RAYS; ray++) {
        float wall = wall_at(block, top, ray), slope = fabsf(rise_at(block, top, ray) - wall);
        float gain = -wall - fabsf(wall) * WIDE_ROOFS_WALL_COST -
                     fmaxf(slope - WIDE_ROOFS_LEVEL, 0.0f) * WIDE_ROOFS_SLOPE_COST;
        gains[block.index(ray)] = only_if(is_finite(block.of(top)), is_nan(gain) ? 0.0f : gain);
    }
}

struct Gain {
    float total, best, best_step;
    int known;

    INLINE Gain then(Gain tail) const {
        return {total + tail.total, fmaxf(best, total + tail.best), fmaxf(best_step, tail.best_step),
                known + tail.known};
    }
};

static_assert(WIDE_ROOFS_RAY == (WIDE_ROOFS_RAY & -WIDE_ROOFS_RAY), "a ray is halved down to single steps");
constexpr int UNROLLED_STEPS = 8;  // longer rays are loops, which compile sooner

template <int LENGTH> INLINE Gain gain_along(Cell block, int ray, const float* gains) {
    if constexpr (LENGTH == 1) {
        float stored = block.of(gains, ray), gain = is_nan(stored) ? 0.0f : stored;
        return {gain, gain, gain, !is_nan(stored)};
    } else {
        Gain gain = {};
#pragma unroll(LENGTH <= UNROLLED_STEPS ? 2 : 1)
        for (int half = 0; half < 2; half++) {
            Gain part = gain_along<LENGTH / 2>(ahead(block, ray, half * LENGTH / 2), ray, gains);
            gain = half ? gain.then(part) : part;
        }
        return gain;
    }
}

extern "C" __global__ void follow_gains(SHAPE, const float* top, const float* opened, const float* gains, float* shares,
                                        float* heights) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    bool is_raised = block.of(top) - block.coarser().coarser().of(opened) > WIDE_ROOFS_LOWEST;
    float lengths = 0, gaining = 0, gained = 0;
#pragma unroll 1
    for (int ray = 0; is_raised && ray < RAYS; ray++) {
        Gain gain = gain_along<WIDE_ROOFS_RAY>(block, ray, gains);
        float weight = gain.best > WIDE_ROOFS_LOWEST && gain.best < WIDE_ROOFS_STAIRS * gain.best_step ? gain.known : 0;
        lengths += gain.known, gaining += weight, gained += weight * gain.best;
    }
    shares[block.index()] = gaining / fmaxf(lengths, 1.0f);
    heights[block.index()] = gained / fmaxf(gaining, 1.0f) / WIDE_ROOFS_WALL_GAIN;
}

extern "C" __global__ void find_roof_cores(SHAPE, const float* top, const float* shares, const float* mean_shares,
                                           const float* heights, float* half_way) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    bool is_core = block.of(shares) > WIDE_ROOFS_SHARE && block.of(mean_shares) > WIDE_ROOFS_SHARE &&
                   (block.of(heights) > WIDE_ROOFS_CLOUD ||
                    dilate(block, top, WIDE_ROOFS_CORE) - erode(block, top, WIDE_ROOFS_CORE) < WIDE_ROOFS_LOWEST);
    half_way[block.index()] = only_if(is_core, block.of(top) - block.of(heights) / 2);
}

extern "C" __global__ void spread_roof_cores(SHAPE, const float* lowest, const float* top, const float* opened,
                                             const float* shares, const float* heights, const float* half_way,
                                             bool* roofs, float* beneath) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    float opening = block.coarser().coarser().of(opened);
    bool is_roof = block.of(shares) > WIDE_ROOFS_LEAST_SHARE &&
                   block.of(lowest) > maximum(erode(block, half_way, WIDE_ROOFS_SPREAD), opening + WIDE_ROOFS_LOWEST);
    roofs[block.index()] = is_roof;
    beneath[block.index()] = is_roof ? maximum(block.of(top) - block.of(heights), opening) : opening;
}
