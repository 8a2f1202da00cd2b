// The emulator's runtime: atomics, warp operations, the PTX instructions, and the launch.

#include <stdlib.h>
#include <string.h>

#include "runtime.h"

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

#include "fibers.h"
#include "scheduler.h"
#include "checks.h"

extern "C" void run_launch(Launch* request) {
  launch = request;
  open_regions();
  run_blocks();
  close_regions();
}

#define DEFINE_ATOMIC(T, name, ...) T name(T* address, T value) { UPDATE(T, __VA_ARGS__) }
#define DEFINE_CAS(T, name) T name(T* address, T expected, T value) \
  { UPDATE(T, old == expected ? value : old) }
#define UPDATE(T, ...)                                              \
  sometimes_yield();                                                \
  check_aligned<READ | WRITE | ATOMIC>(address, sizeof(T), CALLER); \
  const T old = *address;                                           \
  *address = __VA_ARGS__;                                           \
  return old;
ATOMICS(DEFINE_ATOMIC)
ATOMIC_WORDS(DEFINE_CAS, atomicCAS)

namespace emulator {

template <typename T>
static T& operands(Thread& thread) { return *static_cast<T*>(thread.operands); }

// Of the warp operations, only this one orders memory accesses.
void warp_barrier(u32 mask) {
  meet(mask, [](Thread* lanes, u32 mask) {
    ++now;
    FOR_LANES(l, mask) FOR_LANES(other, mask) lanes[l].synced[other] = now;
  }, nullptr, CALLER);
}

u32 ballot(u32 mask, int vote) {
  u32 word = vote != 0;
  meet(mask, [](Thread* lanes, u32 mask) {
    u32 all = 0;
    FOR_LANES(l, mask) all |= operands<u32>(lanes[l]) << l;
    FOR_LANES(l, mask) operands<u32>(lanes[l]) = all;
  }, &word, CALLER);
  return word;
}

struct Exchange { u64 given, taken; int source; };

u32 match(u32 mask, u64 bits) {
  Exchange exchange = {bits, 0, 0};
  meet(mask, [](Thread* lanes, u32 mask) {
    FOR_LANES(l, mask) FOR_LANES(other, mask) {
      Exchange& own = operands<Exchange>(lanes[l]);
      own.taken |= u64(own.given == operands<Exchange>(lanes[other]).given) << other;
    }
  }, &exchange, CALLER);
  return exchange.taken;
}

u64 shuffle(u32 mask, u64 bits, char way, int operand, int width) {
  const int lane = number(self) % 32, first = lane & -width, step = operand & 31;
  int source = way == '^' ? lane ^ step : way == '+' ? lane + step : lane - step;
  if (way == '=') source = first + (operand & (width - 1));
  if (source >= first + width || (way == '-' && source < first)) source = lane;
  Exchange exchange = {bits, 0x0101010101010101u * POISON, source};  // what a lane outside the mask gives
  meet(mask, [](Thread* lanes, u32 mask) {
    FOR_LANES(l, mask) {
      Exchange& own = operands<Exchange>(lanes[l]);
      if (mask >> own.source & 1) own.taken = operands<Exchange>(lanes[own.source]).given;
    }
  }, &exchange, CALLER);
  return exchange.taken;
}

static float as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
static u32 as_bits(float value) { return __builtin_bit_cast(u32, value); }

static inline float widen(u16 half) {
  const u32 size = half & 0x7fff;
  const u32 bias = (size < 0x7c00 ? 127 - 15 : 255 - 31) << 23;
  const float value = size < 0x400 ? size * 0x1p-24f : as_float((size << 13) + bias);
  return as_float(as_bits(value) | u32(half & 0x8000) << 16);
}

float half_to_float(u16 bits) { return widen(bits); }

u16 float_to_half(float value) {
  const u32 sign = as_bits(value) >> 16 & 0x8000, size = as_bits(value) & 0x7fffffff;
  if (value != value) return 0x7fff;
  if (as_float(size) >= 65520) return sign | 0x7c00;
  if (as_float(size) < 0x1p-14f) return sign | (as_bits(as_float(size) + 0.5f) - as_bits(0.5f));
  return sign | (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
}

static void require_shared(const void* address, const void* code) {
  if (!holds(shared, static_cast<const char*>(address), 16))
    fail("shared address out of bounds", code, address);
}

// A copy may land at any time from its start to its wait, so it counts as a write at both.
static Copy copies[MOST_THREADS][MOST_COPIES];

static void land(const Copy& copy) {
  check_aligned<WRITE>(copy.target, 16, copy.code);
  copy.source ? memcpy(copy.target, copy.source, 16) : memset(copy.target, 0, 16);
}

void copy_async(void* target, const void* source, bool valid) {
  require_shared(target, CALLER);
  if (valid) check_aligned<READ>(source, 16, CALLER);
  const Copy copy = {static_cast<char*>(target), valid ? source : nullptr, self->groups, CALLER};
  if (launch->capability < 80) return land(copy);
  if (self->copy_count == MOST_COPIES) fail("more copies in flight than the emulator has room for", CALLER);
  copies[number(self)][self->copy_count++] = copy;
  check_aligned<WRITE>(target, 16, CALLER);
  memset(target, POISON, 16);
  if (!launch->checked) return;
  const size_t offset = copy.target - shared.begin;
  for (size_t c = offset >> shared.grain; c < (offset + 16) >> shared.grain; ++c)
    shared.cells[c].write.time = 0;
}

void commit_copies() { ++self->groups; }

void wait_copies(int pending) {
  Copy* own = copies[number(self)];
  int done = 0;
  while (done < self->copy_count && own[done].group < self->groups - pending) land(own[done++]);
  memmove(own, own + done, (self->copy_count -= done) * sizeof(Copy));
}

static void require_tensor_cores(const void* code) {
  if (launch->capability < 80) fail("a tensor-core instruction on a card older than sm_80", code);
  if ((number(self) | 31) >= thread_count) fail("a tensor-core instruction in a partial warp", code);
}

struct Rows { u32* out; const u16* row; bool transposed; };

void load_matrices(u32* out, const void* row, bool transposed) {
  require_tensor_cores(CALLER);
  require_shared(row, CALLER);
  check_aligned<READ>(row, 16, CALLER);
  Rows rows = {out, static_cast<const u16*>(row), transposed};
  meet(~0u, [](Thread* lanes, u32) {
    u16 matrices[4][8][8];
    for (int l = 0; l < 32; ++l) memcpy(matrices[l / 8][l % 8], operands<Rows>(lanes[l]).row, 16);
    for (int l = 0; l < 32; ++l) {
      const Rows& own = operands<Rows>(lanes[l]);
      const int group = l / 4, pair = l % 4 * 2;
      for (int m = 0; m < 4; ++m)
        own.out[m] = own.transposed ? matrices[m][pair][group] | u32(matrices[m][pair + 1][group]) << 16
                                    : matrices[m][group][pair] | u32(matrices[m][group][pair + 1]) << 16;
    }
  }, &rows, CALLER);
}

struct Fragments { float* c; const u32* a; u32 b[2]; };

template <Format FORMAT>
static void multiply(Thread* lanes, u32) {
  constexpr int PACKED = FORMAT == Format::TF32 ? 1 : 2, DEPTH = 8 * PACKED;
  const auto element = [](u32 word, int e) {
    if (FORMAT == Format::TF32) return as_float(word & 0xffffe000u);
    return FORMAT == Format::F16 ? widen(word >> 16 * e) : as_float(word >> 16 * e << 16);
  };
  float a[16][DEPTH], b[DEPTH][8], product[16][8] = {};
  for (int l = 0; l < 32; ++l)
    for (int e = 0; e < PACKED; ++e) {
      const Fragments& own = operands<Fragments>(lanes[l]);
      const int group = l / 4, k = l % 4 * PACKED + e;
      for (int r = 0; r < 4; ++r) a[group + r % 2 * 8][k + r / 2 * DEPTH / 2] = element(own.a[r], e);
      for (int r = 0; r < 2; ++r) b[k + r * DEPTH / 2][group] = element(own.b[r], e);
    }
  for (int m = 0; m < 16; ++m)
    for (int k = 0; k < DEPTH; ++k)
      for (int n = 0; n < 8; ++n) product[m][n] += a[m][k] * b[k][n];
  for (int l = 0; l < 32; ++l)
    for (int r = 0; r < 4; ++r)
      operands<Fragments>(lanes[l]).c[r] += product[l / 4 + r / 2 * 8][l % 4 * 2 + r % 2];
}

void mma(float* c, const u32* a, u32 b0, u32 b1, Format format) {
  require_tensor_cores(CALLER);
  Fragments fragments = {c, a, {b0, b1}};
  constexpr void (*operations[])(Thread*, u32) = {
      multiply<Format::F16>, multiply<Format::BF16>, multiply<Format::TF32>};
  meet(~0u, operations[int(format)], &fragments, CALLER);
}

}  // namespace emulator
