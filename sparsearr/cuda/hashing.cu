// Filling and searching the hash table.

#include "hashing.cuh"

// Enter every row. `tail`, if given, rises from 0 to the number of rows from the first repeat on.
template <typename Key>
__global__ void insert(i64 rows, i32 columns, const Key* keys, i64 mask, i32* table, u64* tail) {
  const i64 row = item();
  if (row >= rows) return;
  const int loser = claim(table, mask, keys, columns, int(row)).loser;
  if (loser >= 0 && tail) atomicMax(tail, u64(rows - loser));
}

// Each query's row in `keys`, or -1. With `nonnegative`, one that holds a negative number misses.
template <typename Key, typename Query>
__global__ void lookup(i64 count, i32 columns, const Key* keys, i64 mask, const i32* table,
                       const Query* queries, bool nonnegative, i32* rows) {
  const i64 i = item();
  if (i >= count) return;
  const auto query = [=](int column) { return i64(queries[i * columns + column]); };
  int row = find(table, mask, keys, columns, query);
  for (int column = 0; nonnegative && column < columns; ++column)
    if (query(column) < 0) row = -1;
  rows[i] = row;
}
