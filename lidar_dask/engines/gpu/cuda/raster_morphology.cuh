// Windows of rasters. A thread reads every cell of its window, however wide: that costs less than more launches.

#include "raster_cells.cuh"

constexpr int LINES = 4, DIRECTIONS = 2 * LINES;  // the first directions are the lines
__constant__ int DIRECTION_ROWS[DIRECTIONS] = {MORPHOLOGY_DIRECTION_ROWS};
__constant__ int DIRECTION_COLUMNS[DIRECTIONS] = {MORPHOLOGY_DIRECTION_COLUMNS};
__constant__ int DIAGONALS[] = {MORPHOLOGY_DIAGONALS};  // by an octagon's radius

INLINE Cell towards(Cell cell, int direction, int steps = 1) {
    return cell.moved(DIRECTION_ROWS[direction] * steps, DIRECTION_COLUMNS[direction] * steps);
}

// Combines the cells of an octagon that are in the raster.
template <class T, class Combine> INLINE T over_octagon(Cell cell, const T* raster, int radius, Combine combine) {
    T result = raster[cell.index()];
    int most_steps = 2 * (radius - DIAGONALS[radius]);  // along rows and columns together
    for (int row = max(cell.row - radius, 0); row <= min(cell.row + radius, cell.rows - 1); row++) {
        int reach = min(radius, most_steps - abs(row - cell.row)), last = min(cell.column + reach, cell.columns - 1);
        const T* line = raster + (i64)row * cell.columns;
        for (int column = max(cell.column - reach, 0); column <= last; column++) result = combine(result, line[column]);
    }
    return result;
}

INLINE float erode(Cell cell, const float* z, int radius) {
    return over_octagon(cell, z, radius, [](float a, float b) { return fminf(a, b); });
}

INLINE float dilate(Cell cell, const float* z, int radius) {
    return over_octagon(cell, z, radius, [](float a, float b) { return fmaxf(a, b); });
}

INLINE bool any_around(Cell cell, const bool* marked, int radius) {
    return over_octagon(cell, marked, radius, [](bool a, bool b) { return a || b; });
}

// Of how many cells in the square something `holds`. It is also asked about those beyond the edge.
template <class Holds> INLINE int count_around(Cell cell, int radius, Holds holds) {
    int count = 0;
#pragma unroll 1
    for (int north = -radius; north <= radius; north++)
        for (int east = -radius; east <= radius; east++) count += holds(cell.moved(north, east));
    return count;
}

INLINE int count_known(Cell cell, const float* z, int radius) {
    return count_around(cell, radius, [&](Cell other) { return is_finite(other.of(z)); });
}

// From the raster of the next finer scale.
INLINE float lowest_quarter(Cell cell, const float* z) {
    return fminf(fminf(cell.quarter(0).of(z), cell.quarter(1).of(z)),
                 fminf(cell.quarter(2).of(z), cell.quarter(3).of(z)));
}

INLINE float bend(Cell cell, const float* z, int line) {
    return fabsf((cell.of(z) - towards(cell, line).of(z)) + (cell.of(z) - towards(cell, line, -1).of(z)));
}

// Along how many lines the second difference is less than `most`.
INLINE int straight_lines(Cell cell, const float* z, int most) {
    int count = 0;
    for (int line = 0; line < LINES; line++) count += bend(cell, z, line) < most;
    return count;
}

// One step of a blur: the sum of the four corners of a square, in NumPy's order.
template <class Value> INLINE float add_corners(Cell cell, int side, Value value) {
    return (value(cell.moved(side, side)) + value(cell.moved(0, side))) + (value(cell.moved(side, 0)) + value(cell));
}

// The mean with weights 1, 2, 1 along each axis.
INLINE float mean_around(Cell cell, const int* counts) {
    auto count = [&](Cell other) { return (float)other.of(counts); };
    return add_corners(cell.moved(-1, -1), 1, [&](Cell other) { return add_corners(other, 1, count); }) / 16;
}

// Half of a blur of three steps. The `source` is taken to have a rim of zeros.
extern "C" __global__ void add_three_steps(SHAPE, const float* source, int source_rows, int source_columns, int rim,
                                           int first, int second, int third, int divisor, float* sums) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    auto value = [&](Cell other) { return other.exists() ? source[other.index()] : 0.0f; };
    auto once = [&](Cell other) { return add_corners(other, first, value); };
    auto twice = [&](Cell other) { return add_corners(other, second, once); };
    Cell corner = {source_rows, source_columns, cell.row - rim, cell.column - rim};
    sums[cell.index()] = add_corners(corner, third, twice) / divisor;
}

// These three give NaN or false outside the cells `allowed`, unless that is null.
extern "C" __global__ void erode_raster(SHAPE, const float* z, int radius, const bool* allowed, float* eroded) {
    Cell cell = thread_cell(rows, columns);
    if (cell.exists()) eroded[cell.index()] = !allowed || cell.of(allowed) ? erode(cell, z, radius) : not_a_number();
}

extern "C" __global__ void dilate_raster(SHAPE, const float* z, int radius, const bool* allowed, float* dilated) {
    Cell cell = thread_cell(rows, columns);
    if (cell.exists()) dilated[cell.index()] = !allowed || cell.of(allowed) ? dilate(cell, z, radius) : not_a_number();
}

extern "C" __global__ void spread_marks(SHAPE, const bool* marked, int radius, const bool* allowed, bool* spread) {
    Cell cell = thread_cell(rows, columns);
    if (cell.exists()) spread[cell.index()] = (!allowed || cell.of(allowed)) && any_around(cell, marked, radius);
}
