// Encodes each byte of the new columns as a LAZ layer, one thread per chunk and byte.
//
// A warp takes 32 bytes of one chunk. Its lanes read the same row together, change context together
// and rebuild their models together, since all three depend only on the points' scanner channels.
//
// LASzip's item version 3 gives the extra bytes the scanner channel as context only on a chunk's first
// point and where the channel changes, and 0 elsewhere. So context 0's model is in shared memory, and
// the other three are in global memory.

#include "arithmetic.cuh"

constexpr int SYMBOLS = 256;
constexpr int CONTEXTS = 4;
constexpr int AHEAD = 8;  // rows loaded before they are needed

struct Encoder {
    u32* words;
    u32 written = 0;  // words
    u64 held = 0;     // bytes not yet written, with room for a carry above them
    int held_bits = 0;
    u32 base = 0, length = 0xFFFFFFFFu;

    INLINE static u32 swapped(u32 word) { return __byte_perm(word, 0, 0x0123); }

    INLINE void narrow(u32 start, u32 new_length) {
        base += start;
        held += base < start;
        int shift = renormalising_shift(new_length);
        length = new_length << shift;
        emit(shift);
    }

    // Moves the top bits of `base`, 16 at most, to the output.
    INLINE void emit(int bits) {
        held = held << bits | __funnelshift_l(base, 0, bits);
        base <<= bits;
        held_bits += bits;
        if (held_bits < 32) return;
        held_bits -= 32;
        u64 word = held >> held_bits;
        held &= (1ull << held_bits) - 1;
        for (u32 carry = word >> 32, at = written; carry && at;) {
            u32 sum = swapped(words[--at]) + 1;
            words[at] = swapped(sum);
            carry = sum == 0;
        }
        words[written++] = swapped((u32)word);
    }

    // Ends the stream with one or two bytes that settle it, and zeros up to four. Returns its size.
    INLINE u32 finish() {
        bool roomy = length > 2 * MIN_LENGTH;
        narrow(roomy ? MIN_LENGTH : MIN_LENGTH / 2, roomy ? MIN_LENGTH / 2 : MIN_LENGTH >> 9);
        base = 0;
        emit(16);
        if (roomy) emit(8);
        u32 size = 4 * written + held_bits / 8;
        while (held_bits) emit(8);
        return size;
    }
};

// One lane's model: entry s, at table[s * WARP], is its cumulative frequency << 16 | its count.
struct Model {
    u32 total, interval, left;

    INLINE void start(u32* table) {
        for (int symbol = 0; symbol < SYMBOLS; symbol++)
            table[symbol * WARP] = cumulative_frequency(frequency_scale(SYMBOLS), symbol) << 16 | 1;
        total = SYMBOLS;
        left = interval = first_interval(SYMBOLS);
    }

    INLINE void encode(Encoder& encoder, u32* table, u32 symbol) {
        u32 entry = table[symbol * WARP], next = table[(symbol + 1) % SYMBOLS * WARP];
        table[symbol * WARP] = entry + 1;
        u32 unit = encoder.length >> FREQUENCY_BITS, start = (entry >> 16) * unit;
        encoder.narrow(start, (symbol == SYMBOLS - 1 ? encoder.length : (next >> 16) * unit) - start);
        if (--left == 0) rebuild(table);
    }

    INLINE void rebuild(u32* table) {
        total += interval;
        u32 halve = total > MAX_TOTAL;
        if (halve) {
            total = 0;
            for (int symbol = 0; symbol < SYMBOLS; symbol++) total += ((table[symbol * WARP] & 0xFFFF) + 1) / 2;
        }
        u32 scale = frequency_scale(total), sum = 0;
#pragma unroll 8
        for (int symbol = 0; symbol < SYMBOLS; symbol++) {
            u32 count = ((table[symbol * WARP] & 0xFFFF) + halve) >> halve;
            table[symbol * WARP] = cumulative_frequency(scale, sum) << 16 | count;
            sum += count;
        }
        left = interval = next_interval(interval, SYMBOLS);
    }
};

// `starts` holds each chunk's first row, and the end. A symbol takes two bytes at most.
INLINE i64 layer_offset(const i64* starts, int chunk, int byte, int width) {
    i64 own = (starts[chunk] + 8ll * chunk) / 2, room = (starts[chunk + 1] + 8ll * (chunk + 1)) / 2 - own;
    return own * width + room * byte;  // in words
}

// `other_tables` has three tables a block, and may be null if every point is on channel 0.
extern "C" __global__ void __launch_bounds__(WARP)
encode(const u8* rows, int width, const u8* tags, const i64* starts, u32* other_tables, u32* layers, u32* sizes) {
    __shared__ u32 shared_table[SYMBOLS * WARP];
    const int groups = (width + WARP - 1) / WARP, chunk = blockIdx.x / groups;
    const int byte = blockIdx.x % groups * WARP + lane_id();
    if (byte >= width) return;
    const int count = starts[chunk + 1] - starts[chunk];
    rows += starts[chunk] * width + byte;
    tags += starts[chunk];
    Encoder encoder;
    encoder.words = layers + layer_offset(starts, chunk, byte, width);
    u32* main_table = shared_table + lane_id();
    auto other_table = [&](u32 context) { return other_tables + (blockIdx.x * 3ll + context - 1) * SYMBOLS * WARP + lane_id(); };

    u32 channel = tags[0] >> CHANNEL_SHIFT, context = channel, started = 1 << context;
    u32 previous = rows[0] << 8 * context, changed = 0;  // `previous` holds one byte a context
    Model main_model, other_models[CONTEXTS];
    main_model.start(main_table);
    if (context) other_models[context].start(other_table(context));

    // The next AHEAD bytes and channels are on their way while the last ones are encoded.
    u32 next_bytes[AHEAD], next_tags[AHEAD];
    auto load = [&](int first) {
#pragma unroll
        for (int i = 0; i < AHEAD; i++) {
            int point = min(first + i, count - 1);
            next_bytes[i] = rows[(i64)point * width];
            next_tags[i] = tags[point];
        }
    };
    load(1);
    for (int first = 1; first < count; first += AHEAD) {
        u64 bytes = 0;
        u32 channels = 0;
#pragma unroll
        for (int i = 0; i < AHEAD; i++) {
            bytes |= (u64)next_bytes[i] << 8 * i;
            channels |= next_tags[i] >> CHANNEL_SHIFT << 2 * i;
        }
        load(first + AHEAD);
#pragma unroll 1
        for (int left = min(AHEAD, count - first); left; left--, bytes >>= 8, channels >>= 2) {
            // On a switch to a context in use, the predictor still comes from and goes to the old one's slot.
            u32 slot = context;
            context = (channels & 3) != channel ? channels & 3 : 0;
            channel = channels & 3;
            if (!(started >> context & 1)) {
                started |= 1 << context;
                if (context) other_models[context].start(other_table(context));
                previous |= (previous >> 8 * slot & 255) << 8 * context;
                slot = context;
            }
            u32 value = bytes & 255, predicted = previous >> 8 * slot & 255, symbol = (value - predicted) & 255;
            previous ^= (value ^ predicted) << 8 * slot;
            changed |= symbol;
            if (context == 0) main_model.encode(encoder, main_table, symbol);
            else other_models[context].encode(encoder, other_table(context), symbol);
        }
    }
    u32 size = encoder.finish();
    sizes[(i64)chunk * width + byte] = changed ? size : 0;
}

// Closes the gaps between the layers, one block a layer.
extern "C" __global__ void pack_layers(const u32* layers, const i64* starts, int width, const i64* offsets, u8* packed) {
    const u8* layer = (const u8*)(layers + layer_offset(starts, blockIdx.x / width, blockIdx.x % width, width));
    i64 start = offsets[blockIdx.x], size = offsets[blockIdx.x + 1] - start;
#pragma unroll 4
    for (i64 at = threadIdx.x; at < size; at += blockDim.x) packed[start + at] = layer[at];
}
