// Encodes each extra byte of point formats 6 to 10 as a layer, one thread per chunk and byte.
//
// A warp takes 32 bytes of one chunk. Its lanes read the same row together, change context together
// and rebuild their models together, since all three depend only on the points' scanner channels.
//
// Context 0 serves every point but those where the channel changes. So its models are in shared memory,
// and the other three's are in global memory. A card has room for few such warps, so each must be quick:
// in a run of points with no change and no rebuild, all intervals are looked up before any is encoded.

#include "byte_models.cuh"
#include "encoder.cuh"
#include "item_contexts.cuh"

constexpr int RUN = WARP;  // points; a lane loads the channel of one

INLINE u32 channel_in(u32 tag) { return tag >> CHANNEL_SHIFT & (CHANNELS - 1); }

// Where a chunk's rows start, and its layers, which have equal room. One more entry says where the last chunk ends.
struct Start {
    i64 row, byte;
};

struct Layer {
    u32 size, first_value;
};

// `other_tables` has three tables a block.
extern "C" __global__ void __launch_bounds__(WARP)
encode(const u8* rows, int stride, int width, const u8* tags, const Start* starts, u32* other_tables, u8* room,
       Layer* layers) {
    __shared__ u32 shared_table[BYTE_TABLE_WORDS];
    const int lane = lane_id(), groups = (width + WARP - 1) / WARP, chunk = blockIdx.x / groups;
    const int own_byte = blockIdx.x % groups * WARP + lane, byte = min(own_byte, width - 1);
    const Start start = starts[chunk], end = starts[chunk + 1];
    const int count = end.row - start.row;
    rows += start.row * stride + byte;
    tags += start.row;
    Encoder encoder;
    encoder.start((u32*)(room + start.byte + (end.byte - start.byte) / width * byte), own_byte < width);

    const ByteModel<WARP> main_model = {shared_table + lane};
    auto other_model = [&](u32 context) {
        return ByteModel<WARP>{other_tables + (blockIdx.x * 3ll + context - 1) * BYTE_TABLE_WORDS + lane};
    };
    Schedule main_schedule, other_schedules[CHANNELS];
    ItemContexts contexts;
    contexts.start(channel_in(tags[0]));
    BytePredictors predictors = {(u32)rows[0] << 8 * contexts.context};
    main_model.start();
    if (contexts.context) other_model(contexts.context).start();
    u32 changed = 0;

    // The next run's bytes and channels are on their way while this one's are encoded.
    u32 next_values[RUN], next_channel;
    auto load = [&](int first) {
#pragma unroll
        for (int i = 0; i < RUN; i++) next_values[i] = rows[(i64)min(first + i, count - 1) * stride];
        next_channel = tags[min(first + lane, count - 1)];
    };
    load(1);
    for (int first = 1; first < count; first += RUN) {
        const u32 own_channel = channel_in(next_channel);
        const bool is_plain = !any_lane(own_channel != contexts.channel) && contexts.context == 0 &&
                              first + RUN <= count && main_schedule.left > RUN;
        if (is_plain) {
            Bounds bounds[RUN];
            u32 predicted = predictors.get(0);
#pragma unroll
            for (int i = 0; i < RUN; i++) {
                u32 symbol = (next_values[i] - predicted) & 255;
                predicted = next_values[i], changed |= symbol;
                bounds[i] = main_model.take_in_run(symbol);
            }
            predictors.set(0, predicted);
            main_schedule.left -= RUN;
            load(first + RUN);
#pragma unroll
            for (int i = 0; i < RUN; i++) encoder.interval(bounds[i].low, bounds[i].high);
            encoder.settle();
            continue;
        }

        const u32 odd = __ballot_sync(ALL_LANES, own_channel & 1), upper = __ballot_sync(ALL_LANES, own_channel & 2);
        u32 next_value = next_values[0];
        load(first + RUN);
#pragma unroll 1
        for (int i = 0; i < min(RUN, count - first); i++) {
            const u32 value = next_value;
            next_value = rows[(i64)min(first + i + 1, count - 1) * stride];
            contexts.advance((odd >> i & 1) + 2 * (upper >> i & 1));
            const u32 symbol = (value - predictors.get(contexts.read_slot)) & 255;
            predictors.set(contexts.write_slot, value);
            changed |= symbol;
            Bounds bounds;
            if (contexts.context == 0) {
                bounds = main_model.take(symbol);
                if (main_schedule.tick()) main_model.rebuild();
            } else {
                const ByteModel<WARP> model = other_model(contexts.context);
                if (contexts.is_new) model.start();
                bounds = model.take(symbol);
                if (other_schedules[contexts.context].tick()) model.rebuild();
            }
            encoder.interval(bounds.low, bounds.high);
        }
        encoder.settle();
    }
    const u32 size = encoder.finish();
    if (own_byte < width) layers[(i64)chunk * width + byte] = {changed ? size : 0, rows[0]};
}
