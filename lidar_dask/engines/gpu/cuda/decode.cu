// Decodes the XY, Z, class and flag layers of LAZ point formats 6 to 10, one warp a chunk.
//
// A chunk is serial, so the time is latency. The lanes share the search for each symbol, and hold the
// small per-context state (medians, last heights, bit models) in registers, one context a lane.
// The host has checked that every layer lies inside `data`.

#include "decoder.cuh"

enum Status { DECODED = 0, OVERRAN = 1, ARENA_FULL = 2 };
enum Layer { XY = 0, Z = 1, CLASS = 2, FLAGS = 3, LAYERS = 4 };

struct Chunk {
    i64 first_point;  // where its raw first record is
    i64 row, count;
    i64 start[LAYERS], size[LAYERS];  // a size of 0: unchanging, or not wanted
};

// Where each kind of model starts among those of one scanner channel.
constexpr int CORRECTORS = 32;
constexpr int M_CHANGES = 0, M_CHANNEL = 8, M_RETURNS = 9, M_RETURN = 25, M_RETURN_STEP = 41;
constexpr int M_X = 42, M_Y = M_X + CORRECTORS + 2, M_Z = M_Y + CORRECTORS + 22;
constexpr int M_CLASS = M_Z + CORRECTORS + 20, M_FLAGS = M_CLASS + 64, MODELS = M_FLAGS + 64;
constexpr int CHANNELS = 4;
constexpr int Y_LANES = 16;  // X's twelve medians are in the lanes from 0, Y's in those from here
constexpr int WITHHELD_FLAG = 4;

// The format's median context for each number of returns; hex digit r from the right is for return r.
__constant__ u64 RETURN_CONTEXTS[16] = {
    0x5555555443543210, 0x3333333333333101, 0x3333344444444212, 0x4444444444445433,
    0x4444444444454434, 0x4444444444544435, 0x4444444445444433, 0x4444444454444434,
    0x4444444544444434, 0x4444445444444435, 0x4444454444444435, 0x4445544444444335,
    0x4455544444444335, 0x4555444444444335, 0x5554444444444335, 0x5544444444444335,
};

// The format's running median: five sorted values, from which the top or the bottom one drops out.
struct Median {
    int a = 0, b = 0, middle = 0, d = 0, e = 0;
    bool drop_top = true;

    INLINE void add(int value) {
        int p = drop_top ? a : b, q = drop_top ? b : middle, r = drop_top ? middle : d, s = drop_top ? d : e;
        drop_top = drop_top ? value < middle : value <= middle;
        a = min(p, value), b = max(p, min(q, value)), middle = max(q, min(r, value));
        d = max(r, min(s, value)), e = max(s, value);
    }
};

struct Record {
    u32 x, y, z, returns, number, classification, flags;
};

struct Channel {
    Record last;
    bool time_changed = false;
    Median median;
    u32 height;  // the last Z at this lane's distance between return number and number of returns
    BitModel smallest;

    INLINE void start(const Record& record) {
        *this = Channel();
        last = record;
        height = record.z;
    }

    // All lanes agree on what steers the decoder. Telling the compiler so spares it every test for divergence.
    INLINE void resume(const Channel& resting) {
        *this = resting;
        last.returns = warp_max(last.returns), last.number = warp_max(last.number);
        last.classification = warp_max(last.classification), last.flags = warp_max(last.flags);
        time_changed = any_lane(time_changed);
    }
};

// A correction is its bit length, then its top eight bits by a model and the rest raw.
INLINE u32 correction(Models& models, Stream& stream, BitModel& smallest, int axis, int base, int context, u32& bits) {
    bits = models.decode<2>(stream, base + CORRECTORS + context, 33);
    if (bits == 0) return smallest.decode(stream, axis);
    if (bits == 32) return 0x80000000u;
    u32 value = bits <= 6 ? models.decode<2>(stream, base + bits, 1 << bits)
                          : models.decode<8>(stream, base + bits, 1 << min(bits, 8u));
    if (bits > 8) value = value << (bits - 8) | stream.raw_bits(bits - 8);
    return value >> (bits - 1) ? value + 1 : value - ((1u << bits) - 1);
}

INLINE u32 little_endian(const u8* bytes) { return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (u32)bytes[3] << 24; }

extern "C" __global__ void __launch_bounds__(WARP)
decode(const u8* data, const Chunk* chunks, u32* arenas, int arena_units, const u8* class_tags, int ignore_withheld,
       int* xyz, u8* tags, int* statuses) {
    __shared__ u32 states[CHANNELS * MODELS];
    __shared__ u16 intervals[CHANNELS * MODELS];
    const int lane = lane_id();
    for (int model = lane; model < CHANNELS * MODELS; model += WARP) states[model] = 0;
    __syncwarp();
    Models models = {states, intervals, arenas + (i64)blockIdx.x * arena_units * Models::UNIT, arena_units, 0};
    const Chunk& chunk = chunks[blockIdx.x];
    Stream xy(data, chunk.start[XY], chunk.size[XY]), zs(data, chunk.start[Z], chunk.size[Z]);
    Stream classes(data, chunk.start[CLASS], chunk.size[CLASS]), flags(data, chunk.start[FLAGS], chunk.size[FLAGS]);
    const bool has_z = chunk.size[Z], has_classes = chunk.size[CLASS], has_flags = chunk.size[FLAGS];
    const int count = chunk.count;

    const u8* raw = data + chunk.first_point;
    u32 channel = raw[15] >> 4 & 3, channels_seen = 1 << channel;
    Channel now, resting[CHANNELS];
    now.start({little_endian(raw), little_endian(raw + 4), little_endian(raw + 8), (u32)raw[14] >> 4, raw[14] & 15u,
               raw[16], (raw[15] & 15u) | (raw[15] >> 6) << 4});
    Record& last = now.last;
    u32 kept_x, kept_y, kept_z, kept_rest;  // each lane keeps one point in 32, and they are stored together

    for (int point = 0;;) {
        if (point % WARP == lane)
            kept_x = last.x, kept_y = last.y, kept_z = last.z, kept_rest = last.classification | last.flags << 8 | channel << 16;
        if (++point % WARP == 0 || point == count) {
            if (lane <= (point - 1) % WARP) {
                i64 row = chunk.row + (point - 1) / WARP * WARP + lane;
                xyz[3 * row] = kept_x, xyz[3 * row + 1] = kept_y, xyz[3 * row + 2] = kept_z;
                bool withheld = ignore_withheld && (kept_rest >> 8 & WITHHELD_FLAG);
                tags[row] = (withheld ? IGNORED : class_tags[kept_rest & 255]) | kept_rest >> 16 << CHANNEL_SHIFT;
            }
            if (point == count || models.overflowed() || xy.overran()) break;
        }

        int base = channel * MODELS;
        u32 context = (last.number == 1) + 2 * (last.number >= last.returns) + 4 * now.time_changed;
        u32 changes = models.decode<4>(xy, base + M_CHANGES + context, 128);
        if (changes & 64) {
            resting[channel] = now;
            channel = (channel + 1 + models.decode<1>(xy, base + M_CHANNEL, 3)) % CHANNELS;
            if (channels_seen >> channel & 1) now.resume(resting[channel]);
            else now.start(Record(last));
            channels_seen |= 1 << channel;
            base = channel * MODELS;
        }
        now.time_changed = changes & 16;
        if (changes & 4) last.returns = models.decode<1>(xy, base + M_RETURNS + last.returns, 16);
        if ((changes & 3) == 3) {
            u32 symbol = models.decode<1>(xy, base + (now.time_changed ? M_RETURN + last.number : M_RETURN_STEP),
                                          now.time_changed ? 16 : 13);
            last.number = now.time_changed ? symbol : (last.number + symbol + 2) % 16;
        } else {
            last.number = (last.number + (changes & 1) - (changes >> 1 & 1)) % 16;
        }

        int single = last.returns == 1;
        int slot = 2 * (RETURN_CONTEXTS[last.returns] >> 4 * last.number & 15) + now.time_changed;
        u32 dx = from_lane(now.median.middle, slot), dy = from_lane(now.median.middle, Y_LANES + slot), x_bits, y_bits;
        dx += correction(models, xy, now.smallest, 0, base + M_X, single, x_bits);
        dy += correction(models, xy, now.smallest, 1, base + M_Y, single + min(x_bits & ~1u, 20u), y_bits);
        last.x += dx, last.y += dy;
        if (lane % Y_LANES == slot) now.median.add(lane < Y_LANES ? dx : dy);

        if (has_z) {
            int level = min(abs((int)last.returns - (int)last.number), 7);
            u32 bits, z_context = single + min((x_bits + y_bits) / 2 & ~1u, 18u);
            last.z = from_lane(now.height, level);
            last.z += correction(models, zs, now.smallest, 2, base + M_Z, z_context, bits);
            if (lane == level) now.height = last.z;
        }
        if (has_classes) {
            int only = last.number == 1 && last.returns <= 1;
            last.classification = models.decode<8>(classes, base + M_CLASS + 2 * (last.classification & 31) + only, 256);
        }
        if (has_flags) last.flags = models.decode<2>(flags, base + M_FLAGS + last.flags, 64);
    }

    bool overran = xy.overran() || zs.overran() || classes.overran() || flags.overran();
    if (lane == 0) statuses[blockIdx.x] = models.overflowed() ? ARENA_FULL : overran ? OVERRAN : DECODED;
}
