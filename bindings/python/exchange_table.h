#pragma once

// DLPack 1.3 lets an array type publish a table of C functions. Through it an array comes or goes
// in well under a microsecond, where `__dlpack__` takes about as long as a GPU kernel.

#include <nanobind/ndarray.h>

#include <optional>

#include "bindings/python/arrays.h"

namespace foveal::python {

struct ExchangeTable;

/// Null unless the array's own class has one: a subclass may have changed `__dlpack__`.
const ExchangeTable* exchange_table_of(nb::handle array);

/// As `borrow`, but nothing where `__dlpack__` has more to do, such as to refuse the array or to
/// order two streams.
std::optional<Borrowed> borrow_through(const ExchangeTable& table, nb::handle array, bool writable,
                                       void*& stream);

nb::object wrap_through(const ExchangeTable& table, Tensor tensor, nb::dlpack::dtype type);

}  // namespace foveal::python
