// The order in which a segment is reduced. Segment s is members[starts[s]] to members[starts[s + 1] - 1].
//
// A thread reduces one channel of one segment. So that a long segment is not one thread's work, earlier
// launches build a tree over the list of members: node j of level k stands for the 64^k members from j * 64^k
// on, and is computed only if they all belong to one segment. The order of operations depends on `starts`
// alone.

#include "common.cuh"

constexpr int FAN_BITS = 6;

// Where a level begins among the nodes of a list of `length` members. Level 1 comes first.
__device__ inline i64 first_node(i64 length, int level) {
  i64 nodes = 0;
  for (int below = 1; below < level; ++below) nodes += length >> FAN_BITS * below;
  return nodes;
}

// A thread's members, and the row of the nodes or of the result that it writes.
struct Task {
  i64 segment, start, stop, target;
  bool wanted;
};

// Task i of the launch that has `levels` levels to use: a segment if it is the last, else a node of the next
// level.
__device__ inline Task task(i64 i, const i64* starts, i64 segments, i64 length, int levels, bool last) {
  if (last) return {i, starts[i], starts[i + 1], i, true};
  const i64 span = i64(1) << FAN_BITS * (levels + 1), start = i * span;
  const i64 next = first_where(segments + 1, [=](i64 s) { return starts[s] > start; });
  const bool whole = 0 < next && next <= segments && start + span <= starts[next];
  return {next - 1, start, start + span, first_node(length, levels + 1) + i, whole};
}

// Cover a task's members in order, with the largest nodes that fit.
template <typename OnMember, typename OnNode>
__device__ inline void walk(Task task, i64 length, int levels, OnMember on_member, OnNode on_node) {
  for (i64 p = task.start; p < task.stop;) {
    int level = 0;
    i64 larger = 1 << FAN_BITS;
    for (; level < levels && !(p & (larger - 1)) && p + larger <= task.stop; ++level) larger <<= FAN_BITS;
    const i64 stop = level < levels ? lesser(task.stop, (p | (larger - 1)) + 1) : task.stop;
    const int shift = FAN_BITS * level;
    if (level == 0) {
#pragma unroll 4
      for (i64 q = p; q < stop; ++q) on_member(q);
    } else {
      const i64 first = first_node(length, level);
#pragma unroll 4
      for (i64 q = p >> shift; q < stop >> shift; ++q) on_node(first + q);
    }
    p = stop >> shift << shift;
  }
}
