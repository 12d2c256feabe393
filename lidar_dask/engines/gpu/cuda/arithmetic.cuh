// What LAZ's arithmetic encoder and decoder share. A model is a table of cumulative frequencies out of
// 2^15, rebuilt from its counts at growing intervals.

#include "warp.cuh"

constexpr u32 MIN_LENGTH = 1u << 24, MAX_LENGTH = 0xFFFFFFFFu;
constexpr int FREQUENCY_BITS = 15, BIT_FREQUENCY_BITS = 13;
constexpr u32 MAX_TOTAL = 1u << FREQUENCY_BITS;
constexpr int BYTE_SYMBOLS = 256;

INLINE u32 first_interval(u32 symbols) { return (symbols + 6) / 2; }
INLINE u32 next_interval(u32 interval, u32 symbols) { return min(5 * interval / 4, (symbols + 6) * 8); }
INLINE u32 frequency_scale(u32 total) { return 0x80000000u / total; }
INLINE u32 cumulative_frequency(u32 scale, u32 sum) { return scale * sum >> (31 - FREQUENCY_BITS); }

// The bits by which an interval must grow to be MIN_LENGTH or more again.
INLINE int renormalising_shift(u32 length) { return __clz(length) & 24; }

INLINE u32 byte_swapped(u32 word) { return __byte_perm(word, 0, 0x0123); }
