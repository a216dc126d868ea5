#pragma once

// DLPack 1.3 lets an array type publish a table of C functions. It imports or exports an array in
// well under a microsecond, whereas `__dlpack__` takes about as long as a GPU kernel.

#include <dlpack/dlpack.h>

#include <optional>

#include "bindings/python/arrays.h"

namespace foveal::python {

/// Null unless the array's exact class has a table: a subclass may override `__dlpack__`.
const DLPackExchangeAPI* exchange_table_of(nb::handle array);

/// Like `borrow`. Returns nullopt if the array must go through `__dlpack__` instead, which can
/// report why it cannot be exported, or synchronise two streams.
std::optional<Borrowed> borrow_through(const DLPackExchangeAPI& table, nb::handle array,
                                       bool writable, void*& stream);

nb::object wrap_through(const DLPackExchangeAPI& table, Tensor tensor, DLDataType type);

}  // namespace foveal::python
