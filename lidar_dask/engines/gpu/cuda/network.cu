// A network's layers. A warp takes 16 rows, which are points or cells, and their channels in slabs of 32.
//
// Of a slab, a lane holds channels 8q to 8q + 7 of rows g and g + 8 (network_product.cuh has g and q). That is one
// 8-byte load for each row. engines/gpu/network_weights.py orders the weights so that the products read slabs in this
// form and give them in it too. So a point passes through all its layers in registers, and nothing is staged.
//
// To pool, each point links itself into its cell's list with one atomic, and a few lanes then walk each list. The
// order within a list differs from run to run, which changes no maximum and no sum.

#include "network_places.cuh"
#include "network_product.cuh"

constexpr int WARP_ROWS = 16, PRODUCTS = 4;  // each product gives 8 of a slab's 32 outputs

struct alignas(8) Pair {
    u32 low, high;
};

struct Slab {
    Pair rows[2];
};

// The weights for one slab of outputs: each output's bias and multiplier, and then a block for each slab that is read.
constexpr int TERM_PAIRS = SLAB, BLOCK_PAIRS = PRODUCTS * WARP;

INLINE i64 warp_id() { return thread_id() / WARP; }
INLINE i64 row_of(i64 warp, int half) { return warp * WARP_ROWS + half * (WARP_ROWS / 2) + group_id(); }

// `slab` counts from the start of the array.
INLINE Pair load(const Pair* array, i64 slab, bool exists) {
    return exists ? array[slab * QUARTERS + quarter_id()] : Pair{0, 0};
}

INLINE void store(Pair* array, i64 slab, Pair value) { array[slab * QUARTERS + quarter_id()] = value; }

struct Sums {
    int of[PRODUCTS][4] = {};

    INLINE void add(Slab inputs, const Pair* block) {
        const Pair upper = inputs.rows[0], lower = inputs.rows[1];
#pragma unroll
        for (int product = 0; product < PRODUCTS; product++) {
            const Pair weights = block[product * WARP + lane_id()];
            add_products(of[product], upper.low, lower.low, upper.high, lower.high, weights.low, weights.high);
        }
    }

    INLINE Slab rescaled(const Pair* terms) const {
        u32 words[2][2] = {};
#pragma unroll
        for (int channel = 0; channel < 8; channel++) {
            const Pair term = terms[8 * quarter_id() + channel];
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const u32 sum = max(of[channel / 2][2 * half + channel % 2] + (int)term.low, 0);
                const u32 output = min((u64)sum * term.high >> MULTIPLIER_BITS, (u64)255);
                words[half][channel / 4] |= output << 8 * (channel % 4);
            }
        }
        return {{{words[0][0], words[0][1]}, {words[1][0], words[1][1]}}};
    }
};

// A layer of one tap. Returns where the next layer's weights begin.
template <int INPUTS, int OUTPUTS>
INLINE const Pair* apply(const Pair* weights, const Slab (&inputs)[INPUTS], Slab (&outputs)[OUTPUTS]) {
#pragma unroll
    for (int output = 0; output < OUTPUTS; output++) {
        Sums sums;
#pragma unroll
        for (int input = 0; input < INPUTS; input++) sums.add(inputs[input], weights + TERM_PAIRS + input * BLOCK_PAIRS);
        outputs[output] = sums.rescaled(weights);
        weights += TERM_PAIRS + INPUTS * BLOCK_PAIRS;
    }
    return weights;
}

extern "C" __global__ void encode_points(i64 count, const Pair* __restrict__ weights, const Pair* __restrict__ inputs,
                                         Pair* __restrict__ codes) {
    if (warp_id() * WARP_ROWS >= count) return;
    const i64 points[2] = {row_of(warp_id(), 0), row_of(warp_id(), 1)};
    Slab given[1], hidden[POINT_SLABS], code[1];
#pragma unroll
    for (int half = 0; half < 2; half++) given[0].rows[half] = load(inputs, points[half], points[half] < count);
    apply(apply(weights, given, hidden), hidden, code);
#pragma unroll
    for (int half = 0; half < 2; half++)
        if (points[half] < count) store(codes, points[half], code[0].rows[half]);
}

extern "C" __global__ void link_points(i64 count, ON_MAP, const u8* tags, int rows, int columns, i64 west, i64 south,
                                       int* cells, int* last, int* before) {
    const i64 point = thread_id();
    if (point >= count) return;
    const i64 column = cell_of(MILLIMETRES(point, 0)) - west, row = cell_of(MILLIMETRES(point, 1)) - south;
    const bool is_in_cell = row >= 0 && row < rows && column >= 0 && column < columns && !(tags[point] & IGNORED);
    const int cell = is_in_cell ? (int)(row * columns + column) : NO_CELL;
    cells[point] = cell;
    if (is_in_cell) before[point] = atomicExch(last + cell, (int)point);
}

// A thread takes four channels of a cell.
extern "C" __global__ void pool_codes(int count, const int* __restrict__ last, const int* __restrict__ before,
                                      const u32* __restrict__ codes, u32* __restrict__ raster) {
    constexpr int WORDS = SLAB / 4;
    const i64 cell = thread_id() / WORDS;
    const int word = thread_id() % WORDS;
    if (cell >= count) return;
    u32 highest[4] = {}, points = 0;
    u64 totals[4] = {};
    for (int point = last[cell]; point != NO_POINT; point = before[point], points++) {
        const u32 code = codes[(i64)point * WORDS + word];
#pragma unroll
        for (int channel = 0; channel < 4; channel++) {
            const u32 value = code >> 8 * channel & 255;
            highest[channel] = max(highest[channel], value);
            totals[channel] += value;
        }
    }
    u32 tops = 0, means = 0;
#pragma unroll
    for (int channel = 0; channel < 4; channel++) {
        tops |= highest[channel] << 8 * channel;
        means |= (u32)(totals[channel] / max(points, 1u)) << 8 * channel;
    }
    raster[2 * cell * WORDS + word] = tops;
    raster[(2 * cell + 1) * WORDS + word] = means;
}

// The shape is that of the coarser raster. A thread takes one of its values.
extern "C" __global__ void halve(int rows, int columns, int channels, const u8* __restrict__ raster,
                                 u8* __restrict__ coarser) {
    if (thread_id() >= (i64)rows * columns * channels) return;
    const int at = thread_id(), cell = at / channels, above = 2 * columns * channels;
    const u8* corner = raster + (i64)(cell / columns) * 2 * above + cell % columns * 2 * channels + at % channels;
    coarser[at] = max(max((int)corner[0], (int)corner[channels]), max((int)corner[above], (int)corner[above + channels]));
}

// A layer of nine taps. A warp gives one slab of outputs for its cells. `coarser` may have no slabs.
extern "C" __global__ void convolve(int rows, int columns, const Pair* __restrict__ weights,
                                    const Pair* __restrict__ raster, int slabs, const Pair* __restrict__ coarser,
                                    int coarser_slabs, Pair* __restrict__ result, int result_slabs) {
    const int count = rows * columns, warp = (int)warp_id() / result_slabs, output = (int)warp_id() % result_slabs;
    if (warp * WARP_ROWS >= count) return;
    const int cells[2] = {(int)row_of(warp, 0), (int)row_of(warp, 1)};
    const Pair* terms = weights + output * (TERM_PAIRS + 9 * (slabs + coarser_slabs) * BLOCK_PAIRS);
    const Pair* block = terms + TERM_PAIRS;
    Sums sums;
#pragma unroll 1
    for (int tap = 0; tap < 9; tap++) {
        i64 near[2], far[2];
        bool exists[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = cells[half] / columns + tap / 3 - 1, column = cells[half] % columns + tap % 3 - 1;
            exists[half] = row >= 0 && row < rows && column >= 0 && column < columns;
            near[half] = (i64)(row * columns + column) * slabs;
            far[half] = (i64)(row / 2 * (columns / 2) + column / 2) * coarser_slabs;
        }
        for (int slab = 0; slab < slabs; slab++, block += BLOCK_PAIRS)
            sums.add({{load(raster, near[0] + slab, exists[0]), load(raster, near[1] + slab, exists[1])}}, block);
        for (int slab = 0; slab < coarser_slabs; slab++, block += BLOCK_PAIRS)
            sums.add({{load(coarser, far[0] + slab, exists[0]), load(coarser, far[1] + slab, exists[1])}}, block);
    }
    const Slab outputs = sums.rescaled(terms);
#pragma unroll
    for (int half = 0; half < 2; half++)
        if (cells[half] < count) store(result, (i64)cells[half] * result_slabs + output, outputs.rows[half]);
}

INLINE int byte_of(Pair pair, int at) { return (at < 4 ? pair.low : pair.high) >> 8 * (at % 4) & 255; }

// The four lanes of a group have a row's scores between them.
INLINE void most_probable(Pair scores, int classes, const int* odds, int& best, int& total) {
    const int first = 8 * quarter_id();
    int key = 0;  // higher for a higher score, and then for an earlier class
#pragma unroll
    for (int at = 0; at < 8; at++)
        if (first + at < classes) key = max(key, byte_of(scores, at) * SLAB + SLAB - 1 - first - at);
    for (int span = 1; span < QUARTERS; span *= 2) key = max(key, __shfl_xor_sync(ALL_LANES, key, span));
    best = SLAB - 1 - key % SLAB, total = 0;
#pragma unroll
    for (int at = 0; at < 8; at++)
        if (first + at < classes) total += odds[key / SLAB - byte_of(scores, at)];
    for (int span = 1; span < QUARTERS; span *= 2) total += __shfl_xor_sync(ALL_LANES, total, span);
}

extern "C" __global__ void choose_classes(i64 count, const Pair* __restrict__ weights, const Pair* __restrict__ codes,
                                          const int* __restrict__ cells, const Pair* __restrict__ raster, int classes,
                                          const int* __restrict__ odds, float* __restrict__ chosen) {
    if (warp_id() * WARP_ROWS >= count) return;
    const i64 points[2] = {row_of(warp_id(), 0), row_of(warp_id(), 1)};
    Slab given[2], first[HEAD_SLABS], second[1], scores[1];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int cell = points[half] < count ? cells[points[half]] : NO_CELL;
        given[0].rows[half] = load(codes, points[half], points[half] < count);
        given[1].rows[half] = load(raster, cell, cell != NO_CELL);
    }
    apply(apply(apply(weights, given, first), first, second), second, scores);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int best, total;
        most_probable(scores[0].rows[half], classes, odds, best, total);
        if (points[half] < count && quarter_id() == 0) {
            chosen[2 * points[half]] = best;
            chosen[2 * points[half] + 1] = (double)FULL_ODDS / total;
        }
    }
}
