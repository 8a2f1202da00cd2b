// Elementwise activations and their gradients.

#include "common.cuh"

// y = max(x, 0), or with `grad`, that where x > 0. A thread handles a Piece, in one move if the arrays are
// `aligned` for it.
template <typename T>
__global__ void relu(i64 pieces, i64 size, bool aligned, const T* x, const T* grad, T* y) {
  const i64 first = item() * Piece<T>::SIZE;
  const T* source = grad ? grad : x;
  const auto gate = [=](T input, T value) {
    return (grad ? widen(input) > 0 : !(widen(input) <= 0)) ? value : T{};
  };
  if (aligned && first + Piece<T>::SIZE <= size) {
    const Piece<T> inputs = *reinterpret_cast<const Piece<T>*>(x + first);
    Piece<T> piece = inputs;
    if (grad) piece = *reinterpret_cast<const Piece<T>*>(grad + first);
    for (int i = 0; i < Piece<T>::SIZE; ++i) piece.values[i] = gate(inputs.values[i], piece.values[i]);
    *reinterpret_cast<Piece<T>*>(y + first) = piece;
  } else {
    for (i64 i = first; i < lesser(first + Piece<T>::SIZE, size); ++i) y[i] = gate(x[i], source[i]);
  }
}
