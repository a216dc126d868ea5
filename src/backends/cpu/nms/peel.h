#pragma once

#include <cstdint>
#include <optional>

#include "foveal/backend/nms.h"
#include "foveal/context.h"

namespace foveal::cpu {

/// One image's rows of the inputs, and how many more boxes it may keep.
struct NmsImage {
  const backend::Nms& call;
  int64_t begin;
  int64_t count;
  int64_t most;
};

struct Peeled {
  int64_t kept;
  int64_t undecided;
};

/// Peeling works in float32, and needs boxes that can be suppressed.
bool can_peel(const backend::Nms& call);

/// Finds the first survivors without sorting, for as long as that is the cheaper way. Writes their
/// rows to `keep`, best first, and to `undecided`, rising, those that may still follow them.
/// Gives none if the classes do not fit 32 bits.
std::optional<Peeled> peel(const Context& context, const NmsImage& image, int64_t* keep,
                           uint32_t* undecided);

}  // namespace foveal::cpu
