// Decoding a detector's outputs into boxes, and choosing rows. An image has `size` rows of `width` values.

#include "shapes.cuh"

// 1 for each row whose score and id pass, else 0. A column of -1 is not tested.
template <typename T>
__global__ void flag_valid(i64 count, i64 width, const T* data, double threshold, i64 score, i64 label,
                           i32* flags) {
  const i64 i = item();
  if (i >= count) return;
  const T* row = data + i * width;
  flags[i] = (score < 0 || exceeds(row[score], threshold)) && (label < 0 || row[label] >= 0);
}

// `sums` runs over the flags of all the images.
__global__ void list_valid(i64 count, i64 size, const i32* flags, const i64* sums, i32* rows, i32* counts) {
  const i64 i = item();
  if (i >= count) return;
  const i64 row = i % size, base = i - row, rank = sums[i] - (base ? sums[base - 1] : 0);
  if (flags[i]) rows[base + rank - 1] = i32(row);
  if (row == size - 1) counts[i / size] = i32(rank);
}

// Each image's first `counts` row numbers, but at most `most`, then -1.
__global__ void leading_rows(i64 count, i64 size, const i32* counts, i32 most, i32* rows) {
  const i64 i = item();
  if (i < count) rows[i] = i % size < lesser(counts[i / size], most) ? i32(i % size) : -1;
}

// data[image, rows[image]], or -1 where the row is -1. A thread moves one value.
template <typename T>
__global__ void take_rows(i64 count, i64 size, i64 width, const T* data, const i32* rows, T* result) {
  const i64 i = item();
  if (i >= count) return;
  const i64 slot = i / width, row = rows[slot];
  result[i] = row < 0 ? T(-1) : data[(slot - slot % size + row) * width + i % width];
}

// `wanted` rows (image, box) for each image, going round its first `counts` of `rows`.
template <typename T>
__global__ void repeat_rows(i64 count, i64 wanted, i64 size, const T* candidates, const i32* rows,
                            const i32* counts, T* result) {
  const i64 i = item();
  if (i >= count) return;
  const i64 image = i / wanted, row = image * size + rows[image * size + i % wanted % counts[image]];
  result[5 * i] = T(image);
  for (int column = 1; column < 5; ++column) result[5 * i + column] = candidates[5 * row + column];
}

// `variances` holds the bits of doubles.
template <typename T>
__global__ void decode_anchors(i64 count, i64 classes, i64 size, const T* scores, const T* deltas,
                               const T* anchors, double threshold, Axes variances, bool clip, T* result) {
  const i64 i = item();
  if (i >= count) return;
  const T *own = scores + i / size * classes * size + i % size, *anchor = anchors + i % size * 4;
  T top = -infinity<T>(), *row = result + 6 * i;
  i64 label = -1;
  for (i64 c = 1; c < classes; ++c)
    if (own[c * size] > top) top = own[c * size], label = c - 1;
  if (label < 0 || top < T(threshold)) {
    for (int column = 0; column < 6; ++column) row[column] = -1;
    return;
  }
  row[0] = T(label), row[1] = top;
  for (int axis = 0; axis < 2; ++axis) {
    const T shift = deltas[4 * i + axis] * T(__longlong_as_double(variances[axis]));
    const T growth = deltas[4 * i + axis + 2] * T(__longlong_as_double(variances[axis + 2]));
    const T extent = anchor[axis + 2] - anchor[axis], half = extent * exp(growth) / 2;
    const T centre = (anchor[axis] + anchor[axis + 2]) / 2 + shift * extent;
    row[axis + 2] = clip ? clamp(centre - half, T(0), T(1)) : centre - half;
    row[axis + 4] = clip ? clamp(centre + half, T(0), T(1)) : centre + half;
  }
}

// Threads are in the order of the inputs, (image, anchor, cell), so that their reads are adjacent.
template <typename T>
__global__ void decode_proposals(i64 count, i64 anchors, i64 height, i64 width, const T* scores,
                                 const T* deltas, const T* images, const T* sizes, double stride,
                                 double least, bool corners, T* result) {
  const i64 i = item();
  if (i >= count) return;
  const i64 cells = height * width, at = i % cells, a = i / cells % anchors, image = i / cells / anchors;
  const T *own = deltas + i / cells * 4 * cells + at;
  const T step = T(stride), smallest = T(least) * images[3 * image + 2];
  T low[2], high[2];
  bool outside = false, small = false;
  for (int axis = 0; axis < 2; ++axis) {
    const T cell = T(axis ? at / width : at % width), size = sizes[2 * a + axis];
    const T extent = images[3 * image + 1 - axis];
    const T near = own[axis * cells], far = own[(axis + 2) * cells];
    const T centre = cell * step + (step - 1) / 2 + (corners ? 0 : near * size);
    const T reach = ((corners ? size : size * exp(far)) - 1) / 2;
    low[axis] = clamp(centre - reach + (corners ? near : 0), T(0), extent - 1);
    high[axis] = clamp(centre + reach + (corners ? far : 0), T(0), extent - 1);
    outside |= cell >= trunc(extent / step);
    small |= high[axis] - low[axis] + 1 < smallest;
  }
  T* row = result + 5 * ((image * cells + at) * anchors + a);
  row[0] = outside || small ? T(-1) : scores[((2 * image + 1) * anchors + a) * cells + at];
  const T pad = small ? smallest / 2 : 0;
  for (int axis = 0; axis < 2; ++axis) row[axis + 1] = low[axis] - pad, row[axis + 3] = high[axis] + pad;
}
