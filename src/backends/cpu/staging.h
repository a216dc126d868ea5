#pragma once

// Kernels have fast paths for the usual layouts. Any other strides or alignment go through here.

#include "core/buffer.h"
#include "core/elements.h"

namespace foveal::cpu {

/// Copies between host views of one shape and type, with SIMD and threads.
void copy_view(const Context& context, const ConstView& source, const View& target);

inline void fill_with_zeros(const Context& context, const View& target) {
  const uint64_t zero = 0;
  ConstView zeros{&zero, 0, target.dtype, target.shape, target.shape, Device{}};
  for (int axis = 0; axis < zeros.rank(); ++axis) zeros.strides[axis] = 0;
  copy_view(context, zeros, target);
}

inline bool is_aligned(const ConstView& view) {
  return (reinterpret_cast<uintptr_t>(address_of(view)) & (size_of(view.dtype) - 1)) == 0;
}

/// `view` itself if it is dense in `layout` and aligned to its elements; otherwise a copy that is.
[[gnu::noinline]] inline ConstView dense_input(const Context& context, const ConstView& view,
                                               Scratch& scratch,
                                               Layout layout = Layout::Contiguous) {
  if (view.is_dense(layout) && is_aligned(view)) return view;
  const View copy = scratch.take_array(view.shape, view.dtype, Device{}, layout);
  copy_view(context, view, copy);
  return copy;
}

/// A dense, aligned array for a kernel to write: the output if it qualifies, or else scratch.
class DenseOutput {
 public:
  [[gnu::noinline]] DenseOutput(const View& out, Scratch& scratch,
                                Layout layout = Layout::Contiguous)
      : out_(out),
        dense_(out.is_dense(layout) && is_aligned(out)
                   ? out
                   : scratch.take_array(out.shape, out.dtype, Device{}, layout)) {}

  const View& view() const { return dense_; }

  /// Copies the scratch, if any, to the output. Call it when the kernel is done.
  void commit(const Context& context) const {
    if (dense_.buffer != out_.buffer) copy_view(context, dense_, out_);
  }

 private:
  View out_;
  View dense_;
};

}  // namespace foveal::cpu
