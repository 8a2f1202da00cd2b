// Sparse matrices in compressed rows. Row s has the entries from starts[s] to starts[s + 1] - 1.

#include "rows.cuh"
#include "tree.cuh"

// The first start that does not rise from 0 to `entries`, and the first index that is not a column.
template <typename Index>
__global__ void find_invalid(i64 count, i64 rows, i64 entries, i64 columns, const i64* starts,
                             const Index* indices, u32* first) {
  const i64 i = item();
  if (i <= rows) {
    const i64 start = starts[i];
    const bool rises = i ? start >= starts[i - 1] : start == 0;
    if (!rises || (i < rows ? start > entries : start != entries)) atomicMin(first, u32(i));
  }
  if (i < entries && (indices[i] < 0 || indices[i] >= columns)) atomicMin(first + 1, u32(i));
}

// The row of each entry.
__global__ void row_indices(i64 count, i64 rows, const i64* starts, i32* result) {
  const i64 e = item();
  if (e < count) result[e] = i32(first_where(rows, [=](i64 s) { return starts[s + 1] > e; }));
}

// A thread sums one channel of one row. The tree of tree.cuh shares a long row among many threads.
template <typename T>
__global__ void spmm(i64 count, i64 channels, i64 rows, i64 entries, i32 levels, bool last, const i64* starts,
                     const i32* members, const T* values, T* nodes, const T* weights, const T* bias,
                     T* result) {
  if (item() >= count) return;
  const i64 c = item() % channels;
  const Task own = task(item() / channels, starts, rows, entries, levels, last);
  if (!own.wanted) return;
  T sum = 0;
  const auto on_entry = [&](i64 e) { sum += weights[e] * values[members[e] * channels + c]; };
  walk(own, entries, levels, on_entry, [&](i64 node) { sum += nodes[node * channels + c]; });
  if (last) result[item()] = bias ? sum + bias[own.segment] : sum;
  else nodes[own.target * channels + c] = sum;
}

// A team takes one pair of rows.
template <typename T>
__global__ void sddmm(i64 threads, i32 size, i64 channels, const T* left, const i32* left_rows,
                      const T* right, const i32* right_rows, T* result) {
  const Team team(threads, size);
  const i64 a = left_rows[team.row] * channels, b = right_rows[team.row] * channels;
  T sum = 0;
  for (i64 c = team.lane; c < channels; c += size) sum += left[a + c] * right[b + c];
  sum = team.sum(sum);
  if (team.writes && team.lane == 0) result[team.row] = sum;
}
