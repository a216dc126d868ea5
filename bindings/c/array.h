#pragma once

// Tensors, to and from DLPack's structs.

#include <memory>

#include "foveal/c_api.h"
#include "foveal/tensor.h"

namespace foveal::c {

/// Checks what must hold for a view to be made. An operator checks the rest.
View view_of(const DLTensor* tensor);
Device device_of(const DLDevice& device);

/// A view, the DLTensor that describes it, and its owner if foveal allocated it.
class Array {
 public:
  explicit Array(const ConstView& view, std::shared_ptr<void> owner = nullptr);
  Array(const Array&) = delete;  // The DLTensor points into the view.
  Array& operator=(const Array&) = delete;

  const ConstView& view() const { return view_; }
  const DLTensor& described() const { return described_; }
  /// The caller must call its deleter.
  DLManagedTensor* exported() const;

 private:
  ConstView view_;
  std::shared_ptr<void> owner_;
  DLTensor described_;
};

}  // namespace foveal::c
