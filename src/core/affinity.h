#pragma once

namespace foveal {

/// Where a thread was seen running. Only filled in on Linux.
struct ThreadLocation {
  int thread_id = 0;
  int cpu = -1;
};

ThreadLocation this_thread_location();

/// Migrates this thread off `other`'s CPU, if both have the same affinity mask and it has at least
/// `threads` CPUs. A power-saving scheduler can leave the two on one core for seconds while another
/// idles. The mask is narrowed only during the migration, which `other` must outlive.
void move_away_from(ThreadLocation other, int threads);

}  // namespace foveal
