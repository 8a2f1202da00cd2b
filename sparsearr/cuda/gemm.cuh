// What the two matrix products share: the copy pipeline, and moving four channels at a time.

#include "common.cuh"

constexpr int THREADS = 128;

// Run `steps` steps through STAGES buffers of shared memory. load(stage) starts the copies of the next step
// that has not been loaded, and use(stage) consumes the oldest. One barrier a step does two jobs: every
// thread's copies for this step have landed, and every thread is done with the buffer that is refilled.
template <int STAGES, typename Load, typename Use>
__device__ inline void pipeline(int steps, Load load, Use use) {
#pragma unroll
  for (int stage = 0; stage < STAGES - 1; ++stage) {
    if (stage < steps) load(stage);
    commit_copies();
  }
#pragma unroll 1
  for (int step = 0, stage = 0; step < steps; ++step, stage = stage + 1 == STAGES ? 0 : stage + 1) {
    wait_copies<STAGES - 2>();
    __syncthreads();
    if (step + STAGES - 1 < steps) load(stage ? stage - 1 : STAGES - 1);
    commit_copies();
    use(stage);
  }
}

// A register as the tensor cores take it. They would truncate a float, so it is rounded first.
template <typename T>
__device__ inline u32 operand(u32 bits) {
  if constexpr (sizeof(T) == 4) return round_to_tf32(bits);
  else return bits;
}

template <typename T>
struct alignas(sizeof(T) == 2 ? 8 : 16) Quad {
  T values[4];
};

// Four values, of which `room` exist. If `whole`, all do, and the address suits a Quad.
template <typename T>
__device__ inline Quad<Wide<T>> load_quad(const T* source, int room, bool whole) {
  Quad<T> raw = {};
  if (whole) raw = *reinterpret_cast<const Quad<T>*>(source);
  Quad<Wide<T>> result;
#pragma unroll
  for (int i = 0; i < 4; ++i) result.values[i] = widen(!whole && i < room ? source[i] : raw.values[i]);
  return result;
}

template <typename T>
__device__ inline void store_quad(T* target, int room, bool whole, const Quad<Wide<T>>& quad) {
  Quad<T> raw;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    raw.values[i] = narrow<T>(quad.values[i]);
    if (!whole && i < room) target[i] = raw.values[i];
  }
  if (whole) *reinterpret_cast<Quad<T>*>(target) = raw;
}
