// One thread's walk through the tree of _interface/spatial.py.
//
// Every product that feeds a sum is a __dmul_rn, which the compiler never fuses. So distances have the CPU's bits.

#include "common.cuh"

constexpr int FANOUT = 16;

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000ll); }
__device__ inline double not_a_number() { return __longlong_as_double(0x7ff8000000000000ll); }
__device__ inline double square(double value) { return __dmul_rn(value, value); }

// The positions from `first` up to `last`.
struct Span {
  i64 first, last;
  __device__ bool covers(int level, i64 node) const {
    return node << 4 * level >= first && (node + 1) << 4 * level <= last;
  }
  // A bit for each node of a block that has some position here.
  __device__ u32 touching(int level, i64 block) const {
    const i64 low = greater<i64>((first >> 4 * level) - block * FANOUT, 0);
    const i64 high = lesser<i64>(((last - 1) >> 4 * level) - block * FANOUT, FANOUT - 1);
    return (2u << high) - (1u << low);
  }
};

__device__ inline Span span_at(const i32* spans, i64 i) { return {spans[2 * i], spans[2 * i + 1]}; }

struct Tree {
  int ndim;
  const double *leaves, *boxes;
  const Axes& levels;

  // A node's place in `lowest`, and in other tables of the nodes above level 0.
  __device__ i64 number(int level, i64 node) const { return levels[level] * FANOUT + node; }
  // Axis `a` of its least corner is at a * FANOUT, and that of its greatest at (ndim + a) * FANOUT.
  __device__ const double* box(int level, i64 node) const {
    return boxes + (levels[level] + node / FANOUT) * 2 * ndim * FANOUT + node % FANOUT;
  }
  __device__ double coordinate(i64 position, int axis) const {
    return leaves[(position / FANOUT * ndim + axis) * FANOUT + position % FANOUT];
  }

  // The squared distance from a point to the nearest place in a node.
  __device__ double gap(int level, i64 node, const double* point) const {
    double sum = 0;
    if (!level) {
      for (int a = 0; a < ndim; ++a) sum += square(coordinate(node, a) - point[a]);
      return sum;
    }
    const double *low = box(level, node), *high = low + ndim * FANOUT;
    for (int a = 0; a < ndim; ++a)
      sum += square(greater(greater(low[a * FANOUT] - point[a], point[a] - high[a * FANOUT]), 0.0));
    return sum;
  }

  // Whether all of a node is in the span, and within `limit` of the point.
  __device__ bool within(int level, i64 node, Span span, const double* point, double limit) const {
    if (!span.covers(level, node)) return false;
    const double *low = box(level, node), *high = low + ndim * FANOUT;
    double sum = 0;
    for (int a = 0; a < ndim; ++a) sum += square(greater(point[a] - low[a * FANOUT], high[a * FANOUT] - point[a]));
    return sum <= limit;
  }

  // Depth first through a span. `visit(level, node, gap)` says whether to open a node, and is given points too.
  // Siblings come in order, but under NEAREST_FIRST the nearest leads.
  template <bool NEAREST_FIRST, typename Visit>
  __device__ void walk(Span span, const double* point, Visit visit) const {
    if (span.first >= span.last) return;
    int top = 0;
    while ((span.first ^ (span.last - 1)) >> (4 * top + 4)) ++top;
    int level = top;
    i64 block = span.first >> (4 * top + 4);
    u32 waiting[8], lanes = span.touching(level, block);
    bool opened = true;
    while (lanes || level < top) {
      if (!lanes) {
        lanes = waiting[++level];
        block /= FANOUT;
        continue;
      }
      int lane = __ffs(lanes) - 1;
      double nearest = gap(level, block * FANOUT + lane, point);
      if (NEAREST_FIRST && opened && level)
        for (u32 rest = lanes & (lanes - 1); rest; rest &= rest - 1) {
          const double other = gap(level, block * FANOUT + __ffs(rest) - 1, point);
          if (other < nearest) nearest = other, lane = __ffs(rest) - 1;
        }
      lanes &= ~(1u << lane);
      opened = visit(level, block * FANOUT + lane, nearest) && level;
      if (opened) {
        waiting[level--] = lanes;
        block = block * FANOUT + lane;
        lanes = span.touching(level, block);
      }
    }
  }
};
