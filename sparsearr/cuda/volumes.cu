// The map of a box of cells in a dense volume.

#include "common.cuh"

// Fill the (taps, rows) table for a box of four axes, as in cpu/volumes.py. The first axis has one tap. A thread
// has one output row and runs over the taps, so it divides little and a warp's writes are adjacent.
__global__ void tabulate_box(i64 rows, Axes inputs, Axes outputs, Axes taps, Axes stride, Axes step, Axes offset,
                             Axes divisor, Axes pitches, i32* table) {
  if (item() >= rows) return;
  u32 rest = u32(item());
  i64 base[4];
#pragma unroll
  for (int axis = 3; axis >= 0; --axis) {
    base[axis] = rest % u32(outputs[axis]) * stride[axis] + offset[axis];
    rest /= u32(outputs[axis]);
  }
  // `row` moved to the cell that this tap reads on this axis. -1 stands for no cell.
  const auto reach = [&](i64 row, int axis, int tap) -> i64 {
    i64 cell = base[axis] + tap * step[axis];
    if (row < 0 || cell < 0) return -1;
    if (divisor[axis] != 1) {
      if (cell % divisor[axis]) return -1;
      cell /= divisor[axis];
    }
    return cell < inputs[axis] ? row + cell * pitches[axis] : -1;
  };
  i64 at = item();
  const i64 entry = reach(0, 0, 0);
  for (int i = 0; i < taps[1]; ++i) {
    const i64 plane = reach(entry, 1, i);
    for (int j = 0; j < taps[2]; ++j) {
      const i64 line = reach(plane, 2, j);
      for (int k = 0; k < taps[3]; ++k, at += rows) table[at] = i32(reach(line, 3, k));
    }
  }
}
