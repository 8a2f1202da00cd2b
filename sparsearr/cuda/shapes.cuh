// The shapes that cpu/overlaps.py describes, and their IoU, by the formulas that are explained there.

#include "common.cuh"

enum Column { GROUP = 4, X, Y, HALF_X, HALF_Y, COS, SIN, Z, HALF_Z };
constexpr int UPRIGHT = GROUP + 1, ROTATED = HALF_Z + 1;

// NaN stays NaN.
template <typename T>
__device__ inline T clamp(T value, T low, T high) { return lesser(greater(value, low), high); }

template <typename T>
__device__ inline T infinity() { return T(__int_as_float(0x7f800000)); }

// Compared in the score's own type. A sigmoid can give a subnormal float, and that is still above 0.
__device__ inline bool exceeds(double score, double threshold) { return score > threshold; }
__device__ inline bool exceeds(float score, double threshold) {
  return to_double(score) > to_double(to_float(threshold));
}

// A product that is never fused into a sum, so that equal products cancel and a box covers itself exactly.
__device__ inline float times(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double times(double a, double b) { return __dmul_rn(a, b); }

template <typename T>
__device__ inline bool hulls_meet(const T* a, const T* b) {
  return (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3]);
}

template <typename T>
__device__ inline T upright_iou(const T* a, const T* b) {
  const T width = lesser(a[2], b[2]) - greater(a[0], b[0]), height = lesser(a[3], b[3]) - greater(a[1], b[1]);
  if (!(width > 0 && height > 0)) return 0;
  const T shared = times(width, height);
  return shared / (times(a[2] - a[0], a[3] - a[1]) + times(b[2] - b[0], b[3] - b[1]) - shared);
}

// The integral of x dy along an edge, once its points are clamped into a rectangle about the origin.
template <typename T>
__device__ inline T edge(T x, T y, T to_x, T to_y, T half_x, T half_y) {
  const T y0 = clamp(y, -half_y, half_y), y1 = clamp(to_y, -half_y, half_y);
  if (y0 == y1) return 0;
  const T run = to_x - x, rise = to_y - y;
  const T x0 = x + run * ((y0 - y) / rise), x1 = x + run * ((y1 - y) / rise);
  const T low = lesser(x0, x1), high = greater(x0, x1);
  const T first = clamp(low, -half_x, half_x), last = clamp(high, -half_x, half_x);
  const T before = lesser(high, first) - lesser(low, first), after = greater(high, last) - greater(low, last);
  const T moment = (before * first + after * last) + (last - first) * (first + last) / 2;
  return times(y1 - y0, last > first ? moment / (before + (last - first) + after) : first);
}

template <typename T>
__device__ inline T rotated_iou(const T* one, const T* other) {
  if (!hulls_meet(one, other)) return 0;
  const bool swap = one[HALF_X] * one[HALF_Y] > other[HALF_X] * other[HALF_Y];
  const T *a = swap ? other : one, *b = swap ? one : other;
  const T w = a[HALF_X], h = a[HALF_Y], other_w = b[HALF_X], other_h = b[HALF_Y];
  const T dx = b[X] - a[X], dy = b[Y] - a[Y];
  const T x = dx * a[COS] + dy * a[SIN], y = dy * a[COS] - dx * a[SIN];
  const T s = times(a[COS], b[SIN]) - times(a[SIN], b[COS]);
  const T c = s == 0 ? 1 : a[COS] * b[COS] + a[SIN] * b[SIN];
  const T ux = other_w * c, uy = other_w * s, vx = -other_h * s, vy = other_h * c;
  const T height = lesser(a[HALF_Z] + b[HALF_Z] - fabs(b[Z] - a[Z]), 2 * lesser(a[HALF_Z], b[HALF_Z]));
  const bool meet = fabs(x) < w + fabs(ux) + fabs(vx) && fabs(y) < h + fabs(uy) + fabs(vy) &&
                    fabs(x * c + y * s) < other_w + w * fabs(c) + h * fabs(s) &&
                    fabs(y * c - x * s) < other_h + w * fabs(s) + h * fabs(c);
  if (!(meet && height > 0 && w > 0 && other_w > 0)) return 0;
  const T x0 = x + (ux - vx), y0 = y + (uy - vy), x1 = x + (ux + vx), y1 = y + (uy + vy);
  const T x2 = x - (ux - vx), y2 = y - (uy - vy), x3 = x - (ux + vx), y3 = y - (uy + vy);
  const T area = (edge(x0, y0, x1, y1, w, h) + edge(x1, y1, x2, y2, w, h)) +
                 (edge(x2, y2, x3, y3, w, h) + edge(x3, y3, x0, y0, w, h));
  const T shared = times(area, height);
  const T ours = times(4 * w * h, 2 * a[HALF_Z]), theirs = times(4 * other_w * other_h, 2 * b[HALF_Z]);
  const T ratio = shared / (ours + theirs - shared);
  return ratio > 0 ? lesser(ratio, T(1)) : 0;
}
