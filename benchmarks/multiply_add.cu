// Multiply-adds on registers alone. It is compiled after sparsearr's common.cuh, and
// multiply_add.py has the method. A thread owns column item() of `a`, `b` and `out`, a row for each chain.

constexpr int CHAINS = 8;
constexpr int UNROLL = 16;  // so that the loop's own instructions take few of the issue slots

template <typename T>
__global__ void chains(i64 threads, i32 steps, const T* a, const T* b, T* out) {
  T x[CHAINS], y[CHAINS];
#pragma unroll
  for (int c = 0; c < CHAINS; ++c) x[c] = a[c * threads + item()], y[c] = b[c * threads + item()];
#pragma unroll UNROLL
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int c = 0; c < CHAINS; ++c) x[c] = fma(x[c], x[c], y[c]);
#pragma unroll
    for (int c = 0; c < CHAINS; ++c) y[c] = fma(y[c], y[c], x[c]);
  }
#pragma unroll
  for (int c = 0; c < CHAINS; ++c) out[c * threads + item()] = y[c];
}

// On tensor cores. Each step adds the product of two matrices, filled from the bits in `a`, to `b`.
template <typename T>
__global__ void products(i64 threads, i32 steps, const u32* a, const float* b, float* out) {
  const u32 word = a[item()], operand[4] = {word, word, word, word};
  float sums[CHAINS][4];
#pragma unroll
  for (int i = 0; i < 4 * CHAINS; ++i) sums[i / 4][i % 4] = b[i * threads + item()];
#pragma unroll UNROLL
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int c = 0; c < CHAINS; ++c) mma(sums[c], operand, word, word, T{});
  }
#pragma unroll
  for (int i = 0; i < 4 * CHAINS; ++i) out[i * threads + item()] = sums[i / 4][i % 4];
}
