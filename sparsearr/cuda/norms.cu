// Statistics over rows, and batch normalisation.
//
// A block takes a slab of rows and a strip of up to STRIP channels, with adjacent threads on adjacent
// channels. A thread adds RUN values at a time in Wide<T>, and those sums in double. The blocks' sums are
// joined by a second launch. The shape alone fixes the order.

#include "common.cuh"

constexpr int STRIP = 32;
constexpr int RUN = 8;

// This thread's channel, and its rows: `first`, `first + step` and so on, below `stop`.
struct Share {
  i64 slab, channel, first, stop;
  int width, step, lane;
  bool leads;  // whether it speaks for its channel in this block

  __device__ Share(i64 rows, i64 channels, i64 slab_rows) {
    const u32 strips = u32((channels + STRIP - 1) / STRIP);
    width = int(lesser(channels, i64(STRIP)));
    step = BLOCK / width;
    lane = threadIdx.x % width;
    slab = blockIdx.x / strips;
    channel = i64(blockIdx.x % strips) * STRIP + lane;
    const int offset = threadIdx.x / width;
    const bool works = channel < channels && offset < step;
    first = slab * slab_rows + offset;
    stop = works ? lesser(rows, (slab + 1) * slab_rows) : 0;
    leads = works && offset == 0;
  }

  // This thread's next RUN values from `row` on. Those past the end, or of no array, are `filler`.
  template <typename T>
  __device__ void load(Wide<T> (&run)[RUN], const T* x, i64 row, i64 channels, Wide<T> filler) const {
#pragma unroll
    for (int i = 0; i < RUN; ++i)
      run[i] = x && row + i * step < stop ? widen(x[(row + i * step) * channels + channel]) : filler;
  }
};

struct Sums {
  double plain, weighted;
};

// The sums over the block's threads of each channel. Only the thread that leads gets them.
__device__ inline Sums block_sums(const Share& own, Sums sums) {
  __shared__ Sums all[BLOCK];
  all[threadIdx.x] = sums;
  __syncthreads();
  for (int i = 1; own.leads && i < own.step; ++i) {
    sums.plain += all[i * own.width + own.lane].plain;
    sums.weighted += all[i * own.width + own.lane].weighted;
  }
  return sums;
}

// Each slab's sums of x - origin and of its square. The origin is the first row, which also goes to
// `origins`. A run is measured from its own first value, so a large mean costs no digits.
template <typename T>
__global__ void __launch_bounds__(BLOCK)
slab_moments(i64 rows, i64 channels, i64 slab_rows, const T* x, double* origins, double* plain,
             double* weighted) {
  const Share own(rows, channels, slab_rows);
  const double origin = own.stop ? widen(x[own.channel]) : 0;
  Sums sums = {0, 0};
  for (i64 row = own.first; row < own.stop; row += RUN * own.step) {
    Wide<T> run[RUN], sum = 0, squares = 0;
    own.load(run, x, row, channels, 0);
    int length = 1;
#pragma unroll
    for (int i = 1; i < RUN; ++i) {
      if (row + i * own.step >= own.stop) continue;
      sum += run[i] - run[0];
      squares += (run[i] - run[0]) * (run[i] - run[0]);
      ++length;
    }
    const double shift = run[0] - origin, shifted = sum + length * shift;
    sums.plain += shifted;
    sums.weighted += squares + shift * (sum + shifted);
  }
  sums = block_sums(own, sums);
  if (!own.leads) return;
  if (own.slab == 0) origins[own.channel] = origin;
  plain[own.slab * channels + own.channel] = sums.plain;
  weighted[own.slab * channels + own.channel] = sums.weighted;
}

// Each slab's sums of `grad` and, if there is an `x`, of grad * (x - mean) / sqrt(var + eps).
template <typename T>
__global__ void __launch_bounds__(BLOCK)
slab_sums(i64 rows, i64 channels, i64 slab_rows, const T* grad, const T* x, const double* mean,
          const double* var, double eps, double* plain, double* weighted) {
  const Share own(rows, channels, slab_rows);
  const Wide<T> centre = x && own.stop ? Wide<T>(mean[own.channel]) : 0;
  Sums sums = {0, 0};
  for (i64 row = own.first; row < own.stop; row += RUN * own.step) {
    Wide<T> grads[RUN], values[RUN], sum = 0, products = 0;
    own.load(grads, grad, row, channels, 0);
    own.load(values, x, row, channels, centre);
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
      sum += grads[i];
      products += grads[i] * (values[i] - centre);
    }
    sums.plain += sum;
    sums.weighted += products;
  }
  sums = block_sums(own, sums);
  if (!own.leads) return;
  if (x) {
    sums.weighted += (centre - mean[own.channel]) * sums.plain;
    sums.weighted /= sqrt(var[own.channel] + eps);
  }
  plain[own.slab * channels + own.channel] = sums.plain;
  weighted[own.slab * channels + own.channel] = sums.weighted;
}

// Add up the slabs into `first` and `second`. For the moments of `rows` rows, `first` holds the origins, and
// the two become the mean and the variance. Otherwise `rows` is 0.
__global__ void __launch_bounds__(BLOCK)
join_slabs(i64 slabs, i64 channels, i64 rows, const double* plain, const double* weighted, double* first,
           double* second) {
  const Share own(slabs, channels, slabs);
  Sums sums = {0, 0};
#pragma unroll 8
  for (i64 slab = own.first; slab < own.stop; slab += own.step) {
    sums.plain += plain[slab * channels + own.channel];
    sums.weighted += weighted[slab * channels + own.channel];
  }
  sums = block_sums(own, sums);
  if (!own.leads) return;
  if (rows) {
    const double shift = sums.plain / rows;
    sums = {first[own.channel] + shift, greater(sums.weighted / rows - shift * shift, 0.0)};
  }
  first[own.channel] = sums.plain;
  second[own.channel] = sums.weighted;
}

// y = (x - mean) * slope + offset + grad * scale, where scale = weight / sqrt(var + eps).
// - Forward there is no `grad`, the slope is the scale, and the offset is `bias`.
// - Backward through given statistics there is no `x`, and only the last term.
// - Backward through x's own, `bias` and `d_weight` are the parameters' gradients.
template <typename T>
__global__ void __launch_bounds__(BLOCK)
affine(i64 rows, i64 channels, i64 slab_rows, const T* x, const T* grad, const double* mean,
       const double* var, double eps, const double* weight, const double* bias, const double* d_weight, T* y)
       {
  struct Terms {
    Wide<T> centre, slope, offset, scale;
  };
  __shared__ Terms shared[STRIP];
  const Share own(rows, channels, slab_rows);
  if (own.leads) {
    const i64 c = own.channel;
    const double inverse = 1 / sqrt(var[c] + eps), scale = weight[c] * inverse;
    Terms terms = {0, 0, 0, grad ? Wide<T>(scale) : 0};
    if (x) {
      const double slope = grad ? -scale * inverse * d_weight[c] / rows : scale;
      const double offset = grad ? -scale * bias[c] / rows : bias[c];
      terms.centre = Wide<T>(mean[c]);
      terms.slope = Wide<T>(slope);
      terms.offset = Wide<T>(offset + (terms.centre - mean[c]) * slope);  // what rounding took from the mean
    }
    shared[own.lane] = terms;
  }
  __syncthreads();
  if (!own.stop) return;
  const Terms terms = shared[own.lane];
  for (i64 row = own.first; row < own.stop; row += RUN * own.step) {
    Wide<T> values[RUN], grads[RUN];
    own.load(values, x, row, channels, 0);
    own.load(grads, grad, row, channels, 0);
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
      const Wide<T> value = (values[i] - terms.centre) * terms.slope + terms.offset + grads[i] * terms.scale;
      if (row + i * own.step < own.stop) y[(row + i * own.step) * channels + own.channel] = narrow<T>(value);
    }
  }
}
