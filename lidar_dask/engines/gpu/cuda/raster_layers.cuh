// Measures the layer of points that the ground makes. A histogram has a layer for each bin, and points add to it
// with atomic operations.

#include "raster_planes.cuh"

INLINE int first_bin_z(Cell cell, const int* lowest, const float* bottom) {
    return max(cell.of(lowest), (int)fmaxf(cell.of(bottom), NO_HIGHEST));
}

extern "C" __global__ void count_floor_bins(POINTS, const int* lowest, const float* bottom, int* histogram) {
    Point point = thread_point(rows, columns, count, xyz);
    if (!point.is_near()) return;
    int height = point.z - first_bin_z(point.cell, lowest, bottom), bin = height / LAYERS_FLOOR_BIN;
    if (height >= 0 && bin < LAYERS_BINS) atomicAdd(histogram + point.cell.index(bin), 1);
}

// The z in each cell from which a point can be its floor.
extern "C" __global__ void skip_strays(SHAPE, const int* lowest, const float* bottom, const int* histogram,
                                       int* starts) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    int total = 0, below = 0, skipped = 0;
    for (int bin = 0; bin < LAYERS_BINS; bin++) total += cell.of(histogram, bin);
    int enough = max((total + 1) / 2, LAYERS_FEWEST_POINTS);
    for (int gap = 1; gap < LAYERS_BINS - 2; gap++) {
        int layer = cell.of(histogram, gap + 1) + cell.of(histogram, gap + 2);
        below += cell.of(histogram, gap - 1);
        if (layer >= enough && below <= layer / LAYERS_STRAY_RATIO + 1) skipped = gap;
    }
    starts[cell.index()] = first_bin_z(cell, lowest, bottom) + skipped * LAYERS_FLOOR_BIN;
}

// This histogram is of blocks.
INLINE void count_thickness_bin(Cell block, float height, int* histogram) {
    if (height < -LAYERS_THICKNESS_BIN) return;
    int bin = fminf(height / LAYERS_THICKNESS_BIN, LAYERS_BINS);
    if (bin >= 0 && bin < LAYERS_BINS) atomicAdd(histogram + block.index(bin), 1);
}

// Over blocks.
extern "C" __global__ void measure_thickness(SHAPE, const int* histogram, float* thickness) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    int counts[LAYERS_BINS] = {}, total = 0;
    blur_around(block, [&](Cell other, int share) {
        for (int bin = 0; bin < LAYERS_BINS; bin++) counts[bin] += share * other.of(histogram, bin);
    });
    for (int bin = 0; bin < LAYERS_BINS; bin++) total += counts[bin];
    int higher = total, tail = total / LAYERS_TAIL, filled = 0, moment = 0;
    for (int bin = 0; bin < LAYERS_THICKEST; bin++) {
        filled += higher > tail;
        higher -= counts[bin], moment += counts[bin] * bin;
    }
    float mean = (float)moment / (float)max(total - higher, 1);
    float top = minimum(filled + 0.5f, LAYERS_MEANS * (mean + 0.5f)) * LAYERS_THICKNESS_BIN;
    thickness[block.index()] = higher <= tail ? top : 0.0f;
}
