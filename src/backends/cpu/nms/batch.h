#pragma once

// The part of NMS that does not look at boxes: batches, scores, classes and limits.

#include <functional>
#include <optional>
#include <span>

#include "backends/cpu/radix_sort.h"
#include "foveal/backend/nms.h"
#include "foveal/context.h"

namespace foveal::cpu {

/// One image's rows of the inputs, and how many more boxes it may keep. Other row numbers count
/// from `begin`.
struct NmsImage {
  const backend::Nms& call;
  int64_t begin;
  int64_t count;
  int64_t max_kept;
};

/// Writes the rows of the survivors among `ranked`, which are best first. Returns their number.
using SelectRanked =
    std::function<int64_t(const NmsImage& image, std::span<const uint32_t> ranked, int64_t* keep)>;

struct PartialSelection {
  int64_t kept;
  int64_t undecided;
};

/// Finds the first survivors without sorting, for as long as that is cheaper. Writes their rows to
/// `keep`, best first, and the rows that may still follow them to `undecided`, in ascending order.
/// Returns nothing if the classes do not fit 32 bits.
using SelectUnsorted = std::optional<PartialSelection> (*)(const Context& context,
                                                           const NmsImage& image, int64_t* keep,
                                                           uint32_t* undecided);

/// `select_unsorted` may be null.
void batched_nms(const Context& context, const backend::Nms& call, const SelectRanked& select,
                 SelectUnsorted select_unsorted);

/// Groups the positions in `rows` by class, stably. Items have equal keys if their classes are.
void sort_by_class(const Context& context, const NmsImage& image, std::span<const uint32_t> rows,
                   Keyed<uint32_t>* grouped);

void read_scores(const NmsImage& image, float* scores);

/// Returns whether all classes fit 32 bits.
bool read_classes(const NmsImage& image, uint32_t* labels);

}  // namespace foveal::cpu
