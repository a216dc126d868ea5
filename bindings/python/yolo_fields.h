#pragma once

// Presets and letterboxes cross as tuples of their fields, in the order of the Python classes.

#include "bindings/python/invocation.h"
#include "foveal/yolo.h"

namespace foveal::python {

yolo::ChannelOrder channel_order_of(const Invocation& call, const char* name, nb::handle word);

yolo::Preset preset_of(const Invocation& call, nb::handle fields);
nb::object fields_of(const yolo::Preset& preset);

yolo::Letterbox letterbox_of(const Invocation& call, nb::handle fields);
nb::object fields_of(const yolo::Letterbox& letterbox);

}  // namespace foveal::python
