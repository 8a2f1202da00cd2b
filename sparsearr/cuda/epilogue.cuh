// What is done to a convolution's sums as they are stored: `Epilogue` in _interface/conv.py.

#include "gemm.cuh"

enum Activation { IDENTITY, RELU, LEAKY_RELU };  // as ACTIVATIONS there

// A thread's sums: for each of ROWS rows, QUADS runs of four channels that begin STEP apart.
template <typename F, int ROWS, int QUADS, int STEP>
struct Outputs {
  Quad<F> quads[ROWS][QUADS];
  i64 starts[ROWS];  // where each row's first sum lies in the result, or -1 if there is no such row
  i64 channel;       // of that sum
  int room;          // how many channels exist from there on

  // Call f(sum, row, distance from the first channel) for each sum, whether it exists or not, rows fastest.
  template <typename Visit>
  __device__ void each(Visit f) {
#pragma unroll
    for (int n = 0; n < QUADS; ++n)
#pragma unroll
      for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int r = 0; r < ROWS; ++r) f(quads[r][n].values[i], r, STEP * n + i);
  }

  // Any pointer may be null. `affine` is (3, channels). Each stage is one branch, so its loads overlap.
  template <typename T>
  __device__ void finish(const F* bias, const F* affine, i64 channels, const T* residual, int activation,
                         F slope) {
    F first = 0, scale = 0, shift = 0;  // a channel's terms, which are loaded at its first row
    const auto term = [&](const F* vector, int c) { return c < room ? vector[channel + c] : F(0); };
    if (bias)
      each([&](F& sum, int r, int c) {
        if (r == 0) first = term(bias, c);
        sum += first;
      });
    if (affine)
      each([&](F& sum, int r, int c) {
        if (r == 0) {
          first = term(affine, c);
          scale = term(affine + channels, c);
          shift = term(affine + 2 * channels, c);
        }
        sum = (sum - first) * scale + shift;
      });
    if (residual)
      each([&](F& sum, int r, int c) {
        if (starts[r] >= 0 && c < room) sum += widen(residual[starts[r] + c]);
      });
    if (activation != IDENTITY)
      each([&](F& sum, int, int) { sum = !(sum <= 0) ? sum : activation == RELU ? 0 : slope * sum; });
  }

  // `whole` says that the result's rows are made of aligned Quads.
  template <typename T>
  __device__ void store(T* y, bool whole) const {
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
#pragma unroll
      for (int n = 0; n < QUADS; ++n)
        if (starts[r] >= 0 && STEP * n < room)
          store_quad(y + starts[r] + STEP * n, room - STEP * n, whole, quads[r][n]);
  }
};
