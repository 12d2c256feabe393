// How LAZ predicts coordinates, GPS times and colours, which is the same in every point format.
// State that the format keeps for each of a few contexts is in registers, one context a lane.

#include "models.cuh"
#include "record.cuh"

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

struct Coordinates {
    static constexpr int M_X = 0, M_Y = M_X + LONG_CORRECTORS + 2, M_Z = M_Y + LONG_CORRECTORS + 22;
    static constexpr int MODELS = M_Z + LONG_CORRECTORS + 20;
    static constexpr int Y_LANES = 16;  // X's medians are in the lanes from 0, Y's in those from here

    Median median;
    u32 height = 0;  // the last Z at this lane's distance between return number and number of returns

    // Moves `last` to the next point, and returns the context of its Z.
    INLINE int code_xy(Models& models, Stream& stream, int first, int slot, bool single, Position& last, const Position& wanted) {
        u32 dx = from_lane(median.middle, slot), dy = from_lane(median.middle, Y_LANES + slot);
        dx = models.integer<32>(stream, X_INTEGER, first + M_X, single, dx, wanted.x - last.x);
        const u32 x_bits = models.last_bits;
        dy = models.integer<32>(stream, Y_INTEGER, first + M_Y, single + min(x_bits & ~1u, 20u), dy, wanted.y - last.y);
        last.x += dx, last.y += dy;
        if (lane_id() % Y_LANES == slot) median.add(lane_id() < Y_LANES ? dx : dy);
        return single + min((x_bits + models.last_bits) / 2 & ~1u, 18u);
    }

    INLINE u32 code_z(Models& models, Stream& stream, int first, int context, int number, int returns, u32 wanted) {
        const int level = min(abs(returns - number), 7);
        const u32 z = models.integer<32>(stream, Z_INTEGER, first + M_Z, context, from_lane(height, level), wanted);
        if (lane_id() == level) height = z;
        return z;
    }
};

// GPS times, whose bits are taken as integers. The format follows four sequences of them, each with a usual
// step. A time is a multiple of that step and a correction, or a jump: to another sequence, or to a new one.
// With REPEATS there is also a symbol for the same time again.
template <bool REPEATS> struct Clock {
    static constexpr int M_FIRST_STEP = 0, M_MULTIPLE = 1, M_GAP = 2, MODELS = M_GAP + LONG_CORRECTORS + 9;
    static constexpr int SEQUENCES = 4, MOST = 500, LEAST = -10, MULTIPLES = MOST - LEAST + 1;
    static constexpr int FIRST_STEP_CONTEXT = 0, NEW_SEQUENCE_CONTEXT = 8, MISSES_ALLOWED = 3;

    struct Sequence {
        u64 time;
        int step;
        u32 misses;
    };
    Sequence now, parked;  // the first lanes each park a sequence
    u32 current, newest;

    INLINE void start(u64 time) { now = {time, 0, 0}, parked = {0, 0, 0}, current = newest = 0; }
    INLINE void agree() { now.step = warp_max(now.step); }
    INLINE static bool is_near(u64 time, u64 other) { return (i64)(time - other) == (int)(time - other); }

    INLINE void switch_to(u32 sequence) {
        if (lane_id() == current) parked = now;
        current = sequence % SEQUENCES;
        now = {from_lane(parked.time, current), (int)agreed_from(parked.step, current), from_lane(parked.misses, current)};
    }

    // Without a step, the symbols are a repeat, a first step and the jumps. With one: the multiples, a repeat
    // and the jumps. Jump 0 is to a new sequence.
    INLINE u32 repeat_symbol() const { return now.step ? MULTIPLES : 0; }
    INLINE u32 first_jump() const { return (now.step ? MULTIPLES : 1) + REPEATS; }

    INLINE u32 symbol_for(u64 time) const {
        const u32 near = __ballot_sync(ALL_LANES, lane_id() < SEQUENCES && is_near(time, parked.time));
        if (REPEATS && time == now.time) return repeat_symbol();
        if (!is_near(time, now.time)) return first_jump() + __ffs((near | near << SEQUENCES) >> (current + 1) & 7);
        if (!now.step) return REPEATS;
        float ratio = min(max((float)(int)(time - now.time) / (float)now.step, (float)LEAST), (float)MOST);
        int multiple = ratio >= 0 ? ratio + 0.5f : ratio - 0.5f;
        return multiple >= 0 ? multiple : MOST - multiple;
    }

    INLINE static int context_of(int multiple) {
        if (multiple <= 0) return multiple == 0 ? 7 : multiple > LEAST ? 5 : 6;
        return multiple == 1 ? 1 : multiple < 10 ? 2 : multiple < MOST ? 3 : 4;
    }

    INLINE void code_gap(Models& models, Stream& stream, int first, int symbol, u64 wanted) {
        const int multiple = symbol <= MOST ? symbol : MOST - symbol;
        const int context = now.step ? context_of(multiple) : FIRST_STEP_CONTEXT;
        const int gap = models.integer<32>(stream, TIME_INTEGER, first + M_GAP, context, (u32)multiple * now.step, wanted - now.time);
        now.time += gap;
        const bool missed = multiple == 0 || multiple == MOST || multiple == LEAST;
        if (!now.step || (missed && ++now.misses > MISSES_ALLOWED)) now.step = gap, now.misses = 0;
        if (multiple == 1) now.misses = 0;
        agree();
    }

    INLINE void code_new_sequence(Models& models, Stream& stream, int first, u64 wanted) {
        u64 high = models.integer<32>(stream, TIME_INTEGER, first + M_GAP, NEW_SEQUENCE_CONTEXT, now.time >> 32, wanted >> 32);
        u32 low = raw_bits(stream, 32, ENCODING ? warp_max((u32)wanted) : 0);
        switch_to(++newest);
        now = {high << 32 | low, 0, 0};
    }

    INLINE u64 code(Models& models, Stream& stream, int first, u64 wanted) {
#pragma unroll 1
        for (bool switched = false;; switched = true) {
            const u32 jumps = first_jump();
            const u32 symbol = models.symbol(stream, first + (now.step ? M_MULTIPLE : M_FIRST_STEP), jumps + SEQUENCES,
                                             ENCODING ? symbol_for(wanted) : 0);
            if (symbol > jumps && !switched) {
                switch_to(current + symbol - jumps);
                continue;
            }
            if (symbol > jumps) stream.fail();  // no encoder switches twice, and damage could do so for ever
            else if (symbol == jumps) code_new_sequence(models, stream, first, wanted);
            else if (!REPEATS || symbol != repeat_symbol()) code_gap(models, stream, first, symbol, wanted);
            return now.time;
        }
    }
};

// A colour is a symbol that says which bytes changed, and then those bytes. Red's change predicts green's,
// and the mean of the two predicts blue's.
constexpr int COLOUR_MODELS = 7, INFRARED_MODELS = 3;
constexpr u64 RGB_BITS = (1ull << 48) - 1;

INLINE int byte_of(u64 bytes, int number) { return bytes >> 8 * number & 255; }

template <int BYTES> INLINE u32 changed_bytes(u64 last, u64 wanted) {
    u32 changes = 0;
#pragma unroll
    for (int i = 0; i < BYTES; i++) changes |= (byte_of(last, i) != byte_of(wanted, i)) << i;
    return changes;
}

// Byte `number` of `wanted` if it is among the `changes`, and else that of `last`.
INLINE int code_colour_byte(Models& models, Stream& stream, int first, u32 changes, int number, int drift, u64 last, u64 wanted) {
    if (!(changes >> number & 1)) return byte_of(last, number);
    return models.byte(stream, first + 1 + number, min(max(byte_of(last, number) + drift, 0), 255), byte_of(wanted, number));
}

// The two bytes of red or of infrared, which nothing else predicts.
INLINE u64 code_lone_band(Models& models, Stream& stream, int first, u32 changes, u64 last, u64 wanted) {
    u64 band = 0;
#pragma unroll 1
    for (int half = 0; half < 2; half++) band |= code_colour_byte(models, stream, first, changes, half, 0, last, wanted) << 8 * half;
    return band;
}

INLINE u64 code_colour(Models& models, Stream& stream, int first, u64 last, u64 wanted) {
    constexpr u32 NOT_GREY = 64;
    constexpr u64 EVERY_BAND = 0x000100010001;
    const bool is_grey = (wanted & RGB_BITS) == (wanted & 0xFFFF) * EVERY_BAND;
    const u32 changes = models.symbol(stream, first, 128, changed_bytes<6>(last, wanted) | (is_grey ? 0 : NOT_GREY));
    u64 colour = code_lone_band(models, stream, first, changes, last, wanted);
    if (!(changes & NOT_GREY)) return colour * EVERY_BAND;
#pragma unroll 1
    for (int half = 0; half < 2; half++) {
        const int red_drift = byte_of(colour, half) - byte_of(last, half);
        const int green = code_colour_byte(models, stream, first, changes, 2 + half, red_drift, last, wanted);
        const int mean_drift = (red_drift + green - byte_of(last, 2 + half)) / 2;
        const int blue = code_colour_byte(models, stream, first, changes, 4 + half, mean_drift, last, wanted);
        colour |= ((u64)green << 16 | (u64)blue << 32) << 8 * half;
    }
    return colour;
}

INLINE u64 code_infrared(Models& models, Stream& stream, int first, u64 last, u64 wanted) {
    return code_lone_band(models, stream, first, models.symbol(stream, first, 4, changed_bytes<2>(last, wanted)), last, wanted);
}
