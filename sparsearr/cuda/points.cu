// From positions in space to sites.

#include "common.cuh"

constexpr i64 FAR = i64(1) << 40;  // cells are clamped to this, which is beyond int32, so the caller can tell

// In the point's own type, as on the CPU. A position flushed to zero would be in cell 0 even if negative.
__device__ inline double in_cells(double point, double origin, double size) {
  return (point - origin) / size;
}
__device__ inline double in_cells(float point, double origin, double size) {
  return to_double(divide(subtract(point, to_float(origin)), to_float(size)));
}

// `size` and `origin` hold the bits of doubles, whose values T can represent.
template <typename T>
__global__ void quantize(i64 count, i32 axes, const T* points, const i64* batch, Axes size, Axes origin,
                         Axes low, Axes high, i64* rows, bool* keep) {
  const i64 i = item();
  if (i >= count) return;
  i64* row = rows + i * (axes + 1);
  row[0] = batch ? batch[i] : 0;
  bool inside = true;
  for (int d = 0; d < axes; ++d) {
    const T point = points[i * axes + d];
    const bool finite = point - point == 0;
    const double position = in_cells(point, __longlong_as_double(origin[d]), __longlong_as_double(size[d]));
    const i64 cell = finite ? i64(floor(lesser(greater(position, double(-FAR)), double(FAR)))) : 0;
    row[d + 1] = cell;
    inside &= finite && low[d + 1] <= cell && cell <= high[d + 1];
  }
  keep[i] = inside;
}
