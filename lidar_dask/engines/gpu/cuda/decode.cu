// Decodes the extra bytes of LAZ point formats 6 to 10, one warp per chunk and byte.
//
// Their contexts follow the scanner channels, so the records' standard fields must be there already.

#define ENCODING 0
#include "item_contexts.cuh"
#include "models.cuh"
#include "record.cuh"

struct ByteLayer {
    i64 first_value;  // where it is in `data`, in the chunk's raw first record
    i64 start, size;  // in `data`; a size of 0 means that the byte never changes
    i64 row, count, byte;
};

extern "C" __global__ void __launch_bounds__(WARP)
decode(u8* data, const ByteLayer* layers, u8* arenas, int arena_units, u8* records, int record_length, u8* overran) {
    __shared__ u32 directory[STATES + CHANNELS];
    const ByteLayer layer = layers[blockIdx.x];
    const int lane = lane_id(), count = layer.count;
    Models models(directory, CHANNELS, arenas + (i64)blockIdx.x * arena_units * ARENA_UNIT, arena_units);
    Stream stream;
    stream.open(data + (layer.start & ~3ll), layer.start & 3, layer.size);
    records += layer.row * record_length;
    ItemContexts contexts;
    contexts.start(ModernRecord::channel_of(records));
    u32 own_value = data[layer.first_value];
    BytePredictors predictors = {own_value << 8 * contexts.context};

    for (int first = 0; first < count && !any_lane(stream.failed()); first += WARP) {
        const int run = min(WARP, count - first);
        u8* own = records + (i64)(first + min(lane, run - 1)) * record_length;
        const u32 own_channel = ModernRecord::channel_of(own);
#pragma unroll 1
        for (int point = first == 0; layer.size && point < run; point++) {
            contexts.advance(agreed_from(own_channel, point));
            const u32 value = models.byte(stream, contexts.context, predictors.get(contexts.read_slot), 0);
            predictors.set(contexts.write_slot, value);
            if (lane == point) own_value = value;
        }
        if (lane < run) own[layer.byte] = own_value;
    }
    if (lane == 0) overran[blockIdx.x] = stream.failed();
}
