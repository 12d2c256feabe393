// An arithmetic decoder run by a whole warp. Every lane holds the same decoder state, and a share of
// each model's table, so that finding a symbol takes three warp reductions instead of a search.
//
// Whatever the bytes say, reads stay inside the layer's padded buffer and every symbol is in range.

#include "arithmetic.cuh"

struct Stream {
    const u32* words;  // the aligned words around the layer; readable to 8 bytes past its end
    u32 position, end;
    u32 value, length;
    u32 near, far;  // the words that hold the next four bytes, loaded long before they are needed

    INLINE Stream(const u8* data, i64 start, u32 size) {
        words = (const u32*)(data + (start & ~3ll));
        position = start & 3;
        end = position + size;
        length = 0xFFFFFFFFu;
        load();
        value = next_bytes();
        position += size ? 4 : 0;
        load();
    }

    INLINE void load() {
        const u32* at = words + min(position, end) / 4;
        near = at[0], far = at[1];
    }

    INLINE u32 next_bytes() const { return __byte_perm(__funnelshift_r(near, far, 8 * position), 0, 0x0123); }
    INLINE bool overran() const { return position > end; }

    INLINE void renormalise() {
        if (length >= MIN_LENGTH) return;
        int shift = renormalising_shift(length);
        value = __funnelshift_l(next_bytes(), value, shift);
        length <<= shift;
        position += shift / 8;
        load();
    }

    INLINE u32 few_raw_bits(int bits) {
        length >>= bits;
        u32 result = value / length;
        value -= result * length;
        renormalise();
        return result;
    }

    INLINE u32 raw_bits(int bits) {
        if (bits <= 19) return few_raw_bits(bits);
        u32 low = few_raw_bits(16);
        return few_raw_bits(bits - 16) << 16 | low;
    }
};

// Each lane keeps one two-symbol model in registers.
struct BitModel {
    u32 zeros = 1, total = 2, zero_share = 1 << 12, interval = 4, left = 4;

    INLINE u32 decode(Stream& stream, int owner) {
        u32 split = warp_max(lane_id() == owner ? zero_share : 0) * (stream.length >> 13), bit = stream.value >= split;
        stream.value -= bit ? split : 0;
        stream.length = bit ? stream.length - split : split;
        stream.renormalise();
        if (lane_id() == owner) {
            zeros += !bit;
            if (--left == 0) rebuild();
        }
        return bit;
    }

    INLINE void rebuild() {
        total += interval;
        if (total > 1 << 13) {
            total = (total + 1) / 2;
            zeros = (zeros + 1) / 2;
            total += zeros == total;
        }
        zero_share = zeros * frequency_scale(total) >> 18;
        left = interval = min(5 * interval / 4, 64u);
    }
};

// A model's table has `each` cumulative frequencies a lane, padded with copies of the last, and then as
// many counts. Fills it from the counts, or from ones if it is new.
__device__ __noinline__ void rebuild_table(u32* table, int each, int symbols, bool is_new) {
    u32* counts = table + each * WARP;
    int first = lane_id() * each;
    u32 own[8], sum = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        own[i] = i >= each || first + i >= symbols ? 0 : is_new ? 1 : ((volatile u32*)counts)[first + i];
        sum += own[i];
    }
    u32 through = warp_scan(sum);
    bool halve = from_lane(through, WARP - 1) > MAX_TOTAL;
    if (halve) {
        sum = 0;
#pragma unroll
        for (int i = 0; i < 8; i++) sum += own[i] = (own[i] + 1) / 2;
        through = warp_scan(sum);
    }
    u32 scale = frequency_scale(from_lane(through, WARP - 1)), before = through - sum, last = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        if (i >= each) break;
        if (is_new || halve) counts[first + i] = own[i];
        if (first + i < symbols) table[first + i] = last = cumulative_frequency(scale, before);
        before += own[i];
    }
    last = warp_max(last);
    for (int symbol = max(first, symbols); symbol < first + each; symbol++) table[symbol] = last;
    __syncwarp();
}

template <int EACH> struct alignas(EACH < 4 ? 4 * EACH : 16) Entries {
    u32 entry[EACH];
};

// The models of one chunk. Few of those that the format defines are ever used, so each gets its place
// in the arena on first use.
struct Models {
    static constexpr int UNIT = 2 * WARP;  // words of arena for one entry a lane

    u32* states;     // place in the arena << 16 | symbols left until the next rebuild; 0 if unused
    u16* intervals;  // between rebuilds
    u32* arena;
    int capacity, used;  // in units

    INLINE bool overflowed() const { return used > capacity; }

    template <int EACH> INLINE u32 decode(Stream& stream, int model, int symbols) {
        u32 state = states[model];
        __syncwarp();
        if (state == 0) {
            // Past the arena's end, its last units are reused: the chunk is decoded again anyway.
            state = min(used, capacity - EACH) << 16 | first_interval(symbols);
            used += EACH;
            if (lane_id() == 0) intervals[model] = first_interval(symbols);
            __syncwarp();
            rebuild_table(arena + (state >> 16) * UNIT, EACH, symbols, true);
        }
        u32 table = (state >> 16) * UNIT;
        Entries<EACH> own = *(const Entries<EACH>*)(arena + (table + EACH * lane_id()));
        u32 unit = stream.length >> FREQUENCY_BITS, start = 0, end = stream.length, passed = 0;
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            if (own.entry[i] * unit <= stream.value) start = own.entry[i] * unit, passed++;
            if (own.entry[EACH - 1 - i] * unit > stream.value) end = own.entry[EACH - 1 - i] * unit;
        }
        u32 symbol = min(warp_sum(passed) - 1, symbols - 1u);
        start = warp_max(start);
        stream.value -= start;
        stream.length = max(warp_min(end) - start, 1u);
        stream.renormalise();

        if (lane_id() == 0) atomicAdd(arena + (table + EACH * WARP + symbol), 1u);
        if ((--state & 0xFFFF) == 0) {
            state |= next_interval(intervals[model], symbols);
            __syncwarp();
            if (lane_id() == 0) intervals[model] = state;
            rebuild_table(arena + table, EACH, symbols, false);
        }
        if (lane_id() == 0) states[model] = state;
        __syncwarp();
        return symbol;
    }
};
