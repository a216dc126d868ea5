#pragma once

#include "backends/gpu/executor.h"
#include "core/strides.h"

namespace foveal::gpu {

/// The view itself if its rows are whole quads, and else a dense copy whose rows are followed by
/// zeros up to a whole quad. The shape stays.
inline ConstView padded_to_quads(Executor& exec, const ConstView& view, bool must_copy = false) {
  const int last = view.rank() - 1;
  if (has_quads(view, last) && !must_copy) return exec.input(view);
  Dims padded = view.shape;
  padded[last] = round_up(padded[last], 4);
  const View copy =
      exec.output(exec.take_view(padded, view.dtype)).sliced(last, 0, view.shape[last]);
  if (padded != view.shape) exec.fill(copy.buffer, bytes_of(padded, view.dtype) / 4, 0);
  exec.copy(view, copy);
  return copy;
}

}  // namespace foveal::gpu
