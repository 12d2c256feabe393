// Encodes or decodes LAZ point formats 0 to 3, one warp a chunk.
//
// All fields share one stream, so all are decoded, though only WHOLE keeps them. Each extra byte is one more
// symbol a point, and an output has dozens. A model's table does not depend on the coder's state, so an
// encoder's lanes look up 32 of those intervals at once.

#include "byte_models.cuh"
#include "chunk.cuh"

// The symbol that opens each point.
enum Change { NEW_SOURCE = 1, NEW_USER = 2, NEW_ANGLE = 4, NEW_CLASS = 8, NEW_INTENSITY = 16, NEW_RETURNS = 32 };

// Where each kind of model starts.
constexpr int M_CHANGES = 0, M_RETURNS = 1, M_CLASS = M_RETURNS + 256, M_USER = M_CLASS + 256, M_ANGLE = M_USER + 256;
constexpr int M_INTENSITY = M_ANGLE + 2, M_SOURCE = M_INTENSITY + SHORT_CORRECTORS + 4;
constexpr int M_XYZ = M_SOURCE + SHORT_CORRECTORS + 1, M_TIME = M_XYZ + Coordinates::MODELS;
constexpr int M_COLOUR = M_TIME + Clock<true>::MODELS, M_EXTRA = M_COLOUR + COLOUR_MODELS;
constexpr int MODELS = M_EXTRA + (ENCODING ? 0 : MOST_EXTRA_BYTES);

// The format's context for each number of returns; hex digit r from the right is for return r.
__constant__ u32 RETURN_CONTEXTS[8] = {
    0x89ABCDEF, 0x9AA6310E, 0xABB7421D, 0xBCC8543C, 0xCDD9876B, 0xDEEDCBAA, 0xEFEDCBA9, 0xFEDCBA98,
};

INLINE int number_of(u32 return_byte) { return return_byte & 7; }
INLINE int returns_of(u32 return_byte) { return return_byte >> 3 & 7; }
INLINE int direction_of(u32 return_byte) { return return_byte >> 6 & 1; }
INLINE int slot_of(u32 return_byte) { return RETURN_CONTEXTS[returns_of(return_byte)] >> 4 * number_of(return_byte) & 15; }

// A lane has the same byte in each group of 32.
struct ExtraBytes {
    RecordArray records;
    int start, count;  // in a record
#if ENCODING
    ByteModel<1> first_model;  // this lane's in the first group; they lie at the start of the arena
    Schedule schedule;

    INLINE ByteModel<1> model(int group_start) const { return {first_model.table + group_start * BYTE_SYMBOLS}; }
    INLINE int arena_units() const { return (count + WARP - 1) / WARP * BYTE_TABLE_WORDS * 4 / ARENA_UNIT; }

    INLINE void open(u8* arena, const u8*, i64) {
        first_model = {(u32*)arena + lane_id() * BYTE_SYMBOLS};
        for (int group = 0; group < count; group += WARP) model(group).start();
    }

    INLINE void code(Models&, Stream& stream, i64 row) {
        const bool is_due = schedule.tick();
        for (int group = 0; group < count; group += WARP) {
            const u8* own = records.at(row) + start + min(group + lane_id(), count - 1);
            const Bounds bounds = model(group).take((own[0] - own[-records.length]) & 255);
            if (is_due) model(group).rebuild();
            stream.push_each(Step::between(bounds.low, bounds.high, FREQUENCY_BITS), min(WARP, count - group));
        }
    }
#else
    INLINE int arena_units() const { return 0; }

    INLINE void open(u8*, const u8* first_record, i64 row) {
        for (int byte = lane_id(); WHOLE && byte < count; byte += WARP) records.at(row)[start + byte] = first_record[start + byte];
    }

    INLINE void code(Models& models, Stream& stream, i64 row) {
        for (int group = 0; group < count; group += WARP) {
            const bool stores = WHOLE && group + lane_id() < count;
            u8* own = records.at(row) + start + group + lane_id();
            const u32 predicted = stores ? own[-records.length] : 0;
            u32 difference = 0;
#pragma unroll 1
            for (int lane = 0; lane < min(WARP, count - group); lane++) {
                const u32 found = models.symbol(stream, M_EXTRA + group + lane, BYTE_SYMBOLS, 0);
                if (lane_id() == lane) difference = found;
            }
            if (stores) *own = predicted + difference;
        }
    }
#endif
};

struct PointwiseCoder {
    Models models;
    ExtraBytes extra;
    LegacyRecord last;
    Stream stream;
    Coordinates coordinates;
    u32 intensity = 0;  // the last one in this lane's context
    Clock<true> clock;

    INLINE u32 changes_to(const LegacyRecord& point) const {
        const u32 usual_intensity = from_lane(intensity, slot_of(point.return_byte));
        return ((point.return_byte != last.return_byte) * NEW_RETURNS | (point.intensity != usual_intensity) * NEW_INTENSITY |
                        (point.class_byte != last.class_byte) * NEW_CLASS | (point.angle != last.angle) * NEW_ANGLE |
                        (point.user != last.user) * NEW_USER | (u32)(point.source != last.source) * NEW_SOURCE);
    }

    INLINE LegacyRecord code(const LegacyRecord& wanted, i64 row) {
        const u32 changes = models.symbol(stream, M_CHANGES, 64, ENCODING ? changes_to(wanted) : 0);
        if (changes & NEW_RETURNS) last.return_byte = models.symbol(stream, M_RETURNS + last.return_byte, BYTE_SYMBOLS, wanted.return_byte);
        const int slot = slot_of(last.return_byte), number = number_of(last.return_byte), returns = returns_of(last.return_byte);
        last.intensity = from_lane(intensity, slot);
        if (changes & NEW_INTENSITY) {
            last.intensity = models.integer<16>(stream, INTENSITY_INTEGER, M_INTENSITY, min(slot, 3), last.intensity, wanted.intensity);
            if (lane_id() == slot) intensity = last.intensity;
        }
        if (changes & NEW_CLASS) last.class_byte = models.symbol(stream, M_CLASS + last.class_byte, BYTE_SYMBOLS, wanted.class_byte);
        if (changes & NEW_ANGLE) last.angle = models.byte(stream, M_ANGLE + direction_of(last.return_byte), last.angle, wanted.angle);
        if (changes & NEW_USER) last.user = models.symbol(stream, M_USER + last.user, BYTE_SYMBOLS, wanted.user);
        if (changes & NEW_SOURCE) last.source = models.integer<16>(stream, SOURCE_INTEGER, M_SOURCE, 0, last.source, wanted.source);

        const int z_context = coordinates.code_xy(models, stream, M_XYZ, slot, returns == 1, last.position, wanted.position);
        last.position.z = coordinates.code_z(models, stream, M_XYZ, z_context, number, returns, wanted.position.z);
        if (last.has_time(extra.records.format)) last.time = clock.code(models, stream, M_TIME, wanted.time);
        if (last.has_colour(extra.records.format)) last.colour = code_colour(models, stream, M_COLOUR, last.colour, wanted.colour);
        extra.code(models, stream, row);
        return last;
    }

    INLINE bool failed() const { return stream.failed(); }
    INLINE void finish(Chunk& chunk) { chunk.size[0] = stream.finish(); }
};

extern "C" __global__ void __launch_bounds__(WARP)
code_chunks(u8* data, Chunk* chunks, u8* arenas, int arena_units, u8* record_bytes, int record_length, int format,
            const u8* tag_table, int* xyz, u8* tags, u32* class_bytes) {
    __shared__ u32 directory[STATES + MODELS];
    Chunk& chunk = chunks[blockIdx.x];
    const RecordArray records = {record_bytes, record_length, format};
    const u8* first_record = ENCODING ? records.at(chunk.row) : data + chunk.offset;
    const LegacyRecord first = LegacyRecord::load(first_record, format);
    u8* arena = arenas + (i64)blockIdx.x * arena_units * ARENA_UNIT;
    ExtraBytes extra = {records, LegacyRecord::size(format), record_length - LegacyRecord::size(format)};
    extra.open(arena, first_record, chunk.row);
    const int taken = extra.arena_units();
    PointwiseCoder coder = {Models(directory, MODELS, arena + taken * ARENA_UNIT, arena_units - taken), extra, first};
    chunk.open<1>(coder.stream, data, 0);
    coder.clock.start(first.time);
    code_points<WHOLE>(coder, first, chunk, records, {tag_table, xyz, tags, class_bytes});
}
