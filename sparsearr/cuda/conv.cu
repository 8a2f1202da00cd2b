// Sparse convolution as an implicit matrix product.
//
// A block owns a tile of 128 output rows and WIDTH channels of one group, and keeps their sums in registers.
// Its one loop runs over the tile's taps and, within a tap, the 16-byte pieces of the input channels, four
// pieces a step. Rows that lack a tap are filled with zeros. So the order of a sum is fixed by the map alone.

#include "gemm.cuh"

constexpr int TILE = 128;

enum Activation { IDENTITY, RELU, LEAKY_RELU };  // as ACTIVATIONS in _interface/conv.py

// What is done to a sum as it is stored. Any pointer may be null. `affine` is (3, channels).
template <typename T>
struct Epilogue {
  const Wide<T>*bias, *affine;
  const T* residual;
  int activation;
  Wide<T> slope;
  i64 channels;

  // `at` is the sum's place in the result.
  __device__ Wide<T> operator()(Wide<T> sum, i64 channel, i64 at) const {
    if (bias) sum += bias[channel];
    if (affine) sum = (sum - affine[channel]) * affine[channels + channel] + affine[2 * channels + channel];
    if (residual) sum += widen(residual[at]);
    if (activation == IDENTITY || !(sum <= 0)) return sum;
    return activation == RELU ? 0 : slope * sum;
  }
};

// One step's operand: 64 bytes of each row. Pieces are swizzled, so that one piece of eight consecutive rows
// covers all the banks.
template <typename T, int ROWS>
struct Panel {
  Piece<T> pieces[ROWS * 4];
  __device__ Piece<T>& at(int row, int piece) { return pieces[row * 4 + (piece ^ (row >> 1 & 3))]; }
};

// Both kinds of sums put output channel `channel_of(r)` in row r of the weights' panel, so that a thread ends
// with runs of four channels. each(f) calls f(row, channel, quad) for them.

// A warp has 64 rows by WIDTH / 2 channels, in fragments of 16 by 8.
template <typename T, int WIDTH>
struct TensorSums {
  static constexpr int PAIRS = WIDTH / 32;  // of fragments side by side
  float sums[4][PAIRS][2][4] = {};
  const int lane = threadIdx.x % 32, top = threadIdx.x / 64 * 64, left = threadIdx.x / 32 % 2 * (WIDTH / 2);

  __device__ static int channel_of(int r) { return (r & ~15) + (r & 6) * 2 + (r >> 2 & 2) + (r & 1); }

  __device__ void add(Panel<T, TILE>& inputs, Panel<T, WIDTH>& weights) {
#pragma unroll
    for (int piece = 0; piece < 4; piece += 2) {
      u32 a[4][4], b[4];
#pragma unroll
      for (int m = 0; m < 4; ++m) fetch(a[m], inputs.at(top + 16 * m + lane % 16, piece + lane / 16));
#pragma unroll
      for (int n = 0; n < PAIRS; ++n) {
        fetch(b, weights.at(left + 16 * n + lane / 16 * 8 + lane % 8, piece + lane / 8 % 2));
#pragma unroll
        for (int m = 0; m < 4; ++m) {
          mma(sums[m][n][0], a[m], b[0], b[1], T());
          mma(sums[m][n][1], a[m], b[2], b[3], T());
        }
      }
    }
  }

  __device__ static void fetch(u32 (&fragment)[4], const Piece<T>& row) {
    load_matrices(fragment, &row);
#pragma unroll
    for (int i = 0; i < 4; ++i) fragment[i] = operand<T>(fragment[i]);
  }

  template <typename F>
  __device__ void each(F f) const {
#pragma unroll
    for (int r = 0; r < 8; ++r)
#pragma unroll
      for (int n = 0; n < PAIRS; ++n) {
        const auto& pair = sums[r / 2][n];
        const int i = r % 2 * 2;
        f(top + 8 * r + lane / 4, left + 16 * n + lane % 4 * 4,
          Quad<float>{{pair[0][i], pair[0][i + 1], pair[1][i], pair[1][i + 1]}});
      }
  }
};

// A thread has 8 rows by WIDTH / 8 channels.
template <typename T, int WIDTH>
struct PlainSums {
  Quad<T> sums[8][WIDTH / 32] = {};
  const int top = threadIdx.x / 8, left = threadIdx.x % 8;

  __device__ static int channel_of(int r) { return (r & ~31) + r % 8 * 4 + r / 8 % 4; }

  __device__ void add(Panel<T, TILE>& inputs, Panel<T, WIDTH>& weights) {
#pragma unroll 1
    for (int piece = 0; piece < 4; ++piece) {
      Piece<T> a[8];
#pragma unroll
      for (int m = 0; m < 8; ++m) a[m] = inputs.at(top + 16 * m, piece);
#pragma unroll
      for (int n = 0; n < WIDTH / 8; ++n) {
        const Piece<T> b = weights.at(left + 8 * n, piece);
#pragma unroll
        for (int k = 0; k < Piece<T>::SIZE; ++k)
#pragma unroll
          for (int m = 0; m < 8; ++m) sums[m][n / 4].values[n % 4] += a[m].values[k] * b.values[k];
      }
    }
  }

  template <typename F>
  __device__ void each(F f) const {
#pragma unroll
    for (int m = 0; m < 8; ++m)
#pragma unroll
      for (int n = 0; n < WIDTH / 32; ++n) f(top + 16 * m, 32 * n + 4 * left, sums[m][n]);
  }
};

template <typename T, int WIDTH, bool TENSOR>
struct Sums : PlainSums<T, WIDTH> {};
template <typename T, int WIDTH>
struct Sums<T, WIDTH, true> : TensorSums<T, WIDTH> {};

// x is (inputs, groups, depth) and weight is (groups, taps, columns, depth), both in pieces. order, counts,
// tile_taps and sources are a Plan. y is (rows, groups, columns). If wide_y is given, the sums go there
// instead, unrounded.
//
// blockIdx.x counts tiles, groups and blocks of columns, the last fastest, so blocks that read the same rows
// run together. With gridDim.y above 1 the loop is split, and each part goes to its own slice of wide_y,
// and the host passes no epilogue.
template <typename T, int WIDTH, bool TENSOR>
__global__ void __launch_bounds__(THREADS)
convolve(const T* __restrict__ x, const T* __restrict__ weight, const Wide<T>* __restrict__ bias,
         const Wide<T>* __restrict__ affine, const T* __restrict__ residual, i32 activation, double slope,
         const i64* __restrict__ order, const i32* __restrict__ counts, const i32* __restrict__ tile_taps,
         const i32* __restrict__ sources, i32 taps, bool flipped, i64 rows, i32 groups, i32 depth,
         i32 columns, T* __restrict__ y, Wide<T>* __restrict__ wide_y) {
  constexpr int STAGES = WIDTH <= 64 ? 4 : 3;  // as many as fit in 48 KB
  __shared__ Panel<T, TILE> inputs[STAGES];
  __shared__ Panel<T, WIDTH> weights[STAGES];
  Sums<T, WIDTH, TENSOR> sums;

  const int across = (columns + WIDTH - 1) / WIDTH;
  const int left = blockIdx.x % across * WIDTH, group = blockIdx.x / across % groups;
  const i64 tile = blockIdx.x / across / groups;
  const int count = counts[tile];
  const i64 steps = (i64(count) * depth + 3) / 4;
  const i64 first = steps * blockIdx.y / gridDim.y, last = steps * (blockIdx.y + 1) / gridDim.y;

  // A thread copies piece `slot` of every 32nd row. That is piece `piece` of the tile's j-th tap.
  const int slot = threadIdx.x % 4, top = threadIdx.x / 4;
  int j = int((4 * first + slot) / depth), piece = int((4 * first + slot) % depth), tap = 0;
  Piece<i32> from = {{-1, -1, -1, -1}};
  const auto look_up = [&] {  // a step ahead of the copies, which hides its latency
    if (j >= count) return;
    from = reinterpret_cast<const Piece<i32>*>(sources)[(tile * taps + j) * 32 + top];
    tap = tile_taps[tile * taps + j];
  };
  const auto load = [&](int stage) {
    const auto* row = reinterpret_cast<const Piece<T>*>(x) + i64(group) * depth + piece;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool valid = j < count && from.values[i] >= 0;
      const i64 source = valid ? from.values[i] : 0;
      copy_async(&inputs[stage].at(top + 32 * i, slot), row + source * groups * depth, valid);
    }
    const i64 matrix = i64(group) * taps + (flipped ? taps - 1 - tap : tap);
    row = reinterpret_cast<const Piece<T>*>(weight) + matrix * columns * depth + piece;
#pragma unroll
    for (int i = 0; i < WIDTH / 32; ++i) {
      const int column = left + sums.channel_of(top + 32 * i);
      const bool valid = j < count && column < columns;
      copy_async(&weights[stage].at(top + 32 * i, slot), row + i64(valid ? column : 0) * depth, valid);
    }
    if ((piece += 4) < depth) return;
    for (; piece >= depth; piece -= depth) ++j;
    look_up();
  };
  look_up();
  pipeline<STAGES>(int(last - first), load, [&](int stage) { sums.add(inputs[stage], weights[stage]); });

  const Epilogue<T> finish = {bias, affine, residual, activation, Wide<T>(slope), i64(groups) * columns};
  sums.each([&](int r, int c, Quad<Wide<T>> quad) {
    const i64 place = tile * TILE + r, channel = i64(group) * columns + left + c;
    const int room = columns - left - c;
    if (place >= rows || room <= 0) return;
    const i64 at = (order ? order[place] : place) * groups * columns + channel;
    const bool whole = columns % 4 == 0;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (i < room) quad.values[i] = finish(quad.values[i], channel + i, at + i);
    if (wide_y) store_quad(wide_y + blockIdx.y * rows * groups * columns + at, room, whole, quad);
    else store_quad(y + at, room, whole, quad);
  });
}

// Add the slices of a split loop in order, and then apply the epilogue.
template <typename T>
__global__ void add_slices(i64 count, T* y, const Wide<T>* partial, i32 slices, const Wide<T>* bias,
                           const Wide<T>* affine, const T* residual, i32 activation, double slope,
                           i64 channels) {
  const i64 i = item();
  if (i >= count) return;
  Wide<T> sum = 0;
  for (int s = 0; s < slices; ++s) sum += partial[s * count + i];
  const Epilogue<T> finish = {bias, affine, residual, activation, Wide<T>(slope), channels};
  y[i] = narrow<T>(finish(sum, i % channels, i));
}

// One channel for each group, so there is no product of matrices. A thread has four channels of one row.
// `whole` says that x's and weight's rows are aligned Quads. wide_y is as in `convolve`.
template <typename T>
__global__ void convolve_depthwise(i64 count, const T* __restrict__ x, const Wide<T>* __restrict__ weight,
                                   const Wide<T>* __restrict__ bias, const Wide<T>* __restrict__ affine,
                                   const T* __restrict__ residual, i32 activation, double slope,
                                   const i32* __restrict__ table, i32 taps, bool flipped, i64 rows,
                                   i32 channels, bool whole, T* __restrict__ y,
                                   Wide<T>* __restrict__ wide_y) {
  if (item() >= count) return;
  const int quads = (channels + 3) / 4, c = int(item() % quads) * 4, room = channels - c;
  const i64 row = item() / quads;
  Quad<Wide<T>> sums = {};
  for (int j = 0; j < taps; ++j) {
    const i64 source = table[j * rows + row], tap = flipped ? taps - 1 - j : j;
    if (source < 0) continue;
    const auto values = load_quad(x + source * channels + c, room, whole);
    const auto factors = load_quad(weight + tap * channels + c, room, whole);
    for (int i = 0; i < 4; ++i) sums.values[i] += values.values[i] * factors.values[i];
  }
  const Epilogue<T> finish = {bias, affine, residual, activation, Wide<T>(slope), channels};
  for (int i = 0; i < 4; ++i)
    if (i < room) sums.values[i] = finish(sums.values[i], c + i, row * channels + c + i);
  if (wide_y) store_quad(wide_y + row * channels + c, room, whole, sums);
  else store_quad(y + row * channels + c, room, whole, sums);
}

// Batch norm's centre, scale and shift for each of `count` channels, rounded as by `affine` in norms.cu.
template <typename T>
__global__ void fold_norm(i64 count, const T* mean, const T* var, double eps, const T* weight, const T* bias,
                          T* affine) {
  const i64 c = item();
  if (c >= count) return;
  const double scale = weight[c] * (1 / sqrt(var[c] + eps));
  affine[c] = mean[c];
  affine[count + c] = T(scale);
  affine[2 * count + c] = T(bias[c] + (mean[c] - mean[c]) * scale);
}
