// Types and helpers for every kernel. No toolkit header is used, so NVRTC alone can compile them.

#include "ptx.cuh"

// One value for each column of a site, passed by value: the batch id and up to 16 axes.
struct Axes {
  i64 values[17];
  __device__ i64 operator[](int column) const { return values[column]; }
};

// The widest load and store. Its address must be a multiple of 16.
template <typename T>
struct alignas(16) Piece {
  static constexpr int SIZE = 16 / sizeof(T);
  T values[SIZE];
};

constexpr u32 WHOLE_WARP = 0xffffffffu;
constexpr int BLOCK = 256;  // the threads of a block under Kernel.over

// The item of this thread under Kernel.over.
__device__ inline i64 item() { return i64(blockIdx.x) * BLOCK + threadIdx.x; }

template <typename T>
__device__ inline T lesser(T a, T b) { return b < a ? b : a; }
template <typename T>
__device__ inline T greater(T a, T b) { return a < b ? b : a; }

// The first of 0 to count - 1 at which the rising predicate holds, or `count`.
template <typename Predicate>
__device__ inline i64 first_where(i64 count, Predicate holds) {
  i64 low = 0;
  while (low < count) {
    const i64 middle = (low + count) / 2;
    if (holds(middle)) count = middle;
    else low = middle + 1;
  }
  return low;
}

// Wide<T> is the type that T is computed in. widen and narrow<T> convert, rounding to nearest even.
template <typename T>
struct Number {
  using Wide = T;
  __device__ static T widen(T value) { return value; }
  __device__ static T narrow(T value) { return value; }
};

template <>
struct Number<f16> {
  using Wide = float;
  __device__ static float widen(f16 value) { return f16_to_float(value); }
  __device__ static f16 narrow(float value) { return float_to_f16(value); }
};

template <>
struct Number<bf16> {
  using Wide = float;
  __device__ static float widen(bf16 value) { return __uint_as_float(u32(value.bits) << 16); }
  __device__ static bf16 narrow(float value) {
    const u32 bits = __float_as_uint(value);
    return {u16((value != value ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1)) >> 16)};
  }
};

template <typename T>
using Wide = typename Number<T>::Wide;
template <typename T>
__device__ inline Wide<T> widen(T value) { return Number<T>::widen(value); }
template <typename T>
__device__ inline T narrow(Wide<T> value) { return Number<T>::narrow(value); }
