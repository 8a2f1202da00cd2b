// Morton and Hilbert codes, a site to a thread. cpu/order.py gives the method.

#include "common.cuh"

// Loops over the axes are unrolled to this length, which keeps the coordinates in registers.
constexpr int MOST_AXES = 16;

// Below `bit`: mirror axis 0 if the other has that bit, and else exchange the two. They may be one axis.
__device__ inline void turn(u32& first, u32& other, int bit) {
  const u32 below = (1u << bit) - 1, differing = (first ^ other) & below;
  if (other >> bit & 1) {
    first ^= below;
  } else {
    first ^= differing;
    other ^= differing;
  }
}

// The codes of the last `ndim` columns of `sites`, measured from `corner`.
__global__ void encode(i64 rows, i64 columns, i32 ndim, const i32* sites, Axes corner, i32 bits, bool hilbert,
                       i64* codes) {
  if (item() >= rows) return;
  u32 axes[MOST_AXES];
#pragma unroll
  for (int d = 0; d < MOST_AXES; ++d)
    axes[d] = d < ndim ? u32(sites[(item() + 1) * columns - ndim + d] - corner[d]) : 0;
  i64 code = 0;
  for (int bit = bits - 1; bit >= 0; --bit) {
#pragma unroll
    for (int d = 0; d < MOST_AXES; ++d) {
      if (d >= ndim) break;
      code = code << 1 | (axes[d] >> bit & 1);
      if (hilbert) turn(axes[0], axes[d], bit);
    }
  }
  for (int step = 1; hilbert && step < 64; step *= 2) code ^= code >> step;
  codes[item()] = code;
}

// The coordinates of each code, by the steps of `encode`, backwards.
__global__ void decode(i64 rows, i32 ndim, const i64* codes, i32 bits, bool hilbert, i32* coords) {
  if (item() >= rows) return;
  u32 axes[MOST_AXES] = {};
  i64 code = codes[item()];
  if (hilbert) code ^= code >> 1;
  for (int bit = 0; bit < bits; ++bit) {
#pragma unroll
    for (int d = MOST_AXES - 1; d >= 0; --d) {
      if (d >= ndim) continue;
      axes[d] |= u32(code & 1) << bit;
      code >>= 1;
      if (hilbert) turn(axes[0], axes[d], bit);
    }
  }
#pragma unroll
  for (int d = 0; d < MOST_AXES; ++d)
    if (d < ndim) coords[item() * ndim + d] = i32(axes[d]);
}
