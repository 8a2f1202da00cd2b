// The host's twins of the functions that ptx.cuh declares. This follows the kernel's text.

inline float f16_to_float(f16 value) { return emulator::half_to_float(value.bits); }
inline f16 float_to_f16(float value) { return {emulator::float_to_half(value)}; }
inline u32 round_to_tf32(u32 bits) {
  return (bits & 0x7fffffffu) > 0x7f800000u ? 0x7fffe000u : (bits + 0x1000u) & 0xffffe000u;
}

inline double to_double(float value) { return value; }
inline float to_float(double value) { return float(value); }
inline float subtract(float a, float b) { return a - b; }
inline float divide(float a, float b) { return a / b; }

inline void copy_async(void* shared, const void* global, bool valid) {
  emulator::copy_async(shared, global, valid);
}
inline void commit_copies() { emulator::commit_copies(); }
template <int PENDING>
inline void wait_copies() { emulator::wait_copies(PENDING); }

inline void load_matrices(u32 (&out)[4], const void* shared) { emulator::load_matrices(out, shared, false); }
inline void load_matrices_transposed(u32 (&out)[4], const void* shared) {
  emulator::load_matrices(out, shared, true);
}

inline void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1, f16) {
  emulator::mma(c, a, b0, b1, emulator::Format::F16);
}
inline void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1, bf16) {
  emulator::mma(c, a, b0, b1, emulator::Format::BF16);
}
inline void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1, float) {
  emulator::mma(c, a, b0, b1, emulator::Format::TF32);
}
