// Segmented reductions. Segment s is the rows members[starts[s]] to members[starts[s + 1] - 1].

#include "tree.cuh"

// Sums or means. With `argmax`, a member counts only where that names the segment, and may be -1.
template <typename T, typename Sum>
__global__ void segment_sum(i64 count, i64 channels, i64 segments, i64 length, i32 levels, bool last,
                            const i64* starts, const i32* members, const T* values, Sum* nodes,
                            const i32* argmax, bool mean, T* result) {
  if (item() >= count) return;
  const i64 c = item() % channels;
  const Task own = task(item() / channels, starts, segments, length, levels, last);
  if (!own.wanted) return;
  Sum sum = 0;
  const auto on_member = [&](i64 p) {
    const i64 at = members[p] * channels + c;
    if (!argmax || (at >= 0 && argmax[at] == own.segment)) sum += Sum(widen(values[at]));
  };
  walk(own, length, levels, on_member, [&](i64 node) { sum += nodes[node * channels + c]; });
  if (!last) {
    nodes[own.target * channels + c] = sum;
    return;
  }
  if (mean && own.stop - own.start > 1) sum /= Sum(own.stop - own.start);
  result[item()] = narrow<T>(Wide<T>(sum));
}

// Maxima or minima in `result`, or the first members that hold them in `argmax`. The first NaN beats
// everything. A node is the member that holds its extremum.
template <typename T>
__global__ void segment_extremum(i64 count, i64 channels, i64 segments, i64 length, i32 levels, bool last,
                                 const i64* starts, const i32* members, const T* values, i32* nodes,
                                 bool largest, i32* argmax, T* result) {
  if (item() >= count) return;
  const i64 c = item() % channels;
  const Task own = task(item() / channels, starts, segments, length, levels, last);
  if (!own.wanted) return;
  int best_row = -1;
  Wide<T> best = 0;
  const auto compare = [&](int row) {
    const Wide<T> value = widen(values[row * channels + c]);
    if (best_row < 0 || (best == best && !(largest ? value <= best : value >= best))) {
      best = value;
      best_row = row;
    }
  };
  const auto on_node = [&](i64 node) { compare(nodes[node * channels + c]); };
  walk(own, length, levels, [&](i64 p) { compare(members[p]); }, on_node);
  if (!last) nodes[own.target * channels + c] = best_row;
  else if (argmax) argmax[item()] = best_row;
  else result[item()] = narrow<T>(best);
}

// Each row divided by the length of its segment.
template <typename T>
__global__ void divide_by_length(i64 count, i64 channels, const i64* starts, const T* rows, T* result) {
  const i64 i = item();
  if (i >= count) return;
  const i64 length = starts[i / channels + 1] - starts[i / channels];
  result[i] = narrow<T>(widen(rows[i]) / Wide<T>(greater(length, i64(1))));
}

// How often each value occurs in `index`, added to `counts`. -1 is skipped.
__global__ void bincount(i64 count, const i32* index, u64* counts) {
  const i64 i = item();
  if (i < count && index[i] >= 0) atomicAdd(counts + index[i], u64(1));
}

// The segments of an index, given the order that sorts it. As an unsigned number, -1 comes last.
__global__ void find_segments(i64 count, i64 length, i64 segments, const u32* index, const i64* order,
                              i64* starts, i32* members) {
  const i64 i = item();
  if (i < length) members[i] = i32(order[i]);
  if (i <= segments) starts[i] = first_where(length, [=](i64 p) { return index[order[p]] >= i; });
}

// Each segment's first `width` members, and then -1.
__global__ void padded_members(i64 count, i64 width, const i64* starts, const i32* members, i32* result) {
  const i64 i = item();
  if (i >= count) return;
  const i64 p = starts[i / width] + i % width;
  result[i] = p < starts[i / width + 1] ? members[p] : -1;
}
