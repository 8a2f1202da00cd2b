// Counting, listing and joining neighbours, with a thread for each query. Adjacent queries take much the same path.

#include "kdtree.cuh"

// A node that lies wholly within the limit is counted without being opened.
__global__ void count_within(i64 queries, int ndim, const double* leaves, const double* boxes, Axes levels,
                             const double* points, const i32* spans, double limit, i64 most, i32* counts) {
  if (item() >= queries) return;
  const Tree tree{ndim, leaves, boxes, levels};
  const Span span = span_at(spans, item());
  const double* point = points + item() * ndim;
  i64 count = 0;
  tree.walk<false>(span, point, [&](int level, i64 node, double gap) {
    if (gap > limit || count >= most) return false;
    if (level && !tree.within(level, node, span, point, limit)) return true;
    count += i64(1) << 4 * level;
    return false;
  });
  counts[item()] = i32(lesser(count, most));
}

// A query's part of the result, as a binary heap with the last in order on top.
struct Heap {
  double* squares;
  i32* rows;
  bool by_row;

  __device__ bool precedes(double value, i32 row, i64 i) const {
    return by_row || value == squares[i] ? row < rows[i] : value < squares[i];
  }
  // Put an item in the hole at `i`, or below it.
  __device__ void sink(i64 i, i64 size, double value, i32 row) const {
    for (i64 child; (child = 2 * i + 1) < size; i = child) {
      child += child + 1 < size && precedes(squares[child], rows[child], child + 1);
      if (!precedes(value, row, child)) break;
      squares[i] = squares[child], rows[i] = rows[child];
    }
    squares[i] = value, rows[i] = row;
  }
  __device__ void build(i64 size) const {
    for (i64 i = size / 2 - 1; i >= 0; --i) sink(i, size, squares[i], rows[i]);
  }
  __device__ void sort(i64 size) const {
    build(size);
    while (--size > 0) {
      const double value = squares[size];
      const i32 row = rows[size];
      squares[size] = squares[0], rows[size] = rows[0];
      sink(0, size, value, row);
    }
  }
};

// Once the heap is full, a node as far as its top is opened only if it has a lower row.
__global__ void find_nearest(i64 queries, int ndim, const double* leaves, const double* boxes, Axes levels,
                             const i32* lowest, const i32* rows, const double* points, const i32* spans, double limit,
                             const i64* places, const i32* sizes, bool by_row, i32* found, double* distances) {
  if (item() >= queries || !sizes[item()]) return;
  const Tree tree{ndim, leaves, boxes, levels};
  Heap heap{distances + places[item()], found + places[item()], false};
  const i64 k = sizes[item()];
  i64 count = 0;
  i32 worst_row = 0x7fffffff;
  tree.walk<true>(span_at(spans, item()), points + item() * ndim, [&](int level, i64 node, double gap) {
    if (gap > limit) return false;
    const i32 row = level ? lowest[tree.number(level, node)] : rows[node];
    if (gap == limit && row > worst_row) return false;
    if (level) return true;
    if (count == k) {
      heap.sink(0, k, gap, row);
    } else {
      heap.squares[count] = gap, heap.rows[count] = row;
      if (++count < k) return false;
      heap.build(k);
    }
    limit = heap.squares[0], worst_row = heap.rows[0];
    return false;
  });
  heap.by_row = by_row;
  heap.sort(count);
  for (i64 i = 0; i < count; ++i) heap.squares[i] = __dsqrt_rn(heap.squares[i]);
  for (i64 i = count; i < k; ++i) heap.squares[i] = infinity(), heap.rows[i] = -1;
}

// Union-find with cliques, as in cpu/spatial/components.py. A parent is always a lower row, and only a root is
// linked, by compare-and-swap. So the threads' order changes the paths, but not the roots that they end at.

__device__ inline bool is_clique(const Tree& tree, int level, i64 node, Span span, double limit) {
  if (!span.covers(level, node)) return false;
  const double* box = tree.box(level, node);
  double sum = 0;
  for (int a = 0; a < tree.ndim; ++a) sum += square(box[(tree.ndim + a) * FANOUT] - box[a * FANOUT]);
  return sum <= limit;
}

__device__ inline i32 find(volatile i32* parents, i32 row) {
  for (i32 parent; (parent = parents[row]) != row;) {
    const i32 above = parents[parent];
    if (above != parent) parents[row] = above;
    row = above;
  }
  return row;
}

__global__ void join_cliques(i64 count, int ndim, const double* leaves, const double* boxes, Axes levels, int depth,
                             const i32* lowest, const i32* rows, const i32* spans, double limit, i32* parents) {
  if (item() >= count) return;
  const Tree tree{ndim, leaves, boxes, levels};
  const Span span = span_at(spans, item());
  i32 parent = span.last ? rows[item()] : -1;
  for (int level = 1; level <= depth && is_clique(tree, level, item() >> 4 * level, span, limit); ++level)
    parent = lowest[tree.number(level, item() >> 4 * level)];
  parents[rows[item()]] = parent;
}

__global__ void join_neighbors(i64 count, int ndim, const double* leaves, const double* boxes, Axes levels,
                               const i32* lowest, const i32* rows, const double* points, const i32* spans,
                               double limit, i32* parents) {
  if (item() >= count) return;
  const Tree tree{ndim, leaves, boxes, levels};
  const Span span = span_at(spans, item()), earlier{span.first, lesser(span.last, item())};
  i32 root = rows[item()];
  tree.walk<false>(earlier, points + item() * ndim, [&](int level, i64 node, double gap) {
    if (gap > limit) return false;
    if (level && !is_clique(tree, level, node, span, limit)) return true;
    i32 other = level ? lowest[tree.number(level, node)] : rows[node];
    while ((root = find(parents, root)) != (other = find(parents, other))) {
      if (level) return true;
      const i32 high = greater(root, other);
      atomicCAS(parents + high, high, lesser(root, other));
    }
    return false;
  });
}

__global__ void find_roots(i64 count, i32* parents, i32* roots) {
  if (item() >= count) return;
  roots[item()] = *static_cast<volatile i32*>(parents + item()) < 0 ? -1 : find(parents, i32(item()));
}
