// The adaptive models of one chunk, for a warp that encodes it (with ENCODING) or decodes it.
//
// The format is written once for both directions. Each step is given the value `wanted`, which an encoder
// writes and a decoder ignores, and returns the value that is in the stream. The compiler drops from a
// decoder all that only leads to `wanted`.

#include "decoder.cuh"
#include "warp_encoder.cuh"

#if ENCODING
typedef WarpEncoder Stream;
#else
typedef Decoder Stream;
#endif

// One lane's value, in a way that tells the compiler that all lanes now agree. That spares the code which
// the value steers every test for divergence. warp_max does the same for a value that all lanes have.
INLINE u32 agreed_from(u32 value, int lane) { return warp_max(lane_id() == lane ? value : 0); }

INLINE u32 raw_bits(Stream& stream, int bits, u32 wanted) {
    constexpr int MOST_AT_ONCE = 19;
    if (bits <= MOST_AT_ONCE) return stream.few_raw_bits(bits, wanted);
    u32 low = stream.few_raw_bits(16, wanted & 0xFFFF);
    return stream.few_raw_bits(bits - 16, wanted >> 16) << 16 | low;
}

// Each lane keeps one two-symbol model in registers.
struct BitModel {
    u32 zeros = 1, total = 2, zero_share = 1 << (BIT_FREQUENCY_BITS - 1), interval = 4, left = 4;

    INLINE u32 code(Stream& stream, int owner, u32 wanted) {
        u32 bit = stream.bit(agreed_from(zero_share, owner), wanted);
        if (lane_id() == owner) {
            zeros += !bit;
            if (--left == 0) rebuild();
        }
        return bit;
    }

    INLINE void rebuild() {
        total += interval;
        if (total > 1 << BIT_FREQUENCY_BITS) {
            total = (total + 1) / 2;
            zeros = (zeros + 1) / 2;
            total += zeros == total;
        }
        zero_share = zeros * frequency_scale(total) >> (31 - BIT_FREQUENCY_BITS);
        left = interval = min(5 * interval / 4, 64u);
    }
};

// In the arena, a model is its table and then its counts and its interval. Each part fills whole cache
// lines, so that counting a symbol never evicts a table.
constexpr u32 ARENA_UNIT = 128;
INLINE u32 table_units(u32 symbols) { return (2 * symbols + ARENA_UNIT - 1) / ARENA_UNIT; }
INLINE u32 model_units(u32 symbols) { return table_units(symbols) + (4 * symbols + 4 + ARENA_UNIT - 1) / ARENA_UNIT; }

// In shared memory: two words about the arena, then each model's state. That is its place in the
// arena << 16 | IN_USE | the symbols left until it is rebuilt.
constexpr int UNITS_USED = 0, OVERFLOWED = 1, STATES = 2;
constexpr u32 IN_USE = 1 << 15, SYMBOLS_LEFT = IN_USE - 1;

// Rebuilds a model's table from its counts, and returns its new state. Few of the models that the format
// defines are ever used, so each gets its place on first use. A full arena is emptied, which gives
// wrong values but sound tables; the chunk is then coded again in a larger one.
__device__ __noinline__ u32 refresh_model(u32* directory, int models, u8* arena, u32 capacity, u32 state, u32 symbols) {
    const u32 lane = lane_id();
    const bool is_new = !(state & IN_USE);
    u32 place = is_new ? directory[UNITS_USED] : state >> 16;
    __syncwarp();
    if (is_new && place + model_units(symbols) > capacity) {
        for (int model = lane; model < models; model += WARP) directory[STATES + model] = 0;
        if (lane == 0) directory[OVERFLOWED] = 1;
        place = 0;
    }
    if (is_new && lane == 0) directory[UNITS_USED] = place + model_units(symbols);

    u16* table = (u16*)(arena + place * ARENA_UNIT);
    u32* counts = (u32*)(arena + (place + table_units(symbols)) * ARENA_UNIT);
    const u32 interval = is_new ? first_interval(symbols) : next_interval(__ldcg(counts + symbols), symbols);
    const u32 each = (symbols + WARP - 1) / WARP, first = lane * each;
    auto count_of = [&](u32 symbol) { return symbol >= symbols ? 0 : is_new ? 1 : __ldcg(counts + symbol); };
    u32 sum = 0, halved_sum = 0;
    for (u32 i = 0; i < each; i++) {
        const u32 count = count_of(first + i);
        sum += count, halved_sum += (count + 1) / 2;
    }
    const u32 halve = warp_sum(sum) > MAX_TOTAL;
    if (halve) sum = halved_sum;
    const u32 scale = frequency_scale(warp_sum(sum));
    u32 before = warp_scan(sum) - sum;
#pragma unroll 1
    for (u32 i = 0; i < each; i++) {
        const u32 symbol = first + i, count = each == 1 ? sum : (count_of(symbol) + halve) >> halve;
        if (symbol < symbols && (is_new || halve)) counts[symbol] = count;
        if (symbol < symbols) table[symbol] = cumulative_frequency(scale, before);
        before += count;
    }
    if (lane == 0) counts[symbols] = interval;
    __syncwarp();
    return place << 16 | IN_USE | interval;
}

// Nothing waits for this. Every lane adds to the same cache line, since picking one would take a branch.
INLINE void count_symbol(u32* counts, u32 symbol) {
    const u32 own = symbol / WARP * WARP + lane_id();
    atomicAdd(counts + own, (u32)(own == symbol));
}

// An integer's models: one for each bit length of a correction, then one for the lengths in each context.
constexpr int SHORT_CORRECTORS = 17, LONG_CORRECTORS = 32;

// Which lane has each integer's model of the smallest corrections.
enum Integer { X_INTEGER, Y_INTEGER, Z_INTEGER, INTENSITY_INTEGER, ANGLE_INTEGER, SOURCE_INTEGER, TIME_INTEGER };

struct Models {
    u32* directory;
    int count;
    u8* arena;
    u32 capacity;  // in units
    BitModel smallest;
    u32 last_bits;  // the bit length of the latest correction

    INLINE Models(u32* shared_words, int models, u8* own_arena, u32 units)
        : directory(shared_words), count(models), arena(own_arena), capacity(units) {
        for (int word = lane_id(); word < STATES + count; word += WARP) directory[word] = 0;
        __syncwarp();
    }

    INLINE bool overflowed() const { return any_lane(directory[OVERFLOWED]); }

    template <bool MOSTLY_SMALL = false> INLINE u32 symbol(Stream& stream, int model, u32 symbols, u32 wanted) {
        u32 state = directory[STATES + model];
        if (!(state & SYMBOLS_LEFT)) state = warp_max(refresh_model(directory, count, arena, capacity, state, symbols));
        u8* place = arena + (state >> 16) * ARENA_UNIT;
        const u32 found = stream.symbol<MOSTLY_SMALL>((const u16*)place, symbols, ENCODING ? warp_max(wanted) : 0);
        count_symbol((u32*)(place + table_units(symbols) * ARENA_UNIT), found);
        directory[STATES + model] = state - 1;
        __syncwarp();
        return found;
    }

    // A byte, as its difference from a prediction.
    INLINE u32 byte(Stream& stream, int model, u32 predicted, u32 wanted) {
        return (predicted + symbol(stream, model, BYTE_SYMBOLS, (wanted - predicted) & 255)) & 255;
    }

    // An integer of 16 or 32 bits, as a correction to a prediction: its bit length, then its top eight bits
    // by a model, and the rest raw.
    template <int BITS> INLINE u32 integer(Stream& stream, Integer which, int first, int context, u32 predicted, u32 wanted) {
        const u32 difference = ENCODING ? warp_max(wanted - predicted) : 0;
        const int correction = BITS == 16 ? (short)difference : (int)difference;
        const u32 magnitude = correction <= 0 ? -(u32)correction : (u32)correction - 1;
        const int lengths = first + (BITS == 16 ? SHORT_CORRECTORS : LONG_CORRECTORS) + context;
        const u32 bits = last_bits = symbol<true>(stream, lengths, BITS + 1, 32 - __clz(magnitude));
        u32 found = 0x80000000u;
        if (bits == 0) {
            found = smallest.code(stream, which, correction);
        } else if (bits < 32) {
            // The negative corrections of this length are numbered from 0, and the positive ones follow.
            const u32 all = (1u << bits) - 1, number = (u32)correction + (correction < 0 ? all : ~0u);
            const int raw = max((int)bits - 8, 0);
            found = symbol(stream, first + bits, 1 << (bits - raw), number >> raw);
            if (raw) found = found << raw | raw_bits(stream, raw, number & ((1u << raw) - 1));
            found = found >> (bits - 1) ? found + 1 : found - all;
        }
        return BITS == 16 ? (predicted + found) & 0xFFFF : predicted + found;
    }
};
