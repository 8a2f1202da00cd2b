// Multilinear weights between points and sites, and the sums that use them. `rows` and `weights` have `width`
// entries for each point. A row of -1 or a weight of 0 adds nothing, even to infinity or NaN.

#include "hashing.cuh"

constexpr double LEAST = -2147483648.0, MOST = 2147483647.0;
constexpr double FAR = 1e12;  // no site is this far from an origin
constexpr i64 RUN = 256;  // the entries that one thread of `scatter` sums ahead for a crowded site

// A corner's weight along one axis. Unlike 1 - distance, this never rounds a small weight to 0.
__device__ inline double share(double site, double position) {
  return site > position ? position - (site - 1) : (site + 1) - position;
}

// What a point's position counts from: its batch id, and then any coordinates. Missing columns are 0.
struct Origin {
  const i64* values;
  int columns;
  __device__ i64 operator[](int column) const { return column < columns ? values[column] : 0; }
};

// A thread finds one corner of one point. With fewer entries than corners, it tries one site instead.
__global__ void corners(i64 count, i32 axes, i64 width, const i32* sites, i64 mask, const i32* table,
                        const double* positions, const i64* origins, i32 columns, i32* rows,
                        double* weights) {
  if (item() >= count) return;
  const i64 point = item() / width;
  const Origin origin{origins + point * columns, columns};
  const double* position = positions + point * axes;
  int row = int(item() % width);
  if (width == i64(1) << axes) {
    const int corner = row;
    bool fits = true;
    for (int d = 0; d < axes; ++d) fits &= -FAR < position[d] && position[d] < FAR;
    const auto query = [=](int column) {
      const i64 step = column ? i64(floor(position[column - 1])) + (corner >> (axes - column) & 1) : 0;
      return origin[column] + step;
    };
    row = fits ? find(table, mask, sites, axes + 1, query) : -1;
  } else if (sites[i64(row) * (axes + 1)] != origin[0]) {
    row = -1;
  }
  double weight = 1;
  for (int d = 0; row >= 0 && d < axes; ++d) {
    const double site = sites[i64(row) * (axes + 1) + d + 1] - origin[d + 1];
    if (site - 1 <= position[d] && position[d] < site + 1) weight *= share(site, position[d]);
    else row = -1;
  }
  rows[item()] = row;
  weights[item()] = row < 0 ? 0 : weight;
}

// A thread sums one channel of one point.
template <typename T>
__global__ void gather(i64 count, i64 channels, i64 width, const i32* rows, const double* weights,
                       const T* values, T* result) {
  if (item() >= count) return;
  const i64 first = item() / channels * width, c = item() % channels;
  T total = 0;
  for (i64 p = first; p < first + width; ++p)
    if (rows[p] >= 0 && weights[p] != 0) total += T(weights[p]) * values[rows[p] * channels + c];
  result[item()] = total;
}

// Site s has the entries members[starts[s]] to members[starts[s + 1] - 1], and a thread adds one channel of
// them to `sums`. So that a crowded site is not one thread's work, a launch without `sums` comes first. It
// fills `runs` for each RUN members that all belong to one site. The order depends on `starts` alone.
template <typename T>
__global__ void scatter(i64 count, i64 channels, i64 width, const i32* rows, const double* weights,
                        const i64* starts, const i32* members, const T* values, double* runs, double* sums) {
  if (item() >= count) return;
  const i64 task = item() / channels, c = item() % channels;
  const i64 start = sums ? starts[task] : task * RUN, stop = sums ? starts[task + 1] : start + RUN;
  if (start == stop) return;
  if (!sums && (rows[members[start]] < 0 || rows[members[start]] != rows[members[stop - 1]])) return;
  double total = 0;
  for (i64 p = start; p < stop;) {
    if (sums && p % RUN == 0 && p + RUN <= stop) {
      total += runs[p / RUN * channels + c];
      p += RUN;
    } else {
      const int member = members[p++];
      if (weights[member] != 0) total += weights[member] * values[member / int(width) * channels + c];
    }
  }
  if (sums) sums[item()] += total;
  else runs[item()] = total;
}

// grad[i] @ values[rows[i, j]] for each entry of the table, or 0 without a site.
template <typename T>
__global__ void weight_gradient(i64 count, i64 channels, i64 width, const i32* rows, const T* values,
                                const T* grad, double* result) {
  if (item() >= count) return;
  const i64 row = rows[item()], point = item() / width;
  T total = 0;
  for (i64 c = 0; row >= 0 && c < channels; ++c)
    total += grad[point * channels + c] * values[row * channels + c];
  result[item()] = total;
}

// A thread scales one point's weights. With `backward` it first finds the gradient of their factor.
__global__ void modulate(i64 count, i64 width, bool backward, const i32* rows, double* weights,
                         const double* factors, double* d_weights, double* result) {
  if (item() >= count) return;
  const double factor = factors[item()];
  double total = 0;
  for (i64 p = item() * width; p < (item() + 1) * width; ++p) {
    if (backward) {
      if (rows[p] >= 0 && weights[p] != 0) total += weights[p] * d_weights[p];
      d_weights[p] = factor != 0 ? d_weights[p] * factor : 0;
    }
    if (weights[p] != 0) weights[p] *= factor;
  }
  if (backward) result[item()] = total;
}

// A thread sums one axis of one point.
__global__ void position_gradient(i64 count, i32 axes, i64 width, const i32* rows, const i32* sites,
                                  const double* positions, const i64* origins, i32 columns,
                                  const double* d_weights, double* result) {
  if (item() >= count) return;
  const i64 point = item() / axes;
  const int d = int(item() % axes);
  const double* position = positions + point * axes;
  const Origin origin{origins + point * columns, columns};
  double total = 0;
  for (i64 p = point * width; p < (point + 1) * width; ++p) {
    if (rows[p] < 0) continue;
    const i32* site = sites + i64(rows[p]) * (axes + 1) + 1;
    double slope = site[d] - origin[d + 1] > position[d] ? 1 : -1;
    for (int other = 0; other < axes; ++other)
      if (other != d) slope *= share(site[other] - origin[other + 1], position[other]);
    if (slope != 0) total += slope * d_weights[p];
  }
  result[item()] = total;
}

// Each point's row (batch, lowest corner, spans), and whether it has a corner in int32.
__global__ void corner_cells(i64 count, i32 axes, const double* positions, const i64* batch, i64* rows,
                             bool* keep) {
  const i64 i = item();
  if (i >= count) return;
  i64* row = rows + i * (axes + 2);
  i64 spans = 0;
  bool inside = true;
  for (int d = 0; d < axes; ++d) {
    const double given = positions[i * axes + d];
    const bool fits = LEAST - 1 < given && given < MOST + 1;
    const double position = fits ? lesser(greater(given, double(LEAST)), double(MOST)) : 0;
    row[d + 1] = i64(floor(position));
    spans |= i64(floor(position) < position) << d;
    inside &= fits;
  }
  row[0] = batch ? batch[i] : 0;
  row[axes + 1] = spans;
  keep[i] = inside;
}
