#include "backends/cpu/nms/batch.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/convert.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// The cost of one box, in bytes of memory traffic. A rough estimate for workers_for().
constexpr int64_t kBoxCostBytes = 512;

/// Keeps those of `rows` whose scores pass, best first.
template <class T>
std::span<uint32_t> rank_by_score(const Context& context, const NmsImage& image,
                                  std::span<uint32_t> rows) {
  using Item = Keyed<decltype(falling_key(Wide<T>{}))>;
  Scratch scratch(context);
  Item* items = scratch.take<Item>(2 * std::ssize(rows));
  const ConstView scores = image.call.scores;
  const bool all_pass = !image.call.score_threshold;
  const auto threshold = static_cast<Wide<T>>(image.call.score_threshold.value_or(0));
  size_t passed = 0;
  for (const uint32_t row : rows) {
    const auto score = convert<Wide<T>>(load<T>(scores, offset_of(scores, image.begin + row)));
    items[passed] = {falling_key(score), row};
    passed += (all_pass ? !std::isnan(score) : score > threshold) ? 1 : 0;
  }
  const std::span<Item> sorted = radix_sort(std::span(items, passed), items + rows.size());
  for (size_t i = 0; i < passed; ++i) rows[i] = sorted[i].index;
  return rows.first(passed);
}

int64_t sort_and_select(const Context& context, const NmsImage& image, std::span<uint32_t> rows,
                        const SelectRanked& select, int64_t* keep) {
  const std::span<const uint32_t> ranked = visit_float(image.call.scores.dtype, [&](auto tag) {
    return rank_by_score<decltype(tag)>(context, image, rows);
  });
  // Worse boxes cannot suppress better ones, so a call with a limit tries growing prefixes.
  for (int64_t prefix = 4 * image.max_kept;; prefix *= 4) {
    if (2 * prefix >= std::ssize(ranked)) return select(image, ranked, keep);
    if (select(image, ranked.first(prefix), keep) == image.max_kept) return image.max_kept;
  }
}

int64_t nms_of_image(const Context& context, NmsImage image, const SelectRanked& select,
                     SelectUnsorted select_unsorted, int64_t* keep) {
  Scratch scratch(context);
  auto* rows = scratch.take<uint32_t>(image.count);
  // Its keys are 32 bits wide, and it makes progress mostly by suppressing.
  const bool tries_unsorted = select_unsorted != nullptr && image.count >= 2 &&
                              image.call.scores.dtype != DType::Float64 &&
                              image.call.iou_threshold < 1;
  const auto partial = tries_unsorted ? select_unsorted(context, image, keep, rows) : std::nullopt;
  if (!partial) std::iota(rows, rows + image.count, 0);
  const auto [kept, undecided] = partial.value_or(PartialSelection{0, image.count});
  image.max_kept -= kept;
  if (undecided == 0 || image.max_kept == 0) return kept;
  return kept + sort_and_select(context, image, std::span(rows, undecided), select, keep + kept);
}

}  // namespace

[[gnu::flatten]] void sort_by_class(const Context& context, const NmsImage& image,
                                    std::span<const uint32_t> rows, Keyed<uint32_t>* grouped) {
  const ConstView classes = *image.call.classes;
  visit_index(classes.dtype, [&]<class Label>(Label) {
    using Key = std::make_unsigned_t<Label>;
    Scratch scratch(context);
    auto* items = scratch.take<Keyed<Key>>(2 * std::ssize(rows));
    for (uint32_t i = 0; i < rows.size(); ++i)
      items[i] = {load<Key>(classes, offset_of(classes, image.begin + rows[i])), i};
    uint32_t group = 0;
    Key previous = 0;
    for (const auto [key, index] : radix_sort(std::span(items, rows.size()), items + rows.size())) {
      group += key != std::exchange(previous, key) ? 1 : 0;
      *grouped++ = {group, index};
    }
  });
}

[[gnu::flatten]] void read_scores(const NmsImage& image, float* scores) {
  const ConstView from = image.call.scores;
  visit_float(from.dtype, [&]<class T>(T) {
    if (from.strides[0] == 1 && is_aligned(from)) {
      return convert_run(address_of<T>(from) + image.begin, from.dtype, scores, DType::Float32,
                         image.count);
    }
    for (int64_t i = 0, count = image.count, begin = image.begin; i < count; ++i)
      scores[i] = convert<float>(load<T>(from, offset_of(from, begin + i)));
  });
}

[[gnu::flatten]] bool read_classes(const NmsImage& image, uint32_t* labels) {
  const ConstView from = *image.call.classes;
  return visit_index(from.dtype, [&]<class Label>(Label) {
    bool all_fit = true;
    for (int64_t i = 0, count = image.count, begin = image.begin; i < count; ++i) {
      const auto label = load<Label>(from, offset_of(from, begin + i));
      labels[i] = static_cast<uint32_t>(label);
      all_fit &= label == static_cast<int32_t>(label);
    }
    return all_fit;
  });
}

void batched_nms(const Context& context, const backend::Nms& call, const SelectRanked& select,
                 SelectUnsorted select_unsorted) {
  const int64_t images = std::ssize(call.offsets) - 1;
  auto* keep = address_of<int64_t>(call.keep);
  auto* keep_offsets = address_of<int64_t>(call.keep_offsets);
  const auto size_of_image = [&](int64_t i) { return call.offsets[i + 1] - call.offsets[i]; };

  // Each image first writes at its worst-case offset, and the results are packed afterwards.
  Scratch scratch(context);
  auto* counts = scratch.take<int64_t>(images);
  keep_offsets[0] = 0;
  for (int64_t i = 0; i < images; ++i) {
    keep_offsets[i + 1] = keep_offsets[i] + std::min(size_of_image(i), call.max_detections);
  }
  const int workers = workers_for(context, images, call.boxes.shape[0] * kBoxCostBytes);
  parallel_for(context, workers, images, [&](int64_t i, int /*worker*/) {
    const NmsImage image{call, call.offsets[i], size_of_image(i), call.max_detections};
    counts[i] = keep_offsets[i + 1] > keep_offsets[i]
                    ? nms_of_image(context, image, select, select_unsorted, keep + keep_offsets[i])
                    : 0;
  });

  int64_t total = 0;
  for (int64_t i = 0; i < images; ++i) {
    if (total != keep_offsets[i]) std::copy_n(keep + keep_offsets[i], counts[i], keep + total);
    keep_offsets[i] = std::exchange(total, total + counts[i]);
  }
  keep_offsets[images] = total;
}

}  // namespace foveal::cpu
