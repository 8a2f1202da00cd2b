// From a table of pairs to what the matrix products read: `Plan` and `Lists` in maps.py.

#include "common.cuh"

// A sort key for each row: the place of its mask of present taps in Gray-code order, where neighbours differ
// by one tap. Beyond 31 taps, adjacent ones share a bit.
__global__ void mask_keys(i64 rows, const i32* table, i32 taps, i32* keys) {
  const i64 row = item();
  if (row >= rows) return;
  const int taps_per_bit = (taps + 30) / 31;
  u32 mask = 0;
  for (int j = 0; j < taps; ++j) mask |= u32(table[j * rows + row] >= 0) << j / taps_per_bit;
  for (int shift = 1; shift < 32; shift *= 2) mask ^= mask >> shift;
  keys[row] = i32(mask);
}

// One warp lists one tile of 128 rows. A lane has the rows lane, lane + 32, lane + 64 and lane + 96.
__global__ void __launch_bounds__(32)
list_tiles(const i32* __restrict__ table, i32 taps, i64 rows, const i64* __restrict__ order,
           i32* __restrict__ counts, i32* __restrict__ tile_taps, i32* __restrict__ sources) {
  const i64 tile = blockIdx.x;
  i64 mine[4];
  for (int i = 0; i < 4; ++i) {
    const i64 place = tile * 128 + 32 * i + threadIdx.x;
    mine[i] = place >= rows ? -1 : order ? order[place] : place;
  }
  int count = 0;
  for (int j = 0; j < taps; ++j) {
    Piece<i32> found;
    bool any = false;
    for (int i = 0; i < 4; ++i) {
      found.values[i] = mine[i] < 0 ? -1 : table[j * rows + mine[i]];
      any |= found.values[i] >= 0;
    }
    if (!__ballot_sync(WHOLE_WARP, any)) continue;
    reinterpret_cast<Piece<i32>*>(sources)[(tile * taps + count) * 32 + threadIdx.x] = found;
    if (threadIdx.x == 0) tile_taps[tile * taps + count] = j;
    ++count;
  }
  if (threadIdx.x == 0) counts[tile] = count;
}

// 1 for each entry of the table that is a pair, else 0.
__global__ void flag_pairs(i64 count, const i32* table, i32* flags) {
  if (item() < count) flags[item()] = table[item()] >= 0;
}

// Compact the table, given the inclusive prefix sums of the flags.
__global__ void list_pairs(i64 count, const i32* table, i64 rows, const i64* sums, i64* starts, i32* inputs,
                           i32* outputs) {
  const i64 i = item();
  if (i >= count) return;
  if (i == 0) starts[0] = 0;
  if (i % rows == rows - 1) starts[i / rows + 1] = sums[i];
  if (table[i] < 0) return;
  inputs[sums[i] - 1] = table[i];
  outputs[sums[i] - 1] = i32(i % rows);
}
