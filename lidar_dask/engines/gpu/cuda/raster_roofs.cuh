// Finds the planes of roofs, spreads them by one cell a launch, and measures the points against them.

#include "raster_planes.cuh"

extern "C" __global__ void find_raised_cells(SHAPE, const float* samples, const float* surface,
                                             const int* ground_points, bool* raised) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    raised[cell.index()] = !cell.of(ground_points) && cell.of(samples, SAMPLE_Z) - cell.of(surface) > ROOFS_RAISED;
}

extern "C" __global__ void fit_roof_planes(SHAPE, const float* samples, const bool* raised, float* planes) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    Plane plane = moments_around(cell, samples, raised, 1).plane_at(cell);
    bool is_supported = count_around(cell, 1, [&](Cell other) { return other.of(raised); }) >= ROOFS_FEWEST_CELLS;
    plane.z = only_if(cell.of(raised) && is_supported && plane.scatter < ROOFS_MOST_SCATTER, plane.z);
    store(plane, cell, planes);
}

extern "C" __global__ void spread_roof_planes(SHAPE, const float* planes, const int* highest, const float* surface,
                                              float* spread) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    Plane best = plane_of(cell, planes);
    float top = cell.of(highest) == NO_HIGHEST ? cell.of(surface) : (float)cell.of(highest);
    float least = is_nan(best.z) ? infinity() : 0.0f;
#pragma unroll 1
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        Cell other = towards(cell, direction);
        Plane plane = plane_of(other, planes);
        plane.z = plane.z - plane.east * ((other.column - cell.column) * CELL) -
                  plane.north * ((other.row - cell.row) * CELL);
        if (fabsf(plane.z - top) < least) best = plane, least = fabsf(plane.z - top);
    }
    store(best, cell, spread);
}

INLINE float above_roof(Point point, const float* planes) {
    Plane plane = plane_of(point.cell, planes);
    return point.above(plane.z, plane.east, plane.north);
}

extern "C" __global__ void count_roof_points(POINTS, const float* planes, const bool* is_ground, int* counts) {
    Point point = thread_point(rows, columns, count, xyz);
    if (point.is_near() && !is_ground[point.number] && fabsf(above_roof(point, planes)) < FEATURES_ON_ROOF_MILLIMETRES)
        atomicAdd(counts + point.cell.index(), 1);
}
