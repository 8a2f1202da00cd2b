// Building the tree, as in cpu/spatial/tree.py. `lists` is (ndim, count): the rows, sorted along each axis.

#include "kdtree.cuh"

__device__ inline double exact(float value) { return to_double(value); }
__device__ inline double exact(double value) { return value; }

__global__ void find_spans(i64 count, i64 points, const i32* sorted_ids, const i32* ids, i32* spans) {
  const i64 i = item();
  if (i >= count) return;
  const i32 id = ids[i];
  spans[2 * i] = id < 0 ? 0 : i32(first_where(points, [&](i64 at) { return sorted_ids[at] >= id; }));
  spans[2 * i + 1] = id < 0 ? 0 : i32(first_where(points, [&](i64 at) { return sorted_ids[at] > id; }));
}

// The part of a position's batch entry that is in its run of 2 * half. It is split if it lies across the middle.
struct Cell {
  i64 first, middle, last;
  __device__ Cell(const i32* spans, i64 position, i64 half) {
    const Span span = span_at(spans, position);
    middle = (position & -half) | half;
    first = greater(span.first, middle - half);
    last = lesser(span.last, middle + half);
  }
  __device__ bool splits() const { return first < middle && middle < last; }
};

// side[row] is 1 if the row goes to the upper part of its cell.
template <typename T>
__global__ void choose_sides(i64 count, int ndim, i64 half, const T* columns, const i32* spans, const i32* lists,
                             u8* side) {
  const i64 i = item();
  if (i >= count) return;
  const Cell cell(spans, i, half);
  int widest = 0;
  double width = 0;
  for (int a = 0; a < ndim && cell.splits(); ++a) {
    const T* column = columns + a * count;
    const i32* list = lists + a * count;
    const double extent = exact(column[list[cell.last - 1]]) - exact(column[list[cell.first]]);
    if (extent > width) widest = a, width = extent;
  }
  side[lists[widest * count + i]] = cell.splits() && i >= cell.middle;
}

// Partition every cell of every list, stably. `sums` is the inclusive prefix sum of the items' sides.
__global__ void partition_lists(i64 items, i64 count, i64 half, const i32* spans, const i64* sums, const i32* lists,
                                i32* result) {
  const i64 i = item();
  if (i >= items) return;
  const Cell cell(spans, i % count, half);
  const auto before = [&](i64 at) { return at ? sums[at - 1] : 0; };
  i64 place = i;
  if (cell.splits()) {
    const i64 list = i - i % count, moved = before(i) - before(list + cell.first);
    place = sums[i] > before(i) ? list + cell.middle + moved : i - moved;
  }
  result[place] = lists[i];
}

template <typename T>
__global__ void fill_leaves(i64 positions, i64 count, int ndim, const T* columns, const i32* rows, const i32* ids,
                            double* points, double* leaves) {
  const i64 i = item();
  if (i >= positions) return;
  for (int a = 0; a < ndim; ++a) {
    const double value = i < count && ids[i] >= 0 ? exact(columns[a * count + rows[i]]) : not_a_number();
    leaves[(i / FANOUT * ndim + a) * FANOUT + i % FANOUT] = value;
    if (i < count) points[i * ndim + a] = value;
  }
}

// Each node's box and lowest row, from its block of `children`: points if `width` is ndim, and else boxes.
__global__ void enclose(i64 nodes, int ndim, int width, i64 child_count, const double* children, const i32* rows,
                        double* boxes, i32* lowest) {
  const i64 node = item();
  if (node >= nodes) return;
  const i64 lanes = lesser<i64>(child_count - node * FANOUT, FANOUT);
  double* box = boxes + node / FANOUT * 2 * ndim * FANOUT + node % FANOUT;
  for (int a = 0; a < ndim; ++a) {
    double low = infinity(), high = -infinity();
    for (int lane = 0; lane < lanes; ++lane) {
      low = lesser(low, children[(node * width + a) * FANOUT + lane]);
      high = greater(high, children[(node * width + width - ndim + a) * FANOUT + lane]);
    }
    box[a * FANOUT] = low;
    box[(ndim + a) * FANOUT] = high;
  }
  i32 row = 0x7fffffff;
  for (int lane = 0; lane < lanes; ++lane) row = lesser(row, rows[node * FANOUT + lane]);
  lowest[node] = row;
}
