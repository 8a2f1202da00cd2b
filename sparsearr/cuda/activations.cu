// Elementwise activations and their gradients.

#include "common.cuh"

enum Kind { RELU, LEAKY_RELU, ELU, GELU };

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
