// Short names, and the warp-wide operations that every kernel uses.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define INLINE __device__ __forceinline__

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xFFFFFFFFu;

INLINE int lane_id() { return threadIdx.x % WARP; }
INLINE i64 thread_id() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
INLINE i64 thread_count() { return (i64)gridDim.x * blockDim.x; }
INLINE bool any_lane(bool holds) { return __any_sync(ALL_LANES, holds); }
INLINE float infinity() { return __uint_as_float(0x7F800000u); }
INLINE float not_a_number() { return __uint_as_float(0x7FC00000u); }

template <class T> INLINE T from_lane(T value, int lane) { return __shfl_sync(ALL_LANES, value, lane); }

template <class T> INLINE T warp_min(T value) {
    for (int span = WARP / 2; span; span /= 2) value = min(value, __shfl_xor_sync(ALL_LANES, value, span));
    return value;
}

template <class T> INLINE T warp_max(T value) {
    for (int span = WARP / 2; span; span /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, span));
    return value;
}

template <class T> INLINE T warp_sum(T value) {
    for (int span = WARP / 2; span; span /= 2) value += __shfl_xor_sync(ALL_LANES, value, span);
    return value;
}

#if __CUDA_ARCH__ >= 800
INLINE u32 warp_sum(u32 value) { return __reduce_add_sync(ALL_LANES, value); }
INLINE u32 warp_min(u32 value) { return __reduce_min_sync(ALL_LANES, value); }
INLINE u32 warp_max(u32 value) { return __reduce_max_sync(ALL_LANES, value); }
INLINE int warp_min(int value) { return __reduce_min_sync(ALL_LANES, value); }
INLINE int warp_max(int value) { return __reduce_max_sync(ALL_LANES, value); }
#endif

// The sum over this lane and those before it.
INLINE u32 warp_scan(u32 value) {
    for (int span = 1; span < WARP; span *= 2) {
        u32 before = __shfl_up_sync(ALL_LANES, value, span);
        if (lane_id() >= span) value += before;
    }
    return value;
}
