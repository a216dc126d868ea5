#include "ops/integer_geometry.h"

#include "core/elements.h"
#include "core/strides.h"

namespace foveal {

View float64_copy(Call& call, const ConstView& view) {
  const View copy = call.take_array(view.shape, DType::Float64);
  convert_elements(view, copy);
  return copy;
}

ConstView as_floats(Call& call, const ConstView& view) {
  if (kFloatTypes.contains(view.dtype)) return view;
  return float64_copy(call, view);
}

void convert_elements(const ConstView& source, const View& target) {
  if (source.size() == 0) return;
  visit_any(target.dtype, [&](auto tag) {
    Odometer<2> at(source.shape, {source.strides, target.strides});
    for (int64_t left = source.size(); left > 0; --left, at.advance()) {
      store(target, at.offset(1), convert<decltype(tag)>(load_as<double>(source, at.offset(0))));
    }
  });
}

}  // namespace foveal
