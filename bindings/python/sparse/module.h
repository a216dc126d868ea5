#pragma once

#include "bindings/python/module.h"
#include "foveal/sparse/rulebook.h"

namespace foveal::python {

/// The parts of a `foveal.sparse.Tensor`, which the argument `name` must be.
SparseSites sites_argument(Invocation& call, const char* name, nb::handle tensor);
SparseView tensor_argument(Invocation& call, const char* name, nb::handle tensor);

/// What a `foveal.sparse.Rulebook` wraps.
sparse::Rulebook rulebook_argument(const Invocation& call, nb::handle rulebook);

inline nb::object optional_result(const Invocation& call, const std::optional<Tensor>& tensor) {
  return tensor ? call.result(*tensor) : nb::none();
}

/// Invocation::run_into for an operator with a sparse result, of which it gives only the values.
template <class Work>
nb::object values_into(Invocation& call, nb::handle out, const Work& work) {
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    if constexpr (sizeof...(view) == 0) {
      return work(context).values;
    } else {
      work(context, view...);
    }
  });
}

void bind_sparse_conv(nb::module_& module);
void bind_sparse_conversions(nb::module_& module);
void bind_sparse_pool(nb::module_& module);
void bind_sparse_rulebook(nb::module_& module);

}  // namespace foveal::python
