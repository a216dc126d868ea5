// Reduces rows along links. A counting sort turns the links into a list for each target, unless
// they come in that order. Each row of the result then has one owner, which folds its list in the
// links' order. The backward does the same along the reversed links. Rows of a few channels are
// not worth the sort: see accumulator.h.
//
// Rows are read where they lie if their channels are adjacent, and are otherwise staged. A result
// whose channels are not adjacent, as in [B, C, N], is transposed tile by tile from the cache.

#include <numeric>
#include <variant>

#include "backends/cpu/cache.h"
#include "backends/cpu/convert.h"
#include "backends/cpu/points/accumulator.h"
#include "backends/cpu/points/folds.h"
#include "backends/cpu/points/plane_copies.h"
#include "backends/cpu/sparse/rows.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "foveal/backend/point_features.h"

namespace foveal::cpu {
namespace {

using backend::Links;
using points::Reduce;

/// Elements that a task reads: a few microseconds of work.
constexpr int64_t kTaskReads = 1 << 15;
/// A rough estimate: a tile of results takes half of the L1 cache.
constexpr int64_t kTileElements = 4096;

/// For an array with elements.
int64_t rows_of(const ConstView& view) { return view.size() / view.shape.back(); }

/// The stride between the rows of the axes from `first` to the last but one, if it is constant.
std::optional<int64_t> row_stride(const ConstView& view, int first) {
  std::optional<int64_t> stride;
  int64_t rows = 1;
  for (int axis = view.rank() - 2; axis >= first; rows *= view.shape[axis--]) {
    if (view.shape[axis] == 1) continue;
    if (stride && view.strides[axis] != *stride * rows) return std::nullopt;
    if (!stride) stride = view.strides[axis];
  }
  return stride.value_or(view.shape.back());
}

bool has_adjacent_channels(const ConstView& view) {
  return view.shape.back() == 1 || view.strides.back() == 1;
}

/// Whether the vector loops can address its rows.
bool is_table(const ConstView& view) {
  return view.dtype == compute_type(view.dtype) && is_aligned(view) &&
         has_adjacent_channels(view) && row_stride(view, 0);
}

/// The elements of a view in row-major order, as `dtype`.
const void* dense_as(const Context& context, const ConstView& view, DType dtype, Scratch& scratch) {
  const ConstView dense = dense_input(context, view, scratch);
  if (dense.dtype == dtype || dense.size() == 0) return address_of(dense);
  auto* const copy = address_of(scratch.take_array(view.shape, dtype));
  parallel_for_ranges(context, view.size(), kTaskReads, 8 * view.size(),
                      [&](int64_t first, int64_t count) {
                        convert_run(address_of(dense) + first * size_of(dense.dtype), dense.dtype,
                                    copy + first * size_of(dtype), dtype, count);
                      });
  return copy;
}

RowTable table_of(const Context& context, const ConstView& view, Scratch& scratch) {
  const DType dtype = compute_type(view.dtype);
  const int64_t channels = view.shape.back();
  const int64_t rows = view.size() > 0 ? rows_of(view) : 0;
  if (rows > 0 && is_table(view)) {
    return {dtype, address_of(view), row_stride(view, 0).value_or(0), channels, rows};
  }
  return {dtype, dense_as(context, view, dtype, scratch), channels, channels, rows};
}

/// The table, or a copy if that saves a cache line on each of many reads of a row. NumPy's arrays
/// start inside a line. Threads would lose more by fetching the copy from each other's caches.
RowTable aligned_if_reread(const Context& context, RowTable table, int64_t reads,
                           Scratch& scratch) {
  constexpr int64_t kMinReads = 10;  // Of each row, to repay the copy. A rough estimate.
  const int64_t row_bytes = table.channels * size_of(table.dtype);
  if (reinterpret_cast<uintptr_t>(table.first) % kCacheLine == 0 || row_bytes % kCacheLine != 0 ||
      table.stride != table.channels || reads < kMinReads * table.rows ||
      workers_for(context, reads, saturating_product(reads, row_bytes)) > 1)
    return table;
  const int64_t bytes = table.rows * row_bytes;
  table.first = std::memcpy(scratch.take<std::byte>(bytes), table.first, bytes);
  return table;
}

/// table_of(), but where few rows of an array to stage are listed, it stages those and renumbers
/// them.
RowTable listed_table_of(const Context& context, const ConstView& view, RowLists& lists,
                         Scratch& scratch) {
  constexpr int64_t kScalarCost = 8;  // A rough estimate: of a strided copy over a vectorised one.
  const int64_t channels = view.shape.back();
  if (view.size() == 0) return table_of(context, view, scratch);
  if (is_table(view) || kScalarCost * lists.count >= rows_of(view)) {
    return aligned_if_reread(context, table_of(context, view, scratch), lists.count, scratch);
  }
  const View listed = scratch.take_array({lists.count, channels}, view.dtype);
  auto* const numbers = scratch.take<int32_t>(lists.count);
  visit_bits(view.dtype, [&]<class T>(T) {
    for (int32_t entry = 0; entry < lists.count; ++entry) {
      const int64_t row = lists.rows[entry];
      numbers[entry] = row < 0 ? -1 : entry;
      const int64_t first = offset_of_position(view, std::max<int64_t>(row, 0) * channels);
      for (int64_t c = 0; c < channels; ++c)
        store(listed, entry * channels + c, load<T>(view, first + c * view.strides.back()));
    }
  });
  lists.rows = numbers;
  return table_of(context, listed, scratch);
}

/// Counts the links to each target at index target + 2, so that those to -1 need no branch.
std::span<int32_t> count_links(const Links& links, int64_t targets, Scratch& scratch) {
  const std::span<int32_t> counts = scratch.take_span<int32_t>(targets + 3);
  std::ranges::fill(counts, 0);
  for (const int32_t target : std::span(address_of<int32_t>(links.targets.value()), links.count))
    ++counts[target + 2];
  return counts;
}

/// Puts each link's `source_of(link)` and weight, if any, at the `next` free entry of its target.
template <class Weight, class SourceOf>
void distribute(std::span<const int32_t> targets, int32_t* next, SourceOf source_of, int32_t* rows,
                const Weight* weights, Weight* sorted_weights) {
  for (uint32_t link = 0; link < targets.size(); ++link) {
    const int32_t entry = next[targets[link]]++;
    rows[entry] = static_cast<int32_t>(source_of(link));
    if (weights != nullptr) sorted_weights[entry] = weights[link];
  }
}

/// `weights` are of `dtype`, or null.
RowLists lists_of(const Links& links, const void* weights, DType dtype, int64_t targets,
                  Scratch& scratch) {
  const int32_t* const sources = links.sources ? address_of<int32_t>(*links.sources) : nullptr;
  if (!links.targets) return {sources, links.count, nullptr, links.width, weights};

  // At t + 1, this starts where the list of t does, and ends where that of t + 1 starts.
  const std::span<int32_t> starts = count_links(links, targets, scratch);
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  auto* const rows = scratch.take<int32_t>(links.count);
  void* const sorted_weights =
      weights != nullptr ? address_of(scratch.take_array({links.count}, dtype)) : nullptr;
  const auto run = [&]<class Real>(Real, auto source_of) {
    distribute(std::span(address_of<int32_t>(*links.targets), links.count), starts.data() + 1,
               source_of, rows, static_cast<const Real*>(weights),
               static_cast<Real*>(sorted_weights));
  };
  const auto run_by = [&](auto source_of) {
    dtype == DType::Float64 ? run(double{}, source_of) : run(float{}, source_of);
  };
  if (sources != nullptr) {
    run_by([sources](uint32_t link) { return sources[link]; });
  } else if (links.width == 1) {
    run_by(std::identity());
  } else {
    run_by([width = static_cast<uint32_t>(links.width)](uint32_t link) { return link / width; });
  }
  return {rows, links.count, starts.data(), 0, sorted_weights};
}

/// Folds lists into an array with elements. It takes all its scratch when it is constructed.
class FoldWriter {
 public:
  FoldWriter(const Context& context, const Folding& job, const View& out, Scratch& scratch)
      : context_(context), job_(job), out_(out), rows_(rows_of(out)), item_rows_(rows_) {
    const int64_t channels = job.table.channels;
    const int64_t bytes = out.size() * size_of(out.dtype);
    const bool is_real = out.dtype == job.table.dtype;
    is_transposed_ = is_real && is_aligned(out) && !has_adjacent_channels(out) &&
                     (row_stride(out, 0) == 1 || row_stride(out, 1) == 1);
    if (is_transposed_) {
      if (row_stride(out, 0) != 1) item_rows_ /= out.shape[0];
    } else if (!is_table(out)) {
      out_ = staged_.emplace(out, scratch).view();
    }
    streams_ =
        should_stream(bytes) && (is_transposed_ || out_.is_dense()) && job.fold != Fold::ArgMax;

    const bool is_by_plane =
        is_transposed_ && channels <= kMaxPlanes && job.fold != Fold::SumOfWins;
    const bool has_tiles = !is_by_plane && (is_transposed_ || streams_ || !is_real);
    stride_ = row_stride(out_, 0).value_or(0);
    copies_planes_ = !has_tiles && (is_transposed_ || (channels == 1 && stride_ == 1)) &&
                     job.fold == Fold::Copy && can_copy_to_planes(job.table);
    task_rows_ = ceil_div(kTaskReads, channels * std::max<int64_t>(job.lists.count / rows_, 1));
    if (has_tiles) task_rows_ = std::min(task_rows_, ceil_div(kTileElements, channels));
    if (is_transposed_ && has_tiles) task_rows_ = kMaxTransposedRows;
    task_rows_ = std::min(task_rows_, item_rows_);
    item_tasks_ = ceil_div(item_rows_, task_rows_);
    const int64_t row_cost = kCacheLine / 2 + channels * size_of(out.dtype);
    const int64_t cost = saturating_product(rows_ + job.lists.count, row_cost);
    workers_ = workers_for(context, tasks(), copies_planes_ ? bytes : cost);
    if (has_tiles) {
      tile_bytes_ = round_up(task_rows_ * channels * size_of(job.table.dtype), kCacheLine);
      tiles_ = scratch.take<std::byte>(saturating_product(workers_, tile_bytes_));
    }
  }

  void run() const {
    parallel_for(context_, workers_, tasks(), [&](int64_t task, int worker) {
      run_task(task / item_tasks_, task % item_tasks_ * task_rows_, worker);
    });
    if (staged_) staged_->commit(context_);
  }

 private:
  /// A rough estimate: up to this many channels, folding each into its plane beats a transpose.
  static constexpr int64_t kMaxPlanes = 4;

  int64_t tasks() const { return rows_ / item_rows_ * item_tasks_; }

  void run_task(int64_t item, int64_t row, int worker) const {
    const int64_t count = std::min(task_rows_, item_rows_ - row);
    const int64_t channels = job_.table.channels;
    const auto address = [&](int64_t offset) {
      return address_of(out_) + offset * size_of(out_.dtype);
    };
    if (tiles_ == nullptr) {
      if (copies_planes_) {
        return copy_to_planes(job_.table, job_.lists.rows + item * item_rows_ + row, count,
                              address(item * out_.strides[0] + row), out_.strides.back());
      }
      if (!is_transposed_) return fold_rows(job_, row, count, address(row * stride_), stride_);
      for (int64_t c = 0; c < channels; ++c) {
        fold_rows({job_.fold, job_.table.columns(c, 1), job_.lists}, item * item_rows_ + row, count,
                  address(item * out_.strides[0] + c * out_.strides.back() + row), 1);
      }
      return;
    }
    std::byte* const tile = tiles_ + worker * tile_bytes_;
    fold_rows(job_, item * item_rows_ + row, count, tile, channels);
    if (!is_transposed_) return write_rows(tile, channels, row, count, out_, streams_);
    store_transposed({job_.table.dtype, tile, channels, channels, count}, count,
                     address(item * out_.strides[0] + row), out_.strides.back(), streams_);
  }

  const Context& context_;
  Folding job_;
  View out_;
  std::optional<DenseOutput> staged_;
  int64_t rows_;
  int64_t item_rows_;  // All rows, unless each item of the first axis is transposed on its own.
  bool is_transposed_ = false;
  bool copies_planes_ = false;
  bool streams_ = false;
  int64_t stride_ = 0;
  int64_t task_rows_ = 0;
  int64_t item_tasks_ = 0;
  int workers_ = 1;
  int64_t tile_bytes_ = 0;
  std::byte* tiles_ = nullptr;
};

/// The links' own weights, or null.
const void* weights_of(const Context& context, const Links& links, DType dtype, Scratch& scratch) {
  return links.weights ? dense_as(context, *links.weights, dtype, scratch) : nullptr;
}

/// For each link, one over the number of links to its target.
template <class Real>
const void* mean_weights(const Links& links, int64_t targets, Scratch& scratch) {
  const std::span<const int32_t> counts = count_links(links, targets, scratch);
  const auto* const keys = address_of<int32_t>(links.targets.value());
  Real* const weights = scratch.take<Real>(links.count);
  for (int64_t i = 0; i < links.count; ++i) weights[i] = 1 / static_cast<Real>(counts[keys[i] + 2]);
  return weights;
}

using Writer = std::variant<FoldWriter, Accumulator>;

void write(const Writer& writer) {
  std::visit([](const auto& each) { each.run(); }, writer);
}

/// For an `out` with elements.
Writer plan_reduction(const Context& context, const ConstView& values, const Links& links,
                      const void* weights, Reduce reduce, const View& out, Scratch& scratch) {
  const int64_t targets = rows_of(out);
  if (Accumulator::suits(links, targets, out.shape.back())) {
    const RowTable table = table_of(context, values, scratch);
    return Accumulator(context, {table, links, weights, reduce, targets}, out, scratch);
  }
  RowLists lists = lists_of(links, weights, compute_type(values.dtype), targets, scratch);
  const RowTable table = listed_table_of(context, values, lists, scratch);
  Fold fold = lists.width == 1 && weights == nullptr ? Fold::Copy : Fold::Sum;
  if (reduce != Reduce::Sum) fold = reduce == Reduce::Max ? Fold::Max : Fold::Mean;
  return FoldWriter(context, {fold, table, lists}, out, scratch);
}

/// For values with elements.
Writer plan_gradient(const Context& context, const backend::ReduceRowsBackward& call,
                     Scratch& scratch) {
  const DType dtype = compute_type(call.grad.dtype);
  const int64_t targets = rows_of(call.grad);
  const Links back = call.links.reversed();
  if (call.reduce == Reduce::Max && targets > 0) {
    const View winners = scratch.take_array({targets, call.grad.shape.back()}, dtype);
    const Folding arg_max{Fold::ArgMax, table_of(context, call.values, scratch),
                          lists_of(call.links, nullptr, dtype, targets, scratch)};
    FoldWriter(context, arg_max, winners, scratch).run();
    const Folding wins{Fold::SumOfWins, table_of(context, call.grad, scratch),
                       lists_of(back, nullptr, dtype, rows_of(call.values), scratch),
                       table_of(context, winners, scratch)};
    return FoldWriter(context, wins, call.values_grad, scratch);
  }
  const auto shares = dtype == DType::Float64 ? mean_weights<double> : mean_weights<float>;
  const void* const weights = call.reduce == Reduce::Mean
                                  ? shares(call.links, targets, scratch)
                                  : weights_of(context, call.links, dtype, scratch);
  return plan_reduction(context, call.grad, back, weights, Reduce::Sum, call.values_grad, scratch);
}

/// Takes all its scratch before it writes.
void write_weights_gradient(const Context& context, const backend::ReduceRowsBackward& call,
                            const View& weights_grad) {
  constexpr int64_t kTaskLinks = 256;
  Scratch scratch(context);
  const DenseOutput out(weights_grad, scratch);
  RowLists lists = lists_of(call.links, nullptr, call.grad.dtype, 0, scratch);
  const RowTable values = listed_table_of(context, call.values, lists, scratch);
  const RowTable grad = table_of(context, call.grad, scratch);
  const int64_t cost = saturating_product(lists.count, kCacheLine + 4 * values.channels);
  parallel_for_ranges(context, lists.count, kTaskLinks, cost, [&](int64_t first, int64_t count) {
    std::array<double, kTaskLinks> dots;
    dot_rows(values, lists, grad, first, count, dots.data());
    convert_run(dots.data(), values.dtype,
                address_of(out.view()) + first * size_of(weights_grad.dtype), weights_grad.dtype,
                count);
  });
  out.commit(context);
}

}  // namespace

template <>
void kernel(const Context& context, const backend::ReduceRows& call) {
  if (call.out.size() == 0) return;
  Scratch scratch(context);
  const void* const weights =
      weights_of(context, call.links, compute_type(call.values.dtype), scratch);
  write(plan_reduction(context, call.values, call.links, weights, call.reduce, call.out, scratch));
}

template <>
void kernel(const Context& context, const backend::ReduceRowsBackward& call) {
  Scratch scratch(context);
  std::optional<Writer> values_grad;
  if (call.values.size() > 0) values_grad.emplace(plan_gradient(context, call, scratch));
  if (call.weights_grad) write_weights_gradient(context, call, *call.weights_grad);
  if (values_grad) write(*values_grad);
}

}  // namespace foveal::cpu
