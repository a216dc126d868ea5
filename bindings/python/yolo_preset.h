#pragma once

#include "bindings/python/invocation.h"
#include "foveal/yolo_preset.h"

namespace foveal::python {

/// A preset crosses as a tuple of its fields, in the order of the Python class.
yolo::Preset preset_of(const Invocation& call, nb::handle fields);

yolo::ChannelOrder channel_order_of(const Invocation& call, const char* name, nb::handle word);

/// Refuses a bool.
int64_t integer_of(const Invocation& call, const char* name, nb::handle value);

}  // namespace foveal::python
