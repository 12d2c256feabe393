// A thread's cell, or its point. Every kernel's first arguments are the shape of the raster that it runs over.
// Several rasters that belong together are the layers of one array.

#include "warp.cuh"

#define SHAPE int rows, int columns
#define POINTS SHAPE, i64 count, const int* xyz  // layers of x, y and z. x is NOT_NEAR if it is ignored or far

constexpr int NOT_NEAR = -1;

INLINE bool is_nan(float value) { return value != value; }
INLINE bool is_finite(float value) { return fabsf(value) < infinity(); }
INLINE float only_if(bool holds, float value) { return holds ? value : not_a_number(); }

// As NumPy's, these give NaN if either is. fminf and fmaxf give the other.
INLINE float minimum(float a, float b) { return a < b || is_nan(a) ? a : b; }
INLINE float maximum(float a, float b) { return a > b || is_nan(a) ? a : b; }

template <class T> INLINE T floor_divide(T value, T divisor) { return value / divisor - (value % divisor < 0); }
INLINE float as_float(int z) { return only_if(z != NO_LOWEST && z != NO_HIGHEST, z); }

// A place in a raster of any scale, or beyond its edge.
struct Cell {
    int rows, columns, row, column;

    INLINE bool exists() const { return (u32)row < (u32)rows && (u32)column < (u32)columns; }
    INLINE i64 index(int layer = 0) const { return ((i64)layer * rows + row) * columns + column; }
    INLINE Cell moved(int north, int east) const { return {rows, columns, row + north, column + east}; }
    INLINE Cell coarser() const { return {rows / 2, columns / 2, row / 2, column / 2}; }
    INLINE Cell quarter(int number) const {
        return {2 * rows, 2 * columns, 2 * row + number / 2, 2 * column + number % 2};
    }

    // Beyond the edge, floats are NaN and everything else is zero.
    INLINE float of(const float* raster, int layer = 0) const {
        return exists() ? raster[index(layer)] : not_a_number();
    }
    template <class T> INLINE T of(const T* raster, int layer = 0) const {
        return exists() ? raster[index(layer)] : T(0);
    }
    template <class T> INLINE T* layer_of(T* stack, int layer) const { return stack + (i64)layer * rows * columns; }
};

INLINE Cell thread_cell(SHAPE) {
    u32 number = thread_id();
    return {rows, columns, (int)(number / columns), (int)(number % columns)};
}

// At most one point of a cell. Its x and y are from the cell's centre.
struct Sample {
    float x, y, z;
};

constexpr int SAMPLE_Z = 2;  // the layer

INLINE Sample sample_of(Cell cell, const float* samples) {
    return {cell.of(samples, 0), cell.of(samples, 1), cell.of(samples, SAMPLE_Z)};
}

struct Point {
    i64 number;
    int x, y, z;
    Cell cell;

    INLINE bool is_near() const { return x != NOT_NEAR; }

    // Its height above a plane, given by its z at the cell's centre and its slopes.
    INLINE float above(float level, float east, float north) const {
        return (float)z - level - (float)(x % CELL - CELL / 2) * east - (float)(y % CELL - CELL / 2) * north;
    }
};

// A spare thread's point is not near.
INLINE Point thread_point(POINTS) {
    i64 number = thread_id();
    if (number >= count) return {number, NOT_NEAR, 0, 0, {rows, columns, 0, 0}};
    int x = xyz[number], y = xyz[count + number];
    return {number, x, y, xyz[2 * count + number], {rows, columns, y / CELL, x / CELL}};
}

// Most points are not their cell's lowest, and a plain read shows that without an atomic operation.
template <class T> INLINE void lower_to(T* place, T value) {
    if (value < __ldcg(place)) atomicMin(place, value);
}

INLINE void raise_to(int* place, int value) {
    if (value > __ldcg(place)) atomicMax(place, value);
}

// Keys that sort by z, and then by a tie-breaker. A cell without a point has NO_KEY.
constexpr u64 NO_KEY = ~0ull;
INLINE u64 key_of(int z, u32 tie_breaker) { return (u64)(z - NO_HIGHEST) << 32 | tie_breaker; }
INLINE int z_of(u64 key) { return (int)(key >> 32) + NO_HIGHEST; }

// Points below the raster `start` are left out, if there is one.
extern "C" __global__ void find_sample_keys(POINTS, const int* start, u64* keys) {
    Point point = thread_point(rows, columns, count, xyz);
    if (!point.is_near() || (start && point.z < point.cell.of(start))) return;
    lower_to(keys + point.cell.index(), key_of(point.z, point.x % CELL << OFFSET_BITS | point.y % CELL));
}

extern "C" __global__ void unpack_samples(SHAPE, const u64* keys, float* samples) {
    Cell cell = thread_cell(rows, columns);
    if (!cell.exists()) return;
    u64 key = cell.of(keys);
    int offsets = key == NO_KEY ? 0 : (int)(u32)key;
    samples[cell.index(0)] = (offsets >> OFFSET_BITS) - CELL / 2;
    samples[cell.index(1)] = offsets % (1 << OFFSET_BITS) - CELL / 2;
    samples[cell.index(SAMPLE_Z)] = only_if(key != NO_KEY, z_of(key));
}

// Counts the points whose byte has any of the bits.
extern "C" __global__ void count_marked(POINTS, const u8* marks, int bits, int* counts) {
    Point point = thread_point(rows, columns, count, xyz);
    if (point.is_near() && marks[point.number] & bits) atomicAdd(counts + point.cell.index(), 1);
}
