// Sparse convolution as an implicit matrix product.
//
// A block owns a tile of 128 output rows and WIDTH channels of one group, and keeps their sums in registers.
// Its one loop runs over the tile's taps and, within a tap, the 16-byte pieces of the input channels, four
// pieces a step. Rows that lack a tap are filled with zeros. So the order of a sum is fixed by the map alone.

#include "epilogue.cuh"

constexpr int TILE = 128;

// One step's operand: four pieces of the input channels, for each of ROWS rows or output channels.
template <typename T, int ROWS>
struct Panel {
  Piece<T> pieces[ROWS * 4];

  // Pieces are swizzled, so that one piece of eight consecutive rows covers all the banks.
  __device__ Piece<T>& at(int row, int piece) { return pieces[row * 4 + (piece ^ (row >> 1 & 3))]; }

  // For ROW_MAJOR weights, whose pieces run along the output channels: the `run`-th of input channel `k` of
  // piece `piece`. These swizzles spread eight threads' copies over the banks, and likewise their reads.
  __device__ Piece<T>& across(int piece, int k, int run) {
    if constexpr (sizeof(T) == 2) return pieces[piece * ROWS + run * 8 + (k ^ (2 * piece + run % 2))];
    else return pieces[piece * ROWS + k * (ROWS / Piece<T>::SIZE) + (run ^ 2 * (piece ^ k))];
  }
};

// In both kinds of sums a thread ends with 8 rows of WIDTH / 32 quads of channels. `quad(r, n)` begins at
// `row(r)` and `first_channel() + STEP * n`. To that end, unless the weights are ROW_MAJOR, row r of their
// panel holds output channel `channel_of(r)`.

// A warp has 64 rows by WIDTH / 2 channels, in fragments of 16 by 8.
template <typename T, int WIDTH, bool ROW_MAJOR>
struct TensorSums {
  static constexpr int PAIRS = WIDTH / 32, STEP = 16;  // pairs of fragments lie side by side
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
        if constexpr (ROW_MAJOR) fetch_across(b, weights, piece, left + 16 * n);
        else fetch(b, weights.at(left + 16 * n + lane / 16 * 8 + lane % 8, piece + lane / 8 % 2));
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

  // Register i gets the channels from `channel` + 8 (i / 2), of piece `piece` + i % 2.
  __device__ void fetch_across(u32 (&fragment)[4], Panel<T, WIDTH>& weights, int piece, int channel) const {
    if constexpr (sizeof(T) == 2) {
      const Piece<T>& row = weights.across(piece + lane / 8 % 2, lane % 8, channel / 8 + lane / 16);
      load_matrices_transposed(fragment, &row);
    } else {  // ldmatrix cannot transpose 32-bit values
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int mine = channel + i / 2 * 8 + lane / 4;
        const float value = weights.across(piece + i % 2, lane % 4, mine / 4).values[mine % 4];
        fragment[i] = operand<T>(__float_as_uint(value));
      }
    }
  }

  __device__ int row(int r) const { return top + 8 * r + lane / 4; }
  __device__ int first_channel() const {
    return left + (ROW_MAJOR ? lane % 2 * 8 + lane % 4 / 2 * 4 : lane % 4 * 4);
  }

  // The whole warp calls this. If ROW_MAJOR, an even lane takes the first fragment's four channels, and the
  // next lane the second's.
  __device__ Quad<float> quad(int r, int n) const {
    Quad<float> result;
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      float first = sums[r / 2][n][0][r % 2 * 2 + c], second = sums[r / 2][n][1][r % 2 * 2 + c];
      if constexpr (ROW_MAJOR) {
        const float traded = __shfl_xor_sync(WHOLE_WARP, lane % 2 ? first : second, 1);
        first = lane % 2 ? traded : first;
        second = lane % 2 ? second : traded;
      }
      result.values[c] = first;
      result.values[2 + c] = second;
    }
    return result;
  }
};

// A thread has 8 rows by WIDTH / 8 channels.
template <typename T, int WIDTH, bool ROW_MAJOR>
struct PlainSums {
  static constexpr int SIZE = Piece<T>::SIZE, STEP = 32;
  Quad<T> sums[8][WIDTH / 32] = {};
  const int top = threadIdx.x / 8, left = threadIdx.x % 8;

  __device__ static int channel_of(int r) { return (r & ~31) + r % 8 * 4 + r / 8 % 4; }

  __device__ void add(Panel<T, TILE>& inputs, Panel<T, WIDTH>& weights) {
#pragma unroll 1
    for (int piece = 0; piece < 4; ++piece) {
      Piece<T> a[8];
#pragma unroll
      for (int m = 0; m < 8; ++m) a[m] = inputs.at(top + 16 * m, piece);
      if constexpr (ROW_MAJOR) add_across(a, weights, piece);
      else add_along(a, weights, piece);
    }
  }

  __device__ void add_along(const Piece<T> (&a)[8], Panel<T, WIDTH>& weights, int piece) {
#pragma unroll
    for (int n = 0; n < WIDTH / 8; ++n) {
      const Piece<T> b = weights.at(left + 8 * n, piece);
#pragma unroll
      for (int k = 0; k < SIZE; ++k)
#pragma unroll
        for (int m = 0; m < 8; ++m) sums[m][n / 4].values[n % 4] += a[m].values[k] * b.values[k];
    }
  }

  __device__ void add_across(const Piece<T> (&a)[8], Panel<T, WIDTH>& weights, int piece) {
#pragma unroll
    for (int k = 0; k < SIZE; ++k)
#pragma unroll
      for (int n = 0; n < WIDTH / 8; n += SIZE) {
        const Piece<T> b = weights.across(piece, k, (n / 4 * 32 + 4 * left + n % 4) / SIZE);
#pragma unroll
        for (int i = 0; i < SIZE; ++i)
#pragma unroll
          for (int m = 0; m < 8; ++m) sums[m][n / 4].values[n % 4 + i] += a[m].values[k] * b.values[i];
      }
  }

  __device__ int row(int r) const { return top + 16 * r; }
  __device__ int first_channel() const { return 4 * left; }
  __device__ Quad<T> quad(int r, int n) const { return sums[r][n]; }
};

template <typename T, int WIDTH, bool TENSOR, bool ROW_MAJOR>
struct Sums : PlainSums<T, WIDTH, ROW_MAJOR> {};
template <typename T, int WIDTH, bool ROW_MAJOR>
struct Sums<T, WIDTH, true, ROW_MAJOR> : TensorSums<T, WIDTH, ROW_MAJOR> {};

// Join the gridDim.y slices of a split loop. Each block leaves its sums in `partial` and counts itself in
// `arrivals`. The last to arrive sets that back to 0, adds all the slices in order, and alone gets true. No
// block waits for another, and which one comes last changes no bit.
template <typename F, int QUADS, int STEP>
__device__ inline bool join_slices(Outputs<F, 8, QUADS, STEP>& outputs, volatile F* partial, u32* arrivals) {
  constexpr int BLOCK_SUMS = THREADS * 8 * QUADS * 4;
  const auto place = [](int r, int c) { return ((c / STEP * 4 + c % STEP) * 8 + r) * THREADS; };
  partial += i64(blockIdx.x) * gridDim.y * BLOCK_SUMS + threadIdx.x;
  volatile F* own = partial + blockIdx.y * BLOCK_SUMS;
  outputs.each([&](F& sum, int r, int c) { own[place(r, c)] = sum; });
  __threadfence();
  __syncthreads();
  const bool last = threadIdx.x == 0 && atomicAdd(arrivals + blockIdx.x, 1u) == gridDim.y - 1;
  if (last) atomicExch(arrivals + blockIdx.x, 0u);
  __threadfence();
  if (!__syncthreads_or(last)) return false;
  outputs.each([](F& sum, int, int) { sum = 0; });
#pragma unroll 1
  for (u32 s = 0; s < gridDim.y; ++s, partial += BLOCK_SUMS)
    outputs.each([&](F& sum, int r, int c) { sum += partial[place(r, c)]; });
  return true;
}

// The weight is read where it lies. Each group and tap has a matrix from `channels` to `columns`. If
// ROW_MAJOR its rows are contiguous, else its columns. Those lie `pitch` pieces apart, and the other two
// strides count pieces too. launch.py packs these as one argument, since each costs the host time.
struct WeightLayout {
  i64 group_stride, tap_stride, pitch;
  i32 groups, taps, channels, columns;
  bool flipped;  // whether the map's taps are the weight's, backwards
};

// x is (inputs, groups, depth) in pieces, which hold a group's `channels`. order, counts, tile_taps and
// sources are a Plan. y is (rows, groups, columns). If wide_y is given, the sums go there instead, unrounded.
//
// blockIdx.x counts tiles, groups and blocks of columns, the last fastest, so blocks that read the same rows
// run together. With gridDim.y above 1 the loop is split, and `partial` and `arrivals` are for `join_slices`.
template <typename T, int WIDTH, bool TENSOR, bool ROW_MAJOR>
__global__ void __launch_bounds__(THREADS)
convolve(const T* __restrict__ x, const T* __restrict__ weight, WeightLayout layout,
         const Wide<T>* __restrict__ bias, const Wide<T>* __restrict__ affine, const T* __restrict__ residual,
         i32 activation, double slope, const i64* __restrict__ order, const i32* __restrict__ counts,
         const i32* __restrict__ tile_taps, const i32* __restrict__ sources, i64 rows, Wide<T>* partial,
         u32* arrivals, T* __restrict__ y, Wide<T>* __restrict__ wide_y) {
  constexpr int SIZE = Piece<T>::SIZE;
  constexpr int STAGES = WIDTH <= 64 ? 4 : 3;  // as many as fit in 48 KB
  __shared__ Panel<T, TILE> inputs[STAGES];
  __shared__ Panel<T, WIDTH> weights[STAGES];
  Sums<T, WIDTH, TENSOR, ROW_MAJOR> sums;

  const int groups = layout.groups, taps = layout.taps, channels = layout.channels, columns = layout.columns;
  const int depth = (channels - 1) / SIZE + 1, across = (columns + WIDTH - 1) / WIDTH;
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
    const auto* matrix = reinterpret_cast<const Piece<T>*>(weight) + group * layout.group_stride +
                         (layout.flipped ? taps - 1 - tap : tap) * layout.tap_stride;
#pragma unroll
    for (int i = 0; i < WIDTH / 32; ++i) {
      if constexpr (ROW_MAJOR) {
        const int k = (top + 32 * i) / (WIDTH / SIZE), run = (top + 32 * i) % (WIDTH / SIZE);
        const bool valid = j < count && piece * SIZE + k < channels && left + run * SIZE < columns;
        const i64 at = valid ? (piece * SIZE + k) * layout.pitch + left / SIZE + run : 0;
        copy_async(&weights[stage].across(slot, k, run), matrix + at, valid);
      } else {
        const int column = left + sums.channel_of(top + 32 * i);
        const bool valid = j < count && column < columns;
        const i64 at = valid ? column * layout.pitch + piece : 0;
        copy_async(&weights[stage].at(top + 32 * i, slot), matrix + at, valid);
      }
    }
    if ((piece += 4) < depth) return;
    for (; piece >= depth; piece -= depth) ++j;
    look_up();
  };
  look_up();
  pipeline<STAGES>(int(last - first), load, [&](int stage) { sums.add(inputs[stage], weights[stage]); });

  Outputs<Wide<T>, 8, WIDTH / 32, decltype(sums)::STEP> outputs;
#pragma unroll
  for (int r = 0; r < 8; ++r)
#pragma unroll
    for (int n = 0; n < WIDTH / 32; ++n) outputs.quads[r][n] = sums.quad(r, n);
  if (gridDim.y > 1 && !join_slices(outputs, partial, arrivals)) return;
  outputs.channel = i64(group) * columns + left + sums.first_channel();
  outputs.room = columns - left - sums.first_channel();
#pragma unroll
  for (int r = 0; r < 8; ++r) {
    const i64 place = tile * TILE + sums.row(r);
    const i64 row = order && place < rows ? order[place] : place;
    outputs.starts[r] = place < rows ? row * groups * columns + outputs.channel : -1;
  }
  outputs.finish(bias, affine, i64(groups) * columns, residual, activation, Wide<T>(slope));
  if (wide_y) outputs.store(wide_y, columns % 4 == 0);
  else outputs.store(y, columns % 4 == 0);
}

// One channel for each group, so there is no product of matrices. A thread has four channels of one row.
// `whole` says that x's and weight's rows are aligned Quads. wide_y is as in `convolve`.
template <typename T, typename W>
__global__ void convolve_depthwise(i64 count, const T* __restrict__ x, const W* __restrict__ weight,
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
  Outputs<Wide<T>, 1, 1, 4> outputs = {{{sums}}, {row * channels + c}, c, room};
  outputs.finish(bias, affine, channels, residual, activation, Wide<T>(slope));
  if (wide_y) outputs.store(wide_y, whole);
  else outputs.store(y, whole);
}

// Batch norm's centre, scale and shift for each of `count` channels, rounded as by `affine` in norms.cu.
template <typename T>
__global__ void fold_norm(i64 count, const T* mean, const T* var, double eps, const T* weight, const T* bias,
                          Wide<T>* affine) {
  const i64 c = item();
  if (c >= count) return;
  const double scale = widen(weight[c]) * (1 / sqrt(widen(var[c]) + eps));
  const Wide<T> centre = widen(mean[c]);
  affine[c] = centre;
  affine[count + c] = Wide<T>(scale);
  affine[2 * count + c] = Wide<T>(widen(bias[c]) + (centre - centre) * scale);
}
