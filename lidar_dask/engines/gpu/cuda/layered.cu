// Encodes or decodes the standard fields of LAZ point formats 6 to 10, one warp a chunk.
//
// Each field is a layer with a stream of its own, and every scanner channel has its own models and last
// point. With WHOLE, all are coded but the wave packet. Without it, a decoder takes only the four layers that
// the search's points need, and an encoder makes only that of the classes. decode.cu and encode.cu do the extra bytes.

#include "chunk.cuh"
#include "item_contexts.cuh"

enum Layer { XY, Z, CLASS, FLAGS, INTENSITY, ANGLE, USER, SOURCE, TIME, COLOUR, INFRARED };
constexpr int LAYERS = WHOLE ? INFRARED + 1 : FLAGS + 1;

// The symbol that opens each point. Its two lowest bits say how the return number moves.
enum Change { NUMBER_UP = 1, NUMBER_DOWN = 2, NUMBER_JUMPS = 3, NEW_RETURNS = 4, NEW_ANGLE = 8, NEW_TIME = 16, NEW_SOURCE = 32, NEW_CHANNEL = 64 };

// Where each kind of model starts among those of one channel.
constexpr int M_CHANGES = 0, M_CHANNEL = 8, M_RETURNS = 9, M_NUMBER = 25, M_NUMBER_STEP = 41, M_XYZ = 42;
constexpr int M_CLASS = M_XYZ + Coordinates::MODELS, M_FLAGS = M_CLASS + 64, M_INTENSITY = M_FLAGS + 64;
constexpr int M_ANGLE = M_INTENSITY + SHORT_CORRECTORS + 4, M_USER = M_ANGLE + SHORT_CORRECTORS + 2;
constexpr int M_SOURCE = M_USER + 64, M_TIME = M_SOURCE + SHORT_CORRECTORS + 1;
constexpr int M_COLOUR = M_TIME + Clock<false>::MODELS, M_INFRARED = M_COLOUR + COLOUR_MODELS;
constexpr int MODELS = WHOLE ? M_INFRARED + INFRARED_MODELS : M_INTENSITY;

// The format's median context for each number of returns; hex digit r from the right is for return r.
__constant__ u64 RETURN_CONTEXTS[16] = {
    0x5555555443543210, 0x3333333333333101, 0x3333344444444212, 0x4444444444445433,
    0x4444444444454434, 0x4444444444544435, 0x4444444445444433, 0x4444444454444434,
    0x4444444544444434, 0x4444445444444435, 0x4444454444444435, 0x4445544444444335,
    0x4455544444444335, 0x4555444444444335, 0x5554444444444335, 0x5544444444444335,
};

// What a channel remembers of the first four layers...
struct CoreState {
    ModernRecord::Core last;
    bool time_changed;
    Coordinates coordinates;

    INLINE void start() {
        time_changed = false;
        coordinates = Coordinates();
        coordinates.height = last.position.z;
    }

    // See agreed_from.
    INLINE void agree() {
        last.returns = warp_max(last.returns), last.number = warp_max(last.number);
        last.classification = warp_max(last.classification), last.flags = warp_max(last.flags);
        time_changed = any_lane(time_changed);
    }
};

// ...and of the next five.
struct DetailState {
    ModernRecord::Details last;
    u32 intensity;  // the last one in this lane's context
    Clock<false> clock;

    INLINE void start() { intensity = last.intensity, clock.start(last.time); }
    INLINE void agree() { last.user = warp_max(last.user), clock.agree(); }
};

struct RestingChannel {
    CoreState core;
    DetailState details;
    BitModel smallest;
};

// LASzip compares times as floats, so a NaN is always new. Unlike it, we also keep the sign of a zero.
INLINE bool is_new_time(u64 last, u64 time) { return time != last || time << 1 > 0x7FFull << 53; }

struct LayeredCoder {
    Models models;
    RestingChannel* resting;
    Stream streams[LAYERS];
    u32 present = 0, changed = 1 << XY | 1 << Z;  // a bit for each layer
    u32 channel, channels_seen;
    CoreState core;
    DetailState details;
    ItemContexts colour_contexts;
    u64 colour_slot;  // the predictor in this lane's slot

    INLINE bool has(Layer layer) const { return present >> layer & 1; }
    INLINE int first_model() const { return channel * MODELS; }
    INLINE void note(Layer layer, bool differs) { changed |= (ENCODING && differs) << layer; }

    INLINE void start(u8* data, const Chunk& chunk, const ModernRecord& first, int format) {
#pragma unroll
        for (int layer = 0; layer < LAYERS; layer++) {
            chunk.open<LAYERS>(streams[layer], data, layer);
            present |= (chunk.size[layer] != 0) << layer;
        }
        if (ENCODING) present = (1 << (COLOUR + first.has_colour(format) + first.has_infrared(format))) - 1;
        channel = first.channel, channels_seen = 1 << channel;
        core.last = first.core, core.start();
        details.last = first.details, details.start();
        colour_contexts.start(channel), colour_slot = first.colour;
    }

    // A channel's first point follows on from the point before it.
    INLINE void switch_to(u32 next) {
        resting[channel].core = core, resting[channel].smallest = models.smallest;
        if (WHOLE) resting[channel].details = details;
        channel = next;
        if (channels_seen >> channel & 1) {
            core = resting[channel].core, core.agree(), models.smallest = resting[channel].smallest;
            if (WHOLE) details = resting[channel].details, details.agree();
        } else {
            core.start(), details.start(), models.smallest = BitModel();
        }
        channels_seen |= 1 << channel;
    }

    INLINE u32 changes_to(const ModernRecord& point) const {
        ModernRecord::Core last = core.last;
        ModernRecord::Details before = details.last;
        if (point.channel != channel && channels_seen >> point.channel & 1)
            last = resting[point.channel].core.last, before = resting[point.channel].details.last;
        const u32 rise = (point.core.number - last.number) % 16;
        return ((rise == 0 ? 0 : rise == 1 ? NUMBER_UP : rise == 15 ? NUMBER_DOWN : NUMBER_JUMPS) |
                        (point.core.returns != last.returns) * NEW_RETURNS | (point.details.angle != before.angle) * NEW_ANGLE |
                        is_new_time(before.time, point.details.time) * NEW_TIME |
                        (point.details.source != before.source) * NEW_SOURCE | (u32)(point.channel != channel) * NEW_CHANNEL);
    }

    // The channel and the returns. Returns the changes.
    INLINE u32 code_opening(const ModernRecord& wanted) {
        ModernRecord::Core& last = core.last;
        Stream& stream = streams[XY];
        const u32 context = (last.number == 1) + 2 * (last.number >= last.returns) + 4 * core.time_changed;
        const u32 changes = models.symbol(stream, first_model() + M_CHANGES + context, 128, ENCODING ? changes_to(wanted) : 0);
        if (changes & NEW_CHANNEL) {
            const u32 skipped = models.symbol(stream, first_model() + M_CHANNEL, 3, (wanted.channel - channel - 1) % CHANNELS);
            switch_to((channel + 1 + skipped) % CHANNELS);
        }
        core.time_changed = changes & NEW_TIME;
        if (changes & NEW_RETURNS) last.returns = models.symbol(stream, first_model() + M_RETURNS + last.returns, 16, wanted.core.returns);
        if ((changes & NUMBER_JUMPS) == NUMBER_JUMPS) {
            // Within a pulse it counts on from the last number, which it is not next to.
            const u32 from = core.time_changed ? 0 : last.number + 2;
            const int model = first_model() + (core.time_changed ? M_NUMBER + last.number : M_NUMBER_STEP);
            last.number = (from + models.symbol(stream, model, core.time_changed ? 16 : 13, (wanted.core.number - from) % 16)) % 16;
        } else {
            last.number = (last.number + (changes & NUMBER_UP) - (changes & NUMBER_DOWN) / NUMBER_DOWN) % 16;
        }
        return changes;
    }

    INLINE void code_class(u32 wanted) {
        ModernRecord::Core& last = core.last;
        const int context = 2 * (last.classification & 31) + (last.number == 1 && last.returns <= 1);
        note(CLASS, wanted != last.classification);
        last.classification = models.symbol(streams[CLASS], first_model() + M_CLASS + context, BYTE_SYMBOLS, wanted);
    }

    INLINE void code_core(const ModernRecord::Core& wanted) {
        ModernRecord::Core& last = core.last;
        const int first = first_model();
        const int slot = 2 * (RETURN_CONTEXTS[last.returns] >> 4 * last.number & 15) + core.time_changed;
        const int z_context = core.coordinates.code_xy(models, streams[XY], first + M_XYZ, slot, last.returns == 1, last.position, wanted.position);
        if (has(Z))
            last.position.z = core.coordinates.code_z(models, streams[Z], first + M_XYZ, z_context, last.number, last.returns, wanted.position.z);
        if (has(CLASS)) code_class(wanted.classification);
        if (has(FLAGS)) {
            note(FLAGS, wanted.flags != last.flags);
            last.flags = models.symbol(streams[FLAGS], first + M_FLAGS + last.flags, 64, wanted.flags);
        }
    }

#if WHOLE
    INLINE void code_details(u32 changes, const ModernRecord::Details& wanted) {
        ModernRecord::Details& last = details.last;
        const int first = first_model();
        note(INTENSITY, wanted.intensity != last.intensity), note(USER, wanted.user != last.user);
        note(ANGLE, changes & NEW_ANGLE), note(SOURCE, changes & NEW_SOURCE), note(TIME, changes & NEW_TIME);
        if (has(INTENSITY)) {
            const int context = 2 * (core.last.number == 1) + (core.last.number >= core.last.returns);
            const int slot = 2 * context + core.time_changed;
            last.intensity = models.integer<16>(streams[INTENSITY], INTENSITY_INTEGER, first + M_INTENSITY, context,
                                                from_lane(details.intensity, slot), wanted.intensity);
            if (lane_id() == slot) details.intensity = last.intensity;
        }
        if (has(ANGLE) && changes & NEW_ANGLE)
            last.angle = models.integer<16>(streams[ANGLE], ANGLE_INTEGER, first + M_ANGLE, core.time_changed, last.angle, wanted.angle);
        if (has(USER)) last.user = models.symbol(streams[USER], first + M_USER + last.user / 4, BYTE_SYMBOLS, wanted.user);
        if (has(SOURCE) && changes & NEW_SOURCE)
            last.source = models.integer<16>(streams[SOURCE], SOURCE_INTEGER, first + M_SOURCE, 0, last.source, wanted.source);
        if (has(TIME) && changes & NEW_TIME) last.time = details.clock.code(models, streams[TIME], first + M_TIME, wanted.time);
    }

    INLINE u64 code_colours(u64 wanted) {
        colour_contexts.advance(channel);
        const int first = colour_contexts.context * MODELS;
        const u64 last = from_lane(colour_slot, colour_contexts.read_slot);
        u64 colour = last & RGB_BITS, infrared = last >> 48;
        note(COLOUR, (wanted & RGB_BITS) != colour), note(INFRARED, wanted >> 48 != infrared);
        if (has(COLOUR)) colour = code_colour(models, streams[COLOUR], first + M_COLOUR, colour, wanted);
        if (has(INFRARED)) infrared = code_infrared(models, streams[INFRARED], first + M_INFRARED, infrared, wanted >> 48);
        colour |= infrared << 48;
        if (lane_id() == colour_contexts.write_slot) colour_slot = colour;
        return colour;
    }
#endif

    INLINE ModernRecord code(const ModernRecord& wanted, i64) {
        if (ENCODING && !WHOLE) {
            if (any_lane(wanted.channel != channel)) switch_to(warp_max(wanted.channel));
            core.last.number = wanted.core.number, core.last.returns = wanted.core.returns;
            code_class(wanted.core.classification);
            return wanted;
        }
        const u32 changes = code_opening(wanted);
        code_core(wanted.core);
        ModernRecord found = {core.last, channel};
#if WHOLE
        code_details(changes, wanted.details);
        found.details = details.last, found.colour = code_colours(wanted.colour);
#endif
        return found;
    }

    INLINE bool failed() const {
        bool any = false;
#pragma unroll
        for (const Stream& stream : streams) any |= stream.failed();
        return any;
    }

    INLINE void finish(Chunk& chunk) {
#pragma unroll
        for (int layer = 0; layer < LAYERS; layer++)
            if (!ENCODING || changed >> layer & 1) chunk.size[layer] = streams[layer].finish();
    }
};

extern "C" __global__ void __launch_bounds__(WARP)
code_chunks(u8* data, Chunk* chunks, u8* arenas, int arena_units, u8* record_bytes, int record_length, int format,
            const u8* tag_table, int* xyz, u8* tags, u32* class_bytes) {
    __shared__ u32 directory[STATES + CHANNELS * MODELS];
    Chunk& chunk = chunks[blockIdx.x];
    const RecordArray records = {record_bytes, record_length, format};
    const ModernRecord first = ENCODING ? records.load<ModernRecord>(chunk.row) : ModernRecord::load(data + chunk.offset, format);
    RestingChannel resting[CHANNELS];
    LayeredCoder coder = {Models(directory, CHANNELS * MODELS, arenas + (i64)blockIdx.x * arena_units * ARENA_UNIT, arena_units), resting};
    coder.start(data, chunk, first, format);
    code_points<WHOLE>(coder, first, chunk, records, {tag_table, xyz, tags, class_bytes});
}
