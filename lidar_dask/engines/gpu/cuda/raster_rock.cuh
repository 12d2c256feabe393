// Finds crags over blocks, and then bare rock over cells. In most tiles the first kernel finds no high face, and
// the others do not run. What is to be averaged over a window is written as floats.

#include "raster_morphology.cuh"

struct Texture {
    bool is_solid, is_rocky;
};

// `side` is 1 for cells, and 2 for blocks.
INLINE Texture texture_of(float depth, float relief, const float (&bent)[LINES], int side) {
    bool is_unbroken = maximum(bent[0], bent[1]) < relief + side * ROCK_BREAK;
    bool is_solid = is_unbroken && depth < ROCK_MOST_DEPTH * relief + side * ROCK_RANGE_NOISE;
    bool is_bent = minimum(minimum(bent[0], bent[1]), minimum(bent[2], bent[3])) > ROCK_ROUGH;
    return {is_solid, is_solid && depth > ROCK_LEAST_DEPTH * relief && relief > side * ROCK_STEEP && is_bent};
}

INLINE float at_least_half(float share) { return fmaxf(share, 0.5f); }

extern "C" __global__ void find_high_faces(SHAPE, const float* low, int* count, float* feet, bool* high_faces) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    float foot = erode(block, low, ROCK_FOOT);
    bool is_high = dilate(block, low, ROCK_TOP) - foot > ROCK_CRAG_HEIGHT;
    feet[block.index()] = foot, high_faces[block.index()] = is_high;
    if (is_high) atomicAdd(count, 1);
}

extern "C" __global__ void describe_faces(SHAPE, const float* low, const float* high, const float* feet, bool* rocky,
                                          float* easts, float* norths, float* creases, float* known) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    auto z = [&](int north, int east) { return block.moved(north, east).of(low); };
    float east = (z(0, 1) - z(0, -1)) / 2, north = (z(1, 0) - z(-1, 0)) / 2, here = z(0, 0);
    float relief = fabsf(east) + fabsf(north), length = sqrtf(fmaxf(east * east + north * north, 1.0f)), bent[LINES];
    for (int line = 0; line < LINES; line++) bent[line] = bend(block, low, line);
    bool is_rocky = texture_of(block.of(high) - here, relief, bent, 2).is_rocky;
    bool is_hollow = fmaxf((z(0, 1) - here) + (z(0, -1) - here), (z(1, 0) - here) + (z(-1, 0) - here)) > ROCK_CREASE;
    rocky[block.index()] = is_rocky;
    easts[block.index()] = is_rocky ? east / length : 0.0f;
    norths[block.index()] = is_rocky ? north / length : 0.0f;
    creases[block.index()] = is_hollow && here - block.of(feet) > ROCK_CREASE_HEIGHT;
    known[block.index()] = is_finite(relief);
}

// From the means of the last kernel's floats.
extern "C" __global__ void find_crags(SHAPE, const bool* high_faces, const bool* rocky, const float* easts,
                                      const float* norths, const float* creases, const float* known, bool* crags) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    float east = block.of(easts), north = block.of(norths);
    float one_way =
        (sqrtf(east * east + north * north) - ROCK_CREASE_COST * block.of(creases)) / at_least_half(block.of(known));
    crags[block.index()] = block.of(rocky) && block.of(high_faces) && one_way > ROCK_ONE_WAY;
}

extern "C" __global__ void describe_rock(SHAPE, const float* floors, const int* highest, const bool* allowed,
                                         bool* solid, float* rocky, float* known) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    auto at = [&](int north, int east) { return sample_of(cell.moved(north, east), floors); };
    float east = (at(0, 1).z - at(0, -1).z) / (at(0, 1).x - at(0, -1).x + 2 * CELL);
    float north = (at(1, 0).z - at(-1, 0).z) / (at(1, 0).y - at(-1, 0).y + 2 * CELL);
    float relief = (fabsf(east) + fabsf(north)) * CELL, bent[LINES];
    Sample here = at(0, 0);
    for (int line = 0; line < LINES; line++) {
        Sample one = sample_of(towards(cell, line), floors), other = sample_of(towards(cell, line, -1), floors);
        float x = (one.x - here.x) + (other.x - here.x), y = (one.y - here.y) + (other.y - here.y);
        bent[line] = fabsf((one.z - here.z) + (other.z - here.z) - east * x - north * y);
    }
    Texture texture = texture_of(as_float(cell.of(highest)) - here.z, relief, bent, 1);
    solid[cell.index()] = texture.is_solid && cell.of(allowed);
    rocky[cell.index()] = texture.is_rocky, known[cell.index()] = is_finite(relief);
}

extern "C" __global__ void find_sure_rock(SHAPE, const bool* solid, const float* rocky, const float* mean_rocky,
                                          const float* mean_known, bool* rock) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    bool is_usual = cell.of(mean_rocky) > ROCK_SHARE * at_least_half(cell.of(mean_known));
    rock[cell.index()] = cell.of(solid) && cell.of(rocky) && is_usual;
}
