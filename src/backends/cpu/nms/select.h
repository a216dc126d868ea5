#pragma once

// From ranked rows to kept rows, for one kind of box: gathers the shapes, drops those that are not
// finite, and suppresses within each class. None of this depends on the SIMD target.

#include <numeric>

#include "backends/cpu/boxes/rotated_batch.h"
#include "backends/cpu/convert.h"
#include "backends/cpu/nms/batch.h"
#include "backends/shared/nms/overlap.h"
#include "core/buffer.h"
#include "core/elements.h"

namespace foveal::cpu {

/// Greedy suppression of two or more finite shapes of one class, given best first, at a threshold
/// below 1. Writes the positions of at most `max_count` survivors to `kept`, in ascending order,
/// and returns their number.
template <BoxKind Kind>
using Suppress = int64_t (*)(const Context& context, const typename Kind::Call& call,
                             std::span<const typename Kind::Shape> shapes, int64_t max_count,
                             uint32_t* kept);

/// `rows` count from `begin`.
template <class T>
void gather_shapes(RotatedBoxes<T> /*kind*/, const backend::RotatedNms& call, int64_t begin,
                   std::span<const uint32_t> rows, BasicRotatedBox<T>* shapes) {
  read_rotated_boxes(call.boxes, call.is_flat, begin, rows.data(), std::span(shapes, rows.size()));
}

template <class T>
[[gnu::flatten]] void gather_shapes(UprightBoxes<T> /*kind*/, const backend::Nms& call,
                                    int64_t begin, std::span<const uint32_t> rows,
                                    BasicBox<T>* shapes) {
  const ConstView source = call.boxes;
  const BoxFormat format = call.box_format;
  if (source.dtype == dtype_of<T>() && format == BoxFormat::Xyxy && source.strides[1] == 1) {
    for (const uint32_t row : rows) {
      std::memcpy(shapes++,
                  address_of(source) + offset_of(source, begin + row) * int64_t{sizeof(T)},
                  sizeof *shapes);
    }
    return;
  }
  visit_stored<T>(source.dtype, [&]<class Stored>(Stored) {
    for (const uint32_t row : rows) {
      const auto at = [&](int i) {
        return convert<T>(load<Stored>(source, offset_of(source, begin + row, i)));
      };
      *shapes++ = box_from(format, at(0), at(1), at(2), at(3));
    }
  });
}

/// Packs the finite ones among the shapes of `rows`, and returns their rows.
template <class T, class Shape>
std::span<const uint32_t> keep_finite(std::span<const uint32_t> rows, Shape* shapes,
                                      Scratch& scratch) {
  // Packing makes each store depend on the one before, so it is done only if needed.
  if (are_all_finite<T>(shapes, std::ssize(rows))) return rows;
  auto* finite_rows = scratch.take<uint32_t>(std::ssize(rows));
  size_t count = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (!are_all_finite<T>(shapes + i, 1)) continue;
    shapes[count] = shapes[i];
    finite_rows[count++] = rows[i];
  }
  return {finite_rows, count};
}

/// Calls suppress(shapes of one class) for each class, and merges what those calls leave in `kept`.
template <class Shape, class SuppressClass>
int64_t suppress_by_class(const Context& context, const NmsImage& image, const Shape* shapes,
                          std::span<const uint32_t> rows, const SuppressClass& suppress,
                          uint32_t* kept) {
  const int64_t count = std::ssize(rows);
  Scratch scratch(context);
  auto* sorted = scratch.take<Keyed<uint32_t>>(count);
  sort_by_class(context, image, rows, sorted);
  auto* members = scratch.take<Shape>(count);
  bool* survives = scratch.take<bool>(count);
  std::fill_n(survives, count, false);
  for (int64_t first = 0, end = 0; first < count; first = end) {
    for (; end < count && sorted[end].key == sorted[first].key; ++end) {
      members[end - first] = shapes[sorted[end].index];
    }
    const int64_t survivors = suppress(std::span(members, end - first));
    for (int64_t i = 0; i < survivors; ++i) survives[sorted[first + kept[i]].index] = true;
  }
  int64_t total = 0;
  for (uint32_t i = 0; i < count && total < image.max_kept; ++i) {
    kept[total] = i;
    total += survives[i] ? 1 : 0;
  }
  return total;
}

template <BoxKind Kind>
[[gnu::noinline]] void nms_of_kind(const Context& context, const typename Kind::Call& call,
                                   Suppress<Kind> suppress, SelectUnsorted select_unsorted) {
  using T = typename Kind::Float;
  using Shape = typename Kind::Shape;
  const auto select = [&](const NmsImage& image, std::span<const uint32_t> ranked, int64_t* keep) {
    Scratch scratch(context);
    auto* shapes = scratch.take<Shape>(std::ssize(ranked));
    auto* kept = scratch.take<uint32_t>(std::ssize(ranked));
    gather_shapes(Kind{}, call, image.begin, ranked, shapes);
    const std::span<const uint32_t> rows = keep_finite<T>(ranked, shapes, scratch);
    const auto suppress_class = [&](std::span<const Shape> members) {
      if (members.size() >= 2 && call.iou_threshold < 1)
        return suppress(context, call, members, image.max_kept, kept);
      const int64_t all = std::min(std::ssize(members), image.max_kept);
      std::iota(kept, kept + all, 0);
      return all;
    };
    const int64_t count =
        call.classes ? suppress_by_class(context, image, shapes, rows, suppress_class, kept)
                     : suppress_class({shapes, rows.size()});
    for (int64_t i = 0; i < count; ++i) keep[i] = rows[kept[i]];
    return count;
  };
  batched_nms(context, call, std::cref(select), select_unsorted);
}

}  // namespace foveal::cpu
