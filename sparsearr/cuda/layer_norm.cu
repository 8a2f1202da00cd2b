// Normalisation of each row over its channels.

#include "rows.cuh"

// A row normalises as (x - centre - shift) * inverse. The centre is the rounded mean, and the shift is what
// the rounding lost. Those three go to `terms`, if given. `y`, if given, gets the result, or with `grad` the
// gradient of x.
template <typename T>
__global__ void normalize_rows(i64 threads, i32 size, i64 channels, const T* x, const T* grad, double eps,
                               const Wide<T>* weight, const Wide<T>* bias, Wide<T>* terms, T* y) {
  using F = Wide<T>;
  const Team team(threads, size);
  const i64 base = team.row * channels;
  F sum = 0, offsets = 0, squares = 0, pulls = 0, products = 0;
  for (i64 c = team.lane; c < channels; c += size) sum += widen(x[base + c]);
  F centre = team.sum(sum) / channels;
  for (i64 c = team.lane; c < channels; c += size) {
    const F offset = widen(x[base + c]) - centre, pull = grad ? widen(grad[base + c]) * weight[c] : 0;
    offsets += offset;
    squares += offset * offset;
    pulls += pull;
    products += pull * offset;
  }
  F shift = team.sum(offsets) / channels;
  F inverse = 1 / sqrt(greater(team.sum(squares) / channels - shift * shift, F(0)) + F(eps));
  if (grad) {
    pulls = team.sum(pulls) / channels;
    products = (team.sum(products) / channels - shift * pulls) * inverse;
  }
  if (!team.writes) return;
  if (!(inverse > 0)) {  // the sums may have overflowed. Only some teams get here, so they exchange nothing
    double mean = 0, var = 0, all_products = 0;
    for (i64 c = 0; c < channels; ++c) mean += widen(x[base + c]);
    mean /= channels;
    for (i64 c = 0; c < channels; ++c) {
      const double offset = widen(x[base + c]) - mean;
      var += offset * offset;
      if (grad) all_products += offset * widen(grad[base + c]) * weight[c];
    }
    const double spread = sqrt(var / channels + eps);
    centre = F(mean);
    shift = F(mean - centre);
    inverse = F(1 / spread);
    products = F(all_products / channels / spread);
  }
  if (terms && team.lane == 0) {
    terms[3 * team.row] = centre;
    terms[3 * team.row + 1] = shift;
    terms[3 * team.row + 2] = inverse;
  }
  for (i64 c = team.lane; y && c < channels; c += size) {
    const F unit = (widen(x[base + c]) - centre - shift) * inverse;
    y[base + c] = narrow<T>(grad ? (widen(grad[base + c]) * weight[c] - pulls - unit * products) * inverse
                                 : unit * weight[c] + bias[c]);
  }
}
