// Tells objects from terrain, over blocks. One kernel erodes by every radius and the next dilates by every radius.
// Then each step of each ray is stored, and a thread adds up its eight rays in the order of NumPy's halves.

#include "raster_rays.cuh"

__constant__ int WALL_RADII[] = {WALLS_RADII}, SUDDEN_DROPS[] = {WALLS_DROPS};
constexpr int WALL_OPENINGS = sizeof WALL_RADII / sizeof(int);

// A layer for each radius, and a last one for radius 1.
extern "C" __global__ void erode_blocks(SHAPE, const float* lowest, float* eroded) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    bool covered = is_finite(erode(block, lowest, WALLS_OVERHANG));
#pragma unroll 1
    for (int layer = 0; layer <= WALL_OPENINGS; layer++) {
        int radius = layer < WALL_OPENINGS ? WALL_RADII[layer] : 1;
        eroded[block.index(layer)] = covered ? erode(block, lowest, radius) : not_a_number();
    }
}

extern "C" __global__ void open_blocks(SHAPE, const float* lowest, const float* eroded, float* bases, float* beneaths,
                                       bool* sure) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    bool covered = is_finite(erode(block, lowest, WALLS_OVERHANG));
    float base = only_if(covered, dilate(block, block.layer_of(eroded, WALL_OPENINGS), 1)), beneath = base, last = base;
#pragma unroll 1
    for (int layer = 0; layer < WALL_OPENINGS; layer++) {
        float opened = dilate(block, block.layer_of(eroded, layer), WALL_RADII[layer]);
        if (last - opened > SUDDEN_DROPS[layer]) beneath = opened;
        last = opened;
    }
    bases[block.index()] = base, beneaths[block.index()] = beneath, sure[block.index()] = beneath == base;
}

extern "C" __global__ void measure_descents(SHAPE, const float* base, const bool* sure, float* descents) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
#pragma unroll 1
    for (int ray = 0; ray < RAYS; ray++)
        descents[block.index(ray)] = block.of(sure) ? 0.0f : -wall_at(block, base, ray);
}

struct Descent {
    float walls;
    bool ended;  // at a sure block
};

template <int LENGTH> INLINE Descent descend(Cell block, int ray, const float* descents, const bool* sure) {
    if constexpr (LENGTH == 1) {
        return {block.of(descents, ray), block.of(sure)};
    } else {
        constexpr int HEAD = LENGTH % 2 ? 1 : LENGTH / 2;
        Descent head = descend<HEAD>(block, ray, descents, sure);
        if (head.ended) return head;
        Descent tail = descend<LENGTH - HEAD>(ahead(block, ray, HEAD), ray, descents, sure);
        return {head.walls + tail.walls, tail.ended};
    }
}

extern "C" __global__ void follow_descents(SHAPE, const float* lowest, const float* base, const bool* sure,
                                           const float* descents, bool* is_joined, bool* has_span, bool* is_mid_deck) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    int reached = 0, joined = 0, spans = 0;
    bool last_is_walled = false;
#pragma unroll 1
    for (int ray = 0; ray < RAYS; ray++) {
        Descent descent = descend<WALLS_RAY>(block, ray, descents, sure);
        bool counts = (descent.ended && is_finite(descent.walls)) ||
                      block.of(base) - ahead(block, ray, WALLS_RAY).of(base) - descent.walls > WALLS_HILLSIDE;
        bool is_walled = descent.walls > WALLS_DECK_HEIGHT;
        reached += counts;
        joined += counts && descent.walls < WALLS_JOINED;
        spans += ray % 2 && is_walled && last_is_walled;
        last_is_walled = is_walled;
    }
    bool is_smooth = straight_lines(block, lowest, WALLS_DECK_BEND) >= WALLS_DECK_SMOOTH;
    is_joined[block.index()] = joined > WALLS_JOINED_SHARE * reached;
    has_span[block.index()] = spans > 0;
    is_mid_deck[block.index()] = is_smooth && spans >= WALLS_DECK_LINES;
}

extern "C" __global__ void split_terrain(SHAPE, const float* base, const bool* sure, const bool* is_joined,
                                         const bool* has_span, const bool* is_mid_deck, float* terrain, float* deck) {
    Cell block = thread_cell(rows, columns);
    if (!block.exists()) return;
    bool is_deck = block.of(has_span) && any_around(block, is_mid_deck, WALLS_DECK_END);
    terrain[block.index()] = only_if(block.of(sure) || (block.of(is_joined) && !is_deck), block.of(base));
    deck[block.index()] = only_if(is_deck, block.of(base));
}
