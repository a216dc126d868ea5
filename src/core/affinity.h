#pragma once

namespace foveal {

/// Where a thread was seen running. Off Linux it is nowhere. It fits one atomic word.
struct alignas(8) ThreadLocation {
  int thread_id = 0;
  int cpu = -1;
};

ThreadLocation this_thread_location();

/// Moves this thread off another's CPU, if its affinity mask has a CPU for each of `threads`. A
/// scheduler that packs threads to let cores sleep can leave the two taking turns for seconds,
/// beside an idle core. The mask is narrowed only for the move.
void move_away_from(ThreadLocation other, int threads);

}  // namespace foveal
