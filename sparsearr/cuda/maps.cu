// Finding pairs, reversing them and listing them by row. A table is (taps, rows): the input row that each tap
// brings to each output row, or -1. Adjacent threads take adjacent rows, so its loads and stores coalesce.

#include "common.cuh"

// A thread makes one binary search among the sorted inputs, for one output and one run of taps that are
// adjacent along the last axis, and then steps along. A row of `runs` is the number of a run's first tap, and
// that tap. Sites are compared whole, so their box may be of any size.
template <int MAX_COLUMNS>
__global__ void search(i64 count, i32 columns, const i32* __restrict__ sites, const i32* __restrict__ order,
                       i64 inputs, const i32* __restrict__ out_sites, const i32* __restrict__ out_order,
                       i64 rows, Axes stride, const i64* __restrict__ runs, i32* __restrict__ table) {
  if (item() >= count) return;
  const i64 row = out_order[item() % rows];
  const i64* run = runs + item() / rows * (1 + columns);
  i64 wanted[MAX_COLUMNS];  // the last column first
#pragma unroll
  for (int i = 0; i < MAX_COLUMNS; ++i) {
    const int d = columns - 1 - i;
    wanted[i] = d < 0 ? 0 : out_sites[row * columns + d] * stride[d] + run[1 + d];
  }
  const auto compare = [&](i64 place) {  // negative if that input comes before the wanted site
    const i32* last = sites + i64(order[place]) * columns + columns - 1;
    i64 difference = 0;
#pragma unroll
    for (int i = 0; i < MAX_COLUMNS; ++i)
      if (i < columns && last[-i] != wanted[i]) difference = last[-i] - wanted[i];
    return difference;
  };
  i64 cursor = first_where(inputs, [&](i64 place) { return compare(place) >= 0; });
  for (i64 tap = run[0]; tap < run[1 + columns]; ++tap, ++wanted[0]) {
    const bool hit = cursor < inputs && compare(cursor) == 0;
    table[tap * rows + row] = hit ? order[cursor] : -1;
    cursor += hit;
  }
}

// result[tap, table[tap, row]] = row, where result starts as -1. With `clash`, two rows may want one place,
// and that is reported.
__global__ void reverse(i64 count, const i32* table, i64 rows, i64 inputs, i32* result, i32* clash) {
  const i64 i = item();
  if (i >= count || table[i] < 0) return;
  i32* place = result + i / rows * inputs + table[i];
  if (!clash) *place = i32(i % rows);
  else if (atomicExch(place, i32(i % rows)) >= 0) atomicExch(clash, 1);
}

// A key that is equal for the pairs of one tap and one input.
__global__ void key_pairs(i64 count, const i32* table, i64 rows, i64 inputs, i64* keys) {
  const i64 i = item();
  if (i < count) keys[i] = table[i] < 0 ? -1 : i / rows * inputs + table[i];
}

// Number the pairs of each key from 0, given the order that sorts the keys, and find each input's most uses.
__global__ void rank_pairs(i64 count, const i32* table, const i64* keys, const i64* order, i32* ranks,
                           i32* uses) {
  if (item() >= count) return;
  const i64 i = order[item()];
  if (table[i] < 0) return;
  ranks[i] = i32(item() - first_where(count, [&](i64 at) { return keys[order[at]] >= keys[i]; }));
  atomicMax(uses + table[i], ranks[i] + 1);
}

// Turn the ranks into a table in which no tap repeats a number.
__global__ void renumber(i64 count, const i32* table, const i64* starts, i32* ranks) {
  const i64 i = item();
  if (i < count) ranks[i] = table[i] < 0 ? -1 : i32(starts[table[i]] + ranks[i]);
}

// counts[0] = 0, and counts[1 + row] is the number of the row's pairs.
__global__ void count_by_row(i64 count, const i32* table, i32 taps, i32* counts) {
  const i64 i = item(), rows = count - 1;
  if (i >= count) return;
  i32 found = 0;
  for (int j = 0; i && j < taps; ++j) found += table[j * rows + i - 1] >= 0;
  counts[i] = found;
}

// List each row's inputs in tap order, and their taps if there is room for them.
__global__ void list_by_row(i64 rows, const i32* table, i32 taps, bool flipped, const i64* starts,
                            i32* members, i32* tap_of_pair) {
  const i64 row = item();
  if (row >= rows) return;
  i64 place = starts[row];
  for (int tap = 0; tap < taps; ++tap) {
    const i32 source = table[(flipped ? taps - 1 - tap : tap) * rows + row];
    if (source < 0) continue;
    if (tap_of_pair) tap_of_pair[place] = tap;
    members[place++] = source;
  }
}
