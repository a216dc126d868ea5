#pragma once

#include <cstdint>
#include <functional>

#include "foveal/context.h"

namespace foveal {

/// How many workers `tasks` tasks deserve, when all together take as long as streaming `bytes`.
int workers_for(const Context& context, int64_t tasks, int64_t bytes);

void run_in_parallel(const Context& context, int workers, int64_t tasks,
                     const std::function<void(int64_t, int)>& body);

/// Calls body(task, worker) for each task. A worker takes a run of tasks, then helps the others.
/// No two calls with one `worker` overlap, so it can index scratch. Rethrows a body's exception.
template <class Body>
void parallel_for(const Context& context, int workers, int64_t tasks, const Body& body) {
  if (workers > 1) return run_in_parallel(context, workers, tasks, std::cref(body));
  for (int64_t task = 0; task < tasks; ++task) body(task, 0);
}

}  // namespace foveal
