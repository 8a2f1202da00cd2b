// Sets of sites: rows of integers, the batch id first.

#include "hashing.cuh"

// Each column's extremes among the rows where `keep`; column 0's among all. A column has `threads` threads,
// in whole blocks. `marks` rises from 0 to the least value's distance from the top of i64, and the greatest
// value's from its bottom.
template <typename Key>
__global__ void bounds(i64 count, i64 threads, i64 rows, i32 columns, const Key* keys, const bool* keep,
                       u64* marks) {
  const i64 column = item() / threads;
  u64 low = 0, high = 0;
  for (i64 row = item() % threads; row < rows; row += threads) {
    if (column && keep && !keep[row]) continue;
    const u64 height = u64(i64(keys[row * columns + column])) ^ u64(1) << 63;
    low = greater(low, ~height);
    high = greater(high, height);
  }
  for (int step = 16; step; step /= 2) {
    low = greater(low, __shfl_xor_sync(WHOLE_WARP, low, step));
    high = greater(high, __shfl_xor_sync(WHOLE_WARP, high, step));
  }
  if (threadIdx.x % 32 == 0) {
    atomicMax(marks + 2 * column, low);
    atomicMax(marks + 2 * column + 1, high);
  }
}

// Enter the rows where `keep` in a hash table, and note their slots. `distinct` gets one row for each key, in
// no fixed order, and `found` counts those.
template <typename Key>
__global__ void insert_distinct(i64 rows, i32 columns, const Key* keys, const bool* keep, i64 mask,
                                i32* table, i64* slots, i32* distinct, u64* found) {
  const i64 row = item();
  if (row >= rows) return;
  if (keep && !keep[row]) {
    slots[row] = -1;
    return;
  }
  const Claim claimed = claim(table, mask, keys, columns, int(row));
  slots[row] = claimed.slot;
  if (claimed.loser < 0) distinct[atomicAdd(found, u64(1))] = int(row);
}

// Given one row for each key, sorted, take each key's first row out of the table and put its rank there.
__global__ void rank_keys(i64 count, const i32* sorted, const i64* slots, i32* table, i32* first) {
  const i64 i = item();
  if (i >= count) return;
  i32* entry = table + slots[sorted[i]];
  first[i] = *entry;
  *entry = int(i);
}

// What the table holds in each row's slot, or -1 for a row that has none.
__global__ void read_ranks(i64 rows, const i64* slots, const i32* table, i32* inverse) {
  const i64 row = item();
  if (row < rows) inverse[row] = slots[row] < 0 ? -1 : table[slots[row]];
}

// Lay the columns `start` to `stop` - 1 of the rows in `order`, less their corner, end to end in a word.
template <typename Key, typename Word>
__global__ void pack_columns(i64 count, i32 columns, const Key* keys, const i32* order, i32 start, i32 stop,
                             Axes corner, Axes shift, Word* words) {
  const i64 i = item();
  if (i >= count) return;
  const Key* row = keys + (order ? order[i] : i) * columns + start;
  u64 word = 0;
  for (int d = 0; d < stop - start; ++d) word |= (u64(i64(row[d])) - u64(corner[d])) << shift[d];
  words[i] = Word(word);
}

struct Split {
  int quotient, residue;
};

// Division that rounds down, by a positive number.
__device__ inline Split split(int value, int by) {
  const int quotient = value / by, residue = value % by;
  return residue < 0 ? Split{quotient - 1, residue + by} : Split{quotient, residue};
}

// List in `keys`, in no fixed order, the distinct floor(site / stride) that lie from `low` to `high`. A key
// is a cell's columns, less `low`, laid end to end in `bits` each and under 64 in all. `table` is a hash
// table of keys plus 1. Like `summary` it starts as zeros. That has two words for each column, which but for
// the batch's get the greatest distances of a cell from `high` and from `low`, and then the number of keys.
template <typename Key>
__global__ void insert_cells(i64 rows, i32 columns, const i32* sites, Axes stride, Axes low, Axes high,
                             Axes bits, i64 mask, u64* table, Key* keys, u64* summary) {
  bool is_new = item() < rows;
  u64 key = 0;
  for (int d = 0; is_new && d < columns; ++d) {
    const int cell = split(sites[item() * columns + d], int(stride[d])).quotient;
    is_new = low[d] <= cell && cell <= high[d];
    key = key << bits[d] | u64(cell - low[d]);
  }
  for (i64 slot = home_slot(mask, 1, [=](int) { return key; }); is_new; slot = (slot + 1) & mask) {
    const u64 other = atomicCAS(table + slot, u64(0), key + 1);
    if (other == 0) break;
    is_new = other != key + 1;
  }
  if (is_new) keys[atomicAdd(summary + 2 * columns, u64(1))] = Key(key);

  const auto raise = [](u64* mark, u32 value) {
    for (int step = 16; step; step /= 2) value = greater(value, __shfl_xor_sync(WHOLE_WARP, value, step));
    if (threadIdx.x % 32 == 0 && value > *static_cast<volatile u64*>(mark)) atomicMax(mark, u64(value));
  };
  for (int d = columns - 1; d > 0; key >>= bits[d--]) {
    const i64 offset = i64(key & ((u64(1) << bits[d]) - 1));
    raise(summary + 2 * d, is_new ? u32(high[d] - low[d] - offset) : 0);
    raise(summary + 2 * d + 1, is_new ? u32(offset) : 0);
  }
}

// The sorted sites of those keys, and 0, 1, 2, ... in `order`. If the keys are `in_order`, each has a thread.
// If not, each has a warp, which counts the lesser keys.
template <typename Key>
__global__ void unpack_cells(i64 threads, bool in_order, i32 columns, const Key* keys, Axes low, Axes bits,
                             i32* sites, i32* order) {
  if (item() >= threads) return;
  u64 key = keys[in_order ? item() : item() / 32];
  int row = in_order ? int(item()) : 0;
  if (!in_order) {
    for (i64 other = threadIdx.x % 32; other < threads / 32; other += 32) row += keys[other] < key;
    for (int step = 16; step; step /= 2) row += __shfl_xor_sync(WHOLE_WARP, row, step);
    if (threadIdx.x % 32) return;
  }
  order[row] = row;
  for (int d = columns - 1; d >= 0; key >>= bits[d--])
    sites[i64(row) * columns + d] = i32(low[d] + i64(key & ((u64(1) << bits[d]) - 1)));
}

// floor(site / stride) of each site, and whether that lies from `low` to `high`.
__global__ void floor_divide(i64 count, i32 columns, const i32* sites, Axes stride, Axes low, Axes high,
                             i32* rows, bool* keep) {
  const i64 i = item();
  if (i >= count) return;
  bool inside = true;
  for (int d = 0; d < columns; ++d) {
    const int cell = split(sites[i * columns + d], int(stride[d])).quotient;
    rows[i * columns + d] = cell;
    inside &= low[d] <= cell && cell <= high[d];
  }
  keep[i] = inside;
}

// Row j of a site's `width` rows is `site / down * up + shift`, for the j-th tap whose residue is `site %
// down`. A tap is a row of residues and then a row of shifts, and the taps are sorted.
__global__ void output_coords(i64 count, i32 columns, i32 width, const i32* sites, Axes up, Axes down,
                              i32 tap_count, const i64* taps, Axes low, Axes high, i32* rows, bool* keep) {
  const i64 i = item();
  if (i >= count) return;
  const i32* site = sites + i / width * columns;
  const auto compare = [&](i64 k) {
    i64 difference = 0;
    for (int d = 0; d < columns && !difference; ++d)
      difference = taps[2 * k * columns + d] - split(site[d], int(down[d])).residue;
    return difference;
  };
  const i64 first = width == tap_count ? 0 : first_where(tap_count, [&](i64 k) { return compare(k) >= 0; });
  const i64 k = first + i % width;
  bool hit = k < tap_count && compare(k) == 0;
  for (int d = 0; d < columns; ++d) {
    const i64 shift = hit ? taps[(2 * k + 1) * columns + d] : 0;
    const i64 value = split(site[d], int(down[d])).quotient * up[d] + shift;
    rows[i * columns + d] = i32(value);
    hit &= low[d] <= value && value <= high[d];
  }
  keep[i] = hit;
}

// Each site's position in a C-ordered array of this shape.
__global__ void ravel(i64 count, i32 columns, const i32* sites, Axes shape, i64* positions) {
  const i64 i = item();
  if (i >= count) return;
  i64 position = 0;
  for (int d = 0; d < columns; ++d) position = position * shape[d] + sites[i * columns + d];
  positions[i] = position;
}

// The inverse of `ravel`.
__global__ void unravel(i64 count, i32 columns, const i64* positions, Axes shape, i32* sites) {
  const i64 i = item();
  if (i >= count) return;
  i64 position = positions[i];
  for (int d = columns - 1; d >= 0; --d) {
    sites[i * columns + d] = i32(position % shape[d]);
    position /= shape[d];
  }
}
