// Keeps noise out of the search for the terrain. The kernels run over blocks, in this order, and take the cells of a
// block as its quarters.

#include "raster_morphology.cuh"

INLINE int peers(Cell cell, const float* z, int within) {
    return count_around(cell, OUTLIERS_PEERS, [&](Cell other) { return fabsf(other.of(z) - cell.of(z)) < within; });
}

// Over cells.
extern "C" __global__ void find_lone_cells(SHAPE, const float* lowest, bool* is_lone) {
    Cell cell = thread_cell(rows, columns);
    if (cell.exists()) is_lone[cell.index()] = peers(cell, lowest, OUTLIERS_SAME_DEPTH) <= OUTLIERS_LONE_CELLS;
}

extern "C" __global__ void find_undersides(SHAPE, const float* lowest, const float* high, float* lows,
                                           float* undersides) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    bool is_smooth = straight_lines(block, high, OUTLIERS_LID_BEND) >= OUTLIERS_LID_LINES;
    float relief = (dilate(block, high, 1) - erode(block, high, 1)) / 2;
    lows[block.index()] = lowest_quarter(block, lowest);
    undersides[block.index()] = only_if(is_smooth, block.of(high) - relief);
}

// `levels` are the blocks' z, without lone cells where they have others.
extern "C" __global__ void find_lids(SHAPE, const float* lowest, const bool* is_lone, const float* lows,
                                     const float* undersides, float* lids, float* levels, bool* is_floor) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    auto depth = [&](Cell other) { return other.of(undersides) - other.of(lows); };
    int bare = count_around(block, OUTLIERS_LID, [&](Cell other) { return depth(other) < OUTLIERS_BARE; });
    float lid = only_if(bare >= OUTLIERS_FEWEST_BARE && depth(block) > OUTLIERS_UNDER_LID, block.of(undersides));
    float joined = not_a_number();
    for (int number = 0; number < 4; number++)
        if (!block.quarter(number).of(is_lone)) joined = fminf(joined, block.quarter(number).of(lowest));
    joined = fmaxf(joined, lid);
    lids[block.index()] = lid, levels[block.index()] = is_nan(joined) ? block.of(lows) : joined;
    is_floor[block.index()] = !bare && peers(block, lows, OUTLIERS_SAME_FLOOR) >= OUTLIERS_FLOOR_BLOCKS;
}

extern "C" __global__ void find_firm_blocks(SHAPE, const float* levels, bool* small, float* firm) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    bool is_small = peers(block, levels, OUTLIERS_SAME_STOREY) <= OUTLIERS_CLUSTER_BLOCKS;
    bool is_straight = straight_lines(block, levels, OUTLIERS_FIRM_BEND) >= OUTLIERS_FIRM_LINES;
    small[block.index()] = is_small, firm[block.index()] = only_if(is_straight && !is_small, block.of(levels));
}

INLINE float firm_level(Cell block, const float* firm, int radius, int fewest) {
    return count_known(block, firm, radius) >= fewest ? erode(block, firm, radius) : not_a_number();
}

// `surfaces` is a raster of cells.
extern "C" __global__ void drop_below_surfaces(SHAPE, const float* lowest, const float* high, const bool* is_lone,
                                               const float* lids, const float* levels, const bool* is_floor,
                                               const bool* small, const float* firm, float* surfaces, float* lows) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    float near = firm_level(block, firm, OUTLIERS_NEAR, OUTLIERS_NEAR_FIRM);
    float wide = firm_level(block, firm, OUTLIERS_WIDE, OUTLIERS_WIDE_FIRM);
    bool is_cluster = block.of(small) && block.of(levels) < wide - OUTLIERS_CLUSTER_DEPTH &&
                      block.of(high) > wide - OUTLIERS_MARGIN;
    float over_all = fmaxf(block.of(lids), only_if(is_cluster, wide)), low = not_a_number();
    for (int number = 0; number < 4; number++) {
        Cell cell = block.quarter(number);
        float surface = fmaxf(over_all, only_if(cell.of(is_lone) && !block.of(is_floor), fmaxf(near, wide)));
        if (!(cell.of(lowest) < surface - OUTLIERS_MARGIN)) low = fminf(low, cell.of(lowest));
        surfaces[cell.index()] = surface;
    }
    lows[block.index()] = fmaxf(low, block.of(lids));
}

INLINE bool is_in_a_shaft(Cell block, const float* lows) {
    Cell square = block.coarser();
    float top = lowest_quarter(square, lows) + OUTLIERS_SAME_STOREY;
    auto is_as_low = [&](Cell other) { return lowest_quarter(other, lows) < top; };
    auto has_points = [&](Cell other) { return is_finite(lowest_quarter(other, lows)); };
    return block.of(lows) < top && count_around(square, OUTLIERS_PEERS, is_as_low) <= OUTLIERS_SHAFT_SQUARES &&
           count_around(square, OUTLIERS_PEERS, has_points) >= OUTLIERS_FEWEST_SQUARES;
}

extern "C" __global__ void drop_strays(SHAPE, const float* lows, const float* high, bool* strays, float* others) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    bool has_company = block.of(high) > block.of(lows) && block.of(high) < block.of(lows) + OUTLIERS_SAME_STOREY;
    bool has_few_peers = peers(block, lows, OUTLIERS_SAME_STOREY) <= OUTLIERS_STRAY_BLOCKS;
    bool is_stray = (has_few_peers && !has_company) || is_in_a_shaft(block, lows);
    strays[block.index()] = is_stray, others[block.index()] = only_if(!is_stray, block.of(lows));
}

// Over cells.
extern "C" __global__ void find_bottoms(SHAPE, const float* surfaces, const bool* strays, const float* lows,
                                        float* bottoms) {
    Cell cell = thread_cell(rows, columns), block = cell.coarser();
    if (!cell.exists()) return;
    float around = block.of(strays) ? erode(block, lows, OUTLIERS_PEERS) : not_a_number();
    bottoms[cell.index()] = fmaxf(cell.of(surfaces), around) - OUTLIERS_MARGIN;
}
