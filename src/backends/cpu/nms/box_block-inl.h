// The IoU of one box with a block of others.

#if defined(FOVEAL_BOX_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_BOX_BLOCK_INL_H
#undef FOVEAL_BOX_BLOCK_INL_H
#else
#define FOVEAL_BOX_BLOCK_INL_H
#endif

#include "backends/cpu/simd-inl.h"
#include "math/box.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

inline constexpr int kBlockSize = 16;

template <class T>
using BlockTag = hn::CappedTag<T, kBlockSize>;

/// A vector of boxes, one a lane.
template <class T>
struct BoxLanes {
  using V = hn::Vec<BlockTag<T>>;

  /// From a block: the x1 of all its boxes, then their y1, x2 and y2, `pitch` elements apart.
  static HWY_INLINE BoxLanes load(const T* block, int64_t pitch) {
    const BlockTag<T> d;
    return {LoadU(d, block), LoadU(d, block + pitch), LoadU(d, block + 2 * pitch),
            LoadU(d, block + 3 * pitch)};
  }

  V x1;
  V y1;
  V x2;
  V y2;
};

template <class T>
HWY_INLINE void store_in_block(const BasicBox<T>& box, T* block, int64_t pitch) {
  block[0] = box.x1;
  block[pitch] = box.y1;
  block[2 * pitch] = box.x2;
  block[3 * pitch] = box.y2;
}

/// A bit for each of a block's boxes whose IoU with `box` is above the threshold, by the very steps
/// of iou(). It reads whole vectors, so there may be bits from `count` on.
template <class T>
HWY_INLINE uint64_t overlapping(const T* block, int64_t pitch, int count, const BasicBox<T>& box,
                                T threshold) {
  using D = BlockTag<T>;
  const D d;
  uint64_t bits = 0;
  for (int64_t i = 0; i < count; i += kLanes<D>) {
    const auto [x1, y1, x2, y2] = BoxLanes<T>::load(block + i, pitch);
    const auto width = Max(Sub(Min(x2, Set(d, box.x2)), Max(x1, Set(d, box.x1))), Zero(d));
    // A negative height makes the result negative, so it needs no clamp.
    const auto height = Sub(Min(y2, Set(d, box.y2)), Max(y1, Set(d, box.y1)));
    const auto intersection = Mul(width, height);
    const auto both = Add(Mul(Sub(x2, x1), Sub(y2, y1)), Set(d, box_area(box)));
    bits |= bits_of(d, Gt(Div(intersection, Sub(both, intersection)), Set(d, threshold))) << i;
  }
  return bits;
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
