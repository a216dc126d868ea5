#pragma once

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "backends/gpu/launch.h"
#include "backends/kernels.h"
#include "core/buffer.h"
#include "foveal/tensor.h"

namespace foveal::gpu {

/// The elements of a tensor that a kernel allocated.
template <class T>
Array<T> array_of(const Tensor& tensor) {
  return {const_cast<void*>(tensor.view().buffer), tensor.size()};
}

/// Stands in for an optional argument that is not given.
inline const ConstView kAbsent{.shape = {0}, .strides = {1}};

/// ceil(log2(count)), and 0 for an empty count.
inline int bits_for(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<u64>(std::max<int64_t>(count, 1) - 1)));
}

/// Whether the view starts at a multiple of this many elements.
bool is_aligned(const ConstView& view, int64_t elements = 1);

/// Whether a kernel may access the elements along an axis as aligned Quads.
bool has_quads(const ConstView& view, int axis);

/// The unsigned type of the same size, for kernels that only move elements.
DType bits_dtype(DType dtype);

/// The view with each broadcast axis cut to one element.
ConstView without_broadcast(ConstView view);

/// Undoes that for a copy of those elements.
ConstView broadcast_like(ConstView copy, const ConstView& original);

/// Throws unless the scan and the sort, which count in int32, can take that many things.
void check_fits_int32(int64_t count, std::string_view what);

struct Sorted {
  Array<u64> keys;
  Array<i32> origins;  ///< Where each key was. Equal keys keep their order.
};

/// Runs one call of an operator on its stream, and owns that call's scratch.
///
/// Nothing here waits for the device, except `read`, `read_all`, `scan_to_total` and a large
/// `upload`. Launchers take all their scratch before the launch that writes an output, so that
/// running out of memory changes nothing.
class Executor {
 public:
  Executor(const Context& context, Device device);

  Tensor allocate(const Dims& shape, DType dtype) const {
    return {context_, shape, dtype, device_};
  }
  View take_view(const Dims& shape, DType dtype) {
    return scratch_.take_array(shape, dtype, device_);
  }

  template <class T>
  Array<T> take(int64_t count) {
    return {take_view({count, sizeof(T)}, DType::UInt8).buffer, count};
  }

  /// For a T that is `real`, or is laid out in `real`s: its size follows the kernel's variant.
  template <class T>
  Array<T> take(int64_t count, DType variant) {
    static_assert(sizeof(T) % sizeof(real) == 0);
    const DType dtype = variant == DType::Float64 ? variant : DType::Float32;
    return {take_view({count, sizeof(T) / sizeof(real)}, dtype).buffer, count};
  }

  /// Scratch in which every 32-bit word is `word`.
  template <class T>
  Array<T> take_filled(int64_t count, uint32_t word) {
    const Array<T> array = take<T>(count);
    fill(array.buffer, count * static_cast<int64_t>(sizeof(T) / 4), word);
    return array;
  }

  /// A copy of host data, which may be freed on return.
  template <class Range>
  auto upload(const Range& values) {
    using T = std::remove_cvref_t<decltype(*values.data())>;
    static_assert(sizeof(T) % 4 == 0);
    if (std::empty(values)) return Array<T>{};
    const Array<T> array = take<T>(std::ssize(values));
    upload_bytes(values.data(), values.size() * sizeof(T), array.buffer);
    return array;
  }

  /// An array as a dense view.
  template <class T>
  View view_of(Array<T> array, const Dims& shape) const {
    return {array.buffer, 0, dtype_of<T>(), shape, strides_of(shape), device_};
  }

  /// Waits for all the elements. Like any wait, it throws what deferred checks have found.
  template <class T>
  std::vector<T> read_all(Array<T> array) const {
    std::vector<T> values(array.size);
    download(array.buffer, 0, values.size() * sizeof(T), values.data());
    return values;
  }

  /// Waits for one element.
  template <class T>
  T read(Array<T> array, int64_t index = 0) const {
    T value;
    download(array.buffer, index * sizeof(T), sizeof(T), &value);
    return value;
  }

  /// The argument for a kernel's FAULT parameter. It is ignored unless the context defers checks.
  /// ("roi_align", "boxes must be finite", "box") gives the error "in an earlier call of roi_align,
  /// boxes must be finite (box 3)". A process has room for 128 rules, so keep numbers out of them.
  /// A call's first use may throw what earlier calls have found, so it comes before any output.
  Fault fault(std::string_view operator_name, std::string_view rule, std::string_view item);

  /// Whether work on the stream is being captured into a graph instead of run.
  bool is_capturing() const { return driver_.is_capturing(stream_); }

  /// The view itself if kernels can read it, and else an aligned copy.
  ConstView input(const ConstView& view);
  /// The view itself if kernels can write it, and else scratch that `finish` copies there.
  View output(const View& view);
  void finish();

  // These two and `upload_bytes` are in common/copy.cc.
  /// Between views of one shape and type, with any strides and alignment.
  void copy(const ConstView& source, const View& target);
  void fill(void* buffer, int64_t words, uint32_t word);

  // These three are in common/primitives.cc.
  /// An exclusive prefix sum, in place. The last element is not read, and becomes the total of
  /// the others, which must be below 2^31.
  void scan(Array<i32> values);
  /// The same, and waits for that total.
  int64_t scan_to_total(Array<i32> values);
  /// Sorts fewer than 2^31 keys, and overwrites their array.
  Sorted sort(Array<u64> keys);

  /// launch(kKernel<name>, Threads{count, variant}, arguments...). launch.h has the rules.
  template <class... Parameters>
  void launch(TypedKernel<Parameters...> typed, Blocks blocks,
              const std::type_identity_t<Argument<Parameters>>&... arguments) {
    Launch pending{{typed.name, blocks.variant, blocks.specialization}};
    (arguments.add_to(pending), ...);
    submit(pending, blocks.count);
  }

 private:
  void submit(const Launch& pending, int64_t blocks);
  void download(const void* buffer, int64_t offset, size_t bytes, void* target) const;
  void upload_bytes(const void* source, size_t bytes, void* buffer);
  void check_type(DType dtype) const;

  const Context& context_;
  Device device_;
  Stream stream_;
  Driver& driver_;
  Scratch scratch_;
  std::vector<std::pair<View, View>> staged_outputs_;
  bool has_deferred_ = false;
};

}  // namespace foveal::gpu
