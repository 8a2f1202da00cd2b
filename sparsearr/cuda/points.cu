// From positions in space to sites.

#include "common.cuh"

constexpr i64 FAR = i64(1) << 40;  // cells are clamped to this, which is beyond int32, so the caller can tell

// `size` and `origin` hold the bits of doubles, whose values T can represent.
template <typename T>
__global__ void quantise(i64 count, i32 axes, const T* points, const i64* batch, Axes size, Axes origin,
                         Axes low, Axes high, i64* rows, bool* keep) {
  const i64 i = item();
  if (i >= count) return;
  i64* row = rows + i * (axes + 1);
  row[0] = batch ? batch[i] : 0;
  bool inside = true;
  for (int d = 0; d < axes; ++d) {
    const T point = points[i * axes + d];
    const bool finite = point - point == 0;
    const T position = (point - T(__longlong_as_double(origin[d]))) / T(__longlong_as_double(size[d]));
    const T clamped = finite ? lesser(greater(position, T(-FAR)), T(FAR)) : T(0);
    const i64 whole = i64(clamped), cell = whole - (clamped < T(whole));
    row[d + 1] = cell;
    inside &= finite && low[d + 1] <= cell && cell <= high[d + 1];
  }
  keep[i] = inside;
}
