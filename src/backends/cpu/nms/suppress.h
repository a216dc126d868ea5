#pragma once

#include <cstdint>
#include <span>

#include "foveal/context.h"
#include "math/box.h"

namespace foveal::cpu {

/// Greedy suppression of finite boxes of one class, given best first. Writes the positions of the
/// survivors to `kept`, rising, and returns their number, which is at most `max_count`.
/// T is float or double.
template <class T>
int64_t suppress(const Context& context, std::span<const BasicBox<T>> boxes, T iou_threshold,
                 int64_t max_count, uint32_t* kept);

}  // namespace foveal::cpu
