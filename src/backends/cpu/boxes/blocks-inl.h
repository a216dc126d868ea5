// Boxes go through in blocks. A block that is dense and of the arithmetic's type is used where it
// lies; any other, broadcast ones included, passes through a buffer that stays in cache.

#if defined(FOVEAL_BOX_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_BOX_BLOCKS_INL_H
#undef FOVEAL_BOX_BLOCKS_INL_H
#else
#define FOVEAL_BOX_BLOCKS_INL_H
#endif

#include "backends/cpu/simd-inl.h"
#include "backends/cpu/staging.h"
#include "core/strides.h"
#include "foveal/box_format.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

inline constexpr int64_t kBlockBoxes = 128;

/// Calls visit(i, offset) for `count` boxes of a [..., 4] view, from box `first` on.
template <class Visitor>
HWY_INLINE void for_each_box(const ConstView& view, int64_t first, int64_t count,
                             const Visitor& visit) {
  if (view.rank() == 2) {
    const int64_t step = view.strides[0];
    for (int64_t i = 0; i < count; ++i) visit(i, (first + i) * step);
    return;
  }
  const auto leading = [&](const Dims& dims)
                           HWY_ATTR { return Dims(std::span(dims.begin(), dims.end() - 1)); };
  Odometer<1> at(leading(view.shape), {leading(view.strides)}, first);
  for (int64_t i = 0; i < count; ++i, at.advance()) visit(i, at.offset(0));
}

/// Stores results in the output's type, which for float64 arithmetic may be any narrower one.
template <class Float, class T>
HWY_INLINE void round_run(const Float* from, T* to, int64_t count) {
  if constexpr (std::is_same_v<Wide<T>, Float>) {
    copy_run(from, to, count);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = convert<T>(from[i]);
  }
}

/// Reads or writes an array a whole block at a time.
template <class Float>
class Blocks {
 public:
  explicit Blocks(const ConstView& view)
      : view_(view), is_dense_(view.is_dense() && is_aligned(view)) {}

  const Float* read(int64_t first, int64_t count) {
    if (is_in_place(count)) return address_of<Float>(view_) + 4 * first;
    visit_float(view_.dtype, [&](auto tag) HWY_ATTR {
      using T = decltype(tag);
      if constexpr (std::is_same_v<Wide<T>, Float>) {
        if (is_dense_) return copy_run(address_of<T>(view_) + 4 * first, buffer_, 4 * count);
      }
      const int64_t step = view_.strides.back();
      const std::byte* const data = address_of(view_);
      for_each_box(view_, first, count, [&](int64_t i, int64_t offset) HWY_ATTR {
        for (int k = 0; k < 4; ++k) {
          T value;
          std::memcpy(&value, data + (offset + k * step) * int64_t{sizeof(T)}, sizeof(T));
          buffer_[4 * i + k] = convert<Float>(value);
        }
      });
    });
    std::fill(buffer_ + 4 * count, buffer_ + 4 * round_up(count, kLanes<Tag<Float>>), 0);
    return buffer_;
  }

  /// Calls make(where) for a block of `out`, the dense array that this object was made for.
  template <class Make>
  void write(const View& out, int64_t first, int64_t count, const Make& make) {
    const bool in_place = is_in_place(count);
    make(in_place ? address_of<Float>(out) + 4 * first : buffer_);
    if (in_place) return;
    visit_float(out.dtype, [&](auto tag) HWY_ATTR {
      round_run(buffer_, address_of<decltype(tag)>(out) + 4 * first, 4 * count);
    });
  }

 private:
  bool is_in_place(int64_t count) const {
    return is_dense_ && view_.dtype == dtype_of<Float>() && count == kBlockBoxes;
  }

  ConstView view_;
  bool is_dense_;
  alignas(kCacheLine) Float buffer_[4 * kBlockBoxes];
};

/// One axis of a vector of boxes: fields 0 and 2, or 1 and 3.
template <class D>
struct Axis {
  hn::Vec<D> first;
  hn::Vec<D> second;
};

template <class D>
HWY_INLINE std::array<Axis<D>, 2> load_axes(D d, const hn::TFromD<D>* boxes) {
  std::array<Axis<D>, 2> axes;
  LoadInterleaved4(d, boxes, axes[0].first, axes[1].first, axes[0].second, axes[1].second);
  return axes;
}

template <class D>
HWY_INLINE hn::Mask<D> are_finite(Axis<D> x, Axis<D> y) {
  return And(And(IsFinite(x.first), IsFinite(x.second)),
             And(IsFinite(y.first), IsFinite(y.second)));
}

/// The steps of convert_axis().
template <class D>
HWY_INLINE Axis<D> converted(D d, BoxFormat from, BoxFormat to, Axis<D> box) {
  using enum BoxFormat;
  const auto [a, b] = box;
  const auto half = Set(d, 0.5);
  if (from == to) return box;
  if (from == Xyxy) return {to == Xywh ? a : Mul(Add(a, b), half), Sub(b, a)};
  if (from == Xywh) {
    return to == Xyxy ? Axis<D>{a, Add(a, b)} : Axis<D>{Add(a, Mul(b, half)), b};
  }
  return {Sub(a, Mul(b, half)), to == Xyxy ? Add(a, Mul(b, half)) : b};
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
