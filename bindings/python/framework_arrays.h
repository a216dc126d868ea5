#pragma once

// CUDA memory from the allocator of the arrays' own library. Its statistics, its handling of a full
// device and its graph pools then see foveal's results and scratch.

#include "bindings/python/arrays.h"

namespace foveal::python {

class FrameworkArrays final : public ArrayAllocator {
 public:
  /// Uses the allocator of the array's library. False if foveal knows of none.
  bool choose(nb::handle array);

  /// Takes the GIL. The library's exceptions pass through.
  std::shared_ptr<void> allocate(const View& like, void* stream) override;

  /// The tensor as the library's own array. Null unless `allocate` made its memory.
  nb::object array_of(const Tensor& tensor, void* stream) const;

 private:
  nb::object make(const ConstView& like, void* stream) const;

  nb::object empty_;  // What _interop.allocator_for gave.
};

}  // namespace foveal::python
