// Statistics over rows, and batch and instance normalisation.
//
// Entry e has the rows members[starts[e]] to members[starts[e + 1] - 1], and a row of each statistic. Without
// those lists, all rows make one entry.
//
// A block takes a slab of one entry's rows and a strip of up to STRIP channels, with adjacent threads on
// adjacent channels. A thread adds RUN values at a time in Wide<T>, and those sums in double. The blocks'
// sums are joined by a second launch. The shape and the entries alone fix the order.

#include "common.cuh"

constexpr int STRIP = 32;
constexpr int RUN = 8;
// The gradient's slope is about 1 / var, which beyond this would underflow in float. It is then held
// STRETCH times too large, and its factor as much too small.
constexpr double HUGE_VARIANCE = 0x1p100, STRETCH = 0x1p100;

// How the rows are cut. Slabs are numbered with room to spare, so that the host need not know the entries'
// lengths; a spare slab has no rows.
struct Slabs {
  i64 rows, slab_rows, entries;
  const i64* starts;

  __device__ i64 start(i64 entry) const { return starts ? starts[entry] : entry * rows; }
  __device__ i64 first_slab(i64 entry) const { return start(entry) / slab_rows + entry; }
};

// This thread's channel, and its places in a list: `first`, `first + step` and so on, below `stop`.
struct Share {
  i64 slab, channel, first, stop;
  int width, step, lane, offset;
  bool leads;  // whether it speaks for its channel in this block

  __device__ explicit Share(i64 channels) {
    const u32 strips = u32((channels + STRIP - 1) / STRIP);
    width = int(lesser(channels, i64(STRIP)));
    step = BLOCK / width;
    lane = threadIdx.x % width;
    offset = threadIdx.x / width;
    slab = blockIdx.x / strips;
    channel = i64(blockIdx.x % strips) * STRIP + lane;
    leads = channel < channels && offset == 0;
  }

  __device__ void take(i64 channels, i64 begin, i64 end) {
    first = begin + offset;
    stop = channel < channels && offset < step && begin < end ? end : 0;
  }
};

// A share of a slab of rows. `cell` is the place of its entry and channel in a statistic.
struct RowShare : Share {
  i64 channels, entry, cell;
  const i32* members;

  __device__ RowShare(const Slabs& slabs, const i32* members, i64 channels)
      : Share(channels), channels(channels), members(members) {
    entry = first_where(slabs.entries - 1, [&](i64 e) { return slabs.first_slab(e + 1) > slab; });
    cell = entry * channels + channel;
    const i64 begin = slabs.start(entry) + (slab - slabs.first_slab(entry)) * slabs.slab_rows;
    take(channels, begin, lesser(slabs.start(entry + 1), begin + slabs.slab_rows));
  }

  __device__ i64 at(i64 place) const { return (members ? members[place] : place) * channels + channel; }

  // This thread's next RUN values from `place` on. Those past the end, or of no array, are `filler`.
  template <typename T>
  __device__ void load(Wide<T> (&run)[RUN], const T* x, i64 place, Wide<T> filler) const {
#pragma unroll
    for (int i = 0; i < RUN; ++i)
      run[i] = x && place + i * step < stop ? widen(x[at(place + i * step)]) : filler;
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

// The sums of run[i] - run[0] and of its square, computed in F.
template <typename F, typename Value>
__device__ inline Sums about_first(const Value (&run)[RUN], int length) {
  F sum = 0, squares = 0;
#pragma unroll
  for (int i = 1; i < RUN; ++i) {
    if (i >= length) continue;
    const F offset = F(run[i]) - F(run[0]);
    sum += offset;
    squares += offset * offset;
  }
  return {sum, squares};
}

// Each slab's sums of x - origin and of its square. The origin is the entry's first row, which also goes
// to `origins`. A run is measured from its own first value, so a large mean costs no digits.
template <typename T>
__global__ void __launch_bounds__(BLOCK)
slab_moments(i64 rows, i64 channels, i64 slab_rows, i64 entries, const i64* starts, const i32* members,
             const T* x, double* origins, double* plain, double* weighted) {
  const Slabs slabs = {rows, slab_rows, entries, starts};
  const RowShare own(slabs, members, channels);
  const double origin = own.stop ? widen(x[own.at(slabs.start(own.entry))]) : 0;
  Sums sums = {0, 0};
  for (i64 row = own.first; row < own.stop; row += RUN * own.step) {
    Wide<T> run[RUN];
    own.load(run, x, row, 0);
    int length = 1;
#pragma unroll
    for (int i = 1; i < RUN; ++i) length += row + i * own.step < own.stop;
    Sums part = about_first<Wide<T>>(run, length);
    if (!isfinite(part.weighted)) part = about_first<double>(run, length);  // the squares overflowed
    const double shift = run[0] - origin, shifted = part.plain + length * shift;
    sums.plain += shifted;
    sums.weighted += part.weighted + shift * (part.plain + shifted);
  }
  sums = block_sums(own, sums);
  if (!own.leads) return;
  if (own.slab == slabs.first_slab(own.entry)) origins[own.cell] = origin;
  plain[own.slab * channels + own.channel] = sums.plain;
  weighted[own.slab * channels + own.channel] = sums.weighted;
}

// `offset`, and what rounding the mean to F takes from (x - mean) * slope.
template <typename F>
__device__ inline F corrected(double offset, double mean, double slope) {
  return F(offset + (F(mean) - mean) * slope);
}

// Each slab's sums of `grad` and, if there is an `x`, of grad * (x - mean) / sqrt(var + eps). With
// `by_row` in place of `mean` and `var`, a row's `x` is normalised by its three terms from layer_norm.cu.
//
// With `passed`, `grad` first goes back through the ReLU that `affine` applied with this `weight`, `bias` and
// `residual`, and what gets through is kept there.
template <typename T>
__global__ void __launch_bounds__(BLOCK)
slab_sums(i64 rows, i64 channels, i64 slab_rows, i64 entries, const i64* starts, const i32* members,
          const T* grad, const T* x, const double* mean, const double* var, double eps, const Wide<T>* by_row,
          const double* weight, const double* bias, const T* residual, T* passed, double* plain,
          double* weighted) {
  __shared__ Wide<T> slopes[STRIP], offsets[STRIP];
  const RowShare own({rows, slab_rows, entries, starts}, members, channels);
  const Wide<T> centre = mean && own.stop ? Wide<T>(mean[own.cell]) : 0;
  if (passed && own.leads && own.stop) {
    const double scale = weight[own.channel] * (1 / sqrt(var[own.cell] + eps));
    slopes[own.lane] = Wide<T>(scale);
    offsets[own.lane] = corrected<Wide<T>>(bias[own.channel], mean[own.cell], scale);
  }
  __syncthreads();
  Sums sums = {0, 0};
  for (i64 row = own.first; row < own.stop; row += RUN * own.step) {
    Wide<T> grads[RUN], values[RUN], sum = 0, products = 0;
    own.load(grads, grad, row, 0);
    own.load(values, x, row, centre);
    if (passed) {
      Wide<T> added[RUN];
      own.load(added, residual, row, 0);
#pragma unroll
      for (int i = 0; i < RUN; ++i) {
        const Wide<T> normalized = (values[i] - centre) * slopes[own.lane] + offsets[own.lane];
        if (!(normalized + added[i] > 0)) grads[i] = 0;
        if (row + i * own.step < own.stop) passed[own.at(row + i * own.step)] = narrow<T>(grads[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
      if (by_row && row + i * own.step < own.stop) {
        const Wide<T>* terms = by_row + 3 * (row + i * own.step);
        values[i] = (values[i] - terms[0] - terms[1]) * terms[2];
      }
      sum += grads[i];
      products += grads[i] * (values[i] - centre);
    }
    sums.plain += sum;
    sums.weighted += products;
  }
  sums = block_sums(own, sums);
  if (!own.leads) return;
  if (mean && own.stop) {
    sums.weighted += (centre - mean[own.cell]) * sums.plain;
    sums.weighted /= sqrt(var[own.cell] + eps);
  }
  plain[own.slab * channels + own.channel] = sums.plain;
  weighted[own.slab * channels + own.channel] = sums.weighted;
}

// Add up each entry's slabs into `first` and `second`. For `moments`, `first` holds the origins, and the two
// become the mean and the variance.
__global__ void __launch_bounds__(BLOCK)
join_slabs(i64 rows, i64 channels, i64 slab_rows, i64 entries, const i64* starts, bool moments,
           const double* plain, const double* weighted, double* first, double* second) {
  const Slabs slabs = {rows, slab_rows, entries, starts};
  Share own(channels);
  const i64 entry = own.slab, cell = entry * channels + own.channel;
  own.take(channels, slabs.first_slab(entry), slabs.first_slab(entry + 1));
  Sums sums = {0, 0};
#pragma unroll 8
  for (i64 slab = own.first; slab < own.stop; slab += own.step) {
    sums.plain += plain[slab * channels + own.channel];
    sums.weighted += weighted[slab * channels + own.channel];
  }
  sums = block_sums(own, sums);
  if (!own.leads) return;
  const i64 length = slabs.start(entry + 1) - slabs.start(entry);
  if (moments && length) {
    const double shift = sums.plain / length;
    sums = {first[cell] + shift, greater(sums.weighted / length - shift * shift, 0.0)};
  }
  first[cell] = sums.plain;
  second[cell] = sums.weighted;
}

// y = (x - mean) * slope + offset + (grad - level) * scale, where scale = weight / sqrt(var + eps).
// - Forward there is no `grad`, the slope is the scale, and the offset is `bias`. Any `residual` is then
//   added, and `relu` applied.
// - Backward through given statistics there is no `x`, and only the last term.
// - Backward through x's own, `bias` and `d_weight` are each entry's part of the parameters' gradients, and
//   the level is the mean of `grad`. Otherwise it is 0.
template <typename T, typename P>
__global__ void __launch_bounds__(BLOCK)
affine(i64 rows, i64 channels, i64 slab_rows, i64 entries, const i64* starts, const i32* members,
       const T* x, const T* grad, const P* mean, const P* var, double eps, const P* weight, const P* bias,
       const double* d_weight, const T* residual, bool relu, T* y) {
  struct Terms {
    Wide<T> centre, shrink, slope, offset, level, scale;
  };
  __shared__ Terms shared[STRIP];
  const Slabs slabs = {rows, slab_rows, entries, starts};
  const RowShare own(slabs, members, channels);
  if (own.leads && own.stop) {
    const i64 c = own.cell, length = slabs.start(own.entry + 1) - slabs.start(own.entry);
    const double variance = widen(var[c]), inverse = 1 / sqrt(variance + eps);
    const double scale = widen(weight[own.channel]) * inverse;
    Terms terms = {0, 1, 0, 0, 0, grad ? Wide<T>(scale) : 0};
    if (x) {
      const double slope = grad ? -scale * inverse * d_weight[c] / length : scale;
      const double centre = widen(mean[c]), shift = widen(bias[grad ? c : own.channel]);
      if (grad) terms.level = Wide<T>(shift / length);
      const double offset = grad ? scale * (terms.level - shift / length) : shift;
      terms.centre = Wide<T>(centre);
      const bool stretched = grad && variance > HUGE_VARIANCE;
      if (stretched) terms.shrink = Wide<T>(1 / STRETCH);
      terms.slope = Wide<T>(stretched ? slope * STRETCH : slope);
      terms.offset = corrected<Wide<T>>(offset, centre, slope);
    }
    shared[own.lane] = terms;
  }
  __syncthreads();
  if (!own.stop) return;
  const Terms terms = shared[own.lane];
  for (i64 row = own.first; row < own.stop; row += RUN * own.step) {
    Wide<T> values[RUN], others[RUN];
    own.load(values, x, row, 0);
    own.load(others, grad ? grad : residual, row, 0);
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
      const Wide<T> centred = (values[i] - terms.centre) * terms.shrink;
      Wide<T> value = centred * terms.slope + terms.offset;
      value = grad ? value + (others[i] - terms.level) * terms.scale : value + others[i];
      if (relu && value <= 0) value = 0;
      if (row + i * own.step < own.stop) y[own.at(row + i * own.step)] = narrow<T>(value);
    }
  }
}
