#pragma once

// Imports and exports arrays through DLPack.

#include "bindings/python/arrays.h"
#include "foveal/dlpack.h"

namespace foveal::python {

/// Like `borrow`, or nullopt unless the object supports DLPack.
std::optional<Borrowed> borrow_dlpack(nb::handle object, bool writable, void*& stream);

/// Rejects a torch tensor whose exported `view` is not backed by its storage. torch exports an
/// address even if the storage is functional or fake, or has been shrunk.
void check_storage(nb::handle array, const ConstView& view);

/// DLPack 1.3 lets an array type publish a table of C functions. It imports or exports an array in
/// well under a microsecond, whereas `__dlpack__` takes about as long as a GPU kernel.
/// Null unless the array's exact class has a table: a subclass may override `__dlpack__`.
const DLPackExchangeAPI* exchange_table_of(nb::handle array);

nb::object wrap_through(const DLPackExchangeAPI& table, Tensor tensor);

/// An object with `__dlpack__`, which ignores streams.
nb::object export_dlpack(Tensor tensor);

}  // namespace foveal::python
