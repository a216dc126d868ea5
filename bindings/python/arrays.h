#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <vector>

#include "core/event.h"
#include "foveal/tensor.h"

namespace foveal::python {

namespace nb = nanobind;

/// DLPack's code for CUDA's default stream.
inline void* const kDefaultCudaStream = reinterpret_cast<void*>(1);

/// A Python array as a view, and the object that keeps its memory alive.
struct Borrowed {
  View view;
  nb::object owner;
  bool is_bool = false;  ///< A bool array is viewed as uint8.
  /// Whether the array's library would reuse its memory without regard to the call's stream.
  bool must_outlive_work = false;
};

/// The storage of foveal.DeviceArray: GPU memory that no other library owns.
struct DeviceBuffer {
  Tensor tensor;
  /// The end of the latest work that writes the memory, or null. Slices share it.
  std::shared_ptr<std::shared_ptr<const Event>> written =
      std::make_shared<std::shared_ptr<const Event>>();

  /// Notes that the work queued on `stream` writes the memory.
  void record_write(void* stream) const;
  /// Makes the contents ready for work on `stream`.
  void order_before(void* stream) const;
};

void import_numpy();

/// Views a NumPy array or a DLPack object without a copy. An input may also be a number, a nested
/// list, or a NumPy array that a view cannot describe: those are converted.
/// Throws Errors whose message goes after the argument's name.
/// A CUDA array sets a null `stream` to its library's current one.
Borrowed borrow(nb::handle object, bool writable, void*& stream);

/// A shortcut for the commonest argument, an ndarray of numbers: it fills a new view where that
/// lies, as copying views took a fifth of a tiny call. If it gives false, use `borrow`.
template <class Memory>
bool view_plain_array(nb::handle object, BasicView<Memory>& view);

/// Whether this is a NumPy masked array, or a nested list with one inside.
bool holds_mask(nb::handle object);

/// Tells the array's library that it has been written to, as its own in-place operators would.
void mark_written(nb::handle array, void* stream);

/// Converts a tensor to an array of the same library as `like`. `stream` may still be writing it.
nb::object wrap(Tensor&& tensor, nb::handle like, void* stream = nullptr);

/// A foveal.DeviceArray.
nb::object wrap(DeviceBuffer&& buffer);

/// The buffer of a foveal.DeviceArray, and None for any other object.
nb::object device_buffer_of(nb::handle object);

/// Keeps arrays until the work that has been queued on the stream has run. Only this function and
/// the next look whether it has.
void hold_for_queued_work(std::vector<nb::object> owners, Device device, void* stream);
void release_finished_holds();

}  // namespace foveal::python
