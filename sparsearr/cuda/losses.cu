// Losses and their gradients. Forward, a kernel writes two terms for each row, whose columns are then summed.
// With `grad`, which points to one number, it writes the gradient instead.

#include "rows.cuh"

// The terms are the weighted loss and the weight. A label that is no class counts as ignored.
template <typename T>
__global__ void softmax_loss(i64 threads, i32 size, i64 channels, const T* x, const i64* labels, i64 ignored,
                             const double* weight, const double* total, const Wide<T>* grad, double* terms,
                             T* d_x) {
  using F = Wide<T>;
  const Team team(threads, size);
  const i64 base = team.row * channels, label = labels[team.row];
  F top = widen(x[base]), sum = 0;
  for (i64 c = team.lane; c < channels; c += size) top = greater(top, widen(x[base + c]));
  top = team.largest(top);
  for (i64 c = team.lane; c < channels; c += size) sum += exp(widen(x[base + c]) - top);
  sum = team.sum(sum);
  if (!team.writes) return;
  const double w = label == ignored || label < 0 || label >= channels ? 0 : weight ? weight[label] : 1;
  if (grad) {
    const F factor = *total != 0 ? F(w * *grad / *total) : 0;
    for (i64 c = team.lane; c < channels; c += size)
      d_x[base + c] = narrow<T>(w != 0 ? (exp(widen(x[base + c]) - top) / sum - (c == label)) * factor : 0);
  } else if (team.lane == 0) {
    terms[2 * team.row] = w != 0 ? w * (double(top) - widen(x[base + label]) + log(sum)) : 0;
    terms[2 * team.row + 1] = w;
  }
}

// One thread divides the weighted loss by the weight. No weight gives 0.
__global__ void weighted_mean(const double* sums, double* mean) {
  *mean = sums[1] != 0 ? sums[0] / sums[1] : 0;
}

// The terms are the row's part of the mean, and how many of its labels are not from 0 to 1.
template <typename T>
__global__ void binary_loss(i64 threads, i32 size, i64 channels, const T* x, const Wide<T>* labels,
                            double share, const Wide<T>* grad, double* terms, T* d_x) {
  using F = Wide<T>;
  const Team team(threads, size);
  const F factor = F(grad ? share * *grad : share);
  F loss = 0;
  i64 strays = 0;
  for (i64 c = team.lane; team.writes && c < channels; c += size) {
    const i64 i = team.row * channels + c;
    const F logit = widen(x[i]), y = labels[i], odds = exp(-fabs(logit));
    const F wrong = logit > 0 ? 1 - y : y;
    if (grad) {
      const F slope = wrong - odds / (1 + odds);
      d_x[i] = narrow<T>((logit > 0 ? slope : -slope) * factor);
    } else {
      loss += ((wrong > 0 ? wrong * fabs(logit) : 0) + log1p(odds)) * factor;  // never 0 times infinity
      strays += !(0 <= y && y <= 1);
    }
  }
  if (grad) return;
  loss = team.sum(loss);
  strays = team.sum(strays);
  if (!team.writes || team.lane) return;
  terms[2 * team.row] = loss;
  terms[2 * team.row + 1] = double(strays);
}
