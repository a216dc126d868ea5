#pragma once

// Operators as a binding sees them: a list of names, parameters and outputs, with no templates.
// operator.h says how to describe one.

#include <functional>
#include <memory_resource>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "foveal/im2sequence.h"
#include "foveal/ragged.h"
#include "foveal/sparse/conv.h"

namespace foveal::ops {

/// A count of outputs: one for each map of a feature pyramid.
inline constexpr int kOnePerMap = -1;

/// In a shape: an axis of any size, or one whose size depends on the data.
inline constexpr int64_t kAnySize = -1;

struct Traits {
  std::string_view name;  ///< As in Python, such as "sparse.conv".
  int outputs = 1;
  int out_arrays = 1;          ///< How many of the first outputs a caller may supply as `out`.
  bool is_exact = false;       ///< Whether floats have the same bits on every backend.
  std::string_view adjoint{};  ///< The name of its backward.
  /// The outputs' names, with spaces between them. Those of kOnePerMap have none.
  std::string_view output_names = "out";
};

/// An enumeration, by the names of its values.
struct Choice {
  template <class Enum>
  Choice(Enum* value, std::span<const std::string_view> names_in_order)
      : names(names_in_order),
        target(value),
        set([](void* to, size_t index) { *static_cast<Enum*>(to) = static_cast<Enum>(index); }),
        get([](const void* from) { return static_cast<size_t>(*static_cast<const Enum*>(from)); }) {
  }

  std::span<const std::string_view> names;
  void* target;
  void (*set)(void* target, size_t index);
  size_t (*get)(const void* target);
};

/// An optional array of whole numbers, which a binding may convert to int32 or int64.
struct Indices {
  std::optional<ConstView>* target;
};

/// A convolution's weight, and the PackedWeight that it belongs to, if any.
struct Weight {
  ConstView view;
  const sparse::PackedWeight* packed = nullptr;
};

/// A parameter's name, and the field of the description that holds its argument.
struct Parameter {
  using Field =
      std::variant<ConstView*, std::optional<ConstView>*, Indices, MaybeRagged*,
                   std::vector<ConstView>*, SparseView*, SparseSites*, const sparse::Rulebook**,
                   Weight*, bool*, int64_t*, double*, std::optional<int64_t>*,
                   std::optional<double>*, Choice, Size2d*, Padding2d*, Dims*, std::vector<Dims>*,
                   std::span<double>, std::vector<double>*, Layout*, std::optional<Layout>*>;

  const char* name;
  Field field;
  /// Of a shape, or of a row where a list may not tell: `[]` is no boxes, and anchors may be flat.
  int length = 0;
  /// Whether rows have their image's index before that, unless they are in a ragged batch.
  bool has_image_column = false;
  /// Marks an option that has no default. Arrays, shapes, lists and handles need no mark: they have
  /// none unless they are optional.
  bool is_required = false;
};

inline Parameter required(Parameter option) {
  option.is_required = true;
  return option;
}

/// What plan() declared, and after the call, the result.
struct Output {
  enum class Kind {
    Array,
    Offsets,  ///< Of a ragged batch: int64, on the host.
    Shape,    ///< Of a sparse tensor. `shape` is the value itself.
    Absent,
  };

  // As an aggregate, it would be zeroed whole first, which shows in the time of a tiny call.
  Output(Kind its_kind, const Dims& its_shape, DType its_dtype, Layout its_layout)
      : kind(its_kind), shape(its_shape), dtype(its_dtype), layout(its_layout) {}

  Kind kind;
  Dims shape;
  DType dtype;
  Layout layout;
  std::optional<Tensor> tensor;  ///< Unless the caller supplied the array.
};

/// A runtime that makes the arrays for results itself, once it is told their shapes.
class OutputAllocator {
 public:
  virtual ~OutputAllocator() = default;

  /// An array that overlaps no input, or nothing to let the call allocate it. It is not asked for
  /// deferred outputs.
  virtual std::optional<View> allocate(size_t index, const Dims& shape, DType dtype) = 0;
};

/// Where a call's outputs go.
struct Outputs {
  /// The caller's `out` arrays, by position. Outputs without one are allocated.
  std::optional<std::span<const std::optional<View>>> given{};
  /// Refuses a gap in `given` instead, unless that output is absent.
  bool needs_all_given = false;
  /// Stops after plan(), and allocates no output.
  bool shapes_only = false;
  /// With `shapes_only`: false if the inputs only stand for shapes and types, as when a model is
  /// loaded. A plan() that needs their values then fails.
  bool has_values = true;
  OutputAllocator* allocator = nullptr;  ///< For the outputs that are not `given`.
  std::pmr::vector<Output> list{};

  /// Moves out a result that the call allocated.
  Tensor take(size_t index = 0) { return std::move(list[index].tensor).value(); }
  /// The first two results, as a struct of two tensors.
  template <class Pair>
  Pair take_pair() {
    return {take(0), take(1)};
  }
};

/// The arguments of one call, which start at their defaults.
struct Arguments {
  std::span<const Parameter> parameters;
  std::function<void(const Context&, Outputs&)> run;
};

struct Description : Traits {
  std::string_view family;
  /// Lends `use` the arguments of a new call. Null for an operator on presets or one that makes a
  /// handle, which is bound by hand.
  void (*with_arguments)(const std::function<void(const Arguments&)>& use);
};

/// Every operator, from the tables in operators.cc.
FOVEAL_API std::span<const Description> operators();

/// Instantiated in the operator's own file.
template <class Operator>
Description describe();

}  // namespace foveal::ops
