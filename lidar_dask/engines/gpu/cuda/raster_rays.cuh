// Rays in eight directions, and the walls that they cross. Opposite directions are in pairs.

#include "raster_morphology.cuh"

constexpr int RAYS = 8;
__constant__ int RAY_ROWS[RAYS] = {RAYS_ROWS}, RAY_COLUMNS[RAYS] = {RAYS_COLUMNS};
__constant__ int LEAST_WALLS[RAYS] = {RAYS_LEAST_WALLS};

INLINE Cell ahead(Cell block, int ray, int steps) {
    return block.moved(RAY_ROWS[ray] * steps, RAY_COLUMNS[ray] * steps);
}

// Of the step that starts so many steps from the block.
INLINE float rise_at(Cell block, const float* z, int ray, int steps = 0) {
    return ahead(block, ray, steps + 1).of(z) - ahead(block, ray, steps).of(z);
}

INLINE float wall_at(Cell block, const float* z, int ray) {
    auto rise = [&](int steps) { return rise_at(block, z, ray, steps); };
    float up = fmaxf(fmaxf(fminf(rise(-1), rise(-2)), fminf(rise(1), rise(2))), 0.0f);
    float down = fminf(fminf(fmaxf(rise(-1), rise(-2)), fmaxf(rise(1), rise(2))), 0.0f);
    int least = LEAST_WALLS[ray];
    bool is_slope = rise(0) <= RAYS_SLOPE_CHANGE * up + least && rise(0) >= RAYS_SLOPE_CHANGE * down - least;
    return is_slope ? 0.0f : rise(0);
}
