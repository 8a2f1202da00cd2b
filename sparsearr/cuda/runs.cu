// Sets of sites as runs along the last column. Run r has two rows of `ends`: its first site, and the site
// just past its last. It holds the sites numbered starts[r] to starts[r + 1] - 1.

#include "common.cuh"

__device__ inline i64 run_of(i64 site, i64 runs, const i64* starts) {
  return first_where(runs, [=](i64 r) { return starts[r + 1] > site; });
}

// Negative, 0 or positive, as `site` sorts beside the site whose columns `other` gives.
template <typename Other>
__device__ inline i64 compare(const i64* site, int columns, Other other) {
  i64 difference = 0;
  for (int d = 0; d < columns && !difference; ++d) difference = site[d] - other(d);
  return difference;
}

// Call `visit` on each run that overlaps the one from `first` to just before `stop`, in order.
template <typename First, typename Stop, typename Visit>
__device__ inline void overlapping(i64 runs, const i64* ends, int columns, First first, Stop stop,
                                   Visit visit) {
  i64 q = first_where(runs, [=](i64 r) { return compare(ends + (2 * r + 1) * columns, columns, first) > 0; });
  for (; q < runs && compare(ends + 2 * q * columns, columns, stop) < 0; ++q) visit(q);
}

// Whether a run begins at each place in `order`.
__global__ void flag_breaks(i64 count, i32 columns, const i32* sites, const i32* order, bool joined,
                            i32* flags) {
  const i64 i = item();
  if (i >= count) return;
  const i32 *site = sites + i64(order[i]) * columns, *previous = sites + i64(order[i - (i > 0)]) * columns;
  bool apart = i == 0 || i64(site[columns - 1]) - previous[columns - 1] > joined;
  for (int d = 0; d < columns - 1; ++d) apart |= site[d] != previous[d];
  flags[i] = apart;
}

// `numbers` has each place's run, counted from 1. A run's first and last sites write its ends.
__global__ void read_ends(i64 count, i32 columns, const i32* sites, const i32* order, const i64* numbers,
                          i64* ends) {
  const i64 i = item();
  if (i >= count) return;
  const i32* site = sites + i64(order[i]) * columns;
  i64* run = ends + 2 * (numbers[i] - 1) * columns;
  if (i == 0 || numbers[i - 1] != numbers[i])
    for (int d = 0; d < columns; ++d) run[d] = site[d];
  if (i == count - 1 || numbers[i + 1] != numbers[i])
    for (int d = 0; d < columns; ++d) run[columns + d] = i64(site[d]) + (d == columns - 1);
}

// Whether each run, once widened, is still apart from the one before.
__global__ void flag_gaps(i64 count, i32 columns, const i64* ends, i64 radius, i32* flags) {
  const i64 r = item();
  if (r >= count) return;
  const i64 *first = ends + 2 * r * columns, *previous = first - (r > 0) * columns;
  const auto reach = [=](int d) { return previous[d] + (d == columns - 1) * 2 * radius; };
  flags[r] = r == 0 || compare(first, columns, reach) > 0;
}

// `numbers` has each run's place in `result`, counted from 1. The first and last to merge write its ends.
__global__ void widen_runs(i64 count, i32 columns, const i64* ends, i64 radius, const i64* numbers,
                           i64* result) {
  const i64 r = item();
  if (r >= count) return;
  const i64* run = ends + 2 * r * columns;
  i64* wide = result + 2 * (numbers[r] - 1) * columns;
  if (r == 0 || numbers[r - 1] != numbers[r])
    for (int d = 0; d < columns; ++d) wide[d] = run[d] - (d == columns - 1) * radius;
  if (r == count - 1 || numbers[r + 1] != numbers[r])
    for (int d = 0; d < columns; ++d) wide[columns + d] = run[columns + d] + (d == columns - 1) * radius;
}

// Each site, with the last column moved to `column`.
__global__ void decode_runs(i64 count, i32 columns, i64 runs, const i64* ends, const i64* starts, i32 column,
                            i32* sites) {
  const i64 i = item();
  if (i >= count) return;
  const i64 r = run_of(i, runs, starts);
  const i64* first = ends + 2 * r * columns;
  for (int d = 0; d < columns - 1; ++d) sites[i * columns + d + (d >= column)] = i32(first[d]);
  sites[i * columns + column] = i32(first[columns - 1] + i - starts[r]);
}

// A thread sums one channel of one output site, over the inputs in its window from first to last.
template <typename T>
__global__ void correlate_runs(i64 count, i64 channels, i32 columns, i64 in_runs, const i64* in_ends,
                               const i64* in_starts, i64 runs, const i64* ends, const i64* starts, i64 radius,
                               const T* weights, const T* values, T* result) {
  if (item() >= count) return;
  const int last = columns - 1;
  const i64 site = item() / channels, c = item() % channels, r = run_of(site, runs, starts);
  const i64* line = ends + 2 * r * columns;
  const i64 low = line[last] + site - starts[r] - radius, high = low + 2 * radius + 1;
  const auto at = [=](i64 position) { return [=](int d) { return d < last ? line[d] : position; }; };
  T sum = 0;
  overlapping(in_runs, in_ends, columns, at(low), at(high), [&](i64 q) {
    const i64 first = in_ends[2 * q * columns + last], stop = in_ends[(2 * q + 1) * columns + last];
    for (i64 p = greater(first, low); p < lesser(stop, high); ++p)
      sum += weights[p - low] * values[(in_starts[q] + p - first) * channels + c];
  });
  result[item()] = sum;
}

// Each site is the foot of a parabola. A run stacks those that are lowest somewhere, then reads them.
__global__ void lower_envelopes(i64 count, const i64* starts, const double* squares, double spacing,
                                i32* stacks, double* result) {
  if (item() >= count) return;
  const i64 first = starts[item()], end = starts[item() + 1];
  const auto squared = [=](i64 sites) { return (spacing * sites) * (spacing * sites); };
  i64 top = first;
  for (i64 w = first; w < end; ++w) {
    for (; top - first >= 2; --top) {
      const i64 u = stacks[top - 2], v = stacks[top - 1];
      const double left = squares[v] - squares[u], right = squares[w] - squares[v];
      if (!(left * (w - v) - right * (v - u) > spacing * (v - u) * spacing * (w - v) * (w - u))) break;
    }
    stacks[top++] = i32(w);
  }
  for (i64 p = first, at = first; p < end; ++p) {
    const auto height = [=](i64 place) { return squares[stacks[place]] + squared(p - stacks[place]); };
    while (at + 1 < top && height(at + 1) <= height(at)) ++at;
    result[p] = lesser(height(at), squared(lesser(p - first + 1, end - p)));
  }
}

// The first run of a component, so far. The way there is halved: any thread that wins stores an ancestor.
__device__ inline int root(volatile i32* parents, int r) {
  for (int parent = parents[r]; parent != r; parent = parents[r]) {
    const int grandparent = parents[parent];
    if (grandparent != parent) parents[r] = grandparent;
    r = grandparent;
  }
  return r;
}

// Union-find, with a thread for each step and run. The later root goes under the earlier, so in the end a
// component's root is its first run, whatever the order of the threads.
__global__ void join_runs(i64 count, i32 columns, i64 runs, const i64* ends, const i64* steps, i32* parents) {
  if (item() >= count) return;
  const i64 r = item() % runs;
  const i64 *run = ends + 2 * r * columns, *step = steps + 2 * (item() / runs) * columns;
  const auto moved = [=](int end) { return [=](int d) { return run[end + d] + step[end + d]; }; };
  overlapping(runs, ends, columns, moved(0), moved(columns), [=](i64 q) {
    for (int a = int(r), b = int(q);;) {
      a = root(parents, a);
      b = root(parents, b);
      const int later = greater(a, b);
      if (a == b || atomicCAS(parents + later, later, lesser(a, b)) == later) break;
    }
  });
}

// Each run's root, and whether it is one.
__global__ void find_roots(i64 count, i32* parents, i32* roots, i32* flags) {
  const i64 r = item();
  if (r >= count) return;
  roots[r] = root(parents, int(r));
  flags[r] = roots[r] == r;
}

// Each site gets the number of its run's root.
__global__ void number_sites(i64 count, i64 runs, const i64* starts, const i32* roots, const i64* numbers,
                             i32* labels) {
  if (item() < count) labels[item()] = i32(numbers[roots[run_of(item(), runs, starts)]]);
}
