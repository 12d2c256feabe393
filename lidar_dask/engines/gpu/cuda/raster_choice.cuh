// Chooses the cells whose floor is ground. The kernels run over cells, in this order, and planes are fitted between.

#include "raster_planes.cuh"

__constant__ int OBJECT_RADII[] = {CHOICE_RADII}, OBJECT_DROPS[] = {CHOICE_DROPS};
constexpr int OBJECT_OPENINGS = sizeof OBJECT_RADII / sizeof(int);

// A layer for each radius.
extern "C" __global__ void erode_floors(SHAPE, const float* floors, float* eroded) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    const float* z = cell.layer_of(floors, SAMPLE_Z);
    bool covered = is_finite(erode(cell, z, CHOICE_OVERHANG));
#pragma unroll 1
    for (int layer = 0; layer < OBJECT_OPENINGS; layer++)
        eroded[cell.index(layer)] = covered ? erode(cell, z, OBJECT_RADII[layer]) : not_a_number();
}

extern "C" __global__ void drop_small_objects(SHAPE, const float* floors, const float* eroded, const bool* allowed,
                                              bool* chosen) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    bool is_chosen = cell.of(allowed);
    float last = cell.of(floors, SAMPLE_Z);
#pragma unroll 1
    for (int layer = 0; is_chosen && layer < OBJECT_OPENINGS; layer++) {
        float opened = dilate(cell, cell.layer_of(eroded, layer), OBJECT_RADII[layer]);
        is_chosen = !(last - opened > OBJECT_DROPS[layer]);
        last = opened;
    }
    chosen[cell.index()] = is_chosen;
}

// `heights` are above the planes, and NaN in the cells that are no longer chosen.
extern "C" __global__ void drop_pits(SHAPE, const float* floors, const float* planes, const bool* chosen,
                                     float* heights) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    Plane plane = plane_of(cell, planes);
    float height = plane.height_of(sample_of(cell, floors));
    float deepest = -maximum(CHOICE_PIT_SCATTERS * plane.scatter, CHOICE_PIT);
    heights[cell.index()] = only_if(cell.of(chosen) && height >= deepest, height);
}

extern "C" __global__ void drop_low_objects(SHAPE, const float* floors, const float* planes, const float* heights,
                                            bool* chosen) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    float left = count_around(cell, CHOICE_CLUTTER, [&](Cell other) { return !is_nan(other.of(heights)); });
    float known = count_known(cell, cell.layer_of(floors, SAMPLE_Z), CHOICE_CLUTTER);
    float openness = maximum(2 * left / maximum(known, 1) - 1, 0), height = cell.of(heights);
    float if_level = CHOICE_IN_CLUTTER + (CHOICE_IN_THE_OPEN - CHOICE_IN_CLUTTER) * openness;
    float most = if_level * (1 + plane_of(cell, planes).slope());
    chosen[cell.index()] = height < most && height - erode(cell, heights, 1) < CHOICE_ABOVE_NEIGHBOURS * most;
}

INLINE bool continues_a_plane(Cell cell, const float* floors, const float* planes) {
    Sample sample = sample_of(cell, floors);
#pragma unroll 1
    for (int direction = 0; direction < DIRECTIONS; direction++) {
        Cell other = towards(cell, direction, CHOICE_GROWTH);
        Plane plane = plane_of(other, planes);
        float x = sample.x - (other.column - cell.column) * CELL, y = sample.y - (other.row - cell.row) * CELL;
        if (plane.scatter < CHOICE_GROWTH_SCATTER && fabsf(plane.height_of({x, y, sample.z})) < CHOICE_ON_PLANE)
            return true;
    }
    return false;
}

extern "C" __global__ void find_smooth_cells(SHAPE, const float* floors, const int* highest, bool* is_plane,
                                             bool* is_rounded, bool* is_raised) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    const float* z = cell.layer_of(floors, SAMPLE_Z);
    Plane plane = moments_around(cell, floors, nullptr, 1).plane_at(cell);
    float slope = plane.slope(), depth = as_float(cell.of(highest)) - cell.of(z);
    bool is_bare = depth < CHOICE_BARE + slope * CELL + CHOICE_BARE_SCATTERS * plane.scatter;
    is_plane[cell.index()] = plane.scatter < CHOICE_SMOOTH_SCATTER && count_known(cell, z, 1) >= CHOICE_SMOOTH_CELLS;
    is_rounded[cell.index()] = is_bare && plane.scatter < CHOICE_ROUNDED_SCATTER && slope < CHOICE_ROUNDED_SLOPE;
    is_raised[cell.index()] = plane.height_of(sample_of(cell, floors)) > -CHOICE_HOLLOW;
}

// Adds to `chosen`.
extern "C" __global__ void win_back_cells(SHAPE, const float* floors, const float* planes, const bool* is_plane,
                                          const bool* is_rounded, const bool* is_raised, const bool* allowed,
                                          bool* chosen) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists() || chosen[cell.index()] || !cell.of(allowed)) return;
    auto rounded = [&](Cell other) { return other.of(is_rounded); };
    bool is_crest = rounded(cell) && cell.of(is_raised) && count_around(cell, 2, rounded) >= CHOICE_ROUNDED_CELLS;
    chosen[cell.index()] = cell.of(is_plane) || is_crest || continues_a_plane(cell, floors, planes);
}
