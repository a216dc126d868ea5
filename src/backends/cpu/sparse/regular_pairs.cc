// With q + padding = stride * cell + phase, and likewise tap * dilation = stride * step + phase, a
// site feeds output cell - step through just the taps of its own phase. So sites are grouped by
// phase, and each tap reads one group from end to end. A transposed window has one phase, since
// every site meets every tap: its cell is q, and a tap shifts stride * q.

#include <bit>

#include "backends/cpu/sparse/rulebook.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

constexpr int64_t kTaskSites = 4096;  // A rough estimate: overhead against load balance.

using Cell = std::array<uint32_t, 3>;

/// Division that is a shift for the usual strides.
class Divider {
 public:
  explicit Divider(int64_t divisor)
      : divisor_(static_cast<uint32_t>(divisor)),
        shift_(std::has_single_bit(divisor_) ? std::countr_zero(divisor_) : -1) {}

  uint32_t operator()(uint32_t value) const {
    return shift_ >= 0 ? value >> shift_ : value / divisor_;
  }

 private:
  uint32_t divisor_;
  int shift_;
};

/// A key that may be far outside the grid. It wraps around, so a sum that is inside is exact.
uint64_t wrapping_key(const Site& site, const Site& grid) {
  auto key = static_cast<uint64_t>(site[0]);
  for (int axis = 1; axis < 4; ++axis) {
    key = key * static_cast<uint64_t>(grid[axis]) + static_cast<uint64_t>(site[axis]);
  }
  return key;
}

/// The sites by phase, and in sorted order within one.
struct PhaseGroups {
  Site phase_grid;
  std::span<int64_t> phases;
  int32_t* ranks;
  std::array<uint32_t*, 3> cells;
  uint64_t* cell_keys;  ///< In the output's grid, of which a cell may lie outside.
};

template <class Index>
PhaseGroups group_by_phase(const Context& context, const BuildRulebook& call,
                           const ConstView& coords, const SortedSites& sites, Scratch& scratch) {
  const int64_t count = std::ssize(sites.keys);
  const std::array<backend::WindowAxis, 3> window =
      call.transposed ? decltype(call.window){} : call.window;
  const Site output_grid = call.output_grid;
  Site phase_grid{1};
  Site scale{1, 1, 1, 1};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t padded = call.input.grid[axis + 1] + 2 * window[axis].padding;
    phase_grid[axis + 1] = std::clamp<int64_t>(padded, 1, window[axis].stride);
    if (call.transposed) scale[axis + 1] = call.window[axis].stride;
  }
  const PhaseGroups groups{
      phase_grid,
      scratch.take_span<int64_t>(count),
      scratch.take<int32_t>(count),
      {scratch.take<uint32_t>(count), scratch.take<uint32_t>(count), scratch.take<uint32_t>(count)},
      scratch.take<uint64_t>(count)};

  const std::array divide{Divider(window[0].stride), Divider(window[1].stride),
                          Divider(window[2].stride)};
  const int64_t columns = coords.shape[1];
  const Index* const all_rows = address_of<Index>(coords);
  const int32_t* const rows = sites.rows;
  const auto split = [=](int64_t rank, Site& cell, Site& phase) {
    const Index* row = all_rows + rows[rank] * columns;
    const Site site{row[0], columns == 4 ? row[1] : 0, row[columns - 2], row[columns - 1]};
    cell[0] = site[0];
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t padded = site[axis + 1] + window[axis].padding;
      cell[axis + 1] = divide[axis](static_cast<uint32_t>(padded));
      phase[axis + 1] = padded - cell[axis + 1] * window[axis].stride;
    }
  };
  const auto for_each_site = [&](const auto& visit) {
    parallel_for_ranges(context, count, kTaskSites, 64 * count, [&](int64_t first, int64_t size) {
      const auto own_visit = visit;  // A copy, which the compiler need not read after each store.
      for (int64_t i = first; i < first + size; ++i) own_visit(i);
    });
  };
  for_each_site([=](int64_t rank) {
    Site cell{};
    Site phase{};
    split(rank, cell, phase);
    groups.phases[rank] = key_of(phase, phase_grid);
    groups.ranks[rank] = static_cast<int32_t>(rank);
  });
  sort_keys(context, groups.phases, groups.ranks, cells_in(phase_grid));
  for_each_site([=](int64_t i) {
    Site cell{};
    Site phase{};
    split(groups.ranks[i], cell, phase);
    for (int axis = 0; axis < 3; ++axis) {
      groups.cells[axis][i] = cell[axis + 1];
      cell[axis + 1] *= scale[axis + 1];
    }
    groups.cell_keys[i] = wrapping_key(cell, output_grid);
  });
  return groups;
}

/// One tap's view of its group.
class TapReader {
 public:
  [[gnu::noinline]] TapReader(const BuildRulebook& call, const PhaseGroups& groups, int64_t tap)
      : groups_(groups) {
    const auto position = host::position_of_tap(call.window, tap);
    Site phase{};
    Site shift{};
    for (int axis = 0; axis < 3; ++axis) {
      const backend::WindowAxis& window = call.window[axis];
      const int64_t offset = position[axis] * window.dilation;
      const int64_t extent = call.output_grid[axis + 1];
      if (call.transposed) {
        shift[axis + 1] = window.padding - offset;
        const auto first_cell_feeding = [&](int64_t output) {
          const int64_t cell =
              ceil_div(std::max<int64_t>(output + shift[axis + 1], 0), window.stride);
          return static_cast<uint32_t>(cell);
        };
        first_[axis] = first_cell_feeding(0);
        extent_[axis] = first_cell_feeding(extent) - first_[axis];
      } else {
        shift[axis + 1] = offset / window.stride;
        phase[axis + 1] = offset % window.stride;
        first_[axis] = static_cast<uint32_t>(shift[axis + 1]);
        extent_[axis] = static_cast<uint32_t>(extent);
      }
    }
    const auto [first, last] = std::equal_range(groups.phases.begin(), groups.phases.end(),
                                                key_of(phase, groups.phase_grid));
    begin_ = first - groups.phases.begin();
    end_ = last - groups.phases.begin();
    shift_ = wrapping_key(shift, call.output_grid);
  }

  [[gnu::noinline]] int64_t count() const {
    uint32_t total = 0;
    for (int64_t i = begin_; i < end_; ++i) total += feeds_an_output(i);
    return total;
  }

  [[gnu::noinline]] void write(int64_t count, int32_t* __restrict ranks,
                               int64_t* __restrict output_keys) const {
    if (count == end_ - begin_) {
      std::copy_n(groups_.ranks + begin_, count, ranks);
      for (int64_t i = 0; i < count; ++i) output_keys[i] = output_key(begin_ + i);
      return;
    }
    for (int64_t i = begin_; i < end_; ++i) {
      if (!feeds_an_output(i)) continue;
      *ranks++ = groups_.ranks[i];
      *output_keys++ = output_key(i);
    }
  }

 private:
  int64_t output_key(int64_t i) const {
    return static_cast<int64_t>(groups_.cell_keys[i] - shift_);
  }

  /// A cell before the first wraps around, to beyond any extent.
  bool feeds_an_output(int64_t i) const {
    bool inside = true;
    for (int axis = 0; axis < 3; ++axis) {
      inside &= groups_.cells[axis][i] - first_[axis] < extent_[axis];
    }
    return inside;
  }

  PhaseGroups groups_;
  Cell first_{};  ///< Of the cells that feed an output.
  Cell extent_{};
  int64_t begin_;
  int64_t end_;
  uint64_t shift_;
};

}  // namespace

std::pair<PairList, Tensor> regular_pairs(const Context& context, const BuildRulebook& call,
                                          const ConstView& coords, const SortedSites& sites) {
  Scratch scratch(context);
  const PhaseGroups groups = visit_index(coords.dtype, [&](auto tag) {
    return group_by_phase<decltype(tag)>(context, call, coords, sites, scratch);
  });

  const int64_t taps = call.taps();
  Tensor tap_offsets(context, {taps + 1}, DType::Int64);
  const auto offsets = tap_offsets.elements<int64_t>();
  offsets[0] = 0;
  const int64_t visits = taps * std::ssize(sites.keys) / cells_in(groups.phase_grid);
  parallel_for(context, workers_for(context, taps, 8 * visits), taps,
               [&](int64_t tap, int) { offsets[tap + 1] = TapReader(call, groups, tap).count(); });

  PairList list = allocate_pairs(context, tap_offsets);
  const std::span<int64_t> output_keys = scratch.take_span<int64_t>(offsets.back());
  int32_t* const sources = list.sources.elements<int32_t>().data();
  parallel_for(context, workers_for(context, taps, 24 * visits), taps, [&](int64_t tap, int) {
    if (offsets[tap] == offsets[tap + 1]) return;
    TapReader(call, groups, tap)
        .write(offsets[tap + 1] - offsets[tap], sources + offsets[tap],
               output_keys.data() + offsets[tap]);
  });
  const auto outputs = rank_keys(context, output_keys, cells_in(call.output_grid),
                                 list.targets.elements<int32_t>().data());
  return {list, coords_of(context, outputs, call.output_grid, coords.shape[1], coords.dtype)};
}

}  // namespace foveal::cpu
