// Runs a launch's blocks one at a time, and a block's threads in random order, each until it has to wait.
// A thread that never waits hands its stack to the next, so most kernels switch no stacks at all.

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int MOST_THREADS = 1024, MOST_COPIES = 128, POISON = 0x7f;
constexpr size_t STACK = (256 << 10) + 320;  // not a power of two, or the stacks would share cache sets

// module.py mirrors these three. `unwritten` has a byte for each of the array's: 1 until it is written.
struct Array { char *begin, *end, *unwritten; long writable; };
struct Place { long block, thread; const void* code; };
struct Launch {
  const Module* module;
  const char* slots;
  Array* arrays;
  long array_count, checked, capability;
  u64 seed;
  uint3 blocks, threads;
  const char *fault, *address;
  Place place, other;
};

struct Copy { char* target; const void* source; int group; const void* code; };

struct Thread {
  uint3 index;
  char* stack;             // null until it starts
  const void* waiting_at;  // the code that called the barrier or warp operation
  u32 mask;                // of that warp operation
  void (*operation)(Thread* lanes, u32 mask);
  void* operands;
  u32 synced[32];  // the time of its last __syncwarp with each lane
  int copy_count, groups;
  Context context;
};

static Launch* launch;
static Thread threads[MOST_THREADS], *self;
static char stacks[MOST_THREADS][STACK] __attribute__((aligned(64)));
static Context host;
static int thread_count, ready[MOST_THREADS], ready_count, unfinished;
static char* spare[MOST_THREADS];
static int spare_count;
static u64 random_state, block, blocks_left, block_count, block_step;
// The time advances at each synchronisation.
static u32 now, block_started, block_synced;
static int arrived, barrier_line, votes, barrier_result;
static u32 warp_arrived[MOST_THREADS / 32];

#define CALLER __builtin_return_address(0)

static int number(const Thread* thread) { return thread - threads; }

static u32 random_below(u32 limit) {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return (random_state >> 32) * limit >> 32;
}

static uint3 unravel(u64 index, uint3 size) {
  return {u32(index % size.x), u32(index / size.x % size.y), u32(index / size.x / size.y)};
}

[[noreturn]] static void leave() {
  Context abandoned;
  switch_context(&abandoned, &host);
  abort();
}

[[noreturn]] static void fail(const char* fault, const void* code, const void* address = nullptr) {
  launch->fault = fault;
  launch->address = static_cast<const char*>(address);
  launch->place = {long(block), number(self), code};
  leave();
}

static void start_block() {
  block = (block + block_step) % block_count;
  blockIdx = unravel(block, gridDim);
  block_started = block_synced = ++now;
  ready_count = unfinished = thread_count;
  for (int t = 0; t < thread_count; ++t) {
    ready[t] = t;
    threads[t].stack = nullptr;
    threads[t].waiting_at = nullptr;
    threads[t].copy_count = threads[t].groups = 0;
  }
  if (!launch->checked) memset(launch->module->shared, POISON, launch->module->end - launch->module->shared);
}

// Make a random ready thread the current one.
static void choose() {
  if (!ready_count && unfinished) {
    for (self = threads; !self->waiting_at;) ++self;
    fail("divergent barrier: it waits for threads that have returned or wait elsewhere", self->waiting_at);
  }
  if (!ready_count) {
    if (!blocks_left--) leave();
    start_block();
  }
  int& chosen = ready[random_below(ready_count)];
  self = &threads[chosen];
  chosen = ready[--ready_count];
  threadIdx = self->index;
}

static void work() {
  char* stack = self->stack;
  do {
    self->stack = stack;
    launch->module->run(launch->slots);
    --unfinished;
    choose();
  } while (!self->stack);
  spare[spare_count++] = stack;
  Context abandoned;
  switch_context(&abandoned, &self->context);
}

// Run others, and save this stack's state in `from`.
static void suspend(Context* from) {
  choose();
  if (!self->stack) make_context(&self->context, self->stack = spare[--spare_count], STACK, work);
  if (from != &self->context) switch_context(from, &self->context);
}

static void wake(Thread* thread) {
  thread->waiting_at = nullptr;
  ready[ready_count++] = number(thread);
}

static void sometimes_yield() {
  if (random_below(4)) return;
  wake(self);
  suspend(&self->context);
}

static u64 common_divisor(u64 a, u64 b) { return b ? common_divisor(b, a % b) : a; }

static void run_blocks() {
  gridDim = launch->blocks;
  blockDim = launch->threads;
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  for (int t = 0; t < thread_count; ++t) {
    threads[t].index = unravel(t, blockDim);
    spare[t] = stacks[thread_count - 1 - t];
  }
  if (now >> 31) {
    now = 0;
    for (Thread& thread : threads) memset(thread.synced, 0, sizeof thread.synced);
  }
  spare_count = thread_count;
  ready_count = unfinished = arrived = votes = 0;
  memset(warp_arrived, 0, sizeof warp_arrived);
  random_state = launch->seed * 0x9e3779b97f4a7c15u;
  blocks_left = block_count = u64(gridDim.x) * gridDim.y * gridDim.z;
  block = random_below(block_count);
  do block_step = 1 + random_below(block_count); while (common_divisor(block_step, block_count) != 1);
  suspend(&host);
}

int barrier(int line, int vote) {
  if (arrived && line != barrier_line) fail("divergent barrier: other threads wait at another one", CALLER);
  barrier_line = line;
  votes += vote != 0;
  self->waiting_at = CALLER;
  if (++arrived == thread_count) {
    barrier_result = votes;
    arrived = votes = 0;
    block_synced = ++now;
    for (int t = 0; t < thread_count; ++t) wake(&threads[t]);
  }
  suspend(&self->context);
  return barrier_result;
}

#define FOR_LANES(lane, mask) for (int lane = 0; lane < 32; ++lane) if ((mask) >> lane & 1)

// Wait for the lanes of `mask`. The last to arrive does the operation, on the operands of all.
static void meet(u32 mask, void (*operation)(Thread*, u32), void* operands, const void* code) {
  const int warp = number(self) / 32, lane = number(self) % 32, present = thread_count - 32 * warp;
  if (!(mask >> lane & 1)) fail("a lane is not in its own mask", code);
  if (present < 32) mask &= (1u << present) - 1;
  self->waiting_at = code;
  self->mask = mask;
  self->operation = operation;
  self->operands = operands;
  if (((warp_arrived[warp] |= 1u << lane) & mask) == mask) {
    Thread* lanes = self - lane;
    bool agreed = true;
    FOR_LANES(l, mask) agreed &= lanes[l].mask == mask && lanes[l].operation == operation;
    if (agreed) {
      operation(lanes, mask);
      warp_arrived[warp] &= ~mask;
      FOR_LANES(l, mask) wake(&lanes[l]);
    }
  }
  suspend(&self->context);
}

}  // namespace emulator
