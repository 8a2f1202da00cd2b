// Moving whole rows. A row is `words` words of type Word, and a thread moves one word.

#include "common.cuh"

// target[i] = source[index[i]], or zeros where that is -1.
template <typename Word, typename Index>
__global__ void gather_rows(i64 count, i64 words, const Word* source, const Index* index, Word* target) {
  const i64 i = item();
  if (i >= count) return;
  const i64 row = index[i / words];
  target[i] = row < 0 ? Word(0) : source[row * words + i % words];
}

// target[index[i]] = source[i], for distinct indices. -1 is skipped.
template <typename Word, typename Index>
__global__ void scatter_rows(i64 count, i64 words, const Word* source, const Index* index, Word* target) {
  const i64 i = item();
  if (i >= count) return;
  const i64 row = index[i / words];
  if (row >= 0) target[row * words + i % words] = source[i];
}

// Whether each row has any bit of `mask` set. For floats the mask leaves out the sign, so -0.0 is zero.
template <typename Word>
__global__ void flag_nonzero_rows(i64 rows, i64 words, const Word* source, u64 mask, i64* flags) {
  const i64 row = item();
  if (row >= rows) return;
  Word any = 0;
  for (i64 w = 0; w < words; ++w) any |= source[row * words + w];
  flags[row] = (any & mask) != 0;
}

// List the flagged rows, given the inclusive prefix sums of the flags.
__global__ void list_flagged(i64 rows, const i64* sums, i64* list) {
  const i64 row = item();
  if (row >= rows) return;
  const i64 before = row ? sums[row - 1] : 0;
  if (sums[row] != before) list[before] = row;
}
