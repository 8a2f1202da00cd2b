// Finding pairs, reversing them and listing them by row. A table is (taps, rows): the input row that each tap
// brings to each output row, or -1. Adjacent threads take adjacent rows, so its loads and stores coalesce.

#include "common.cuh"
#include "hashing.cuh"

// keys = (sites[order] - corner) @ scale
__global__ void pack(i64 rows, const i32* sites, i32 columns, const i32* order, Axes corner, Axes scale,
                     i64* keys) {
  const i64 i = item();
  if (i >= rows) return;
  const i32* site = sites + i64(order[i]) * columns;
  i64 key = 0;
  for (int d = 0; d < columns; ++d) key += (site[d] - corner[d]) * scale[d];
  keys[i] = key;
}

// A thread makes one binary search for one output and one run of taps with consecutive offsets, and then
// steps along. runs[r] is the first tap of run r and its offset.
__global__ void search_sorted(i64 count, const i64* __restrict__ keys, const i32* __restrict__ order,
                              i64 inputs, const i64* __restrict__ out_keys, const i32* __restrict__ out_order,
                              i64 rows, const i64* __restrict__ runs, i32* __restrict__ table) {
  if (item() >= count) return;
  const i64 i = item() % rows, row = out_order[i];
  const i64* run = runs + item() / rows * 2;
  i64 wanted = out_keys[i] + run[1];
  i64 cursor = first_where(inputs, [&](i64 at) { return keys[at] >= wanted; });
  for (i64 tap = run[0]; tap < run[2]; ++tap, ++wanted) {
    const bool hit = cursor < inputs && keys[cursor] == wanted;
    table[tap * rows + row] = hit ? order[cursor] : -1;
    cursor += hit;
  }
}

// A thread looks up stride * out_sites[row] + taps[tap] in the inputs' hash table.
__global__ void search_hashed(i64 count, const i32* slots, i64 mask, const i32* sites, i32 columns,
                              const i32* out_sites, i64 rows, Axes stride, const i64* taps, i32* table) {
  const i64 i = item();
  if (i >= count) return;
  const i32* site = out_sites + i % rows * columns;
  const i64* tap = taps + i / rows * columns;
  table[i] = find(slots, mask, sites, columns, [&](int d) -> i64 { return site[d] * stride[d] + tap[d]; });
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
