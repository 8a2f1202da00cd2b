// The basic types, and all inline PTX. A host compiler gets only the declarations, and supplies twins.

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

__device__ inline float f16_to_float(f16 value);
__device__ inline f16 float_to_f16(float value);
// A float's bits rounded to TF32's 10-bit mantissa, ties away from zero.
__device__ inline u32 round_to_tf32(u32 bits);

// These keep subnormal floats. CuPy compiles every kernel so that C++'s own operators flush them to zero.
__device__ inline double to_double(float value);
__device__ inline float to_float(double value);
__device__ inline float subtract(float a, float b);
__device__ inline float divide(float a, float b);

// Start to copy 16 bytes to shared memory. If not `valid`, write zeros and read nothing.
__device__ inline void copy_async(void* shared, const void* global, bool valid);
// Close a group of this thread's copies.
__device__ inline void commit_copies();
// Wait until at most PENDING of this thread's groups are unfinished. Other threads need a barrier too.
template <int PENDING>
__device__ inline void wait_copies();

// The warp loads four 8 x 8 matrices of 16-bit values. Lane 8 m + r gives the address of row r of matrix m.
// Lane l gets in out[m] row l / 4, columns 2 (l % 4) and the next; or, transposed, those rows of that column.
__device__ inline void load_matrices(u32 (&out)[4], const void* shared);
__device__ inline void load_matrices_transposed(u32 (&out)[4], const void* shared);

// The warp adds a 16 x K matrix times a K x 8 one to `c`. K is 16 for the half types and 8 for TF32.
// The last argument only picks the type.
__device__ inline void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1, f16);
__device__ inline void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1, bf16);
__device__ inline void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1, float);

#ifdef __CUDACC__

__device__ inline u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

__device__ inline float f16_to_float(f16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

__device__ inline f16 float_to_f16(float value) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}

__device__ inline double to_double(float value) {
  double result;
  asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(value));
  return result;
}

__device__ inline float to_float(double value) {
  float result;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
  return result;
}

__device__ inline float subtract(float a, float b) {
  float result;
  asm("sub.rn.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__device__ inline float divide(float a, float b) {
  float result;
  asm("div.rn.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

#if __CUDA_ARCH__ >= 800

__device__ inline u32 round_to_tf32(u32 bits) {
  u32 result;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(result) : "f"(__uint_as_float(bits)));
  return result;
}

__device__ inline void copy_async(void* shared, const void* global, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)), "r"(valid ? 16 : 0)
               : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
__device__ inline void wait_copies() { asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory"); }

__device__ inline void load_matrices(u32 (&out)[4], const void* shared) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(shared))
               : "memory");
}

__device__ inline void load_matrices_transposed(u32 (&out)[4], const void* shared) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(shared))
               : "memory");
}

#define MMA(instruction)                                                                       \
  asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

__device__ inline void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1, f16) {
  MMA("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32");
}

__device__ inline void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1, bf16) {
  MMA("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32");
}

__device__ inline void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1, float) {
  MMA("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32");
}

#undef MMA

#else  // Older cards copy at once, and run no tensor-core kernel.

__device__ inline void copy_async(void* shared, const void* global, bool valid) {
  *static_cast<uint4*>(shared) = valid ? *static_cast<const uint4*>(global) : uint4{0, 0, 0, 0};
}

__device__ inline void commit_copies() {}

template <int PENDING>
__device__ inline void wait_copies() {}

#endif
#endif
