#pragma once

#include <cstdint>
#include <functional>

#include "foveal/context.h"

namespace foveal {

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

}  // namespace foveal
