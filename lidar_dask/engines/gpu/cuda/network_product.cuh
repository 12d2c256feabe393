// A warp multiplies 16 rows of 32 bytes by 32 × 8 weights, and adds the products to 16 × 8 sums.
//
// The registers are those of PTX's mma.m16n8k32. A lane has the group g = lane / 4 and the quarter q = lane % 4:
//   a0, a1   inputs 4q to 4q + 3 of rows g and g + 8       b0   their weights for output g
//   a2, a3   the same, 16 inputs further on                b1   the same
//   sums     outputs 2q and 2q + 1 of row g, and then of row g + 8
// Turing does that in four smaller products on its Tensor Cores, and older cards pass the bytes between lanes.

#include "warp.cuh"

constexpr int QUARTERS = 4;

INLINE int group_id() { return lane_id() / QUARTERS; }
INLINE int quarter_id() { return lane_id() % QUARTERS; }

#ifndef ON_HOST
#if ARCHITECTURE >= 800
INLINE void mma_m16n8k32(int (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#elif ARCHITECTURE >= 750
INLINE void mma_m8n8k16(int& even, int& odd, u32 a, u32 b) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(even), "+r"(odd)
                 : "r"(a), "r"(b));
}
#else
INLINE int dp4a(u32 a, u32 b, int sum) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
#endif
#endif

INLINE void add_products(int (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
#if ARCHITECTURE >= 800
    mma_m16n8k32(sums, a0, a1, a2, a3, b0, b1);
#elif ARCHITECTURE >= 750
    mma_m8n8k16(sums[0], sums[1], a0, b0);
    mma_m8n8k16(sums[2], sums[3], a1, b0);
    mma_m8n8k16(sums[0], sums[1], a2, b1);
    mma_m8n8k16(sums[2], sums[3], a3, b1);
#else
#pragma unroll 1
    for (int quarter = 0; quarter < QUARTERS; quarter++) {
        const int of_rows = group_id() * QUARTERS + quarter;
        const u32 upper[2] = {from_lane(a0, of_rows), from_lane(a2, of_rows)};
        const u32 lower[2] = {from_lane(a1, of_rows), from_lane(a3, of_rows)};
#pragma unroll
        for (int odd = 0; odd < 2; odd++) {
            const int of_output = (2 * quarter_id() + odd) * QUARTERS + quarter;
            const u32 first = from_lane(b0, of_output), second = from_lane(b1, of_output);
            sums[odd] = dp4a(upper[1], second, dp4a(upper[0], first, sums[odd]));
            sums[2 + odd] = dp4a(lower[1], second, dp4a(lower[0], first, sums[2 + odd]));
        }
    }
#endif
}
