// Takes a warp through the points of one chunk, in either direction.
//
// A chunk is serial, so its time is latency, and a tile's is that of its longest chunk. Each lane loads or
// stores one point in 32. The host has checked that every stream lies inside `data`.

#include "predictors.cuh"

constexpr int MOST_STREAMS = 11;
enum Status { DONE = 0, OVERRAN = 1, ARENA_FULL = 2 };

struct Chunk {
    i64 offset;  // in `data`: of its raw first record, or for an encoder of its room
    i64 row, count;
    i64 status;
    i64 start[MOST_STREAMS];  // from `offset`
    // A decoder is given each stream's size, or 0 if it is empty or not wanted, and leaves its unread bytes.
    // An encoder leaves the size.
    i64 size[MOST_STREAMS];

    template <int STREAMS> INLINE void open(Stream& stream, u8* data, int number) const {
#if ENCODING
        __shared__ EncoderState states[STREAMS];
        stream.open(states[number], data + offset + start[number]);
#else
        stream.open(data + (offset & ~3ll), (offset & 3) + start[number], size[number]);
#endif
    }
};

// A batch's records, which a decoder may do without.
struct RecordArray {
    u8* bytes;
    int length, format;

    INLINE u8* at(i64 row) const { return bytes + row * length; }

    // An encoder of the classes alone is given a word of class bytes in place of each record.
    template <class Record> INLINE Record load(i64 row) const {
#if WHOLE || !ENCODING
        return Record::load(at(row), format);
#else
        return ModernRecord::of_class_bytes(((const u32*)bytes)[row]);
#endif
    }
};

template <class Record> INLINE Record record_from_lane(Record record, int lane) {
    u32 words[sizeof(Record) / 4];
    memcpy(words, &record, sizeof record);
#pragma unroll
    for (u32& word : words) word = from_lane(word, lane);
    memcpy(&record, words, sizeof record);
    return record;
}

// With KEEPS_RECORDS a decoder fills `records`, and else `points`.
template <bool KEEPS_RECORDS, class Coder, class Record>
INLINE void code_points(Coder& coder, Record own, Chunk& chunk, const RecordArray& records, const PointArrays& points) {
    const int lane = lane_id(), count = chunk.count;
    const i64 first_row = chunk.row;
    for (int first = 0; first < count && !coder.models.overflowed() && !any_lane(coder.failed()); first += WARP) {
        const int run = min(WARP, count - first);
        const i64 own_row = first_row + first + min(lane, run - 1);
#if ENCODING
        own = records.load<Record>(own_row);
#endif
#pragma unroll 1
        for (int point = first == 0; point < run; point++) {
            const Record found = coder.code(ENCODING ? record_from_lane(own, point) : Record(), first_row + first + point);
            if (!ENCODING && lane == point) own = found;
        }
        if (!ENCODING && lane < run) {
            if (KEEPS_RECORDS) own.store(records.at(own_row), records.format);
            else own.store(points, own_row);
        }
        __syncwarp();
    }
    const Status status = coder.models.overflowed() ? ARENA_FULL : coder.failed() ? OVERRAN : DONE;
    chunk.status = status;
    coder.finish(chunk);
}
