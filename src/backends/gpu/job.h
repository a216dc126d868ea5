#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstring>
#include <utility>
#include <vector>

#include "backends/gpu/driver.h"
#include "core/buffer.h"
#include "foveal/tensor.h"

namespace foveal::gpu {

using i32 = int32_t;
using i64 = int64_t;
using u8 = uint8_t;
using u32 = uint32_t;
using u64 = uint64_t;
using f32 = float;

#include "backends/gpu/kernels/arguments.h"

/// Elements at the very start of a device buffer. A kernel takes them as a pointer.
template <class T>
struct Array {
  void* buffer;
  int64_t size;
};

/// The elements of a tensor that a kernel allocated.
template <class T>
Array<T> array_of(const Tensor& tensor) {
  return {const_cast<void*>(tensor.view().buffer), tensor.size()};
}

/// A view that a kernel takes as a pointer and a Walk.
struct Walked {
  const void* buffer;
  Walk walk;
};

/// Stands in for an optional argument that is not given.
inline const ConstView kAbsent{.shape = {0}, .strides = {1}};

Number number_of(double value);

/// The least power of two that is at least `count`, as its exponent.
inline int bits_for(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<u64>(std::max<int64_t>(count, 1) - 1)));
}

/// Whether a kernel may take the elements along an axis as aligned groups of four.
bool has_quads(const ConstView& view, int axis);

/// One operator's work on one stream: its scratch, its small tables and its launches.
///
/// Nothing here waits for the device, except `read`. Kernels take all their scratch before the
/// launch that writes an output, so that running out of memory changes nothing.
class Job {
 public:
  Job(const Context& context, Device device);

  Stream stream() const { return stream_; }
  Library* library() const { return driver_.library(); }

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

  /// Scratch in which every 32-bit word is `word`.
  template <class T>
  Array<T> take_filled(int64_t count, uint32_t word) {
    const Array<T> array = take<T>(count);
    fill(array.buffer, count * static_cast<int64_t>(sizeof(T) / 4), word);
    return array;
  }

  void fill(void* buffer, int64_t words, uint32_t word) {
    launch("fill_words", ceil_div(words, 4), Array<u32>{buffer, words}, words, word);
  }

  /// A copy of host data, made in a way that neither waits nor refers to the host afterwards.
  template <class Range>
  auto table(const Range& values) {
    using T = std::remove_cvref_t<decltype(*values.data())>;
    static_assert(sizeof(T) % 4 == 0);
    const Array<T> array = take<T>(std::ssize(values));
    send(values.data(), values.size() * sizeof(T), array.buffer);
    return array;
  }

  /// Waits for one element.
  template <class T>
  T read(Array<T> array, int64_t index = 0) const {
    T value;
    driver_.download(stream_, array.buffer, index * sizeof(T), sizeof(T), &value);
    return value;
  }

  /// The view itself if kernels can read it, and else an aligned copy.
  ConstView input(const ConstView& view);
  /// The same, and contiguous.
  ConstView dense_input(const ConstView& view);
  /// The view itself if kernels can write it, and else scratch that `finish` copies there.
  View output(const View& view);
  void finish();

  /// Between views of one shape and type, with any strides and alignment.
  void copy(const ConstView& source, const View& target);

  Walked walk(const ConstView& view) const;

  /// Runs at least `items` items, in whole groups. Integers arrive as i64, a double as a Number, a
  /// view as a pointer and its Axes, and anything else as it is.
  template <class... Arguments>
  void launch(KernelName kernel, int64_t items, const Arguments&... arguments) {
    launch_groups(kernel, ceil_div(items, GROUP_SIZE), arguments...);
  }

  template <class... Arguments>
  void launch_groups(KernelName kernel, int64_t groups, const Arguments&... arguments) {
    argument_count_ = 0;
    argument_bytes_ = 0;
    (add(arguments), ...);
    submit(kernel, groups);
  }

 private:
  template <class T>
  void add(const Array<T>& array) {
    add_bytes(&array.buffer, sizeof(void*), true);
  }

  template <class T>
  void add(const T& value) {
    if constexpr (std::integral<T> || std::is_enum_v<T>) {
      const auto wide = static_cast<int64_t>(value);
      add_bytes(&wide, sizeof(wide), false);
    } else if constexpr (std::same_as<T, double>) {
      add(number_of(value));
    } else if constexpr (std::convertible_to<const T&, ConstView>) {
      add_view(value);
    } else if constexpr (std::same_as<T, Walked>) {
      add_bytes(&value.buffer, sizeof(void*), true);
      add(value.walk);
    } else {
      static_assert(std::is_trivially_copyable_v<T>);
      add_bytes(&value, sizeof(value), false);
    }
  }

  void add_view(const ConstView& given);
  void add_bytes(const void* value, size_t size, bool is_buffer);
  void submit(KernelName kernel, int64_t groups);
  void send(const void* source, size_t bytes, void* buffer);
  void check_type(DType dtype) const;

  const Context& context_;
  Device device_;
  Stream stream_;
  Driver& driver_;
  Scratch scratch_;
  std::vector<std::pair<View, View>> staged_outputs_;

  // The launch that is being put together, within the least limit that OpenCL allows.
  alignas(8) std::array<std::byte, 1024> argument_values_;
  std::array<KernelArgument, kMostArguments> arguments_;
  size_t argument_count_ = 0;
  size_t argument_bytes_ = 0;
};

}  // namespace foveal::gpu
