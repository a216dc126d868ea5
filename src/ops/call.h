#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/buffer.h"
#include "core/registry.h"
#include "core/text.h"
#include "ops/description.h"

namespace foveal {

using ops::kAnySize;

/// The limit on image sides, kernel sizes and box counts, which lets kernels index in 32 bits.
inline constexpr int64_t kMaxExtent = (int64_t{1} << 30) - 1;

/// `expected` may hold kAnySize.
inline bool has_shape(const ConstView& view, const Dims& expected) {
  const auto fits = [](int64_t got, int64_t wanted) { return wanted == kAnySize || got == wanted; };
  return std::equal(view.shape.begin(), view.shape.end(), expected.begin(), expected.end(), fits);
}

/// For messages about a list of arrays, such as "features[2]".
inline std::string item_name(std::string_view list, size_t index) {
  return std::string(list).append("[").append(std::to_string(index)).append("]");
}

struct OutputSpec {
  Dims shape;
  DType dtype;
  Layout layout = Layout::Contiguous;  ///< If it is allocated.
  std::string_view name = "out";
  std::string_view in_place{};  ///< The input that the caller may pass as this output too.
};

/// One call of an operator, as its front end sees it: argument checks, outputs and dispatch.
/// Every error message starts with the operator's name.
class Call {
 public:
  Call(const Context& context, std::string_view operator_name, ops::Outputs* outputs = nullptr)
      : scratch_(context), context_(context), name_(operator_name), outputs_(outputs) {}

  const Context& context() const { return context_; }
  std::string_view name() const { return name_; }
  Scratch& scratch() { return scratch_; }
  /// That of the first input.
  Device device() const { return device_.value_or(Device{}); }
  /// Whether plan() should check values, which waits for a device. If they are checked later, it is
  /// the GPU kernels that report them: see gpu::Executor::fault.
  bool checks_values_now() const {
    const bool can_defer = device().type == DeviceType::Cuda || device().type == DeviceType::OpenCl;
    return context_.check_values && !(context_.defer_checks && can_defer);
  }

  /// See Outputs::has_values.
  bool has_values() const { return outputs_ == nullptr || outputs_->has_values; }

  template <class... Parts>
  [[noreturn, gnu::cold]] void refuse(const Parts&... parts) const {
    fail(ErrorKind::InvalidValue, text(parts...));
  }
  [[noreturn]] void fail(ErrorKind kind, const std::string& message) const;

  /// Checks that a view is well formed, of one of these types, and on the call's device. No output
  /// may overlap it.
  void check_input(std::string_view name, const ConstView& view, DTypeSet dtypes);
  /// The same for small data, which may also be on the host, and which plan() reads itself.
  void check_small_input(std::string_view name, const ConstView& view, DTypeSet dtypes) const;
  /// Keeps outputs from overlapping small data that a kernel reads.
  void protect(std::string_view name, const ConstView& view);
  /// Checks an input that is well formed. `pattern` is `expected` for messages, such as "[R, 4]".
  void check_shape(std::string_view name, const ConstView& view, const Dims& expected,
                   std::string_view pattern) const;
  void check_range(std::string_view name, int64_t value, int64_t min, int64_t max) const;
  void check_range(std::string_view name, Size2d value, int64_t min, int64_t max) const;
  void check_finite(std::string_view name, double value) const;
  /// And finite.
  void check_positive(std::string_view name, double value) const;
  /// Rejects an enumerator that was cast from a number beyond `last`.
  template <class Enum>
  void check_enum(std::string_view name, Enum value, Enum last) const {
    check_range(name, static_cast<int64_t>(value), 0, static_cast<int64_t>(last));
  }
  /// Checks a shape [N, C, H, W] that the caller gave as numbers or through a view.
  void check_image_shape(std::string_view name, const Dims& shape) const;

  /// A checked view that front-end code may read: itself, or its copy from the device.
  ConstView on_host(const ConstView& view);
  /// The checked offsets of a batch whose values have been checked and have at least one axis.
  /// A plain array is a batch of one item.
  std::span<const int64_t> offsets_of(std::string_view name, const MaybeRagged& batch);

  // plan() declares the outputs in their order, after it has checked the inputs.

  /// A new array, or the caller's, whose shape, type, device and overlap are checked.
  View output(const OutputSpec& spec);
  void offsets_output(std::span<const int64_t> offsets);
  void shape_output(const Dims& shape) { declare(ops::Output::Kind::Shape, shape); }
  /// For an optional output that is not wanted.
  void absent_output() { declare(ops::Output::Kind::Absent, {}); }
  /// An output that run() allocates and passes to set_output(), as its size may depend on the data.
  void deferred_output(const Dims& shape, DType dtype,
                       ops::Output::Kind kind = ops::Output::Kind::Array) {
    declare(kind, shape, dtype);
  }
  void set_output(size_t index, Tensor tensor) { outputs_->list[index].tensor = std::move(tensor); }

  /// The number of `out` arrays, if the caller passed any.
  std::optional<size_t> out_count() const;
  bool has_elements_to_write() const { return has_elements_to_write_; }

  /// An array on the call's device.
  Tensor allocate(const Dims& shape, DType dtype, Layout layout = Layout::Contiguous) const;

  template <class Operator>
  typename Operator::Result run(const Operator& arguments) const {
    return annotate_errors([&] {
      return backend::Registry::instance().select(context_, arguments).run(context_, arguments);
    });
  }

  /// Runs lower-level code, and puts the operator's name before its errors.
  template <class Step>
  decltype(auto) annotate_errors(const Step& step) const {
    try {
      return step();
    } catch (const Error& error) {
      fail(error.kind(), error.what());
    } catch (const std::bad_alloc&) {
      fail(ErrorKind::OutOfMemory, "out of memory");
    }
  }

  /// `count` elements of host scratch.
  template <class T>
  std::span<T> take(int64_t count) {
    return annotate_errors([&] { return scratch_.take_span<T>(count); });
  }

  /// A dense array of scratch on the call's device.
  View take_array(const Dims& shape, DType dtype) {
    return annotate_errors([&] { return scratch_.take_array(shape, dtype, device()); });
  }

 private:
  std::span<const int64_t> checked_offsets(std::string_view name, const RaggedView& batch);
  ops::Output& declare(ops::Output::Kind kind, const Dims& shape, DType dtype = DType::Int64,
                       Layout layout = Layout::Contiguous);
  void check_result_size(const Dims& shape, DType dtype) const;
  void check_out(const OutputSpec& spec, const ConstView& out);
  void check_view(std::string_view name, const ConstView& view, DTypeSet dtypes) const;

  Scratch scratch_;
  const Context& context_;
  std::string_view name_;
  std::optional<Device> device_;
  ops::Outputs* outputs_;
  std::vector<std::pair<std::string, ConstView>> protected_;  // Filled only if there is an `out`.
  bool has_elements_to_write_ = false;
};

}  // namespace foveal
