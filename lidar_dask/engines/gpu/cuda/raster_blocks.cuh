// Passes values between the three nested rasters, and makes the outline of the near cells.

#include "raster_morphology.cuh"

// Another raster's shape, and the row and column in it of this raster's corner.
#define OTHER_RASTER int other_rows, int other_columns, int first_row, int first_column
#define IN_OTHER_RASTER(cell) Cell{other_rows, other_columns, first_row + cell.row, first_column + cell.column}

// Over the middle blocks. The other raster is that of the near blocks, and `lowest` is a raster of cells.
extern "C" __global__ void join_near_and_middle(SHAPE, OTHER_RASTER, const int* near_lowest, const int* near_highest,
                                                const int* middle_lowest, const int* middle_highest, float* lowest,
                                                float* highs) {
    Cell block = thread_cell(rows, columns), near_block = IN_OTHER_RASTER(block);
    if (!block.exists()) return;
    float high = not_a_number();
    for (int number = 0; number < 4; number++) {
        Cell cell = block.quarter(number), near = near_block.quarter(number);
        lowest[cell.index()] = as_float(near.exists() ? near.of(near_lowest) : cell.of(middle_lowest));
        high = fmaxf(high, as_float(near.exists() ? near.of(near_highest) : cell.of(middle_highest)));
    }
    highs[block.index()] = high;
}

// Over the far blocks. The other raster is that of the middle blocks.
extern "C" __global__ void join_middle_and_far(SHAPE, OTHER_RASTER, const float* middle_lowest, const int* far_lowest,
                                               float* lowest) {
    Cell block = thread_cell(rows, columns), middle = IN_OTHER_RASTER(block);
    if (!block.exists()) return;
    lowest[block.index()] = middle.exists() ? lowest_quarter(middle, middle_lowest) : as_float(block.of(far_lowest));
}

// This and the next are over the middle blocks. The other raster is that of the far blocks.
extern "C" __global__ void lower_wide_roofs(SHAPE, OTHER_RASTER, const bool* roofs, const float* far_beneath,
                                            const float* low, float* lowered) {
    Cell block = thread_cell(rows, columns), far = IN_OTHER_RASTER(block);
    if (block.exists()) lowered[block.index()] = far.of(roofs) ? far.of(far_beneath) : block.of(low);
}

// Changes the terrain's three rasters in place.
extern "C" __global__ void add_wide_roofs(SHAPE, OTHER_RASTER, const bool* roofs, const float* far_beneath,
                                          const float* low, float* terrain, float* deck, float* beneath) {
    Cell block = thread_cell(rows, columns), far = IN_OTHER_RASTER(block);
    if (!block.exists()) return;
    i64 index = block.index();
    if (far.of(roofs)) terrain[index] = not_a_number(), deck[index] = low[index];
    if (far.of(roofs) || is_nan(beneath[index])) beneath[index] = far.of(far_beneath);
}

// Over the near cells. The other raster is that of the middle cells. Without crags, `near_crags` is null.
extern "C" __global__ void outline_cells(SHAPE, OTHER_RASTER, const float* middle_bottom, const float* terrain,
                                         const float* middle_deck, const float* middle_beneath, const bool* near_crags,
                                         float* bottom, float* ceiling, float* deck, float* beneath,
                                         bool* may_be_rock) {
    Cell cell = thread_cell(rows, columns), middle = IN_OTHER_RASTER(cell), block = middle.coarser();
    if (!cell.exists()) return;
    bool is_amid = !count_around(block, 1, [&](Cell other) { return other.exists() && is_nan(other.of(terrain)); });
    float around = is_nan(block.of(terrain)) ? erode(block, terrain, 1) : dilate(block, terrain, 1);
    bottom[cell.index()] = middle.of(middle_bottom);
    ceiling[cell.index()] = around + (is_amid ? BLOCKS_AMID_TERRAIN : BLOCKS_ABOVE_TERRAIN);
    deck[cell.index()] = block.of(middle_deck) - BLOCKS_UNDER_DECK;
    beneath[cell.index()] = block.of(middle_beneath);
    may_be_rock[cell.index()] = near_crags && block.of(near_crags);
}
