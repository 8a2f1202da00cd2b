// Farthest point sampling, with a block for each batch entry.
//
// A group is a node of level 2. It knows its point that is farthest from those picked, and is opened only for a
// pick that is nearer to its box than that. Each thread watches some groups, and its warp updates them together.

#include "kdtree.cuh"

constexpr int GROUP = FANOUT * FANOUT;
constexpr double NEVER = -1;  // the squared distance of a point that is picked

struct Candidate {
  double square;
  i32 row, position;

  __device__ void consider(double other_square, i32 other_row, i32 other_position) {
    if (other_square > square || (other_square == square && other_row < row))
      square = other_square, row = other_row, position = other_position;
  }
  // Every lane gets the best of all.
  __device__ void across_warp() {
    for (int step = 16; step; step /= 2) {
      const double other_square = __shfl_xor_sync(WHOLE_WARP, square, step);
      const i32 other_row = __shfl_xor_sync(WHOLE_WARP, row, step);
      consider(other_square, other_row, __shfl_xor_sync(WHOLE_WARP, position, step));
    }
  }
};

// The position of the best of all threads' candidates.
__device__ inline i32 across_block(Candidate best) {
  __shared__ double squares[BLOCK / 32];
  __shared__ i32 rows[BLOCK / 32], positions[BLOCK / 32];
  best.across_warp();
  const int warp = threadIdx.x / 32;
  if (threadIdx.x % 32 == 0) squares[warp] = best.square, rows[warp] = best.row, positions[warp] = best.position;
  __syncthreads();
  for (int w = 0; w < BLOCK / 32; ++w) best.consider(squares[w], rows[w], positions[w]);
  __syncthreads();
  return best.position;
}

// `squares` has each point's squared distance to the picks. Entries share the groups at their ends, so an entry's
// place for a group in `group_squares` and `holders` is moved on by the entry's number.
__global__ void __launch_bounds__(BLOCK)
    pick_farthest(int ndim, const double* leaves, const double* boxes, Axes levels, const i32* rows,
                  const double* points, const i64* entries, double* squares, double* group_squares, i32* holders,
                  i32* picked) {
  const Tree tree{ndim, leaves, boxes, levels};
  const i64* entry = entries + 5 * i64(blockIdx.x);
  const i64 first = entry[0], last = entry[1], last_group = (last - 1) / GROUP;
  const int lane = threadIdx.x % 32;
  group_squares += blockIdx.x, holders += blockIdx.x;

  Candidate start{NEVER, 0, 0};
  for (i64 i = first + threadIdx.x; i < last; i += BLOCK) start.consider(rows[i] == entry[2], rows[i], i32(i));
  i64 pick = across_block(start);

  for (i64 place = entry[3]; place < entry[4]; ++place) {
    if (threadIdx.x == 0) picked[place] = rows[pick];
    const double* point = points + pick * ndim;
    const bool fresh = place == entry[3];
    Candidate best{NEVER, 0, 0};
    // Adjacent groups are often opened together, so they go to different warps.
    for (i64 base = first / GROUP + threadIdx.x / 32; base <= last_group; base += BLOCK) {
      const i64 own = base + lane * (BLOCK / 32);
      const bool stale =
          own <= last_group && (fresh || own == pick / GROUP || tree.gap(2, own, point) < group_squares[own]);
      for (u32 lanes = __ballot_sync(WHOLE_WARP, stale); lanes; lanes &= lanes - 1) {
        const i64 group = base + (__ffs(lanes) - 1) * (BLOCK / 32);
        Candidate farthest{NEVER, 0, i32(first)};
        for (i64 i = group * GROUP + lane; i < lesser((group + 1) * GROUP, last); i += 32) {
          if (i < first) continue;
          squares[i] = i == pick ? NEVER : lesser(fresh ? infinity() : squares[i], tree.gap(0, i, point));
          farthest.consider(squares[i], rows[i], i32(i));
        }
        farthest.across_warp();
        if (group == own) group_squares[own] = farthest.square, holders[own] = farthest.position;
      }
      if (own <= last_group) best.consider(group_squares[own], rows[holders[own]], holders[own]);
    }
    pick = across_block(best);
  }
}
