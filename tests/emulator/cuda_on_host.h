// Lets the kernels compile and run on the host, so that their logic is tested without a GPU.
//
// The 32 lanes of a warp are coroutines. Each runs until its next warp-wide operation, so a missing
// __syncwarp shows as a wrong result, and lanes that disagree on the operation abort the test.

#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <type_traits>
#include <utility>

using std::abs;
using std::fabs;
using std::fmax;
using std::fmin;

#define __CUDA_ARCH__ 900
#define ON_HOST
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __shared__ static
#define __constant__ static const
#define __launch_bounds__(...)

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int LANES = 32, STACK = 1 << 18;
static jmp_buf scheduler, lanes[LANES];
static bool finished[LANES], started;
static int current;
static std::function<void()> body;
static unsigned long long mailbox[2][LANES];
static unsigned rounds[LANES];
static int operations[2][LANES];

static void pause() {
    if (!_setjmp(lanes[current])) _longjmp(scheduler, 1);
}

static void lane_main() {
    for (;;) {
        pause();
        body();
        finished[current] = true;
    }
}

static void start_lane() {
    static ucontext_t contexts[LANES];
    getcontext(&contexts[current]);
    contexts[current].uc_stack = {malloc(STACK), 0, STACK};
    makecontext(&contexts[current], lane_main, 0);
    if (!_setjmp(scheduler)) setcontext(&contexts[current]);
}

__attribute__((noinline)) static void resume() {
    if (!_setjmp(scheduler)) _longjmp(lanes[current], 1);
}

static void run_warp(unsigned first_thread) {
    for (current = 0; !started && current < LANES; current++) start_lane();
    started = true;
    memset(finished, 0, sizeof finished);
    memset(rounds, 0, sizeof rounds);
    for (bool running = true; running;) {
        running = false;
        for (current = 0; current < LANES; current++) {
            if (finished[current]) continue;
            threadIdx.x = first_thread + current;
            resume();
            running = true;
        }
    }
}

// Gives every lane's value to every lane.
template <class T> const unsigned long long* exchange(T value, int operation) {
    unsigned round = rounds[current]++, side = round & 1;
    memcpy(&mailbox[side][current], &value, sizeof value);
    operations[side][current] = operation;
    pause();
    int next = (current + 1) % LANES;
    if (rounds[next] <= round || operations[side][next] != operation) {
        fprintf(stderr, "the lanes of a warp disagree on a warp-wide operation\n");
        abort();
    }
    return mailbox[side];
}

template <class T> T unpack(const unsigned long long& bits) {
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T, class Pick> T reduce(T value, int operation, Pick pick) {
    const unsigned long long* all = exchange(value, operation);
    for (int lane = 0; lane < LANES; lane++) value = pick(value, unpack<T>(all[lane]));
    return value;
}

template <class... Types, size_t... Index>
void set_body(void (*kernel)(Types...), void** arguments, std::index_sequence<Index...>) {
    body = [=] { kernel(*(Types*)arguments[Index]...); };
}

// Returns the number of the first argument of the wrong size, counting from 1, or 0.
template <class... Types>
int launch(void (*kernel)(Types...), unsigned blocks, unsigned threads, void** arguments, int* sizes, int count) {
    int expected[] = {sizeof(Types)...};
    for (int i = 0; i < count || i < (int)sizeof...(Types); i++)
        if (i >= count || i >= (int)sizeof...(Types) || sizes[i] != expected[i]) return i + 1;
    set_body(kernel, arguments, std::index_sequence_for<Types...>());
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (unsigned thread = 0; thread < threads; thread += LANES) run_warp(thread);
    return 0;
}

}  // namespace emulator

template <class A, class B> std::common_type_t<A, B> min(A a, B b) {
    return (std::common_type_t<A, B>)b < (std::common_type_t<A, B>)a ? b : a;
}
template <class A, class B> std::common_type_t<A, B> max(A a, B b) {
    return (std::common_type_t<A, B>)b > (std::common_type_t<A, B>)a ? b : a;
}

inline void __syncwarp() { emulator::exchange(0, 0); }
template <class T> T __shfl_sync(unsigned, T value, int lane) {
    return emulator::unpack<T>(emulator::exchange(value, 1)[lane & 31]);
}
template <class T> T __shfl_xor_sync(unsigned all, T value, int span) {
    return __shfl_sync(all, value, emulator::current ^ span);
}
template <class T> T __shfl_up_sync(unsigned all, T value, int span) {
    return __shfl_sync(all, value, emulator::current >= span ? emulator::current - span : emulator::current);
}
inline unsigned __ballot_sync(unsigned, bool holds) {
    return emulator::reduce((unsigned)holds << emulator::current, 2, [](unsigned a, unsigned b) { return a | b; });
}
inline bool __any_sync(unsigned all, bool holds) { return __ballot_sync(all, holds); }
inline unsigned __reduce_add_sync(unsigned, unsigned value) {
    return emulator::reduce(value, 5, [](unsigned a, unsigned b) { return a + b; }) - value;
}
template <class T> T __reduce_min_sync(unsigned, T value) { return emulator::reduce(value, 3, min<T, T>); }
template <class T> T __reduce_max_sync(unsigned, T value) { return emulator::reduce(value, 4, max<T, T>); }

template <class T> T atomicAdd(T* place, T value) { return std::exchange(*place, *place + value); }
inline int atomicExch(int* place, int value) { return std::exchange(*place, value); }
template <class T> T __ldcg(const T* place) { return *place; }
template <class T> T atomicMin(T* place, T value) { return std::exchange(*place, min(*place, value)); }
template <class T> T atomicCAS(T* place, T old, T value) { return std::exchange(*place, *place == old ? value : *place); }
inline int atomicMax(int* place, int value) { return std::exchange(*place, max(*place, value)); }

inline float __uint_as_float(unsigned bits) { return emulator::unpack<float>(bits); }
inline float __int_as_float(int bits) { return __uint_as_float(bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __float_as_uint(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) << (shift & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> (shift & 31);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
    unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (choice >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

// Unsigned bytes times signed bytes, as PTX's dp4a.u32.s32, mma.m8n8k16 and mma.m16n8k32. The places of the fragments
// are those of the PTX manual, with groupID = lane / 4 and threadID_in_group = lane % 4.
inline int dp4a(unsigned a, unsigned b, int sum) {
    for (int i = 0; i < 4; i++) sum += (unsigned char)(a >> 8 * i) * (signed char)(b >> 8 * i);
    return sum;
}

namespace emulator {

struct Matrices {
    unsigned char a[16][32];  // by row
    signed char b[8][32];     // by column

    int product(int row, int column, int depth) const {
        int sum = 0;
        for (int k = 0; k < depth; k++) sum += a[row][k] * b[column][k];
        return sum;
    }
};
static Matrices matrices[2];  // as the mailbox, since a lane may be one operation ahead of the others

}  // namespace emulator

inline void mma_m8n8k16(int& c0, int& c1, unsigned a, unsigned b) {
    const int group = emulator::current / 4, thread = emulator::current % 4;
    emulator::Matrices& all = emulator::matrices[emulator::rounds[emulator::current] & 1];
    for (int i = 0; i < 4; i++) all.a[group][thread * 4 + i] = a >> 8 * i, all.b[group][thread * 4 + i] = b >> 8 * i;
    emulator::exchange(0, 6);
    c0 += all.product(group, thread * 2, 16), c1 += all.product(group, thread * 2 + 1, 16);
}

inline void mma_m16n8k32(int (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    const int group = emulator::current / 4, thread = emulator::current % 4;
    const unsigned a[4] = {a0, a1, a2, a3}, b[2] = {b0, b1};
    emulator::Matrices& all = emulator::matrices[emulator::rounds[emulator::current] & 1];
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++) {
        const int row = i < 4 || (8 <= i && i < 12) ? group : group + 8;
        all.a[row][thread * 4 + (i & 3) + (i >= 8 ? 16 : 0)] = a[i / 4] >> 8 * (i & 3);
    }
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) all.b[group][thread * 4 + (i & 3) + (i >= 4 ? 16 : 0)] = b[i / 4] >> 8 * (i & 3);
    emulator::exchange(0, 7);
    for (int i = 0; i < 4; i++) c[i] += all.product(i < 2 ? group : group + 8, thread * 2 + (i & 1), 32);
}

inline unsigned short half_bits(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }
