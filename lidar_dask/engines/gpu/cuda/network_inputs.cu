// The bytes that a network reads of each point, one thread a byte. models/network_inputs.py defines them.

#include "network_places.cuh"

struct Coding {
    int column;
    float scale;
    int steps;
};

INLINE int coded(float value, Coding coding) {
    if (value != value) return 0;
    const i64 bits = __float_as_int(fabsf(value) * coding.scale + 1.0f) - ONE_BITS;
    const int size = (int)min(bits * coding.steps >> FRACTION_BITS, (i64)(ZERO - 1));
    return value < 0 ? ZERO - size : ZERO + size;
}

extern "C" __global__ void code_inputs(i64 count, const float* features, int columns, const Coding* codings, ON_MAP,
                                       const u8* return_number, const u8* number_of_returns, u8* inputs) {
    const i64 point = thread_id() / WIDTH;
    const int input = thread_id() % WIDTH;
    if (point >= count) return;
    int byte;
    if (input == EAST || input == NORTH) {
        const i64 place = MILLIMETRES(point, input == NORTH);
        byte = (int)(place - cell_of(place) * CELL) * 256 / CELL;
    } else if (input == LATER_RETURN) {
        byte = return_number[point] > 1 ? 255 : ZERO;
    } else if (input == NOT_LAST_RETURN) {
        byte = return_number[point] >= 1 && return_number[point] < number_of_returns[point] ? 255 : ZERO;
    } else {
        byte = coded(features[point * columns + codings[input].column], codings[input]);
    }
    inputs[thread_id()] = byte;
}
