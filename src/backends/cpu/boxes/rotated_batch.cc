#include "backends/cpu/boxes/rotated_batch.h"

#include "backends/shared/boxes/rotated.h"
#include "core/elements.h"

#define HWY_TARGET_INCLUDE "backends/cpu/boxes/rotated_batch.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

/// `fields` is [7][kBatchSize].
template <class T>
HWY_INLINE void read_batch(const T* HWY_RESTRICT fields, bool is_flat,
                           std::span<BasicRotatedBox<T>> out) {
  const T solid = is_flat ? 0 : 1;
  BoxBatch<T> batch;
  for (int i = 0; i < kBatchSize; ++i) {
    const auto at = [&](int field) HWY_ATTR { return fields[field * kBatchSize + i]; };
    batch.set(i, box_facing(usual_direction_of(at(6)), at(0), at(1), at(2), at(3), at(4), at(5),
                            at(6), solid));
  }
  for (size_t i = 0; i < out.size(); ++i) out[i] = batch.get(static_cast<int>(i));
}

template <class T>
HWY_INLINE bool has_thin_box(const BoxBatch<T>& batch) {
  using D = hn::CappedTag<T, kBatchSize>;
  const D d;
  auto excess = Zero(d);
  for (int i = 0; i < kBatchSize; i += kLanes<D>) {
    const auto limit = Mul(Set(d, THIN_ASPECT_RATIO), Load(d, batch.at[4] + i));
    excess = Or(excess, VecFromMask(d, Gt(Load(d, batch.at[3] + i), limit)));
  }
  return std::is_same_v<T, float> && !AllFalse(d, MaskFromVec(excess));
}

template <bool kMayBeThin, class T>
HWY_NOINLINE void intersect_batches(const BoxBatch<T>& HWY_RESTRICT a,
                                    const BoxBatch<T>* HWY_RESTRICT b, size_t count,
                                    T* HWY_RESTRICT areas) {
  for (; count > 0; --count, ++b, areas += kBatchSize) {
    for (int i = 0; i < kBatchSize; ++i) {
      Pose<T> at = pose_of(a.get(i), b->get(i));
      if constexpr (kMayBeThin) at = refined(at, a.get(i), b->get(i));
      areas[i] = footprint_intersection(at, a.get(i), b->get(i));
    }
  }
}

/// rotated_overlap(), in two loops: GCC gives up on a long loop that has choices.
template <class T>
void overlap_batch(const BoxBatch<T>& HWY_RESTRICT a, std::span<const BoxBatch<T>> batches,
                   Overlap overlap, bool is_flat, T* HWY_RESTRICT results) {
  bool has_thin = has_thin_box(a);
  for (const BoxBatch<T>& b : batches) has_thin = has_thin || has_thin_box(b);
  if (has_thin) {
    intersect_batches<true>(a, batches.data(), batches.size(), results);
  } else {
    intersect_batches<false>(a, batches.data(), batches.size(), results);
  }
  for (const BoxBatch<T>& b : batches) {
    if (is_flat) {
      for (int i = 0; i < kBatchSize; ++i)
        results[i] = overlap_given(results[i], a.get(i).area, b.get(i).area, overlap);
    } else {
      for (int i = 0; i < kBatchSize; ++i)
        results[i] = volume_overlap(results[i], a.get(i), b.get(i), overlap);
    }
    results += kBatchSize;
  }
}

}  // namespace

OverlapBatch<float> overlap_batch_f32() { return overlap_batch<float>; }
OverlapBatch<double> overlap_batch_f64() { return overlap_batch<double>; }

void read_batch_f32(const float* fields, bool is_flat, std::span<BasicRotatedBox<float>> out) {
  read_batch(fields, is_flat, out);
}

void read_batch_f64(const double* fields, bool is_flat, std::span<BasicRotatedBox<double>> out) {
  read_batch(fields, is_flat, out);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(read_batch_f32);
HWY_EXPORT(read_batch_f64);
HWY_EXPORT(overlap_batch_f32);
HWY_EXPORT(overlap_batch_f64);

template <>
OverlapBatch<float> overlap_batch_loop() {
  return HWY_DYNAMIC_DISPATCH(overlap_batch_f32)();
}

template <>
OverlapBatch<double> overlap_batch_loop() {
  return HWY_DYNAMIC_DISPATCH(overlap_batch_f64)();
}

template <class T>
[[gnu::flatten]] void read_rotated_boxes(const ConstView& boxes, bool is_flat, int64_t begin,
                                         const uint32_t* rows, std::span<BasicRotatedBox<T>> out) {
  const ConstView source = boxes;  // A copy, which the stores below cannot alias.
  const auto row_of = [&](size_t i) {
    return begin + static_cast<int64_t>(rows != nullptr ? rows[i] : i);
  };
  std::array<T, 7 * kBatchSize> fields{};
  for (size_t first = 0; first < out.size(); first += kBatchSize) {
    const auto part = out.subspan(first, std::min<size_t>(kBatchSize, out.size() - first));
    visit_float(source.dtype, [&]<class Stored>(Stored) {
      for (size_t i = 0; i < part.size(); ++i) {
        const std::array<T, 7> row = rotated_fields<T, Stored>(source, row_of(first + i));
        for (size_t field = 0; field < 7; ++field) fields[field * kBatchSize + i] = row[field];
      }
    });
    if constexpr (std::is_same_v<T, float>) {
      HWY_DYNAMIC_DISPATCH(read_batch_f32)(fields.data(), is_flat, part);
    } else {
      HWY_DYNAMIC_DISPATCH(read_batch_f64)(fields.data(), is_flat, part);
    }
    // The vectors leave out what only rare boxes need.
    for (size_t i = 0; i < part.size(); ++i) {
      if (std::abs(fields[6 * kBatchSize + i]) > MAX_USUAL_ANGLE ||
          is_thin(part[i].length, part[i].breadth))
        part[i] = read_rotated_box<T>(source, row_of(first + i), is_flat);
    }
  }
}

template void read_rotated_boxes(const ConstView&, bool, int64_t, const uint32_t*,
                                 std::span<BasicRotatedBox<float>>);
template void read_rotated_boxes(const ConstView&, bool, int64_t, const uint32_t*,
                                 std::span<BasicRotatedBox<double>>);

}  // namespace foveal::cpu
#endif
