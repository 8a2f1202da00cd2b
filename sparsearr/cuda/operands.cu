// Laying operands out for the matrix products, which copy whole 16-byte pieces.

#include "common.cuh"

// Each run of `length` values becomes `padded` values, the rest zero.
template <typename Word>
__global__ void pad_runs(i64 count, const Word* source, i64 length, i64 padded, Word* target) {
  const i64 i = item();
  if (i < count) target[i] = i % padded < length ? source[i / padded * length + i % padded] : Word(0);
}

// packed[group, tap, column, d] is the weight from the group's input channel d to its output channel `column`,
// and zero from `depth` to `padded`. `weight` is (taps, depth, groups, columns), or if transposed
// (taps, columns, groups, depth).
template <typename S, typename T>
__global__ void pack_weight(i64 count, const S* weight, i64 taps, i64 groups, i64 columns, i64 depth,
                            i64 padded, bool transposed, T* packed) {
  const i64 i = item();
  if (i >= count) return;
  const i64 d = i % padded, column = i / padded % columns, matrix = i / padded / columns;
  const i64 tap = matrix % taps, group = matrix / taps;
  const i64 at = transposed ? ((tap * columns + column) * groups + group) * depth + d
                            : ((tap * depth + d) * groups + group) * columns + column;
  packed[i] = narrow<T>(d < depth ? widen(weight[at]) : 0);
}
