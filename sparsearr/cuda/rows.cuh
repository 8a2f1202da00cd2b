// Kernels in which a team of adjacent threads shares each row. Its size is a power of two, up to a warp.

#include "common.cuh"

// A team past the end repeats the last row, so that whole warps reach every exchange. It must not write.
struct Team {
  i64 row;
  int size, lane;
  bool writes;

  __device__ Team(i64 threads, int size)
      : row(lesser(item(), threads - 1) / size), size(size), lane(threadIdx.x % size),
        writes(item() < threads) {}

  template <typename F>
  __device__ F sum(F value) const {
    for (int step = size / 2; step; step /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, step);
    return value;
  }

  template <typename F>
  __device__ F largest(F value) const {
    for (int step = size / 2; step; step /= 2)
      value = greater(value, __shfl_xor_sync(WHOLE_WARP, value, step));
    return value;
  }
};
