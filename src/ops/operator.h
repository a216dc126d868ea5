#pragma once

// An operator is described by one struct, from which its C++ overloads and its bindings derive:
//
//   kTraits       its name, outputs, exactness and adjoint
//   fields        its arguments
//   parameters()  their names, for bindings
//   plan(call)    checks them, declares the outputs with call.output(), and returns the kernel's
//                 arguments
//   run(call, plan)   only where there is more to do than to run that kernel
//
// call.output() allocates a result, or checks the caller's `out`, so plan() serves both.

#include <array>
#include <initializer_list>

#include "ops/call.h"
#include "ops/description.h"

namespace foveal::ops {

/// Plans and runs a call. Returns what the operator's run() does, such as a handle.
template <class Operator>
auto evaluate(const Context& context, const Operator& op, Outputs& outputs) {
  Call call(context, Operator::kTraits.name, &outputs);
  auto plan = op.plan(call);
  if constexpr (requires { op.run(call, plan); }) {
    if constexpr (std::is_void_v<decltype(op.run(call, plan))>) {
      if (outputs.shapes_only) return;
    }
    return op.run(call, plan);
  } else if (call.has_elements_to_write()) {
    call.run(plan);
  }
}

/// The allocating call, or with `out`, the call that writes there.
template <class Operator>
Outputs run(const Context& context, const Operator& op,
            std::initializer_list<std::optional<View>> out = {}) {
  Outputs outputs;
  if (out.size() > 0) outputs.given = out;
  evaluate(context, op, outputs);
  outputs.given.reset();
  return outputs;
}

/// For an operator whose run() returns the result.
template <class Operator>
auto make(const Context& context, const Operator& op) {
  Outputs none;
  return evaluate(context, op, none);
}

/// What parameters() gives its list to.
using Bind = std::function<void(std::initializer_list<Parameter>)>;

template <class Operator>
Description describe() {
  Description description{Operator::kTraits, {}, nullptr};
  if constexpr (requires { &Operator::parameters; }) {
    description.with_arguments = [](const std::function<void(const Arguments&)>& use) {
      Operator op{};
      const auto run = [&op](const Context& context, Outputs& outputs) {
        evaluate(context, op, outputs);
      };
      op.parameters([&](std::initializer_list<Parameter> list) { use({list, run}); });
    };
  }
  return description;
}

}  // namespace foveal::ops
