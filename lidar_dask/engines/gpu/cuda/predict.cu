// A forest's probabilities, one thread a point. engines/packed_forest.py gives the layout and explains the keys.
//
// A thread first turns its point's inputs into keys, in its own column of shared memory: no other thread reads them,
// and lanes that ask for different inputs still hit different banks. Then each step down a tree is one 8-byte load of
// a node and one read of a key. Scores are added as doubles in the order of the trees, exactly as on the CPU.

#include "warp.cuh"

struct alignas(8) Node {
    int value;
    u32 branch;
};

INLINE int key_of(int bits) {
    const int magnitude = bits & MAGNITUDE_BITS;
    return magnitude > INFINITY_BITS ? NAN_KEY : bits < 0 ? -magnitude : magnitude;
}

// `own` is the thread's column of keys if STAGED, and else its row of floats.
INLINE int leaf_value(const Node* at, const int* own) {
    Node node = *at;
    while (node.branch) {
        const u32 input = node.branch >> INPUT_SHIFT & INPUT_MASK;
        const u32 key = STAGED ? own[input * BLOCK] : key_of(own[input]);
        at += (node.branch >> CHILD_SHIFT) + ((int)(key + (node.branch & 1)) > node.value);
        node = *at;
    }
    return node.value;
}

// Of a number that is at most 0.
INLINE double exponential(double x) {
    const double small = fmax(x, LEAST_EXPONENT) * (1.0 / (1 << EXP_SQUARINGS));
    double result = 1;
#pragma unroll
    for (int term = EXP_TERMS; term > 0; term--) result = 1 + result * (small * (1.0 / term));
#pragma unroll
    for (int i = 0; i < EXP_SQUARINGS; i++) result *= result;
    return result;
}

INLINE void store_probabilities(double (&scores)[CLASSES], float* out) {
    double top = scores[0], total = 0;
    for (int c = 1; c < CLASSES; c++) top = fmax(top, scores[c]);
    for (int c = 0; c < CLASSES; c++) {
        if (LINK == LINK_SOFTMAX) total += scores[c] = exponential(scores[c] - top);
        if (LINK == LINK_SIGMOID) {
            const double odds = exponential(-fabs(scores[c]));
            scores[c] = (scores[c] < 0 ? odds : 1) / (1 + odds);
        }
    }
    for (int c = 0; c < CLASSES; c++) out[c] = LINK == LINK_SOFTMAX ? scores[c] / total : scores[c];
}

extern "C" __global__ void __launch_bounds__(BLOCK)
predict(const int* __restrict__ rows, i64 count, const Node* __restrict__ nodes, const int* __restrict__ roots,
        const int* __restrict__ class_start, const float* __restrict__ vectors, const double* __restrict__ base,
        int trees, float* __restrict__ probabilities) {
    __shared__ int keys[STAGED ? INPUTS * BLOCK : 1];
    const i64 row = thread_id();
    if (row >= count) return;
    const int* own = rows + row * INPUTS;
    if (STAGED) {
        for (int input = 0; input < INPUTS; input++) keys[input * BLOCK + threadIdx.x] = key_of(own[input]);
        own = keys + threadIdx.x;
    }

    double scores[CLASSES];
    for (int c = 0; c < CLASSES; c++) scores[c] = base[c];
    if (VECTOR_LEAVES) {
        for (int tree = 0; tree < trees; tree++) {
            const float* vector = vectors + (i64)leaf_value(nodes + roots[tree], own) * CLASSES;
            for (int c = 0; c < CLASSES; c++) scores[c] += vector[c];
        }
    } else {
        for (int c = 0; c < CLASSES; c++) {
            double score = scores[c];
            for (int tree = class_start[c]; tree < class_start[c + 1]; tree++)
                score += __int_as_float(leaf_value(nodes + roots[tree], own));
            scores[c] = score;
        }
    }
    store_probabilities(scores, probabilities + row * CLASSES);
}
