#pragma once

namespace foveal {

/// Where a thread was seen running. Off Linux it is nowhere.
struct ThreadLocation {
  int thread_id = 0;
  int cpu = -1;
};

ThreadLocation this_thread_location();

/// Moves this thread off another's CPU, if the two have one affinity mask, with a CPU for each of
/// `threads`. A scheduler that packs threads to let cores sleep can leave the two taking turns for
/// seconds, beside an idle core. The mask is narrowed only for the move, which `other` must
/// outlive.
void move_away_from(ThreadLocation other, int threads);

}  // namespace foveal
