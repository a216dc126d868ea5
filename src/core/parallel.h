#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>

#include "core/arithmetic.h"
#include "foveal/context.h"

namespace foveal {

/// FOVEAL_NUM_THREADS, unless it is unset or empty. Throws if it is not a valid thread count.
std::optional<int> threads_from_environment();

/// The number of workers to use for `tasks` tasks. `bytes` estimates their total cost, as the
/// amount of memory traffic that would take equally long.
int workers_for(const Context& context, int64_t tasks, int64_t bytes);

void run_in_parallel(const Context& context, int workers, int64_t tasks,
                     const std::function<void(int64_t, int)>& body);

/// Calls body(task, worker) for each task. A worker runs its own range of tasks, then steals from
/// the others. Calls with the same `worker` never overlap, so it can index per-worker scratch.
/// Rethrows the first exception of a body.
template <class Body>
void parallel_for(const Context& context, int workers, int64_t tasks, const Body& body) {
  if (workers > 1) return run_in_parallel(context, workers, tasks, std::cref(body));
  for (int64_t task = 0; task < tasks; ++task) body(task, 0);
}

/// Cuts `total` items into tasks of up to `task_size`, and calls body(first, count) for each.
/// `bytes` is as for workers_for().
template <class Body>
void parallel_for_ranges(const Context& context, int64_t total, int64_t task_size, int64_t bytes,
                         const Body& body) {
  const int64_t tasks = ceil_div(total, task_size);
  const auto run = [&](int64_t task, int /*worker*/) __attribute__((noinline)) {
    body(task * task_size, std::min(task_size, total - task * task_size));
  };
  parallel_for(context, workers_for(context, tasks, bytes), tasks, run);
}

}  // namespace foveal
