#include "backends/cpu/points/accumulator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backends/cpu/cache.h"
#include "backends/cpu/convert.h"

namespace foveal::cpu {
namespace {

using points::Reduce;

/// How many links ahead a target's totals are prefetched: a rough estimate of the cache's latency.
constexpr int64_t kPrefetchLinks = 32;

template <class Real, int kChannels, bool kIsMax>
void add_links(const Accumulation& job, double* memory, int32_t* counts) {
  auto* const totals = reinterpret_cast<std::array<double, kChannels>*>(memory);
  const auto* const values = static_cast<const Real*>(job.table.first);
  const auto* const weights = static_cast<const Real*>(job.weights);
  const auto* const targets = address_of<int32_t>(job.links.targets.value());
  const int64_t count = job.links.count;
  for (int64_t link = 0, row = 0, left = job.links.width; link < count; ++link) {
    if (kChannels > 1 && link + kPrefetchLinks < count)
      __builtin_prefetch(totals + targets[link + kPrefetchLinks] + 1);
    const int64_t target = targets[link] + int64_t{1};
    const double weight = !kIsMax && weights != nullptr ? weights[link] : 1;
    std::array total = totals[target];
    const Real* const terms = values + row;
    for (int c = 0; c < kChannels; ++c) {
      const double term = terms[c];
      if constexpr (kIsMax) {
        total[c] = std::isnan(term) ? term : std::max(total[c], term);
      } else {
        total[c] += weight * term;
      }
    }
    totals[target] = total;
    ++counts[target];
    if (--left > 0) continue;
    left = job.links.width;
    row += job.table.stride;
  }
  for (int64_t target = 1; target <= job.targets && job.reduce != Reduce::Sum; ++target) {
    const int32_t terms = counts[target];
    std::array total = totals[target];
    for (int c = 0; c < kChannels; ++c)
      total[c] = kIsMax ? (terms > 0 ? total[c] : 0) : total[c] / std::max(terms, 1);
    totals[target] = total;
  }
}

template <class Real, int kChannels = 1>
auto loop_for(int64_t channels, bool is_max) {
  if constexpr (kChannels < Accumulator::kMaxChannels) {
    if (channels > kChannels) return loop_for<Real, kChannels + 1>(channels, is_max);
  }
  return is_max ? add_links<Real, kChannels, true> : add_links<Real, kChannels, false>;
}

}  // namespace

Accumulator::Accumulator(const Context& context, const Accumulation& job, const View& out,
                         Scratch& scratch)
    : context_(context),
      job_(job),
      out_(out, scratch),
      totals_(scratch.take_span<double>((job.targets + 1) * job.table.channels)),
      counts_(scratch.take_span<int32_t>(job.targets + 1)) {}

void Accumulator::run() const {
  const int64_t channels = job_.table.channels;
  const bool is_max = job_.reduce == Reduce::Max;
  is_max ? std::ranges::fill(totals_, -std::numeric_limits<double>::infinity())
         : std::ranges::fill(totals_, 0.0);
  std::ranges::fill(counts_, 0);
  const auto loop = job_.table.dtype == DType::Float64 ? loop_for<double>(channels, is_max)
                                                       : loop_for<float>(channels, is_max);
  loop(job_, totals_.data(), counts_.data());
  const View& out = out_.view();
  convert_run(totals_.data() + channels, DType::Float64, address_of(out), out.dtype, out.size());
  out_.commit(context_);
}

}  // namespace foveal::cpu
