#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "foveal/context.h"
#include "foveal/view.h"

namespace foveal {

/// A dense array that owns its memory: what operators return. Copies share the memory.
class FOVEAL_API Tensor {
 public:
  /// An empty float32 vector.
  Tensor() = default;

  /// Allocates without initialising.
  Tensor(const Context& context, const Dims& shape, DType dtype, Device device = {},
         Layout layout = Layout::Contiguous);

  const Dims& shape() const { return view_.shape; }
  DType dtype() const { return view_.dtype; }
  Device device() const { return view_.device; }
  int64_t size() const { return view_.size(); }

  View view() { return view_; }
  ConstView view() const { return view_; }
  operator View() { return view_; }
  operator ConstView() const { return view_; }

  /// What keeps the memory alive, such as the pointer that an ArrayAllocator returned.
  const std::shared_ptr<void>& owner() const { return memory_; }

  /// The elements in memory order. Throws unless they are of type T and on the host.
  template <class T>
  std::span<T> elements() & {
    return {static_cast<T*>(host_address(dtype_of<T>())), static_cast<size_t>(size())};
  }
  template <class T>
  std::span<const T> elements() const& {
    return {static_cast<const T*>(host_address(dtype_of<T>())), static_cast<size_t>(size())};
  }
  template <class T>
  void elements() && = delete;  // The span would outlive the memory.

  /// Rows [begin, end) of the first axis, sharing this tensor's memory.
  Tensor rows(int64_t begin, int64_t end) const;

 private:
  void* host_address(DType expected) const;

  std::shared_ptr<void> memory_;
  View view_{.shape = {0}, .strides = {1}};
};

/// A contiguous copy of `source` on `device`. A copy to the host is complete on return.
FOVEAL_API Tensor to(const Context& context, const ConstView& source, Device device);

}  // namespace foveal
