// The contexts of colours and extra bytes in point formats 6 to 10. docs/internals.md describes their quirks.

#include "warp.cuh"

constexpr int CHANNELS = 4;

struct ItemContexts {
    u32 channel, context;
    u32 started;  // a bit for each context that has been used
    u32 read_slot, write_slot;  // where this point's predictor comes from, and where its value goes
    bool is_new;

    INLINE void start(u32 first_channel) { channel = context = first_channel, started = 1 << context; }

    INLINE void advance(u32 next_channel) {
        read_slot = context;
        context = next_channel != channel ? next_channel : 0;
        channel = next_channel;
        is_new = !(started >> context & 1);
        started |= 1 << context;
        write_slot = is_new ? context : read_slot;
    }
};

// The predictors of one extra byte: a byte for each slot.
struct BytePredictors {
    u32 slots;

    INLINE u32 get(u32 slot) const { return slots >> 8 * slot & 255; }
    INLINE void set(u32 slot, u32 value) { slots ^= (get(slot) ^ value) << 8 * slot; }
};
