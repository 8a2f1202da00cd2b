// The weight gradient: for each tap, x[inputs].T @ grad[outputs], with the tap's pairs as the inner loop.
//
// A tap's pairs are cut into slices of a fixed length. A block sums one slice for 64 by 64 channels, and
// another kernel adds the slices in order. The host does not know how many pairs a tap has, so it launches
// for the most there can be, and the blocks of an empty slice leave at once.

#include "gemm.cuh"

constexpr int SIDE = 64;

// One step's operand: SIDE channels of some pairs. Eight values of padding spread a column over the banks.
template <typename T>
struct alignas(16) Chunk {
  static constexpr int PAIRS = 64 / sizeof(T), PIECES = SIDE / Piece<T>::SIZE;
  T values[PAIRS][SIDE + 8];
};

// each(f) calls f(input channel, output channel, sum) for the sums of a thread.

// A warp has 32 by 32 channels, in fragments of 16 by 8.
template <typename T>
struct TensorSums {
  float sums[2][4][4] = {};
  const int lane = threadIdx.x % 32, top = threadIdx.x / 64 * 32, left = threadIdx.x / 32 % 2 * 32;

  __device__ void add(const Chunk<T>& x, const Chunk<T>& grad) {
#pragma unroll
    for (int pair = 0; pair < Chunk<T>::PAIRS; pair += Chunk<T>::PAIRS / 2) {
      u32 a[2][4], b[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        fetch(a[i], x, pair, top + 16 * i);
        fetch(b[i], grad, pair, left + 16 * i);
      }
#pragma unroll
      for (int m = 0; m < 2; ++m)
#pragma unroll
        for (int n = 0; n < 4; ++n) mma(sums[m][n], a[m], b[n / 2][n % 2], b[n / 2][n % 2 + 2], T());
    }
  }

  // Register i gets channels 8 (i % 2) on, of the first or, from i = 2, the second half of the pairs.
  __device__ void fetch(u32 (&fragment)[4], const Chunk<T>& chunk, int pair, int channel) const {
    if constexpr (sizeof(T) == 2) {
      const T* row = chunk.values[pair + lane / 16 * 8 + lane % 8];
      load_matrices_transposed(fragment, row + channel + lane / 8 % 2 * 8);
    } else {  // ldmatrix cannot transpose 32-bit values
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float value = chunk.values[pair + i / 2 * 4 + lane % 4][channel + i % 2 * 8 + lane / 4];
        fragment[i] = operand<T>(__float_as_uint(value));
      }
    }
  }

  template <typename F>
  __device__ void each(F f) const {
#pragma unroll
    for (int r = 0; r < 4; ++r)
#pragma unroll
      for (int c = 0; c < 8; ++c)
        f(top + 8 * r + lane / 4, left + c / 2 * 8 + lane % 4 * 2 + c % 2,
          sums[r / 2][c / 2][r % 2 * 2 + c % 2]);
  }
};

// A thread has 8 by 4 channels.
template <typename T>
struct PlainSums {
  T sums[8][4] = {};
  const int top = threadIdx.x / 16 * 8, left = threadIdx.x % 16 * 4;

  __device__ void add(const Chunk<T>& x, const Chunk<T>& grad) {
#pragma unroll
    for (int pair = 0; pair < Chunk<T>::PAIRS; ++pair) {
      const T* row = x.values[pair] + top;
      const Quad<T> a[2] = {load_quad(row, 4, true), load_quad(row + 4, 4, true)};
      const Quad<T> b = load_quad(&grad.values[pair][left], 4, true);
#pragma unroll
      for (int i = 0; i < 32; ++i) sums[i / 4][i % 4] += a[i / 16].values[i / 4 % 4] * b.values[i % 4];
    }
  }

  template <typename F>
  __device__ void each(F f) const {
#pragma unroll
    for (int i = 0; i < 32; ++i) f(top + i / 4, left + i % 4, sums[i / 4][i % 4]);
  }
};

template <typename T, bool TENSOR>
struct Sums : PlainSums<T> {};
template <typename T>
struct Sums<T, true> : TensorSums<T> {};

// The pairs of one slice of table row blockIdx.y. The first slice always counts, so that every tap gets a sum.
struct Slice {
  i64 number, first, last;
  __device__ Slice(const i64* starts, i64 number, i64 length)
      : number(number), first(starts[blockIdx.y] + number * length),
        last(lesser(first + length, starts[blockIdx.y + 1])) {}
  __device__ bool unused() const { return number && first >= last; }
  // Which matrix of (slices, taps) its sums go to.
  __device__ i64 matrix(bool flipped) const {
    return number * gridDim.y + (flipped ? gridDim.y - 1 - blockIdx.y : blockIdx.y);
  }
};

// x is (inputs, groups, x_pieces) and grad is (outputs, groups, grad_pieces), in pieces. starts, inputs and
// outputs are Lists. partial is (slices, taps, depth, groups, columns). blockIdx.x counts slices, groups, and
// blocks of input and of output channels.
template <typename T, bool TENSOR>
__global__ void __launch_bounds__(THREADS)
accumulate(const T* __restrict__ x, const T* __restrict__ grad, const i64* __restrict__ starts,
           const i32* __restrict__ inputs, const i32* __restrict__ outputs, i64 length, bool flipped,
           i32 groups, i32 depth, i32 x_pieces, i32 columns, i32 grad_pieces, Wide<T>* __restrict__ partial) {
  constexpr int STAGES = 4, PAIRS = Chunk<T>::PAIRS, PIECES = Chunk<T>::PIECES;
  __shared__ Chunk<T> xs[STAGES], grads[STAGES];
  Sums<T, TENSOR> sums;

  const int across = (columns + SIDE - 1) / SIDE, down = (depth + SIDE - 1) / SIDE;
  const int left = blockIdx.x % across * SIDE, top = blockIdx.x / across % down * SIDE;
  const int group = blockIdx.x / across / down % groups;
  const Slice slice(starts, blockIdx.x / across / down / groups, length);
  if (slice.unused()) return;

  // A thread copies one piece of two pairs of each operand.
  const int slot = threadIdx.x % PIECES, mine = threadIdx.x / PIECES;
  i64 next = slice.first + mine;
  i32 from[2], to[2];
  const auto look_up = [&] {  // a step ahead of the copies, which hides its latency
#pragma unroll
    for (int i = 0; i < 2; ++i, next += PAIRS / 2) {
      from[i] = next < slice.last ? inputs[next] : -1;
      to[i] = next < slice.last ? outputs[next] : -1;
    }
  };
  const auto copy = [&](T* target, const T* rows, i64 row, int channel, int pieces) {
    const int piece = channel / Piece<T>::SIZE + slot;
    const bool valid = row >= 0 && piece < pieces;
    const i64 at = valid ? (row * groups + group) * pieces + piece : 0;
    copy_async(target + slot * Piece<T>::SIZE, reinterpret_cast<const Piece<T>*>(rows) + at, valid);
  };
  const auto load = [&](int stage) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      copy(xs[stage].values[mine + i * PAIRS / 2], x, from[i], top, x_pieces);
      copy(grads[stage].values[mine + i * PAIRS / 2], grad, to[i], left, grad_pieces);
    }
    look_up();
  };
  look_up();
  const int steps = int((slice.last - slice.first + PAIRS - 1) / PAIRS);
  pipeline<STAGES>(steps, load, [&](int stage) { sums.add(xs[stage], grads[stage]); });

  Wide<T>* corner = partial + ((slice.matrix(flipped) * depth + top) * groups + group) * columns + left;
  sums.each([&](int r, int c, Wide<T> sum) {
    if (top + r < depth && left + c < columns) corner[i64(r) * groups * columns + c] = sum;
  });
}

// One channel for each group. A block sums one slice for 32 channels: each warp takes every fourth pair.
template <typename T>
__global__ void __launch_bounds__(THREADS)
accumulate_depthwise(const T* __restrict__ x, const T* __restrict__ grad, const i64* __restrict__ starts,
                     const i32* __restrict__ inputs, const i32* __restrict__ outputs, i64 length,
                     bool flipped, i64 channels, Wide<T>* __restrict__ partial) {
  __shared__ Wide<T> sums[4][32];
  const int across = int((channels + 31) / 32), warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const i64 c = blockIdx.x % across * 32 + lane;
  const Slice slice(starts, blockIdx.x / across, length);
  if (slice.unused()) return;
  Wide<T> sum = 0;
  for (i64 p = slice.first + warp; c < channels && p < slice.last; p += 4)
    sum += widen(x[inputs[p] * channels + c]) * widen(grad[outputs[p] * channels + c]);
  sums[warp][lane] = sum;
  __syncthreads();
  if (warp == 0 && c < channels)
    partial[slice.matrix(flipped) * channels + c] = sum + sums[1][lane] + sums[2][lane] + sums[3][lane];
}

// Add the slices that each tap used. Its matrix has `size` values.
template <typename T>
__global__ void add_used_slices(i64 count, const T* partial, i64 size, const i64* starts, i64 length,
                                bool flipped, T* result) {
  const i64 i = item();
  if (i >= count) return;
  const i64 j = flipped ? (count - 1 - i) / size : i / size, pairs = starts[j + 1] - starts[j];
  T sum = partial[i];
  for (i64 s = 1; s * length < pairs; ++s) sum += partial[s * count + i];
  result[i] = sum;
}
