// The ground filter's last steps: the points' heights above the surface, the limits that each cell sets to them, and
// the labels. Points that are not near are neither ground nor noise, and have no height.

#include "raster_layers.cuh"
#include "raster_noise.cuh"

extern "C" __global__ void allow_cells(SHAPE, const float* floors, const float* ceiling, const float* deck,
                                       bool* allowed) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    float z = cell.of(floors, SAMPLE_Z);
    allowed[cell.index()] = z < cell.of(ceiling) && !(z > cell.of(deck));
}

// Also fills the histogram for the thickness, and counts the points that can keep a high one company.
extern "C" __global__ void measure_heights(POINTS, const float* planes, const float* beneath, int* histogram,
                                           int* high_points, float* heights) {
    Point point = thread_point(rows, columns, count, xyz);
    if (point.number >= count) return;
    float height = not_a_number();
    if (point.is_near()) {
        Plane plane = plane_of(point.cell, planes);
        if (!is_finite(plane.z)) plane = {point.cell.of(beneath), 0, 0, 0};
        height = point.above(plane.z, plane.east, plane.north);
        count_thickness_bin(point.cell.coarser(), height, histogram);
        if (can_be_company(above_terrain(point, beneath))) atomicAdd(high_points, 1);
    }
    heights[point.number] = height;
}

INLINE float thin_tolerance(Plane plane, float density, bool is_near_rock) {
    float spacing = CELL / sqrtf(maximum(density, GROUND_LEAST_DENSITY)), slope = plane.slope();
    float usual = GROUND_TOLERANCE + (GROUND_SPACING_TOLERANCE + GROUND_SLOPE_TOLERANCE * slope) * spacing +
                  GROUND_SCATTER_TOLERANCE * minimum(plane.scatter, GROUND_MOST_SCATTER);
    return is_near_rock ? maximum(usual, slope * CELL + GROUND_ROCK_SCATTERS * plane.scatter) : usual;
}

enum Limit { HIGHEST_GROUND, LOWEST_GROUND, BRINK, LOW_NOISE };  // layers. BRINK is a z, and the others are heights

// Without crags, `rock` is null.
extern "C" __global__ void set_limits(SHAPE, const float* floors, const bool* chosen, const bool* rock,
                                      const float* planes, const float* deck, const float* beneath, const int* counts,
                                      const float* thickness, float* limits, float* surfaces, float* tolerances,
                                      float* densities) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    Plane plane = plane_of(cell, planes);
    bool has_plane = is_finite(plane.z), is_near_rock = rock && any_around(cell, rock, 1);
    bool is_deck = cell.of(floors, SAMPLE_Z) > cell.of(deck) && !is_near_rock;
    float surface = has_plane ? plane.z : cell.of(beneath), density = mean_around(cell, counts);
    float layer = minimum(cell.coarser().of(thickness), GROUND_THICKEST + GROUND_THICKEST_GROWTH * sqrtf(density));
    float tolerance = maximum(thin_tolerance(plane, density, is_near_rock), layer);

    float foot = not_a_number(), brink = not_a_number();
    for (int number = 0; number < 9; number++) {
        Cell other = cell.moved(number / 3 - 1, number % 3 - 1);
        float z = only_if(other.of(chosen), other.of(floors, SAMPLE_Z));
        foot = fminf(foot, z), brink = fmaxf(brink, z);
    }
    float lowest = fminf(-tolerance - GROUND_BELOW, foot - surface);
    float deepest = minimum(lowest - GROUND_NOISE_DEPTH, -GROUND_NOISE_SCATTERS * plane.scatter);
    limits[cell.index(HIGHEST_GROUND)] = only_if(!is_deck, tolerance);
    limits[cell.index(LOWEST_GROUND)] = lowest;
    limits[cell.index(BRINK)] = only_if(plane.scatter > GROUND_STEP && !is_deck, brink);
    limits[cell.index(LOW_NOISE)] = has_plane ? deepest : -GROUND_UNDER_OBJECTS;
    surfaces[cell.index()] = surface, densities[cell.index()] = density;
    tolerances[cell.index()] = fmaxf(tolerance, GROUND_TOLERANCE);
}

// Also turns the `heights` into metres.
extern "C" __global__ void label_points(POINTS, const float* limits, float* heights, bool* is_ground,
                                        signed char* noise_side) {
    Point point = thread_point(rows, columns, count, xyz);
    if (point.number >= count) return;
    auto limit = [&](Limit layer) { return only_if(point.is_near(), point.cell.of(limits, layer)); };
    float height = heights[point.number];
    bool is_low = height < limit(LOW_NOISE), is_on_brink = fabsf((float)point.z - limit(BRINK)) <= GROUND_TOLERANCE;
    bool is_within = height <= limit(HIGHEST_GROUND) && height >= limit(LOWEST_GROUND);
    is_ground[point.number] = (is_within || is_on_brink) && !is_low;
    noise_side[point.number] = -(int)is_low;
    heights[point.number] = height / MILLIMETRES;
}
