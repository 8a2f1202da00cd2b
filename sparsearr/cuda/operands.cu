// Laying operands out for the matrix products, which copy whole 16-byte pieces.

#include "common.cuh"

// Each run of `length` values becomes `padded` values, the rest zero.
template <typename Word>
__global__ void pad_runs(i64 count, const Word* source, i64 length, i64 padded, Word* target) {
  const i64 i = item();
  if (i < count) target[i] = i % padded < length ? source[i / padded * length + i % padded] : Word(0);
}

// packed[group, tap, column, d] is the weight from the group's input channel d to its output channel
// `column`, and zero from `depth` to `padded`. `strides` are those of `weight` for the same four axes.
template <typename S, typename T>
__global__ void pack_weight(i64 count, const S* weight, Axes strides, i64 taps, i64 columns, i64 depth,
                            i64 padded, T* packed) {
  const i64 i = item();
  if (i >= count) return;
  const i64 d = i % padded, column = i / padded % columns, matrix = i / padded / columns;
  const i64 group = matrix / taps, tap = matrix % taps;
  const i64 at = group * strides[0] + tap * strides[1] + column * strides[2] + d * strides[3];
  packed[i] = narrow<T>(d < depth ? widen(weight[at]) : 0);
}
