// The moments of neighbourhoods and their principal axes, as in cpu/spatial/moments.py. A thread has one matrix.

#include "kdtree.cuh"

struct Matrix {
  double* values;
  int side;
  __device__ Matrix(double* all, i64 number, int side) : values(all + number * side * side), side(side) {}
  __device__ double& operator()(int row, int column) const { return values[row * side + column]; }
};

__device__ inline void add_point(Matrix moments, const double* center, const double* point) {
  moments(0, 0) += 1;
  for (int a = 1; a < moments.side; ++a) {
    const double step = point[a - 1] - center[a - 1];
    moments(a, 0) += step;
    for (int b = 1; b <= a; ++b) moments(a, b) += step * (point[b - 1] - center[b - 1]);
  }
}

// Add the moments of node `number`, which are about `origin`, to those about `center`.
__device__ inline void add_node(Matrix moments, const double* center, const double* nodes, i64 number,
                                const double* origin) {
  const int side = moments.side;
  const double* node = nodes + number * side * side;
  moments(0, 0) += node[0];
  for (int a = 1; a < side; ++a) {
    const double step = origin[a - 1] - center[a - 1], moved = node[a * side] + node[0] * step;
    moments(a, 0) += moved;
    for (int b = 1; b <= a; ++b)
      moments(a, b) += node[a * side + b] + step * node[b * side] + moved * (origin[b - 1] - center[b - 1]);
  }
}

// The moments of each node of a level about its first point. `children` has those of the level below.
__global__ void sum_children(i64 count, int ndim, int level, i64 positions, const double* points,
                             const double* children, double* nodes) {
  if (item() >= count) return;
  const Matrix moments(nodes, item(), ndim + 1);
  const i64 size = i64(1) << (4 * level - 4), first = item() * FANOUT;
  const double* center = points + first * size * ndim;
  for (i64 child = first; child < first + FANOUT && child * size < positions; ++child) {
    if (level == 1) add_point(moments, center, points + child * ndim);
    else add_node(moments, center, children, child, points + child * size * ndim);
  }
}

__global__ void moments_of(i64 queries, int ndim, i64 k, const double* points, const double* centers, const i32* table,
                           double* moments) {
  if (item() >= queries) return;
  for (i64 i = item() * k; i < (item() + 1) * k && table[i] >= 0; ++i)
    add_point(Matrix(moments, item(), ndim + 1), centers + item() * ndim, points + i64(table[i]) * ndim);
}

// A node that lies wholly within the limit adds its own moments.
__global__ void moments_within(i64 queries, int ndim, const double* leaves, const double* boxes, Axes levels,
                               const double* points, const double* nodes, const double* centers, const i32* spans,
                               double limit, double* all_moments) {
  if (item() >= queries) return;
  const Tree tree{ndim, leaves, boxes, levels};
  const Span span = span_at(spans, item());
  const Matrix moments(all_moments, item(), ndim + 1);
  const double* center = centers + item() * ndim;
  tree.walk<false>(span, center, [&](int level, i64 node, double gap) {
    if (gap > limit) return false;
    if (level && !tree.within(level, node, span, center, limit)) return true;
    const double* first = points + (node << 4 * level) * ndim;
    if (level) add_node(moments, center, nodes, tree.number(level, node), first);
    else add_point(moments, center, first);
    return false;
  });
}

constexpr int SWEEPS = 30;
constexpr double NEGLIGIBLE = 0x1p-54;

// The Jacobi rotation that clears item (i, j) of the covariance, whose rows and columns count from 1.
__device__ inline void rotate(Matrix matrix, Matrix vectors, int i, int j) {
  const double theta = (matrix(j, j) - matrix(i, i)) / (2 * matrix(i, j));
  const double tangent = copysign(1.0, theta) / (fabs(theta) + sqrt(theta * theta + 1));
  const double cosine = 1 / sqrt(tangent * tangent + 1), sine = tangent * cosine, shift = tangent * matrix(i, j);
  const auto turn = [&](double& x, double& y) {
    const double old = x;
    x = cosine * x - sine * y;
    y = sine * old + cosine * y;
  };
  matrix(i, i) -= shift;
  matrix(j, j) += shift;
  matrix(i, j) = matrix(j, i) = 0;
  for (int a = 1; a < matrix.side; ++a) {
    turn(vectors(a - 1, i - 1), vectors(a - 1, j - 1));
    if (a == i || a == j) continue;
    turn(matrix(i, a), matrix(j, a));
    matrix(a, i) = matrix(i, a);
    matrix(a, j) = matrix(j, a);
  }
}

__global__ void principal_axes(i64 count, int ndim, double* moments, double* all_values, double* all_vectors) {
  if (item() >= count) return;
  const Matrix matrix(moments, item(), ndim + 1), vectors(all_vectors, item(), ndim);
  double *values = all_values + item() * ndim, trace = 0;
  for (int a = 1; a <= ndim; ++a) {
    matrix(a, 0) /= matrix(0, 0);
    for (int b = 1; b <= a; ++b) matrix(a, b) = matrix(b, a) = matrix(a, b) / matrix(0, 0) - matrix(a, 0) * matrix(b, 0);
    trace += fabs(matrix(a, a));
  }
  const double spoilt = isfinite(trace) ? 0 : not_a_number();
  for (int a = 0; a < ndim; ++a)
    for (int b = 0; b < ndim; ++b) vectors(a, b) = (a == b) + spoilt;
  bool settled = false;
  for (int sweep = 0; sweep < SWEEPS && !settled; ++sweep) {
    settled = true;
    for (int j = 2; j <= ndim; ++j)
      for (int i = 1; i < j; ++i)
        if (fabs(matrix(i, j)) > NEGLIGIBLE * trace) rotate(matrix, vectors, i, j), settled = false;
  }
  for (int a = 0; a < ndim; ++a) values[a] = greater(matrix(a + 1, a + 1), 0.0) + spoilt;
  for (int a = 0; a < ndim; ++a) {  // a selection sort
    int least = a;
    for (int b = a + 1; b < ndim; ++b) least = values[b] < values[least] ? b : least;
    const auto move_up = [](double& to, double& from, double factor) {
      const double value = from;
      from = to;
      to = factor * value;
    };
    move_up(values[a], values[least], 1);
    const double sign = vectors(ndim - 1, least) < 0 ? -1 : 1;
    for (int b = 0; b < ndim; ++b) move_up(vectors(b, a), vectors(b, least), sign);
  }
}
