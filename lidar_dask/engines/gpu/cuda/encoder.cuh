// An arithmetic encoder for one lane.
//
// A carry can reach bytes that have already left `base`. The last full word therefore waits in a register,
// and memory is read again only when that word overflows too. That is left to `settle`, so that a run
// of symbols takes no branch.

#include "arithmetic.cuh"

// Adds one to the number that the first `count` words spell.
INLINE void carry_into(u32* words, int count) {
    for (bool carry = true; carry && count > 0;) {
        const u32 sum = byte_swapped(words[--count]) + 1;
        words[count] = byte_swapped(sum);
        carry = sum == 0;
    }
}

// Bit w % 32 of `overflows` says that word w, one of the last 32 written, has a carry for those before it.
__device__ __noinline__ void pass_on_carries(u32* words, int written, u32 overflows) {
    for (int word = max(written - 32, 0); word < written; word++)
        if (overflows >> word % 32 & 1) carry_into(words, word);
}

struct Encoder {
    u32* words;
    bool writes;
    int written;  // words; -1 until one is waiting
    u32 waiting, overflows;
    u64 held;  // bytes that do not fill a word yet, with room for a carry above them
    int held_bits;
    u32 base, length;

    INLINE void start(u32* stream, bool this_lane_writes) {
        words = stream, writes = this_lane_writes;
        written = -1, waiting = overflows = 0, held = 0, held_bits = 0;
        base = 0, length = MAX_LENGTH;
    }

    INLINE void narrow(u32 offset, u32 new_length) {
        base += offset;
        held += base < offset;
        int shift = renormalising_shift(new_length);
        length = new_length << shift;
        emit(shift);
    }

    // Moves the top bits of `base`, 16 at most, to the output.
    INLINE void emit(int bits) {
        held = held << bits | __funnelshift_l(base, 0, bits);
        base <<= bits;
        held_bits += bits;
        const bool is_full = held_bits >= 32;
        held_bits &= 31;
        const u64 word = held >> held_bits;
        const u32 leaving = waiting + (u32)(word >> 32);
        if (is_full & writes & (written >= 0)) words[written] = byte_swapped(leaving);
        overflows |= (u32)(is_full & (leaving < waiting)) << (written & 31);
        held = is_full ? (u32)held & ((1u << held_bits) - 1) : held;
        waiting = is_full ? word : waiting;
        written += is_full;
    }

    // Due at least once in 32 symbols.
    INLINE void settle() {
        if (overflows) pass_on_carries(words, writes ? written : 0, overflows);
        overflows = 0;
    }

    // Between two cumulative frequencies. The last symbol takes what is left, and gives 0 as its `high`.
    INLINE void interval(u32 low, u32 high) {
        u32 unit = length >> FREQUENCY_BITS, offset = low * unit;
        narrow(offset, (high ? high * unit : length) - offset);
    }

    // Ends the stream with one or two bytes that settle it, and zeros up to four. Returns its size.
    INLINE u32 finish() {
        const u32 size = 4 * (written + 1) + held_bits / 8 + 4;
        bool roomy = length > 2 * MIN_LENGTH;
        narrow(roomy ? MIN_LENGTH : MIN_LENGTH / 2, roomy ? MIN_LENGTH / 2 : MIN_LENGTH >> 9);
        base = 0;
#pragma unroll 1
        while (4ll * written < size) emit(16);
        settle();
        return size;
    }
};
