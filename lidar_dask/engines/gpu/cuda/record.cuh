// The standard fields of a point record, as numbers. Records are not aligned, so they move a byte at a time.

#include "warp.cuh"

template <int BYTES> INLINE u64 load_bytes(const u8* at) {
    u64 value = 0;
#pragma unroll
    for (int i = 0; i < BYTES; i++) value |= (u64)at[i] << 8 * i;
    return value;
}

template <int BYTES> INLINE void store_bytes(u8* at, u64 value) {
#pragma unroll
    for (int i = 0; i < BYTES; i++) at[i] = value >> 8 * i;
}

struct Position {
    u32 x, y, z;

    INLINE static Position load(const u8* at) {
        return {(u32)load_bytes<4>(at), (u32)load_bytes<4>(at + 4), (u32)load_bytes<4>(at + 8)};
    }

    INLINE void store(u8* at) const { store_bytes<4>(at, x), store_bytes<4>(at + 4, y), store_bytes<4>(at + 8, z); }
};

// Where points go as the search takes them: coordinates, and a tag.
struct PointArrays {
    const u8* tag_table;  // by class, and then again for withheld points
    int* xyz;
    u8* tags;
    u32* class_bytes;  // null, or for each record its bytes 14 to 16: the returns, the flags and the class

    INLINE void store(i64 row, const Position& at, u32 classification, bool withheld, u32 channel, u32 returns,
                      u32 its_class_bytes) const {
        if (class_bytes) class_bytes[row] = its_class_bytes;
        xyz[3 * row] = at.x, xyz[3 * row + 1] = at.y, xyz[3 * row + 2] = at.z;
        tags[row] = tag_table[withheld << 8 | classification] | channel << CHANNEL_SHIFT | (returns > 1) * MULTIPLE;
    }
};

// Point formats 0 to 5, less the wave packet.
struct LegacyRecord {
    Position position;
    u32 intensity;
    u32 return_byte;  // return number, number of returns, scan direction, edge
    u32 class_byte;   // class, and three flags
    u32 angle, user, source;
    u64 time, colour;

    INLINE static bool has_time(int format) { return format != 0 && format != 2; }
    INLINE static bool has_colour(int format) { return format == 2 || format == 3 || format == 5; }
    INLINE static int colour_start(int format) { return 20 + 8 * has_time(format); }
    INLINE static int size(int format) { return colour_start(format) + 6 * has_colour(format); }

    INLINE static LegacyRecord load(const u8* at, int format) {
        return {Position::load(at), (u32)load_bytes<2>(at + 12), at[14], at[15], at[16], at[17], (u32)load_bytes<2>(at + 18),
                has_time(format) ? load_bytes<8>(at + 20) : 0,
                has_colour(format) ? load_bytes<6>(at + colour_start(format)) : 0};
    }

    INLINE void store(u8* at, int format) const {
        position.store(at);
        store_bytes<2>(at + 12, intensity);
        at[14] = return_byte, at[15] = class_byte, at[16] = angle, at[17] = user;
        store_bytes<2>(at + 18, source);
        if (has_time(format)) store_bytes<8>(at + 20, time);
        if (has_colour(format)) store_bytes<6>(at + colour_start(format), colour);
    }

    INLINE void store(const PointArrays& arrays, i64 row) const {
        arrays.store(row, position, class_byte & 31, class_byte >> 7, 0, return_byte >> 3 & 7, return_byte | class_byte << 8);
    }
};

// Point formats 6 to 10, less the wave packet.
struct ModernRecord {
    static constexpr u32 WITHHELD = 4;
    static constexpr int AT_FLAGS = 15;

    struct Core {  // what the search's points depend on
        Position position;
        u32 number, returns, classification;
        u32 flags;  // the class's four, scan direction, edge
    } core;
    u32 channel;
    struct Details {
        u32 intensity, user, angle, source;
        u64 time;
    } details;
    u64 colour;  // red, green, blue and infrared

    INLINE static bool has_colour(int format) { return format == 7 || format == 8 || format == 10; }
    INLINE static bool has_infrared(int format) { return format == 8 || format == 10; }
    INLINE static u32 channel_of(const u8* at) { return at[AT_FLAGS] >> 4 & 3; }

    INLINE static ModernRecord load(const u8* at, int format) {
        const u32 flags = (at[AT_FLAGS] & 15) | at[AT_FLAGS] >> 6 << 4;
        return {{Position::load(at), at[14] & 15u, (u32)at[14] >> 4, at[16], flags},
                channel_of(at),
                {(u32)load_bytes<2>(at + 12), at[17], (u32)load_bytes<2>(at + 18), (u32)load_bytes<2>(at + 20), load_bytes<8>(at + 22)},
                has_infrared(format) ? load_bytes<8>(at + 30) : has_colour(format) ? load_bytes<6>(at + 30) : 0};
    }

    // A record that has only its bytes 14 to 16.
    INLINE static ModernRecord of_class_bytes(u32 bytes) {
        const u32 flags = bytes >> 8 & 255;
        return {{{}, bytes & 15, bytes >> 4 & 15, bytes >> 16 & 255, (flags & 15) | flags >> 6 << 4}, flags >> 4 & 3};
    }

    INLINE u32 class_bytes() const {
        const u32 flags = (core.flags & 15) | channel << 4 | core.flags >> 4 << 6;
        return core.number | core.returns << 4 | flags << 8 | core.classification << 16;
    }

    INLINE void store(u8* at, int format) const {
        core.position.store(at);
        store_bytes<2>(at + 12, details.intensity);
        store_bytes<3>(at + 14, class_bytes()), at[17] = details.user;
        store_bytes<2>(at + 18, details.angle), store_bytes<2>(at + 20, details.source), store_bytes<8>(at + 22, details.time);
        if (has_colour(format)) store_bytes<6>(at + 30, colour);
        if (has_infrared(format)) store_bytes<2>(at + 36, colour >> 48);
    }

    INLINE void store(const PointArrays& arrays, i64 row) const {
        arrays.store(row, core.position, core.classification, core.flags & WITHHELD, channel, core.returns, class_bytes());
    }
};
