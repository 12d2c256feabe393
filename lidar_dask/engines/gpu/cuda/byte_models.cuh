// An encoder's models of 32 extra bytes, one a lane. Each takes a symbol from every point, so they are
// rebuilt together.

#include "arithmetic.cuh"

constexpr int BYTE_TABLE_WORDS = BYTE_SYMBOLS * WARP;

struct Schedule {
    u32 interval = first_interval(BYTE_SYMBOLS), left = first_interval(BYTE_SYMBOLS);

    // Counts a symbol, and says whether the tables are now due to be rebuilt.
    INLINE bool tick() {
        if (--left) return false;
        left = interval = next_interval(interval, BYTE_SYMBOLS);
        return true;
    }
};

// A symbol's cumulative frequency and the next one's, which for the last symbol is 0.
struct Bounds {
    u32 low, high;
};

// Entry s, at table[s * STRIDE], is its cumulative frequency << 16 | its count. Tables that interleave
// give each lane a bank of shared memory. Tables that do not keep an entry in the same sector as the next.
template <int STRIDE> struct ByteModel {
    u32* table;

    INLINE u32& entry(u32 symbol) const { return table[symbol % BYTE_SYMBOLS * STRIDE]; }

    INLINE void start() const {
        for (int symbol = 0; symbol < BYTE_SYMBOLS; symbol++)
            entry(symbol) = cumulative_frequency(frequency_scale(BYTE_SYMBOLS), symbol) << 16 | 1;
    }

    // Counts a symbol.
    INLINE Bounds take(u32 symbol) const {
        const u32 own = entry(symbol), next = entry(symbol + 1);
        entry(symbol) = own + 1;
        return {own >> 16, next >> 16};
    }

    // The same, for several in a row: unlike a load and a store, it does not make the next one wait.
    INLINE Bounds take_in_run(u32 symbol) const { return {atomicAdd(&entry(symbol), 1u) >> 16, entry(symbol + 1) >> 16}; }

    INLINE void rebuild() const {
        u32 total = 0, halved_total = 0;
#pragma unroll 16
        for (int symbol = 0; symbol < BYTE_SYMBOLS; symbol++) {
            const u32 count = entry(symbol) & 0xFFFF;
            total += count, halved_total += (count + 1) / 2;
        }
        u32 halve = total > MAX_TOTAL, scale = frequency_scale(halve ? halved_total : total), sum = 0;
#pragma unroll 16
        for (int symbol = 0; symbol < BYTE_SYMBOLS; symbol++) {
            const u32 count = ((entry(symbol) & 0xFFFF) + halve) >> halve;
            entry(symbol) = cumulative_frequency(scale, sum) << 16 | count;
            sum += count;
        }
    }
};
