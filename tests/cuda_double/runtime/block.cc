// glibc's checked longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "cuda_double/runtime/block.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <csetjmp>
#include <numeric>
#include <random>

#include "cuda_double/runtime/memory.h"
#include "cuda_double/runtime/process.h"

namespace cuda_double {

Position running{};

namespace {

enum class State : uint8_t { Idle, Ready, AtBarrier };

/// Runs threads one after another, until one of them has to wait. So a kernel without barriers
/// takes one fiber. They switch with _longjmp, since swapcontext makes a system call.
struct Fiber {
  jmp_buf start;
  jmp_buf paused;
  uint8_t* stack;
  State state;
  unsigned thread;
  int line;
};

std::array<Fiber, kMaxThreads> fibers;
Fiber* current = nullptr;
jmp_buf scheduler;
bool has_failed = false;

std::array<uint8_t, kMaxThreads> order;
unsigned started = 0;
std::minstd_rand generator;  // Not seeded, so that a failure repeats.

void run_threads() {
  if (_setjmp(current->start) != 0) {
    while (started < running.block_size) {
      running.thread = current->thread = order[started++];
      running.kernel->run(running.arguments);
    }
  }
  current->state = State::Idle;
  _longjmp(scheduler, 1);
}

[[gnu::noinline]] void switch_to(Fiber& fiber) {
  current = &fiber;
  if (_setjmp(scheduler) != 0) return;
  if (fiber.stack == nullptr) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fiber.stack = reserve(kStackBytes), 0, kStackBytes};
    makecontext(&context, run_threads, 0);
    setcontext(&context);
  }
  running.thread = fiber.thread;
  running.stack = fiber.stack;
  _longjmp(fiber.state == State::Idle ? fiber.start : fiber.paused, 1);
}

void report(const std::string& problem) {
  report_fault(problem + ", in block " + std::to_string(running.block) + " of " +
               running.kernel->name);
  has_failed = true;
}

/// Once no thread can run, all must be at one barrier, or have returned.
bool pass_barrier(unsigned used) {
  const auto count = [&](const auto& predicate) {
    return std::count_if(fibers.begin(), fibers.begin() + used, predicate);
  };
  if (count([](const Fiber& fiber) { return fiber.state != State::Idle; }) == 0) return false;
  if (count([](const Fiber& fiber) {
        return fiber.state == State::AtBarrier && fiber.line == fibers[0].line;
      }) != running.block_size) {
    report("a divergent barrier, at line " + std::to_string(fibers[0].line));
    return false;
  }
  for (unsigned i = 0; i < used; ++i) fibers[i].state = State::Ready;
  pass_barrier_checks();
  return true;
}

}  // namespace

bool run_block() {
  // A new shuffle for each block would take longer than many a kernel.
  static unsigned blocks = 0;
  if (++blocks % 16 == 0 || started != running.block_size) {
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.begin() + running.block_size, generator);
  }
  begin_block_checks();
  has_failed = false;
  started = 0;
  unsigned used = 0;
  while (started < running.block_size && !has_failed) {
    Fiber& fiber = fibers[used++];
    fiber.state = State::Idle;
    if (fiber.stack == nullptr) switch_to(fiber);
    switch_to(fiber);
  }
  while (!has_failed && pass_barrier(used)) {
    const unsigned flip = generator() % std::bit_ceil(used);
    for (unsigned i = 0; i < std::bit_ceil(used) && !has_failed; ++i) {
      if ((i ^ flip) < used) switch_to(fibers[i ^ flip]);
    }
  }
  return !has_failed;
}

void fail(const char* problem) {
  report(problem + (" by thread " + std::to_string(running.thread)));
  _longjmp(scheduler, 1);
}

unsigned thread_index() { return running.thread; }
unsigned block_index() { return running.block; }
unsigned block_size() { return running.block_size; }
unsigned grid_size() { return running.grid_size; }

void barrier(int line) {
  current->line = line;
  current->state = State::AtBarrier;
  if (_setjmp(current->paused) == 0) _longjmp(scheduler, 1);
}

}  // namespace cuda_double
