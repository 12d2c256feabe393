// Moves plain point records into and out of other layouts. All of it is bound by memory, and brief.

#include "record.cuh"

// Coordinates and tags, one thread a record.
extern "C" __global__ void unpack_points(const u8* records, i64 count, int length, int format, const u8* tag_table,
                                         int* xyz, u8* tags, u32* class_bytes) {
    constexpr int FIRST_MODERN_FORMAT = 6;
    const i64 row = thread_id();
    if (row >= count) return;
    const PointArrays points = {tag_table, xyz, tags, class_bytes};
    if (format < FIRST_MODERN_FORMAT) LegacyRecord::load(records + row * length, format).store(points, row);
    else ModernRecord::load(records + row * length, format).store(points, row);
}

// Each record's bytes that `kept` lists, followed by its features. One warp a record.
extern "C" __global__ void pack_records(const u8* records, i64 count, int length, const int* kept, int kept_count,
                                        const u8* features, int feature_bytes, u8* packed) {
    const i64 row = thread_id() / WARP;
    if (row >= count) return;
    const int width = kept_count + feature_bytes;
    for (int byte = lane_id(); byte < width; byte += WARP)
        packed[row * width + byte] = byte < kept_count ? records[row * length + kept[byte]] : features[row * feature_bytes + byte - kept_count];
}

// A field of a row, and the column that it becomes.
struct Field {
    const u8* first;
    i64 stride, size;
    i64 shift, mask;       // of a field within one byte
    double scale, offset;  // with a scale, a 32-bit integer becomes a double
    u8* column;
};

// One thread a row.
extern "C" __global__ void split_fields(const Field* fields, int field_count, i64 count) {
    const i64 row = thread_id();
    if (row >= count) return;
    for (int number = 0; number < field_count; number++) {
        const Field field = fields[number];
        const u8* at = field.first + row * field.stride;
        if (field.scale != 0) ((double*)field.column)[row] = (int)load_bytes<4>(at) * field.scale + field.offset;
        else if (field.size == 1) field.column[row] = (*at & field.mask) >> field.shift;
        else if (field.size == 2) ((u16*)field.column)[row] = load_bytes<2>(at);
        else if (field.size == 4) ((u32*)field.column)[row] = load_bytes<4>(at);
        else ((u64*)field.column)[row] = load_bytes<8>(at);
    }
}

// Puts runs of bytes end to end, one block a run. `offsets` says where each goes, and where the last ends.
extern "C" __global__ void join_runs(const u8* const* runs, const i64* offsets, u8* joined) {
    const u8* run = runs[blockIdx.x];
    const i64 start = offsets[blockIdx.x], size = offsets[blockIdx.x + 1] - start;
#pragma unroll 8
    for (i64 at = threadIdx.x; at < size; at += blockDim.x) joined[start + at] = run[at];
}
