// Checks each load and store. Modules are built with g++'s sanitizers, but linked to these hooks.

namespace emulator {

// The time 0 means never.
struct Access { u32 time, block, code; u16 thread; bool atomic; };
struct Cell { Access write, read; };

// Memory that a kernel may use. Writable memory has a cell for each 2^grain bytes, split as accesses require.
struct Region : Array { Cell* cells; int grain; };

constexpr int MOST_ARRAYS = 64;
static Region regions[1 + MOST_ARRAYS], &shared = regions[0];
static int region_count;

static void open_regions() {
  shared = {{launch->module->shared, launch->module->end, nullptr, true}, nullptr, 4};
  region_count = 1 + launch->array_count;
  for (int r = 1; r < region_count; ++r) regions[r] = {launch->arrays[r - 1], nullptr, 4};
}

static void close_regions() {
  for (int r = 0; r < region_count; ++r) free(regions[r].cells);
}

static bool holds(const Region& region, const char* address, size_t size) {
  return address >= region.begin && address < region.end && size <= size_t(region.end - address);
}

static void refine(Region& region, size_t bits) {
  const int grain = __builtin_ctzl(bits | 1 << region.grain);
  const size_t count = ((region.end - region.begin) >> grain) + 1;
  Cell* cells = static_cast<Cell*>(calloc(count, sizeof(Cell)));
  if (region.cells)
    for (size_t c = 0; c < count; ++c) cells[c] = region.cells[c >> (region.grain - grain)];
  free(region.cells);
  region.cells = cells;
  region.grain = grain;
}

// Whether nothing orders an earlier access before this thread's. Each block has its own shared memory.
static inline bool concurrent(const Access& earlier, bool in_shared) {
  if (earlier.time < block_started) return earlier.time && !in_shared;
  if (earlier.time < block_synced || earlier.thread == number(self)) return false;
  return earlier.thread / 32 != number(self) / 32 || earlier.time >= self->synced[earlier.thread % 32];
}

[[noreturn]] static void race(const char* fault, const Access& other, const void* code, const void* address) {
  launch->other = {other.block, other.thread, launch->module->image + other.code};
  fail(fault, code, address);
}

enum Use { READ = 1, WRITE = 2, ATOMIC = 4 };

template <int USE>
static void check_region(const char* address, size_t size, const void* code) {
  Region* region = regions;
  while (!holds(*region, address, size))
    if (++region == regions + region_count) {
      if (!(USE & WRITE) && address >= launch->module->image && address < shared.begin) return;  // a constant
      fail(USE & WRITE ? "write out of bounds" : "read out of bounds", code, address);
    }
  const size_t offset = address - region->begin;
  const bool in_shared = region == &shared, atomic = USE & ATOMIC;
  if (!in_shared)
    for (char* flag = region->unwritten + offset; flag < region->unwritten + offset + size; ++flag) {
      if (USE & READ && *flag) fail("read of unwritten global memory", code, address);
      if (USE & WRITE) *flag = 0;
    }
  if (!region->writable) {
    if (USE & WRITE) fail("write to a const array", code, address);
    return;
  }
  if (!region->cells || (offset | size) & ((1 << region->grain) - 1)) refine(*region, offset | size);
  const u32 place = static_cast<const char*>(code) - launch->module->image;
  const Access access = {now, u32(block), place, u16(number(self)), atomic};
  Cell* cell = region->cells + (offset >> region->grain);
  for (const Cell* end = cell + (size >> region->grain); cell < end; ++cell) {
    if (USE & READ && in_shared && cell->write.time < block_started)
      fail("read of unwritten shared memory", code, address);
    const bool written = concurrent(cell->write, in_shared), read = concurrent(cell->read, in_shared);
    if (written && !(atomic && cell->write.atomic)) race("race with a write", cell->write, code, address);
    if (USE & WRITE && read && !(atomic && cell->read.atomic))
      race("race with a read", cell->read, code, address);
    // Only one access of each kind is remembered. One that is still unordered can reveal more than this one.
    if (USE & WRITE && !written) cell->write = access;
    if (!(USE & WRITE) && (!read || cell->read.atomic > atomic)) cell->read = access;
  }
}

template <int USE>
static inline void check(const void* address, size_t size, const void* code) {
  const char* bytes = static_cast<const char*>(address);
  if (size_t(bytes - self->stack) >= STACK) check_region<USE>(bytes, size, code);
}

// For the accesses that the runtime makes on a kernel's behalf.
template <int USE>
static void check_aligned(const void* address, size_t size, const void* code) {
  if (reinterpret_cast<size_t>(address) % size) fail("misaligned access", code, address);
  if (launch->checked) check_region<USE>(static_cast<const char*>(address), size, code);
}

}  // namespace emulator

extern "C" {
using namespace emulator;

// A volatile access counts as a relaxed atomic one.
#define HOOKS(size)                                                                       \
  void __tsan_read##size(void* at) { check<READ>(at, size, CALLER); }                     \
  void __tsan_write##size(void* at) { check<WRITE>(at, size, CALLER); }                   \
  void __tsan_volatile_read##size(void* at) { check<READ | ATOMIC>(at, size, CALLER); }   \
  void __tsan_volatile_write##size(void* at) { check<WRITE | ATOMIC>(at, size, CALLER); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* at, size_t size) { check<READ>(at, size, CALLER); }
void __tsan_write_range(void* at, size_t size) { check<WRITE>(at, size, CALLER); }
void __tsan_init() {}

void __ubsan_handle_type_mismatch_v1_abort(void*, void* at) { fail("misaligned access", CALLER, at); }
#define UNDEFINED(name, fault) void __ubsan_handle_##name##_abort() { fail(fault, CALLER); }
UNDEFINED(out_of_bounds, "index out of bounds")
UNDEFINED(add_overflow, "signed overflow")
UNDEFINED(sub_overflow, "signed overflow")
UNDEFINED(mul_overflow, "signed overflow")
UNDEFINED(negate_overflow, "signed overflow")
UNDEFINED(divrem_overflow, "integer division by zero, or its overflow")
UNDEFINED(shift_out_of_bounds, "shift by the type's width or more")
UNDEFINED(float_cast_overflow, "cast of a float that the integer type cannot hold")
}
