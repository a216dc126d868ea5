#include "backends/cpu/convert.h"

#define HWY_TARGET_INCLUDE "backends/cpu/convert.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

void widen_run(const void* from, DType type, float* to, int64_t count) {
  if (type == DType::Float16) return copy_run(static_cast<const Float16*>(from), to, count);
  copy_run(static_cast<const BFloat16*>(from), to, count);
}

void narrow_run(const float* from, void* to, DType type, int64_t count) {
  if (type == DType::Float16) return copy_run(from, static_cast<Float16*>(to), count);
  copy_run(from, static_cast<BFloat16*>(to), count);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(widen_run);
HWY_EXPORT(narrow_run);

void convert_run(const void* from, DType from_type, void* to, DType to_type, int64_t count) {
  visit_float(from_type, [&]<class From>(From) {
    visit_float(to_type, [&]<class To>(To) {
      const auto* const source = static_cast<const From*>(from);
      auto* const target = static_cast<To*>(to);
      if constexpr (std::is_same_v<From, To>) {
        std::copy_n(source, count, target);
      } else if constexpr (kIsNarrowFloat<From> && std::is_same_v<To, float>) {
        HWY_DYNAMIC_DISPATCH(widen_run)(from, from_type, target, count);
      } else if constexpr (std::is_same_v<From, float> && kIsNarrowFloat<To>) {
        HWY_DYNAMIC_DISPATCH(narrow_run)(static_cast<const float*>(from), to, to_type, count);
      } else {
        std::transform(source, source + count, target, convert<To, From>);
      }
    });
  });
}

}  // namespace foveal::cpu
#endif
