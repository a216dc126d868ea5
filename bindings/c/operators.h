#pragma once

// The operators that C can call: those with a description's parameters(), and those bound by hand.

#include <functional>

#include "bindings/c/parameters.h"

namespace foveal::c {

/// What an operator needs to run, besides the arguments that its parameters have received.
struct Request {
  const Context& context;
  const Object& arguments;
  std::span<const std::optional<View>> out;  ///< By position. Empty, or the last is set.
  bool shapes_only;
};

using Run = std::function<Object(const Request&)>;
/// Is lent the parameters of a new call, at their defaults, and the function that runs it.
using Bind = std::function<void(const Parameters&, const Run&)>;

struct Operator {
  std::string_view name;
  std::function<void(const Bind&)> bind;
  std::vector<std::string_view> outputs{};  ///< Empty if the result is a handle or a list.
  int out_arrays = 0;                       ///< As in ops::Traits.
  bool has_plan = false;
  bool needs_every_out = false;  ///< Or else none.
};

const std::vector<Operator>& operators();

// Those that are bound by hand.
std::vector<Operator> image_operators();
std::vector<Operator> mask_operators();
std::vector<Operator> sparse_operators();
std::vector<Operator> yolo_operators();

Object object_of(const Masks& masks);
/// A rulebook's coordinates, which on the host are copied: a write must not change the rulebook.
Object coords_of(const Context& context, const Tensor& own);

}  // namespace foveal::c
