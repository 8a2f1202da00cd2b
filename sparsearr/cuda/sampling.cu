// Weighted bilinear samples from a pyramid of maps. cpu/sampling.py defines the terms.
//
// A thread holds 16 bytes of adjacent channels, so neighbouring threads read a pixel in whole lines. `whole`
// says that every row is made of aligned pieces. There are no atomics, and every sum has a fixed order.

#include "rows.cuh"

constexpr int BUNDLE = 4;  // the levels whose matrices one launch is given

// A line of the table. Its cells, (height + 1) by (width + 1) for each slot, are numbered from `cell`.
struct Level {
  i64 height, width, first, entry, slot, step, cell;

  __device__ Level(const i64* levels, int l)
      : height(levels[7 * l]), width(levels[7 * l + 1]), first(levels[7 * l + 2]), entry(levels[7 * l + 3]),
        slot(levels[7 * l + 4]), step(levels[7 * l + 5]), cell(levels[7 * l + 6]) {}

  __device__ i64 row(i64 b, i64 v, i64 y, i64 x) const {
    return first + b * entry + v * slot + (y * width + x) * step;
  }

  // The cell whose corner 0 is at (y, x), which may be -1.
  __device__ i64 key(i64 owner, i64 y, i64 x) const {
    return cell + (owner * (height + 1) + y + 1) * (width + 1) + x + 1;
  }
};

// The channels from c on of one row, widened, with zeros past the row's end.
template <typename T>
struct Channels {
  static constexpr int SIZE = Piece<T>::SIZE;
  Wide<T> values[SIZE] = {};

  __device__ void read(const T* row, i64 c, i64 channels, bool whole) {
    if (whole) {
      const Piece<T> piece = *reinterpret_cast<const Piece<T>*>(row + c);
#pragma unroll
      for (int i = 0; i < SIZE; ++i) values[i] = widen(piece.values[i]);
    } else {
#pragma unroll
      for (int i = 0; i < SIZE; ++i)
        if (c + i < channels) values[i] = widen(row[c + i]);
    }
  }

  // Channels lie `stride` apart, which must be 1 if they are whole.
  __device__ void write(T* row, i64 c, i64 channels, bool whole, i64 stride = 1) const {
    Piece<T> piece;
#pragma unroll
    for (int i = 0; i < SIZE; ++i) piece.values[i] = narrow<T>(values[i]);
    if (whole) {
      *reinterpret_cast<Piece<T>*>(row + c) = piece;
    } else {
#pragma unroll
      for (int i = 0; i < SIZE; ++i)
        if (c + i < channels) row[(c + i) * stride] = piece.values[i];
    }
  }

  __device__ void add(Wide<T> factor, const Channels& other) {
#pragma unroll
    for (int i = 0; i < SIZE; ++i) values[i] += factor * other.values[i];
  }

  __device__ Wide<T> dot(const Channels& other) const {
    Wide<T> sum = 0;
#pragma unroll
    for (int i = 0; i < SIZE; ++i) sum += values[i] * other.values[i];
    return sum;
  }
};

// A cell's corners, 0 outside the map. All four loads are under way before any is used.
template <typename T>
struct Corners {
  Channels<T> at[4];

  __device__ Corners(const T* map, const Level& level, i64 code, i64 c, i64 channels, bool whole) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const i64 row = (code >> 4) + (k % 2 + k / 2 * level.width) * level.step;
      if (code >> k & 1) at[k].read(map + row * channels, c, channels, whole);
    }
  }
};

template <typename F>
__device__ inline F share(F weight, F a, F b, int corner) {
  return weight * (corner / 2 ? b : 1 - b) * (corner % 2 ? a : 1 - a);
}

template <typename T>
__device__ inline T pick(int i, T a, T b, T c, T d) { return i < 2 ? (i ? b : a) : (i == 2 ? c : d); }

// Never fused with the subtraction that follows, so that a position falls in the same cell as on the CPU.
__device__ inline float product(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double product(double a, double b) { return __dmul_rn(a, b); }

// A thread finds one sample's cell. Its key is -1 if it has none.
template <typename F>
__global__ void locate(i64 count, const i64* levels, u32 entry_groups, u32 groups, u32 depth, u32 points,
                       i64 slots, const F* locations, const F* views, i64* codes, F* fractions, i32* keys) {
  const i64 i = item();
  if (i >= count) return;
  const u32 group = u32(i) / points / depth, b = group / entry_groups;
  const Level level(levels, u32(i) / points % depth);
  const int shared = views != nullptr;
  const F* location = locations + (shared ? 3 * i64(group) : 2 * i);
  const F px = product(location[0], F(level.width - shared)) - F(shared ? 0 : 0.5);
  const F py = product(location[1], F(level.height - shared)) - F(shared ? 0 : 0.5);
  i64 v = group % groups, code = 0, key = -1;
  if (shared) {
    const F view = round(views[group]);
    v = view >= 0 && view < F(2147483648.0) ? i64(view) : slots;
  }
  F across = 0, down = 0;
  // No NaN or huge value may reach the conversion to integers.
  if (v < slots && px > -1 && px < F(level.width) && py > -1 && py < F(level.height)) {
    const i64 x = i64(floor(px)), y = i64(floor(py));
    const int columns = 5 * (u64(x) < u64(level.width)) + 10 * (x + 1 < level.width);
    const int rows = 3 * (u64(y) < u64(level.height)) + 12 * (y + 1 < level.height);
    code = 16 * level.row(b, v, y, x) + (columns & rows);
    if (columns & rows) key = level.key(b * slots + v, y, x);
    across = px - floor(px), down = py - floor(py);
  }
  codes[i] = code, keys[i] = i32(key), fractions[2 * i] = across, fractions[2 * i + 1] = down;
}

// A thread sums one piece of one group, over the bundle of levels from `first`. Sums wait in `partial` for
// the next. Channels of the result lie `stride` apart: 1, or the number of groups if those come last.
template <typename T>
__global__ void gather(i64 count, const T* map0, const T* map1, const T* map2, const T* map3, i32 first,
                       const i64* levels, i32 depth, i32 points, i64 channels, bool whole, const i64* codes,
                       const Wide<T>* fractions, const Wide<T>* weights, u32 stride, Wide<T>* partial,
                       T* result) {
  constexpr int SIZE = Channels<T>::SIZE;
  if (item() >= count) return;
  const i64 pieces = (channels + SIZE - 1) / SIZE, group = item() / pieces, c = item() % pieces * SIZE;
  Channels<T> sum;
  if (first)
    for (int i = 0; i < SIZE; ++i) sum.values[i] = partial[i * count + item()];
  for (int l = first; l < lesser(first + BUNDLE, depth); ++l) {
    const Level level(levels, l);
    const T* map = pick(l - first, map0, map1, map2, map3);
    for (i64 s = (group * depth + l) * points, stop = s + points; s < stop; ++s) {
      const i64 code = codes[s];
      const Wide<T> a = fractions[2 * s], b = fractions[2 * s + 1], weight = weights[s];
      const Corners<T> corners(map, level, code, c, channels, whole);
#pragma unroll
      for (int k = 0; k < 4; ++k)
        if (code >> k & 1) sum.add(share(weight, a, b, k), corners.at[k]);
    }
  }
  if (first + BUNDLE < depth) {
    for (int i = 0; i < SIZE; ++i) partial[i * count + item()] = sum.values[i];
  } else {
    const u32 g = u32(group) % stride;
    sum.write(result + (group - g) * channels + g, c, channels, whole && stride == 1, stride);
  }
}

// A team takes one group, over the bundle of levels from `first`, and sums over the channels by exchanges.
template <typename T>
__global__ void __launch_bounds__(BLOCK)
sample_gradients(i64 count, const T* map0, const T* map1, const T* map2, const T* map3, i32 first,
                 const i64* levels, i32 depth, i32 points, i64 channels, bool whole, const i64* codes,
                 const Wide<T>* fractions, const Wide<T>* weights, i32 size, bool shared, const T* grad,
                 Wide<T>* d_locations, Wide<T>* d_weights) {
  using F = Wide<T>;
  constexpr int SIZE = Channels<T>::SIZE;
  const Team team(count, size);
  const bool writes = team.writes && team.lane == 0;
  F x_total = 0, y_total = 0;
  for (int l = first; l < lesser(first + BUNDLE, depth); ++l) {
    const Level level(levels, l);
    const T* map = pick(l - first, map0, map1, map2, map3);
    for (i64 s = (team.row * depth + l) * points, stop = s + points; s < stop; ++s) {
      const i64 code = codes[s];
      const F a = fractions[2 * s], b = fractions[2 * s + 1], weight = code & 15 ? weights[s] : 0;
      F d[4] = {};
      for (i64 c = team.lane * SIZE; code & 15 && c < channels; c += size * SIZE) {
        Channels<T> g;
        g.read(grad + team.row * channels, c, channels, whole);
        const Corners<T> corners(map, level, code, c, channels, whole);
#pragma unroll
        for (int k = 0; k < 4; ++k) d[k] += g.dot(corners.at[k]);
      }
      const F top = (1 - a) * d[0] + a * d[1], bottom = (1 - a) * d[2] + a * d[3];
      const F value = team.sum((1 - b) * top + b * bottom);
      const F dx = F(level.width - shared) * weight * team.sum((1 - b) * (d[1] - d[0]) + b * (d[3] - d[2]));
      const F dy = F(level.height - shared) * weight * team.sum(bottom - top);
      x_total += dx, y_total += dy;
      if (writes) d_weights[s] = value;
      if (writes && !shared) d_locations[2 * s] = dx, d_locations[2 * s + 1] = dy;
    }
  }
  if (writes && shared) {
    F* d_location = d_locations + 3 * team.row;
    if (first) x_total += d_location[0], y_total += d_location[1];
    d_location[0] = x_total, d_location[1] = y_total, d_location[2] = 0;
  }
}

// A thread sums one piece of one pixel of level l. Cell k has the samples members[starts[k]]
// to members[starts[k + 1] - 1]. The pixel is a corner of two adjacent cells in each of two lines.
template <typename T>
__global__ void scatter(i64 count, i32 l, const i64* levels, u32 slots, u32 group_samples, i64 channels,
                        bool whole, const Wide<T>* fractions, const Wide<T>* weights, const i64* starts,
                        const i32* members, const T* grad, T* result) {
  constexpr int SIZE = Channels<T>::SIZE;
  if (item() >= count) return;
  const Level level(levels, l);
  const i64 pieces = (channels + SIZE - 1) / SIZE, c = item() % pieces * SIZE;
  const u32 pixel = u32(item() / pieces), line = pixel / u32(level.width), owner = line / u32(level.height);
  const i64 x = pixel % u32(level.width), y = line % u32(level.height);
  Channels<T> sum;
  for (int below = 0; below < 2; ++below) {
    const i64* cuts = starts + level.key(owner, y - below, x - 1);
    const i64 middle = cuts[1], stop = cuts[2];
#pragma unroll 4
    for (i64 p = cuts[0]; p < stop; ++p) {
      const i64 s = members[p];
      Channels<T> g;
      g.read(grad + u32(s) / group_samples * channels, c, channels, whole);
      sum.add(share(weights[s], fractions[2 * s], fractions[2 * s + 1], 2 * below + (p < middle)), g);
    }
  }
  sum.write(result + level.row(owner / slots, owner % slots, y, x) * channels, c, channels, whole);
}
