// The gradient of a tap's weights is the sum over its pairs of the outer product of an input and
// an output's gradient. Pairs are taken in chunks whose rows stay in the L1 cache, and a block of
// the matrix stays in registers during a chunk. Either factor can be the one that is loaded as
// vectors, so the sums come out in the layout that the caller wants.

#include "backends/cpu/sparse/conv.h"
#include "core/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/conv_weights.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_blocks-inl.h"
#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// Rows that lie anywhere, with the interface of EvenRows.
template <class Real>
struct GatheredRows {
  const Real* const* rows;
  int64_t column = 0;

  HWY_INLINE const Real* operator[](int64_t row) const { return opaque(rows[row] + column); }
  GatheredRows submatrix(int64_t row, int64_t first) const { return {rows + row, column + first}; }
};

/// Row r of the sums gets left[i][r] * right[i] for each pair i.
template <class Real, class Factors>
struct Chunk {
  Factors left;
  Factors right;
  int64_t pairs;
  Rows<Real> sums;
  bool is_first;  ///< The sums hold nothing yet.
};

/// Adds to kRows rows of the sums, in their columns from `first` to `end`, kVectors at a time.
template <int kRows, int kVectors, class Real, class Factors>
HWY_NOINLINE void add_band(const Chunk<Real, Factors>& chunk, int64_t top, int64_t first,
                           int64_t end) {
  using D = Tag<Real>;
  const D d;
  const int64_t pairs = chunk.pairs;
  for (int64_t column = first; column < end; column += kVectors * kLanes<D>) {
    const Rows<Real> block = chunk.sums.from(column, top);
    hn::Vec<D> sums[kRows][kVectors];
    FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
      FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = Zero(d);
        if (v * kLanes<D> * sizeof(Real) % kCacheLine == 0) hwy::Prefetch(block[r] + v * kLanes<D>);
      }
    }
    const Factors lefts = chunk.left.submatrix(0, top);
    const Factors rights = chunk.right.submatrix(0, column);
    int64_t i = 0;
    do {
      const Real* const left = lefts[i];
      const Real* const right = rights[i];
      hn::Vec<D> vectors[kVectors];
      FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        vectors[v] = LoadU(d, right + v * kLanes<D>);
      }
      FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
        const auto factor = Set(d, left[r]);
        FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = MulAdd(factor, vectors[v], sums[r][v]);
        }
      }
    } while (++i < pairs);
    const auto write = [&](auto adds) HWY_ATTR {
      FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
        Real* const row = block[r];
        FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
          Real* const to = row + v * kLanes<D>;
          StoreU(adds ? Add(LoadU(d, to), sums[r][v]) : sums[r][v], d, to);
        }
      }
    };
    chunk.is_first ? write(std::false_type()) : write(std::true_type());
  }
}

/// Covers `depth` rows with bands of nearly equal height, since a low one would wait for its own
/// sums. kHeights are consecutive, and include those that this takes.
template <int kVectors, int... kHeights, class Real, class Factors>
void add_bands(const Chunk<Real, Factors>& chunk, int64_t depth, int64_t first, int64_t end) {
  static constexpr std::array kBands{&add_band<kHeights, kVectors, Real, Factors>...};
  const int64_t bands = ceil_div(depth, std::max({kHeights...}));
  const int64_t low = depth / bands;
  for (int64_t band = 0, top = 0; band < bands; ++band) {
    const int64_t height = low + (band < depth % bands ? 1 : 0);
    kBands[height - std::min({kHeights...})](chunk, top, first, end);
    top += height;
  }
}

template <class Real, class Factors>
void add_chunk(const Chunk<Real, Factors>& chunk, int64_t depth, int64_t width) {
  const auto add = [&](int64_t first, int64_t end, auto vectors) HWY_ATTR {
    constexpr int kVectors = decltype(vectors)::value;
    if constexpr (std::is_same_v<Factors, EvenRows<Real>>) {
      add_bands<kVectors, 5, 6>(chunk, depth, first, end);  // Only long rows are copied.
    } else if constexpr (kVectors == 1) {
      add_bands<1, 1, 2, 3, 4, 5, 6, 7, 8>(chunk, depth, first, end);
    } else {
      add_bands<kVectors, 1, 2, 3, 4, 5, 6>(chunk, depth, first, end);
    }
  };
  // Every band reads these columns of `right` again. The L2 cache is fast enough for blocks of two
  // vectors, and whole rows of the sums are quicker to fetch. Blocks of four need the L1 cache.
  const int64_t step = kHas32Registers ? 4 * kCacheLine / int64_t{sizeof(Real)} : width;
  for (int64_t first = 0; first < width; first += step) {
    for_column_ranges<Real>(first, std::min(first + step, width), add);
  }
}

template <class Real>
HWY_NOINLINE EvenRows<Real> copy_of(const ConstView& matrix, const int32_t* indices, int64_t count,
                                    Real* buffer) {
  constexpr int64_t kAhead = 8;  // The prefetch distance in rows. A rough estimate.
  const Real* const first = address_of<Real>(matrix);
  const int64_t length = matrix.strides[0];
  const int64_t pitch = copy_stride(matrix.dtype, length);
  for (int64_t i = 0; i < count; ++i) {
    if (i + kAhead < count) prefetch_rows<1>(first, length, length, indices + i + kAhead);
    copy_run(first + indices[i] * length, buffer + i * pitch, length);
  }
  return {buffer, pitch};
}

template <class Real>
HWY_NOINLINE GatheredRows<Real> addresses_of(const ConstView& matrix, const int32_t* indices,
                                             int64_t count, const Real** rows) {
  const Real* const first = address_of<Real>(matrix);
  // A product of 32-bit numbers, which the compiler vectorises.
  const uint64_t stride = static_cast<uint32_t>(matrix.strides[0]);
  for (int64_t i = 0; i < count; ++i) rows[i] = first + static_cast<uint32_t>(indices[i]) * stride;
  for (int64_t i = 0; i < count; i += kCacheLine / sizeof(int32_t)) {
    prefetch_ahead(indices + i, kMaxChunkPairs * sizeof(int32_t));
  }
  return {rows};
}

template <class Real>
void add_outer_products_as(const ConstView& left, const ConstView& right, const PairRun& run,
                           int64_t step, Rows<Real> sums, bool is_first, Real* buffer) {
  const int64_t depth = left.shape[1];
  const int64_t width = right.strides[0];
  for (int64_t done = 0; done < run.size; done += step, is_first = false) {
    const int64_t pairs = std::min(step, run.size - done);
    const auto add = [&]<class Factors>(Factors lefts, Factors rights) HWY_ATTR {
      add_chunk(Chunk<Real, Factors>{lefts, rights, pairs, sums, is_first}, depth, width);
    };
    if (buffer != nullptr) {
      add(copy_of(left, run.sources + done, pairs, buffer),
          copy_of(right, run.targets + done, pairs,
                  buffer + pairs * copy_stride(left.dtype, depth)));
    } else {
      const Real* rows[2][kMaxChunkPairs];
      add(addresses_of(left, run.sources + done, pairs, rows[0]),
          addresses_of(right, run.targets + done, pairs, rows[1]));
    }
  }
}

template <class Real, class Sum>
void add_rows_as(const Real* rows, int64_t count, int64_t stride, int64_t width, Sum* sums) {
  using D = Tag<Real>;
  constexpr int64_t kRowsAtOnce = 16;  // Summed in a register. It affects the result's bits.
  const D d;
  for (int64_t first = 0; first < count; first += kRowsAtOnce) {
    const int64_t end = std::min(first + kRowsAtOnce, count);
    for (int64_t c = 0; c < width; c += kLanes<D>) {
      auto sum = Zero(d);
      for (int64_t row = first; row < end; ++row) sum = Add(sum, LoadU(d, rows + row * stride + c));
      HWY_ALIGN Real lanes[kLanes<D>];
      Store(sum, d, lanes);
      for (int64_t i = 0; i < kLanes<D>; ++i) sums[c + i] += lanes[i];
    }
  }
}

}  // namespace

/// Adds each left[source] x right[target] of a run to `sums`, whose rows are `stride` apart, by
/// chunks of `step` pairs. If `is_first`, it overwrites them. `right` has whole vectors, and
/// `buffer` is for copies, or null.
void add_outer_products(const ConstView& left, const ConstView& right, const PairRun& run,
                        int64_t step, void* sums, int64_t stride, bool is_first, void* buffer) {
  const auto add = [&]<class Real>(Real* to) HWY_ATTR {
    if (run.size == 0 && is_first) zero_rows(to, stride, left.shape[1], right.strides[0], false);
    add_outer_products_as(left, right, run, step, Rows<Real>::at(to, stride), is_first,
                          static_cast<Real*>(buffer));
  };
  left.dtype == DType::Float64 ? add(static_cast<double*>(sums)) : add(static_cast<float*>(sums));
}

/// Adds `count` rows, `stride` elements apart, to the `width` sums.
void add_rows(DType dtype, const void* rows, int64_t count, int64_t stride, int64_t width,
              DType sum_type, void* sums) {
  if (dtype == DType::Float64)
    return add_rows_as(static_cast<const double*>(rows), count, stride, width,
                       static_cast<double*>(sums));
  const auto* const floats = static_cast<const float*>(rows);
  sum_type == DType::Float64 ? add_rows_as(floats, count, stride, width, static_cast<double*>(sums))
                             : add_rows_as(floats, count, stride, width, static_cast<float*>(sums));
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(add_outer_products);
HWY_EXPORT(add_rows);

namespace {

/// Limits on a tile's inputs and gradients together, which every tap reads again: rough estimates
/// of what stays in the L2 cache.
constexpr int64_t kTileBytes = 256 << 10;
constexpr int64_t kMaxTileRows = 1024;
/// More segments allow more threads, but each has sums of its own to add up. These three constants
/// set the order of the additions, and so the result's bits.
constexpr int64_t kMaxSegments = 64;

/// Pairs per chunk, if rows are read in place: as many as have so many elements, or the minimum. A
/// block costs about five pairs to start and to finish. These too affect the bits.
constexpr int64_t kChunkElements = 4096;
constexpr int64_t kMinChunkPairs = Nonzeros::kChunkPairs;

/// Where rows are long, a column of them falls in a few sets of the cache, and does not stay there.
bool are_worth_copying(DType dtype, int64_t depth, int64_t width) {
  constexpr int64_t kMaxInPlaceBytes = 768;  // Of both rows. Copies pay from 128 channels on.
  return std::min(depth, width) >= 32 && (depth + width) * size_of(dtype) > kMaxInPlaceBytes;
}

auto* address_at(const auto& view, auto... index) {
  return address_of(view) + offset_of(view, index...) * size_of(view.dtype);
}

/// Adds up the segments, which it overwrites, into `out`.
void add_segments(const Context& context, const View& segments, const DenseOutput& out) {
  constexpr int64_t kTaskElements = 2048;  // Their sums stay in the L1 cache.
  const int64_t width = segments.shape[2];
  const int64_t rows = address_of(segments) == address_of(out.view()) ? 0 : segments.shape[1];
  const int64_t cost = segments.shape[0] * rows * width * size_of(segments.dtype);
  const auto add = [&](int64_t first, int64_t count) {
    std::byte* const total = address_at(segments, 0, first);
    HWY_DYNAMIC_DISPATCH(add_rows)
    (segments.dtype, address_at(segments, 1, first), segments.shape[0] - 1, rows * width,
     count * width, segments.dtype, total);
    write_rows(total, width, first, count, out.view(), false);
  };
  parallel_for_ranges(context, rows, ceil_div(kTaskElements, width), cost, add);
  out.commit(context);
}

}  // namespace

ParameterGradients::ParameterGradients(const Context& context,
                                       const backend::SparseConvBackward& call,
                                       const ConstView& grad, Scratch& scratch)
    : context_(context), grad_(grad), bias_(call.out.bias) {
  const DType dtype = grad.dtype;
  const int64_t outputs = grad.shape[0];
  const int64_t width = padded_channels(dtype, grad.shape[1]);
  const int64_t depth = call.out.weight ? call.x.shape[1] : 0;
  const int64_t taps = call.forward.taps();
  // A tile adds to all the sums, so where those are large it is worth outgrowing the cache.
  const int64_t cached_rows = kTileBytes / ((depth + width) * size_of(dtype));
  tile_rows_ =
      std::max(std::clamp<int64_t>(cached_rows, 16, kMaxTileRows), 8 * std::min(depth, width));
  // The sums take at most a sixteenth of the features' memory, or else that of one weight.
  const int64_t tiles = ceil_div(outputs, tile_rows_);
  const int64_t affordable = outputs * (depth + width) / (16 * (taps * depth + 1) * width);
  const int64_t segments = std::clamp<int64_t>(std::min(tiles, affordable), 1, kMaxSegments);

  const bool copies = are_worth_copying(dtype, depth, grad.shape[1]);
  chunk_pairs_ = copies
                     ? kMaxChunkPairs
                     : std::clamp(kChunkElements / (depth + width), kMinChunkPairs, kMaxChunkPairs);

  bias_sums_ = scratch.take_array({segments, width}, DType::Float64);
  if (const std::optional<View>& weight = call.out.weight) {
    // Short rows of x cost more to pad than their small weight does to transpose.
    constexpr int64_t kLongRow = 128;
    is_output_major_ =
        is_output_major(*weight) && (depth > kLongRow || depth == padded_channels(dtype, depth));
    x_ = compute_matrix(context, call.x, is_output_major_ ? RowEnd::WholeVectors : RowEnd::Exact,
                        scratch);
    // Skipping zeros gives [Cin, Cout], and gains far more than transposing those few rows costs.
    if (chunk_pairs_ == Nonzeros::kChunkPairs)
      nonzeros_ = Nonzeros::find(context, x_, call.forward, grad, width, scratch);
    if (nonzeros_) is_output_major_ = false;
    weight_.emplace(is_output_major_ ? weight->permuted({4, 0, 1, 2, 3}) : *weight, scratch);
    const View& out = weight_->view();
    const Dims shape{segments, out.size() / out.shape[4], padded_channels(dtype, out.shape[4])};
    const bool is_in_place = segments == 1 && shape[2] == out.shape[4] && out.dtype == dtype;
    weight_sums_ = is_in_place ? View{address_of(out), 0, dtype, shape, strides_of(shape)}
                               : scratch.take_array(shape, dtype);
  }

  // Taps are independent, so splitting them by the number of workers does not change the bits.
  const int64_t work = work_of_products(call.forward.targets.size(), depth, width);
  workers_ = workers_for(context, segments * taps, work + taps * depth * width * size_of(dtype));
  tap_step_ = workers_ == 1 ? 1 : std::min(taps, ceil_div(4 * workers_, segments));
  cursors_ = cursors_for(workers_, call.forward, scratch);
  const int64_t copied_row = copy_stride(dtype, depth) + copy_stride(dtype, width);
  buffer_bytes_ = copies ? chunk_pairs_ * copied_row * size_of(dtype) : 0;
  buffers_ = scratch.take<std::byte>(workers_ * buffer_bytes_);
}

void ParameterGradients::add_run(PairRun run, int64_t segment, int64_t tap, bool is_first,
                                 int worker) const {
  const auto add = HWY_DYNAMIC_DISPATCH(add_outer_products);
  std::byte* const buffer = buffer_bytes_ > 0 ? buffers_ + worker * buffer_bytes_ : nullptr;
  const int64_t width = weight_sums_.shape[2];
  if (is_output_major_) {
    std::swap(run.sources, run.targets);
    return add(grad_, x_, run, chunk_pairs_, address_at(weight_sums_, segment, tap),
               cursors_->taps() * width, is_first, buffer);
  }
  std::byte* const sums = address_at(weight_sums_, segment, tap * x_.shape[1]);
  if (!nonzeros_) return add(x_, grad_, run, chunk_pairs_, sums, width, is_first, buffer);
  if (is_first) std::fill_n(sums, x_.shape[1] * width * sizeof(float), std::byte{0});
  nonzeros_->add_outer_products(run, grad_, sums);
}

void ParameterGradients::sum_segment(int64_t segment, int64_t first_tap, int worker) const {
  const int64_t begin = grad_.shape[0] * segment / bias_sums_.shape[0];
  const int64_t end = grad_.shape[0] * (segment + 1) / bias_sums_.shape[0];
  const int64_t width = bias_sums_.shape[1];
  const bool sums_bias = bias_ && first_tap == 0;
  double* const bias = address_of<double>(bias_sums_) + segment * width;
  if (sums_bias) std::fill_n(bias, width, 0.0);
  TapCursors& cursors = cursors_[worker];
  cursors.seek(begin);
  // An empty segment still has sums to clear.
  for (int64_t first = begin; first < end || first == begin; first += tile_rows_) {
    const int64_t rows = std::min(tile_rows_, end - first);
    if (sums_bias) {
      HWY_DYNAMIC_DISPATCH(add_rows)
      (grad_.dtype, address_at(grad_, first), rows, width, width, DType::Float64, bias);
    }
    for (int64_t tap = first_tap; tap < cursors.taps() && weight_; tap += tap_step_) {
      add_run(cursors.take(tap, first + rows), segment, tap, first == begin, worker);
    }
  }
}

void ParameterGradients::write() const {
  parallel_for(context_, workers_, bias_sums_.shape[0] * tap_step_, [&](int64_t task, int worker) {
    sum_segment(task / tap_step_, task % tap_step_, worker);
  });
  if (weight_) add_segments(context_, weight_sums_, *weight_);
  for (int64_t c = 0; bias_ && c < bias_->size(); ++c) {
    double total = 0;
    for (int64_t segment = 0; segment < bias_sums_.shape[0]; ++segment)
      total += load<double>(bias_sums_, offset_of(bias_sums_, segment, c));
    store_float(*bias_, offset_of(*bias_, c), total);
  }
}

}  // namespace foveal::cpu
#endif
