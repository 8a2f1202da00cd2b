// Switching between stacks. ucontext makes a system call at each switch, so x86-64 has its own.

#if defined(__x86_64__) && !defined(USE_UCONTEXT)

struct Context { void* stack; };

extern "C" __attribute__((visibility("hidden"))) void switch_context(Context* from, Context* to);
asm(R"(
  .pushsection .text
switch_context:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

static void make_context(Context* context, char* stack, size_t size, void (*start)()) {
  void** top = reinterpret_cast<void**>(stack + size);
  top[-2] = reinterpret_cast<void*>(start);
  context->stack = top - 8;
}

#else

#include <ucontext.h>

using Context = ucontext_t;

static void switch_context(Context* from, Context* to) { swapcontext(from, to); }

static void make_context(Context* context, char* stack, size_t size, void (*start)()) {
  getcontext(context);
  context->uc_stack.ss_sp = stack;
  context->uc_stack.ss_size = size;
  makecontext(context, start, 0);
}

#endif
