// One vector pass thresholds the map into bits. All later work is on runs of set bits: those that
// touch in neighbouring rows are joined with union-find, each region's runs are chained in order,
// and a region's rectangle comes from the two ends of each of its rows. So the cost is linear in
// the pixels, whether the map shows text or noise.

#include "backends/kernels.h"
#include "backends/shared/ocr/regions.h"

#include <atomic>
#include <numeric>

#include "backends/cpu/convert.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/ocr/find_lines.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// Sets bit x of `edges` where a run starts at x or has ended before it. That takes width / 64 + 1
/// words. Returns the number of runs, and whether a value is above kMaxProbability.
std::pair<int32_t, bool> find_edges(const float* row, int64_t width, float threshold,
                                    uint64_t* edges) {
  // The hardware prefetcher stops at the end of each page.
  constexpr int64_t kPrefetchBytes = 4096;
  const Tag<float> d;
  constexpr int64_t kStep = kLanes<decltype(d)>;
  auto is_bad = FirstN(d, 0);
  const auto bits_above = [&](hn::Vec<decltype(d)> values) HWY_ATTR {
    is_bad = Or(is_bad, Gt(values, Set(d, backend::FindLines::kMaxProbability)));
    return bits_of(d, Gt(values, Set(d, threshold)));
  };
  int32_t count = 0;
  uint64_t carry = 0;
  for (int64_t x = 0; x <= width; x += 64) {
    uint64_t bits = 0;
    if (x + 64 <= width) {
      for (int64_t i = 0; i < 64; i += kCacheLine / 4) prefetch_ahead(row + x + i, kPrefetchBytes);
      for (int64_t i = 0; i < 64; i += kStep) bits |= bits_above(LoadU(d, row + x + i)) << i;
    } else {
      for (int64_t i = 0; x + i < width; i += kStep)
        bits |= bits_above(load_first(d, row + x + i, std::min(kStep, width - x - i))) << i;
    }
    edges[x / 64] = bits ^ (bits << 1 | carry);
    carry = bits >> 63;
    count += std::popcount(edges[x / 64]);
  }
  return {count / 2, !AllFalse(d, is_bad)};
}

/// The compiler vectorises this.
uint64_t sum_of_units(const float* values, int64_t count) {
  uint64_t sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += units_of(values[i]);
  return sum;
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(find_edges);
HWY_EXPORT(sum_of_units);

namespace {

using backend::FindLines;

/// Rough balances between the cost of scheduling and an even load.
constexpr int64_t kTaskPixels = 1 << 15;
constexpr int64_t kTaskRegions = 8;
/// A rough estimate of a run's cost in a pass, as memory traffic.
constexpr int64_t kBytesPerRun = 256;

/// The pixels [begin, end) of row y.
struct Run {
  int32_t y;
  int32_t begin;
  int32_t end;
  /// While runs are joined: an earlier run of the region, or itself for the region's first. Later:
  /// the region's next run, or 0 for its last.
  int32_t link;
};

/// The map as float32, with rows that are dense and aligned.
ConstView float_rows(const Context& context, const ConstView& map, Scratch& scratch) {
  if (map.dtype == DType::Float32 && map.strides[1] == 1 && is_aligned(map)) return map;
  const ConstView dense = dense_input(context, map, scratch);
  if (map.dtype == DType::Float32) return dense;
  const View floats = scratch.take_array(map.shape, DType::Float32);
  convert_run(address_of(dense), map.dtype, address_of(floats), DType::Float32, map.size());
  return floats;
}

/// A map's runs, in row-major order.
struct Runs {
  std::span<Run> all;
  std::span<int32_t> row_starts;  ///< [H + 1]
  bool has_bad_value;
};

Runs find_runs(const Context& context, const ConstView& map, float threshold, Scratch& scratch) {
  const int64_t height = map.shape[0];
  const int64_t words = map.shape[1] / 64 + 1;
  const int64_t task_rows = ceil_div(kTaskPixels, map.shape[1]);
  auto* const edges = scratch.take<uint64_t>(height * words);
  const auto starts = scratch.take_span<int32_t>(height + 1);
  std::atomic<bool> has_bad_value = false;
  parallel_for_ranges(context, height, task_rows, 4 * map.size(), [&](int64_t top, int64_t rows) {
    for (int64_t y = top; y < top + rows; ++y) {
      const auto [count, is_bad] = HWY_DYNAMIC_DISPATCH(find_edges)(
          address_of<float>(map) + offset_of(map, y), map.shape[1], threshold, edges + y * words);
      starts[y + 1] = count;
      if (is_bad) has_bad_value = true;
    }
  });
  starts[0] = 0;
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  const auto runs = scratch.take_span<Run>(starts.back());
  const int64_t bytes = std::ssize(runs) * kBytesPerRun;
  parallel_for_ranges(context, height, task_rows, bytes, [&](int64_t top, int64_t rows) {
    for (int64_t y = top; y < top + rows; ++y) {
      int64_t word = -1;
      uint64_t bits = 0;
      const auto next_edge = [&] {
        while (bits == 0) bits = edges[y * words + ++word];
        return static_cast<int32_t>(64 * word +
                                    std::countr_zero(std::exchange(bits, bits & (bits - 1))));
      };
      for (int32_t i = starts[y]; i < starts[y + 1]; ++i)
        runs[i] = {static_cast<int32_t>(y), next_edge(), next_edge(), i};
    }
  });
  return {runs, starts, has_bad_value};
}

/// Links each run to an earlier one of its region, if there is one. Runs touch by a corner too.
void join(const Runs& found) {
  const std::span<Run> runs = found.all;
  const auto first_of = [&](int32_t i) {
    while (runs[i].link != i) i = runs[i].link = runs[runs[i].link].link;
    return i;
  };
  for (size_t y = 1; y + 1 < found.row_starts.size(); ++y) {
    int32_t above = found.row_starts[y - 1];
    int32_t own = found.row_starts[y];
    while (above < found.row_starts[y] && own < found.row_starts[y + 1]) {
      if (runs[above].begin <= runs[own].end && runs[own].begin <= runs[above].end) {
        const int32_t one = first_of(above);
        const int32_t other = first_of(own);
        runs[std::max(one, other)].link = std::min(one, other);
      }
      const int32_t ends_first = runs[above].end < runs[own].end ? 1 : 0;
      above += ends_first;
      own += 1 - ends_first;
    }
  }
}

/// Turns the links into a chain through each region. Returns the first run of each region that has
/// at least `min_rows` rows.
std::span<int32_t> chain(std::span<Run> runs, int64_t min_rows, Scratch& scratch) {
  auto* const lasts = scratch.take<int32_t>(std::ssize(runs));
  auto* const firsts = scratch.take<int32_t>(std::ssize(runs));
  for (int32_t i = 0; i < std::ssize(runs); ++i) {
    firsts[i] = lasts[i] = i;
    const int32_t first = firsts[i] = firsts[runs[i].link];
    runs[std::exchange(lasts[first], i)].link = i;
    runs[i].link = 0;
  }
  size_t count = 0;
  for (int32_t i = 0; i < std::ssize(runs); ++i) {
    if (firsts[i] == i && runs[lasts[i]].y - runs[i].y + 1 >= min_rows) firsts[count++] = i;
  }
  return {firsts, count};
}

/// `points` has space for twice the corners of the region's rows, and one more.
std::optional<FindLines::Line> measure(const FindLines& call, const ConstView& map,
                                       std::span<const Run> runs, int32_t first, Point* points) {
  // Corners 2i and 2i + 1 are the ends of the line between the region's rows i - 1 and i.
  Region region;
  int32_t left = runs[first].begin;
  int32_t right = 0;
  points[0] = {HUGE_VAL, static_cast<double>(runs[first].y)};
  points[1] = {0, points[0].y};
  int32_t next = first;
  do {
    const Run& start = runs[next];
    int32_t end = 0;
    do {
      const Run& run = runs[next];
      region.pixels += run.end - run.begin;
      const float* const values = address_of<float>(map) + offset_of(map, run.y, run.begin);
      region.units += run.end - run.begin == 1
                          ? units_of(*values)
                          : HWY_DYNAMIC_DISPATCH(sum_of_units)(values, run.end - run.begin);
      end = run.end;
      next = run.link;
    } while (next != 0 && runs[next].y == start.y);
    left = std::min(left, start.begin);
    right = std::max(right, end);
    Point* const corners = points + 2 * region.height++;
    corners[2] = {static_cast<double>(start.begin), start.y + 1.0};
    corners[3] = {static_cast<double>(end), start.y + 1.0};
    corners[0].x = std::min(corners[0].x, corners[2].x);
    corners[1].x = std::max(corners[1].x, corners[3].x);
  } while (next != 0);
  region.width = right - left;
  const size_t count = 2 * (region.height + 1);
  return line_of(call, region, {points, count}, points + count);
}

}  // namespace

template <>
FindLines::Result kernel(const Context& context, const FindLines& call) {
  if (call.probability.size() == 0) return {};
  Scratch scratch(context);
  const ConstView map = float_rows(context, call.probability, scratch);
  const Runs runs = find_runs(context, map, call.threshold, scratch);
  join(runs);
  const std::span<int32_t> regions = chain(runs.all, call.min_size, scratch);

  const int64_t count = std::ssize(regions);
  const int64_t tasks = ceil_div(count, kTaskRegions);
  const int workers = workers_for(context, tasks, std::ssize(runs.all) * kBytesPerRun);
  const int64_t pitch = 4 * (std::min(map.shape[0], std::ssize(runs.all)) + 2);
  auto* const points = scratch.take<Point>(workers * pitch);
  const auto lines = scratch.take_span<std::optional<FindLines::Line>>(count);
  parallel_for(context, workers, tasks, [&](int64_t task, int worker) {
    for (int64_t i = task * kTaskRegions; i < std::min((task + 1) * kTaskRegions, count); ++i)
      lines[i] = measure(call, map, runs.all, regions[i], points + worker * pitch);
  });

  FindLines::Result result{{}, runs.has_bad_value};
  for (const auto& line : lines) {
    if (line) result.lines.push_back(*line);
  }
  return result;
}

}  // namespace foveal::cpu
#endif
