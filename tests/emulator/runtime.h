// What a kernel's module calls in the runtime.

struct uint3 { unsigned x, y, z; };

namespace emulator {

constexpr int SLOT = 256;  // the bytes for each of a kernel's arguments

struct Module {
  const char* (*parameter)(unsigned index, int* size);
  void (*run)(const char* slots);
  char *image, *shared, *end;
};

int barrier(int line, int vote);
void warp_barrier(unsigned mask);
unsigned ballot(unsigned mask, int vote);
unsigned match(unsigned mask, unsigned long long bits);
unsigned long long shuffle(unsigned mask, unsigned long long bits, char way, int operand, int width);

enum class Format { F16, BF16, TF32 };
float half_to_float(unsigned short bits);
unsigned short float_to_half(float value);
void copy_async(void* shared, const void* global, bool valid);
void commit_copies();
void wait_copies(int pending);
void load_matrices(unsigned* out, const void* shared, bool transposed);
void mma(float* c, const unsigned* a, unsigned b0, unsigned b1, Format format);

}  // namespace emulator

// Each atomic with the types that CUDA has it for, and the value that it stores.
#define ATOMIC_WORDS(X, ...) X(int, __VA_ARGS__) X(unsigned, __VA_ARGS__) X(unsigned long long, __VA_ARGS__)
#define ATOMICS(X)                                                                                    \
  ATOMIC_WORDS(X, atomicAdd, old + value) X(float, atomicAdd, old + value) X(double, atomicAdd, old + value) \
  X(int, atomicSub, old - value) X(unsigned, atomicSub, old - value)                                  \
  ATOMIC_WORDS(X, atomicExch, value) X(float, atomicExch, value)                                      \
  ATOMIC_WORDS(X, atomicMin, value < old ? value : old) X(long long, atomicMin, value < old ? value : old) \
  ATOMIC_WORDS(X, atomicMax, value > old ? value : old) X(long long, atomicMax, value > old ? value : old) \
  ATOMIC_WORDS(X, atomicOr, old | value) X(long long, atomicOr, old | value)                          \
  ATOMIC_WORDS(X, atomicAnd, old & value) X(long long, atomicAnd, old & value)                        \
  ATOMIC_WORDS(X, atomicXor, old ^ value) X(long long, atomicXor, old ^ value)

#define DECLARE_ATOMIC(T, name, ...) T name(T* address, T value);
#define DECLARE_CAS(T, name) T name(T* address, T expected, T value);
ATOMICS(DECLARE_ATOMIC)
ATOMIC_WORDS(DECLARE_CAS, atomicCAS)
