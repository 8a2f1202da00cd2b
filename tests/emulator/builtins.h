// What NVRTC gives a kernel without any #include, for g++. It includes nothing, so that builds are quick.
// memcpy and memset are left out on purpose: the checks would not see their accesses.

// The checks miss a struct that is passed or returned in a call, so a kernel inlines all that it calls.
// It is static so that the file's other kernels are not built with it.
#define __global__ static __attribute__((flatten, noipa))
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
// A module has no other mutable statics and runs one block at a time, so its .bss is the shared memory.
#define __shared__ static __attribute__((used))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define alignas(bytes) __align__(bytes)

#include "runtime.h"

// They never change as one thread sees them, and the checks skip constants.
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;
using size_t = decltype(sizeof 0);

#define VECTORS(name, T)                                                 \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                     \
  struct alignas(16) name##4 { T x, y, z, w; };                          \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }             \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(float, float) VECTORS(double, double)
#undef VECTORS

template <typename T>
inline T __ldg(const T* address) { return *address; }

// Barriers and warp operations

#define __syncthreads() void(emulator::barrier(__LINE__, 0))
#define __syncthreads_count(vote) emulator::barrier(__LINE__, vote)
#define __syncthreads_or(vote) int(__syncthreads_count(vote) > 0)
#define __syncthreads_and(vote) int(__syncthreads_count(!(vote)) == 0)
inline void __threadfence() {}  // blocks run one at a time, so there is no order to keep
inline void __syncwarp(unsigned mask = ~0u) { emulator::warp_barrier(mask); }

inline unsigned __ballot_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return emulator::ballot(mask, !vote) == 0; }

namespace emulator {
template <typename T>
union Bits {
  static_assert(sizeof(T) <= 8 && !__is_class(T), "a warp exchanges plain numbers only");
  unsigned long long bits = 0;
  T value;
  Bits(T number) { value = number; }
};
}  // namespace emulator

#define SHUFFLE(name, way)                                               \
  template <typename T>                                                  \
  inline T name(unsigned mask, T value, int operand, int width = 32) {   \
    emulator::Bits<T> word(value);                                       \
    word.bits = emulator::shuffle(mask, word.bits, way, operand, width); \
    return word.value;                                                   \
  }
SHUFFLE(__shfl_sync, '=') SHUFFLE(__shfl_up_sync, '-')
SHUFFLE(__shfl_down_sync, '+') SHUFFLE(__shfl_xor_sync, '^')
#undef SHUFFLE

template <typename T>
inline unsigned __match_any_sync(unsigned mask, T value) {
  return emulator::match(mask, emulator::Bits<T>(value).bits);
}

// Bits

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long result = 0;
  for (int bit = 0; bit < 64; ++bit) result = result << 1 | (x >> bit & 1);
  return result;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

#define CAST(name, From, To) inline To name(From value) { return __builtin_bit_cast(To, value); }
CAST(__float_as_int, float, int) CAST(__int_as_float, int, float)
CAST(__float_as_uint, float, unsigned) CAST(__uint_as_float, unsigned, float)
CAST(__double_as_longlong, double, long long) CAST(__longlong_as_double, long long, double)
#undef CAST

// Arithmetic. Modules are built without contraction, so each operation rounds once.

#define ROUNDED(name, op)                                          \
  inline float __f##name##_rn(float a, float b) { return a op b; } \
  inline double __d##name##_rn(double a, double b) { return a op b; }
ROUNDED(add, +) ROUNDED(sub, -) ROUNDED(mul, *) ROUNDED(div, /)
#undef ROUNDED

#define MATHS(name, parameters, ...)                                           \
  inline float name##f parameters(float) { return __builtin_##name##f(__VA_ARGS__); } \
  inline float name parameters(float) { return __builtin_##name##f(__VA_ARGS__); }    \
  inline double name parameters(double) { return __builtin_##name(__VA_ARGS__); }
#define ONE(T) (T x)
#define TWO(T) (T x, T y)
#define THREE(T) (T x, T y, T z)
#define UNARY(name) MATHS(name, ONE, x)
#define BINARY(name) MATHS(name, TWO, x, y)
UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) UNARY(nearbyint) UNARY(fabs)
UNARY(sqrt) UNARY(cbrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(erf) UNARY(erfc) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh)
BINARY(fmin) BINARY(fmax) BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(copysign)
BINARY(nextafter) MATHS(fma, THREE, x, y, z)
#undef MATHS
#undef ONE
#undef TWO
#undef THREE
#undef UNARY
#undef BINARY

#define REAL(T)                                                  \
  inline bool isfinite(T x) { return __builtin_isfinite(x); }    \
  inline bool isinf(T x) { return __builtin_isinf(x); }          \
  inline bool isnan(T x) { return __builtin_isnan(x); }          \
  inline bool signbit(T x) { return __builtin_signbit(x); }      \
  inline T rsqrt(T x) { return 1 / sqrt(x); }                    \
  inline T ldexp(T x, int power) { return __builtin_ldexp(x, power); } \
  inline T abs(T x) { return fabs(x); }                          \
  inline T min(T a, T b) { return fmin(a, b); }                  \
  inline T max(T a, T b) { return fmax(a, b); }
REAL(float) REAL(double)
#undef REAL

#define INTEGER(T)                                 \
  inline T min(T a, T b) { return b < a ? b : a; } \
  inline T max(T a, T b) { return a < b ? b : a; }
INTEGER(int) INTEGER(unsigned) INTEGER(long long) INTEGER(unsigned long long)
#undef INTEGER

inline int abs(int x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return x < 0 ? -x : x; }
inline long long llabs(long long x) { return abs(x); }
inline float rsqrtf(float x) { return rsqrt(x); }
inline float __expf(float x) { return exp(x); }
inline float __logf(float x) { return log(x); }
inline float __fsqrt_rn(float x) { return sqrt(x); }
inline double __dsqrt_rn(double x) { return sqrt(x); }
inline float __fmaf_rn(float x, float y, float z) { return fma(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }
inline float __double2float_rn(double x) { return x; }

// What the Python side reads of a module's one kernel: its parameters' types, and a way to call it.

namespace emulator {
template <typename T>
const char* type_name() { return __PRETTY_FUNCTION__; }

template <auto kernel>
struct Entry;

template <typename... Args, void (*kernel)(Args...)>
struct Entry<kernel> {
  __attribute__((no_sanitize("thread", "undefined")))
  static const char* parameter(unsigned index, int* size) {
    const char* names[] = {type_name<Args>()..., nullptr};
    const int sizes[] = {sizeof(Args)..., 0};
    *size = sizes[index];
    return names[index];
  }
  template <int... I>
  __attribute__((no_sanitize("thread", "undefined")))
  static void call(const char* slots) {
    kernel(*reinterpret_cast<const Args*>(slots + I * SLOT)...);
  }
  static constexpr auto run = call<__integer_pack(int(sizeof...(Args)))...>;
};
}  // namespace emulator

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];
#define EXPORT_KERNEL(...)                                                                \
  extern "C" __attribute__((visibility("default"))) const emulator::Module MODULE = {     \
      emulator::Entry<__VA_ARGS__>::parameter, emulator::Entry<__VA_ARGS__>::run,        \
      __ehdr_start, __bss_start, _end};
