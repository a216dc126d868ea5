#pragma once

// Reduces rows of a few channels without lists: sorting the links would take longer than moving
// such rows. Each link in turn updates its target's totals, which are float64 so that long sums
// keep their digits.

#include "backends/cpu/points/folds.h"
#include "backends/cpu/staging.h"
#include "foveal/backend/point_features.h"

namespace foveal::cpu {

struct Accumulation {
  RowTable table;
  backend::Links links;
  const void* weights;  ///< Of the table's type, or null
  points::Reduce reduce;
  int64_t targets;
};

/// It takes all its scratch when it is constructed.
class Accumulator {
 public:
  /// A LiDAR point's columns. Longer rows go to lists, which use whole vectors and threads.
  static constexpr int64_t kMaxChannels = 5;

  static bool suits(const backend::Links& links, int64_t targets, int64_t channels) {
    return links.targets && !links.sources && links.count >= targets && channels <= kMaxChannels;
  }

  Accumulator(const Context& context, const Accumulation& job, const View& out, Scratch& scratch);

  void run() const;

 private:
  const Context& context_;
  Accumulation job_;
  DenseOutput out_;
  // Both start with a row for the target -1, so that its links need no branch.
  std::span<double> totals_;
  std::span<int32_t> counts_;
};

}  // namespace foveal::cpu
