// An arithmetic decoder run by a whole warp. Every lane holds the same state, and tests one entry of a
// model's table, so that finding a symbol takes a vote or two instead of a search.
//
// Whatever the bytes say, reads stay inside the stream's padded buffer and every symbol is in range.
// Its methods mirror the WarpEncoder's, and ignore the value that an encoder would be asked for.

#include "arithmetic.cuh"

struct Decoder {
    static constexpr u32 WINDOW = WARP - 1;  // symbols whose starts and ends one vote covers

    const u32* words;  // readable to 8 bytes past the stream's end
    u32 position, end;
    u32 value, length;  // value < length
    u32 near, far;      // the words that hold the next four bytes, loaded long before they are needed

    // `chunk` is aligned to a word, and the stream is `start` bytes into it.
    INLINE void open(u8* chunk, u32 start, u32 size) {
        words = (const u32*)chunk;
        position = start, end = start + size;
        length = MAX_LENGTH;
        load();
        value = min(next_bytes(), length - 1);
        position += size ? 4 : 0;
        load();
    }

    INLINE void load() {
        const u32* at = words + min(position, end) / 4;
        near = at[0], far = at[1];
    }

    INLINE u32 next_bytes() const { return byte_swapped(__funnelshift_r(near, far, 8 * position)); }
    INLINE bool failed() const { return position > end; }
    INLINE void fail() { position = end + 1; }

    // Returns how many bytes are left unread.
    INLINE u32 finish() const { return end - position; }

    INLINE void renormalise() {
        if (length >= MIN_LENGTH) return;
        int shift = renormalising_shift(length);
        value = __funnelshift_l(next_bytes(), value, shift);
        length <<= shift;
        position += shift / 8;
        load();
    }

    INLINE u32 lanes_reached(u32 start) const { return __popc(__ballot_sync(ALL_LANES, start <= value)); }

    // With MOSTLY_SMALL the model has at most two windows of symbols, and the first is tried at once.
    template <bool MOSTLY_SMALL> INLINE u32 symbol(const u16* table, u32 symbols, u32) {
        const u32 unit = length >> FREQUENCY_BITS, last = symbols - 1, lane = lane_id();
        u32 first = 0;
        if (!MOSTLY_SMALL && symbols > WARP) first = (lanes_reached(table[min(lane * WINDOW, last)] * unit) - 1) * WINDOW;
        u32 start = table[min(first + lane, last)] * unit, reached = lanes_reached(start);
        if (MOSTLY_SMALL && symbols > WARP && reached == WARP) {
            first = WINDOW;
            start = table[min(first + lane, last)] * unit, reached = lanes_reached(start);
        }
        // Unsigned differences wrap, so each minimum finds the nearest start on its own side of the value.
        u32 below = warp_min(value - start), above = min(warp_min(start - value - 1), length - value - 1);
        value = below, length = below + above + 1;
        renormalise();
        return min(first + reached - 1, last);
    }

    INLINE u32 bit(u32 zero_share, u32) {
        u32 split = zero_share * (length >> BIT_FREQUENCY_BITS), found = value >= split;
        value -= found ? split : 0;
        length = found ? length - split : split;
        renormalise();
        return found;
    }

    INLINE u32 few_raw_bits(int bits, u32) {
        length >>= bits;
        u32 found = value / length;
        value -= found * length;
        renormalise();
        return found;
    }
};
