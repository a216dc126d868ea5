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

enum class State : uint8_t { Idle, Ready, AtBarrier, InWarp };

/// Runs threads one after another, until one of them has to wait. So a kernel without barriers
/// takes one fiber. They switch with _longjmp, since swapcontext makes a system call.
struct Fiber {
  jmp_buf start;
  jmp_buf paused;
  uint8_t* stack;
  State state;
  unsigned thread;
  int line;
  std::array<uint64_t, kWarpSize> lanes;
};

std::array<Fiber, kMaxThreads> fibers;
std::array<Fiber*, kMaxThreads> fiber_of_thread;
Fiber* current = nullptr;
jmp_buf scheduler;
bool has_failed = false;

/// What a thread brings to exchange_in_warp. The mask is 0 unless it is waiting there.
struct Offer {
  unsigned mask;
  uint64_t value;
};
std::array<Offer, kMaxThreads> offers;

std::array<uint8_t, kMaxThreads> order;
unsigned started = 0;
std::minstd_rand generator;  // Not seeded, so that a failure repeats.

void run_threads() {
  if (_setjmp(current->start) != 0) {
    while (started < running.block_size) {
      running.thread = current->thread = order[started++];
      fiber_of_thread[running.thread] = current;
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

void pause(State state) {
  current->state = state;
  if (_setjmp(current->paused) == 0) _longjmp(scheduler, 1);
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
  if (count([](const Fiber& fiber) { return fiber.state == State::InWarp; }) > 0) {
    report("a warp function waits for a lane that never calls it");
    return false;
  }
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
  for (bool has_run = true; !has_failed && (has_run || pass_barrier(used));) {
    has_run = false;
    const unsigned flip = generator() % std::bit_ceil(used);
    for (unsigned i = 0; i < std::bit_ceil(used) && !has_failed; ++i) {
      if ((i ^ flip) >= used || fibers[i ^ flip].state != State::Ready) continue;
      has_run = true;
      switch_to(fibers[i ^ flip]);
    }
  }
  if (has_failed) offers = {};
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
  pause(State::AtBarrier);
}

const uint64_t* exchange_in_warp(unsigned mask, uint64_t value) {
  const unsigned first = running.thread / kWarpSize * kWarpSize;
  const auto takes_part = [&](unsigned lane) { return (mask >> lane & 1) != 0; };
  if (!takes_part(running.thread - first)) fail("a warp function whose mask omits its caller");
  offers[running.thread] = {mask, value};
  std::array<uint64_t, kWarpSize> lanes{};
  for (unsigned lane = kWarpSize; lane-- > 0;) {
    if (takes_part(lane) && offers[first + lane].mask != mask) {
      pause(State::InWarp);
      return current->lanes.data();
    }
    lanes[lane] = takes_part(lane) ? offers[first + lane].value : 0x7FFA7FFA7FFA7FFA;
  }
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    if (!takes_part(lane)) continue;
    offers[first + lane].mask = 0;
    fiber_of_thread[first + lane]->lanes = lanes;
    fiber_of_thread[first + lane]->state = State::Ready;
  }
  return current->lanes.data();
}

}  // namespace cuda_double
