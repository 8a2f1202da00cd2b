// Activations and their gradients.

#include "rows.cuh"

enum Kind { RELU, LEAKY_RELU, ELU, GELU, SIGMOID, SILU };

// The standard normal distribution at x: the density, and the probability of less.
template <typename F>
__device__ inline void normal(F x, F& density, F& below) {
  constexpr double ROOT_HALF = 0.7071067811865476, REST = -4.833646656726457e-17;
  // Far out, the rounding of either argument would cost about x^2 roundings, so it is taken back.
  const F square = x * x, z = x * F(ROOT_HALF);
  const F lost = fma(x, F(ROOT_HALF), -z) + x * F(ROOT_HALF - F(ROOT_HALF) + REST);
  density = F(0.3989422804014327) * exp(square / -2) * (1 - fma(x, x, -square) / 2);
  below = erfc(-z) / 2 + density * lost * F(2 * ROOT_HALF);
}

// The activation of x, or `backward` its slope times `grad`.
template <typename F>
__device__ inline F evaluate(int kind, F parameter, bool backward, F x, F grad) {
  if (kind == GELU) {
    const F capped = lesser(greater(x, F(-40)), F(40));  // beyond, nothing changes; NaN stays
    F density, below;
    normal(capped, density, below);
    return backward ? grad * (below + capped * density) : greater(x, capped) * below;
  }
  if (kind == SIGMOID || kind == SILU) {
    // The sigmoid of x and of -x, each accurate in its own tail. Infinity must not meet their 0.
    const F odds = exp(-fabs(x)), larger = 1 / (1 + odds), smaller = odds * larger;
    const F on = x < 0 ? smaller : larger, off = x < 0 ? larger : smaller;
    if (kind == SIGMOID) return backward ? grad * on * off : on;
    const F floored = greater(x, F(-1e4));
    return backward ? grad * on * fma(lesser(floored, F(1e4)), off, F(1)) : floored * on;
  }
  if (x > 0) return backward ? grad : x;
  if (kind == RELU) return backward || x == x ? 0 : x;
  if (kind == LEAKY_RELU) return parameter * (backward ? grad : x);
  return backward ? parameter * exp(x) * grad : parameter * expm1(x);
}

// y is the activation of x, or with `grad` the gradient of x. A thread handles a Piece, in one move if the
// arrays are `aligned` for it.
template <typename T>
__global__ void activate(i64 pieces, i64 size, bool aligned, i32 kind, double parameter, const T* x,
                         const T* grad, T* y) {
  const i64 first = item() * Piece<T>::SIZE;
  const T* source = grad ? grad : x;
  const auto apply = [=](T input, T value) {
    return narrow<T>(evaluate(kind, Wide<T>(parameter), grad != nullptr, widen(input), widen(value)));
  };
  if (aligned && first + Piece<T>::SIZE <= size) {
    const Piece<T> inputs = *reinterpret_cast<const Piece<T>*>(x + first);
    Piece<T> piece = inputs;
    if (grad) piece = *reinterpret_cast<const Piece<T>*>(grad + first);
#pragma unroll
    for (int i = 0; i < Piece<T>::SIZE; ++i) piece.values[i] = apply(inputs.values[i], piece.values[i]);
    *reinterpret_cast<Piece<T>*>(y + first) = piece;
  } else {
    for (i64 i = first; i < lesser(first + Piece<T>::SIZE, size); ++i) y[i] = apply(x[i], source[i]);
  }
}

// y is the softmax of each row or its logarithm, or with that result's `grad` the gradient of x.
template <typename T>
__global__ void softmax(i64 threads, i32 size, i64 channels, const T* x, const T* grad, bool logarithm, T* y) {
  using F = Wide<T>;
  const Team team(threads, size);
  const i64 first = team.row * channels + team.lane, end = (team.row + 1) * channels;
  F top = widen(x[end - 1]), total = 0, dot = 0;
  for (i64 i = first; i < end; i += size) top = greater(top, widen(x[i]));
  top = team.largest(top);
  for (i64 i = first; i < end; i += size) {
    const F odds = exp(widen(x[i]) - top);
    total += odds;
    if (grad) dot += widen(grad[i]) * (logarithm ? F(1) : odds);
  }
  total = team.sum(total);
  dot = team.sum(dot);
  if (!team.writes) return;
  for (i64 i = first; i < end; i += size) {
    const F shifted = widen(x[i]) - top, share = exp(shifted) / total;
    if (grad) y[i] = narrow<T>(logarithm ? widen(grad[i]) - share * dot : share * (widen(grad[i]) - dot / total));
    else y[i] = narrow<T>(logarithm ? shifted - log(total) : share);
  }
}
