// An open-addressing hash table over rows of integers. It holds row numbers, -1 where empty, and its length
// is `mask` + 1, a power of two. A query is a callable that gives the i64 value of each column.

#include "common.cuh"

// Mix every bit of the query into the low ones, so that lines, blocks and strides spread evenly.
template <typename Query>
__device__ inline i64 home_slot(i64 mask, int columns, Query query) {
  u64 state = 0;
  for (int column = 0; column < columns; ++column) {
    state = (state ^ u64(i64(query(column)))) * 0x9E3779B97F4A7C15ull;
    state ^= state >> 32;
  }
  state *= 0xD6E8FEB86659FD93ull;
  return i64(state ^ state >> 32) & mask;
}

template <typename Key, typename Query>
__device__ inline bool matches(const Key* keys, i64 row, int columns, Query query) {
  bool same = true;
  for (int column = 0; column < columns; ++column) same &= keys[row * columns + column] == query(column);
  return same;
}

// The row of `keys` that equals the query, or -1.
template <typename Key, typename Query>
__device__ int find(const i32* table, i64 mask, const Key* keys, int columns, Query query) {
  for (i64 slot = home_slot(mask, columns, query);; slot = (slot + 1) & mask) {
    const int row = table[slot];
    if (row < 0 || matches(keys, row, columns, query)) return row;
  }
}

struct Claim {
  i64 slot;
  int loser;  // -1 if the key is new, else the later of two rows that share it
};

// Enter a row. Threads race for slots, but in the end each key's slot holds its first row, and each of its
// other rows has been a loser.
template <typename Key>
__device__ Claim claim(i32* table, i64 mask, const Key* keys, int columns, int row) {
  const auto key = [=](int column) { return i64(keys[i64(row) * columns + column]); };
  for (i64 slot = home_slot(mask, columns, key);; slot = (slot + 1) & mask) {
    const int other = atomicCAS(table + slot, -1, row);
    if (other < 0) return {slot, -1};
    if (matches(keys, other, columns, key))
      return {slot, other < row ? row : greater(atomicMin(table + slot, row), row)};
  }
}
