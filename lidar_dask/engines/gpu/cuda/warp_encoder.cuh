// An arithmetic encoder run by a whole warp. Its methods mirror the Decoder's, and return the value asked for.
//
// Symbols wait in a queue, and are encoded 32 at a time. Only the interval's length has to go from one
// to the next. The stream itself is a sum: each symbol adds its offset at the byte that the lengths before
// it have led to. So a lane takes each symbol, and all add at once to a window on the stream's end.

#include "encoder.cuh"

// With unit = length >> bits, a symbol adds low * unit to the stream, and leaves width * unit + (length & rest).
struct alignas(16) Step {
    u32 bits, width, rest, low;

    // The last symbol of a model takes what is left, and gives 0 as its `high`.
    INLINE static Step between(u32 low, u32 high, u32 bits) { return {bits, high - low, high ? 0 : ~0u, low}; }
    INLINE u32 narrowed(u32 length) const { return width * (length >> bits) + (length & rest); }
};

// In shared memory. The window holds a carry for the words that are written, the last full word, and what follows.
struct EncoderState {
    static constexpr int CARRY = 0, WAITING = 1, OPEN = 2;

    Step queue[WARP];
    u32 window[WARP];
    u32* words;
    int written;  // words; -1 until one is waiting
    u32 length;
    u32 settled_bits;  // of the open word

    // Returns the carry.
    INLINE u32 add(int word, u32 value) { return value && atomicAdd(window + word, value) + value < value; }
};

__device__ __noinline__ void encode_queue(EncoderState& state) {
    const int lane = lane_id();
    __syncwarp();
    u32 length = state.length, own_length = 0;
#pragma unroll 8
    for (int step = 0; step < WARP; step++) {
        if (lane == step) own_length = length;
        length = state.queue[step].narrowed(length);
        length <<= renormalising_shift(length);
    }
    const Step own = state.queue[lane];
    const int written = state.written;
    const u32 offset = own.low * (own_length >> own.bits), shift = renormalising_shift(own.narrowed(own_length));
    const u32 end = state.settled_bits + warp_scan(shift), start = end - shift;

    int word = state.OPEN + start / 32;
    u32 carry = state.add(word + 1, __funnelshift_r(0, offset, start));
    carry = state.add(word, (offset >> start % 32) + carry);
    while (any_lane(carry)) carry = state.add(--word, carry);
    __syncwarp();

    const u32 own_word = state.window[lane], total_bits = warp_max(end), full = total_bits / 32;
    if (lane == state.CARRY && own_word) carry_into(state.words, written);
    const int place = written + lane - state.WAITING;
    if (lane >= state.WAITING && lane <= full && place >= 0) state.words[place] = byte_swapped(own_word);
    const u32 moved = from_lane(own_word, (lane + full) % WARP);
    state.window[lane] = lane == state.CARRY || lane + full >= WARP ? 0 : moved;
    __syncwarp();
    if (lane == 0) state.written = written + full, state.length = length, state.settled_bits = total_bits % 32;
    __syncwarp();
}

// Returns the stream's size.
__device__ __noinline__ u32 close_stream(EncoderState& state, int queued) {
    if (lane_id() >= queued) state.queue[lane_id()] = Step::between(0, 0, 0);
    encode_queue(state);
    const u32 open = state.window[state.OPEN];
    Encoder encoder;
    encoder.start(state.words, lane_id() == 0);
    encoder.written = state.written, encoder.waiting = state.window[state.WAITING], encoder.length = state.length;
    encoder.held_bits = state.settled_bits, encoder.held = __funnelshift_l(open, 0, state.settled_bits);
    encoder.base = __funnelshift_l(state.window[state.OPEN + 1], open, state.settled_bits);
    return encoder.finish();
}

struct WarpEncoder {
    EncoderState* state;
    int queued;

    // The stream is aligned to a word, and has room for the worst case.
    INLINE void open(EncoderState& shared, u8* stream) {
        state = &shared, queued = 0;
        shared.window[lane_id()] = 0;
        if (lane_id() == 0) shared.words = (u32*)stream, shared.written = -1, shared.length = MAX_LENGTH, shared.settled_bits = 0;
    }

    INLINE bool failed() const { return false; }
    INLINE void fail() {}
    INLINE u32 finish() { return close_stream(*state, queued); }

    INLINE void push(const Step& step) {
        if (lane_id() == 0) state->queue[queued] = step;
        if (++queued == WARP) encode_queue(*state), queued = 0;
    }

    // A step from each of the first `count` lanes.
    INLINE void push_each(const Step& own, int count) {
        const int place = queued + lane_id();
        if (lane_id() < count && place < WARP) state->queue[place] = own;
        if (queued + count >= WARP) encode_queue(*state);
        if (lane_id() < count && place >= WARP) state->queue[place - WARP] = own;
        queued = (queued + count) % WARP;
    }

    template <bool MOSTLY_SMALL> INLINE u32 symbol(const u16* table, u32 symbols, u32 wanted) {
        push(Step::between(table[wanted], table[wanted + 1 == symbols ? 0 : wanted + 1], FREQUENCY_BITS));
        return wanted;
    }

    INLINE u32 bit(u32 zero_share, u32 wanted) {
        push(Step::between(wanted ? zero_share : 0, wanted ? 0 : zero_share, BIT_FREQUENCY_BITS));
        return wanted;
    }

    INLINE u32 few_raw_bits(int bits, u32 wanted) {
        push(Step::between(wanted, wanted + 1, bits));
        return wanted;
    }
};
