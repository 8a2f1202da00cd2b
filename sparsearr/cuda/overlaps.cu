// Boxes in the form that suppression reads, and the IoU of rotated ones.

#include "shapes.cuh"

constexpr double MARGIN = 1.0001;  // on a rotated box's hull, for the rounding of its sine and cosine

template <typename T>
__device__ inline bool is_size(T value) { return 0 < value && value < infinity<T>(); }

template <typename T>
__device__ inline void set_hull(T* shape, bool solid, T x1, T y1, T x2, T y2) {
  const T far = infinity<T>();
  shape[0] = solid ? x1 : far, shape[1] = solid ? y1 : far;
  shape[2] = solid ? x2 : -far, shape[3] = solid ? y2 : -far;
}

// A thread makes the shape of one slot, from the row of `data` that `order` names.
template <typename T>
__global__ void upright(i64 count, i64 slots, i64 size, i64 width, const T* data, const i64* order,
                        const i32* counts, i64 corner, i64 score, i64 label, bool grouped, bool pixels,
                        T* shapes) {
  const i64 i = item();
  if (i >= count) return;
  const i64 image = i / slots, slot = i % slots;
  const T *row = data + (image * size + order[image * size + slot]) * width, *box = row + corner;
  const bool present = (!counts || slot < counts[image]) && (score < 0 || exceeds(row[score], 0)) &&
                       !(label >= 0 && row[label] < 0);
  const T x1 = pixels ? box[0] : lesser(box[0], box[2]), x2 = pixels ? box[2] + 1 : greater(box[2], box[0]);
  const T y1 = pixels ? box[1] : lesser(box[1], box[3]), y2 = pixels ? box[3] + 1 : greater(box[3], box[1]);
  set_hull(shapes + i * UPRIGHT, present && is_size(x2 - x1) && is_size(y2 - y1), x1, y1, x2, y2);
  shapes[i * UPRIGHT + GROUP] = !present ? T(-1) : grouped ? row[label] : T(0);
}

// A thread makes the shape of one box. Without `order`, boxes are taken as they lie.
template <typename T>
__global__ void rotated(i64 count, i32 width, const T* boxes, const i64* order, bool heights, T* shapes) {
  const i64 i = item();
  if (i >= count) return;
  const T* box = boxes + (order ? order[i] : i) * width;
  T* shape = shapes + i * ROTATED;
  const T x = box[0], y = box[1], half_x = box[width / 2] / 2, half_y = box[width / 2 + 1] / 2;
  const T c = cos(box[width - 1]), s = sin(box[width - 1]);
  const T z = heights ? box[2] : T(0), half_z = heights ? box[5] / 2 : T(0.5);
  const bool solid = is_size(half_x) && is_size(half_y) && is_size(half_z) && isfinite(x) && isfinite(y) &&
                     isfinite(z) && isfinite(c);
  const T reach_x = T(MARGIN) * (half_x * fabs(c) + half_y * fabs(s));
  const T reach_y = T(MARGIN) * (half_x * fabs(s) + half_y * fabs(c));
  set_hull(shape, solid, x - reach_x, y - reach_y, x + reach_x, y + reach_y);
  shape[GROUP] = 0, shape[X] = x, shape[Y] = y, shape[Z] = z, shape[COS] = c, shape[SIN] = s;
  shape[HALF_X] = solid ? half_x : 0, shape[HALF_Y] = half_y, shape[HALF_Z] = half_z;
}

// The IoU of each shape of `a` with each of the `columns` of `b`, a pair to a thread.
template <typename T>
__global__ void pairwise_iou(i64 count, i64 columns, const T* a, const T* b, T* result) {
  const i64 i = item();
  if (i < count) result[i] = rotated_iou(a + i / columns * ROTATED, b + i % columns * ROTATED);
}
