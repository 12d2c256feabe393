// Finds high noise. The points of each voxel are counted in a hash table with linear probing, so nothing is sorted.
// The table has more slots than there are points to count, and a free slot's key is 0.

#include "raster_morphology.cuh"

constexpr u64 KEY_MARK = 1ull << 62;                  // keeps every voxel's key from being 0
constexpr u64 GOLDEN_RATIO = 0x9E3779B97F4A7C15ull;  // its multiples scatter keys that are close together

INLINE float above_terrain(Point point, const float* terrain) { return (float)point.z - point.cell.of(terrain); }
INLINE bool can_be_company(float height) { return !(height < NOISE_HIGH - 2 * NOISE_VOXEL); }

INLINE u64 voxel_key(Point point, int east = 0, int north = 0, int up = 0) {
    i64 x = point.x / NOISE_VOXEL + east, y = point.y / NOISE_VOXEL + north;
    i64 z = floor_divide(point.z, NOISE_VOXEL) + up;
    return KEY_MARK + (x * (1 << NOISE_AXIS_BITS) + y) * (1 << NOISE_AXIS_BITS) + z;
}

INLINE u32 first_slot(u64 key, u32 slots) { return (key * GOLDEN_RATIO >> 32) * slots >> 32; }
INLINE u32 next_slot(u32 slot, u32 slots) { return slot + 1 < slots ? slot + 1 : 0; }

extern "C" __global__ void count_voxels(POINTS, const float* terrain, u32 slots, u64* keys, int* counts) {
    Point point = thread_point(rows, columns, count, xyz);
    if (!point.is_near() || !can_be_company(above_terrain(point, terrain))) return;
    u64 key = voxel_key(point);
    for (u32 slot = first_slot(key, slots);; slot = next_slot(slot, slots)) {
        u64 found = atomicCAS(keys + slot, 0ull, key);
        if (found && found != key) continue;
        atomicAdd(counts + slot, 1);
        return;
    }
}

INLINE int points_in_voxel(u64 key, u32 slots, const u64* keys, const int* counts) {
    u32 slot = first_slot(key, slots);
    while (keys[slot] && keys[slot] != key) slot = next_slot(slot, slots);
    return counts[slot];
}

// Marks it in `noise_side`, unless the point is ground or low noise.
extern "C" __global__ void mark_high_noise(POINTS, const float* terrain, const float* density, u32 slots,
                                           const u64* keys, const int* counts, const bool* is_ground,
                                           signed char* noise_side) {
    Point point = thread_point(rows, columns, count, xyz);
    if (!point.is_near() || above_terrain(point, terrain) < NOISE_HIGH) return;
    if (is_ground[point.number] || noise_side[point.number]) return;
    int company = -1;
#pragma unroll 1
    for (int number = 0; number < 27 && company <= NOISE_MOST_COMPANY; number++) {
        u64 key = voxel_key(point, number / 9 - 1, number / 3 % 3 - 1, number % 3 - 1);
        company += points_in_voxel(key, slots, keys, counts);
    }
    int most = minimum(1 + sqrtf(erode(point.cell, density, NOISE_BESIDE)), NOISE_MOST_COMPANY);
    noise_side[point.number] = company <= most;
}
