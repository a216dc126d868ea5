#include "backends/cpu/nms/nms.h"
#include "backends/kernels.h"

#include <numeric>

#include "backends/cpu/nms/peel.h"
#include "backends/cpu/nms/suppress.h"
#include "backends/cpu/radix_sort.h"
#include "core/buffer.h"
#include "core/elements.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

constexpr int64_t kBytesLikeOneBox = 512;  // What could be streamed in a box's time.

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

/// As one run of floats, which the compiler vectorises.
template <class T>
bool are_all_finite(const BasicBox<T>* boxes, int64_t count) {
  const auto* fields = reinterpret_cast<const T*>(boxes);
  int all = 1;
  for (int64_t i = 0; i < 4 * count; ++i) all &= 0 * fields[i] == 0 ? 1 : 0;
  return all != 0;
}

template <class T>
void gather_boxes(const NmsImage& image, std::span<const uint32_t> rows, BasicBox<T>* boxes) {
  const ConstView source = image.call.boxes;
  const BoxFormat format = image.call.box_format;
  const int64_t row_step = source.strides[0];
  const auto gather = [&](const auto& box_at) {
    for (size_t i = 0; i < rows.size(); ++i) boxes[i] = box_at((image.begin + rows[i]) * row_step);
  };
  if (source.dtype == dtype_of<T>() && format == BoxFormat::Xyxy && source.strides[1] == 1) {
    return gather([&](int64_t offset) {
      BasicBox<T> box;
      std::memcpy(&box, address_of(source) + offset * int64_t{sizeof(T)}, sizeof box);
      return box;
    });
  }
  visit_float(source.dtype, [&]<class Stored>(Stored) {
    gather([&](int64_t offset) {
      const auto field = [&](int i) {
        return convert<T>(load<Stored>(source, offset + i * source.strides[1]));
      };
      return box_from(format, field(0), field(1), field(2), field(3));
    });
  });
}

/// Packs the finite ones among the boxes of `rows`, and returns their rows.
template <class T>
std::span<const uint32_t> keep_finite(std::span<const uint32_t> rows, BasicBox<T>* boxes,
                                      Scratch& scratch) {
  // Packing makes each box wait for the one before, so it is done only where it must be.
  if (are_all_finite(boxes, std::ssize(rows))) return rows;
  auto* finite_rows = scratch.take<uint32_t>(std::ssize(rows));
  size_t count = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (!box_is_finite(boxes[i])) continue;
    boxes[count] = boxes[i];
    finite_rows[count++] = rows[i];
  }
  return {finite_rows, count};
}

/// suppress(), within each class.
template <class Label, class T>
int64_t suppress_by_class(const Context& context, const NmsImage& image,
                          std::span<const BasicBox<T>> boxes, const uint32_t* rows,
                          const ConstView& classes, uint32_t* kept) {
  using Item = Keyed<std::make_unsigned_t<Label>>;
  const int64_t count = std::ssize(boxes);
  Scratch scratch(context);
  Item* items = scratch.take<Item>(2 * count);
  auto* grouped = scratch.take<BasicBox<T>>(count);
  bool* survives = scratch.take<bool>(count);
  for (uint32_t i = 0; i < count; ++i) {
    items[i] = {load<decltype(Item::key)>(classes, offset_of(classes, image.begin + rows[i])), i};
  }
  const std::span<Item> sorted = radix_sort(std::span(items, count), items + count);
  std::fill_n(survives, count, false);
  for (int64_t first = 0, end = 0; first < count; first = end) {
    for (; end < count && sorted[end].key == sorted[first].key; ++end) {
      grouped[end - first] = boxes[sorted[end].index];
    }
    const int64_t survivors =
        suppress<T>(context, std::span(grouped, end - first),
                    static_cast<T>(image.call.iou_threshold), image.most, kept);
    for (int64_t i = 0; i < survivors; ++i) survives[sorted[first + kept[i]].index] = true;
  }
  int64_t total = 0;
  for (uint32_t i = 0; i < count && total < image.most; ++i) {
    kept[total] = i;
    total += survives[i] ? 1 : 0;
  }
  return total;
}

/// Writes the survivors among the ranked `candidates`, and returns their number.
template <class T>
int64_t select(const Context& context, const NmsImage& image, std::span<const uint32_t> candidates,
               int64_t* keep) {
  const backend::Nms& call = image.call;
  Scratch scratch(context);
  auto* gathered = scratch.take<BasicBox<T>>(std::ssize(candidates));
  auto* kept = scratch.take<uint32_t>(std::ssize(candidates));
  gather_boxes(image, candidates, gathered);
  const std::span<const uint32_t> rows = keep_finite(candidates, gathered, scratch);
  const std::span<const BasicBox<T>> boxes(gathered, rows.size());
  int64_t count = 0;
  if (call.classes) {
    const ConstView& classes = *call.classes;
    count = visit_index(classes.dtype, [&](auto label) {
      return suppress_by_class<decltype(label)>(context, image, boxes, rows.data(), classes, kept);
    });
  } else {
    count = suppress(context, boxes, static_cast<T>(call.iou_threshold), image.most, kept);
  }
  for (int64_t i = 0; i < count; ++i) keep[i] = rows[kept[i]];
  return count;
}

int64_t sort_and_select(const Context& context, const NmsImage& image, std::span<uint32_t> rows,
                        int64_t* keep) {
  const std::span<const uint32_t> ranked = visit_float(image.call.scores.dtype, [&](auto tag) {
    return rank_by_score<decltype(tag)>(context, image, rows);
  });
  // Worse boxes cannot change the fate of better ones, so a capped call tries growing prefixes.
  const int64_t most = image.most;
  const auto select_among = image.call.is_float64() ? select<double> : select<float>;
  for (int64_t prefix = 4 * most;; prefix *= 4) {
    if (2 * prefix >= std::ssize(ranked)) return select_among(context, image, ranked, keep);
    if (select_among(context, image, ranked.first(prefix), keep) == most) return most;
  }
}

/// Whether to try peeling. That pays if there are few objects, and a failed try at a large image
/// costs a tenth of its time, so there a sample must first lose half its boxes.
bool is_worth_peeling(const Context& context, NmsImage image) {
  constexpr int64_t kLargeImage = 8192;
  constexpr int64_t kSampleSize = 128;
  if (image.count < 2 || !can_peel(image.call)) return false;
  if (image.count <= kLargeImage) return true;
  std::array<uint32_t, kSampleSize> sample;
  std::array<int64_t, kSampleSize> survivors;
  for (int64_t i = 0; i < kSampleSize; ++i) sample[i] = i * image.count / kSampleSize;
  image.most = kSampleSize / 2;
  return select<float>(context, image, sample, survivors.data()) < image.most;
}

int64_t nms_of_image(const Context& context, NmsImage image, int64_t* keep) {
  Scratch scratch(context);
  auto* rows = scratch.take<uint32_t>(image.count);
  const auto peeled =
      is_worth_peeling(context, image) ? peel(context, image, keep, rows) : std::nullopt;
  if (!peeled) std::iota(rows, rows + image.count, 0);
  const auto [kept, undecided] = peeled.value_or(Peeled{0, image.count});
  image.most -= kept;
  if (undecided == 0 || image.most == 0) return kept;
  return kept + sort_and_select(context, image, std::span(rows, undecided), keep + kept);
}

}  // namespace

void nms(const Context& context, const backend::Nms& call) {
  const int64_t images = std::ssize(call.offsets) - 1;
  auto* keep = address_of<int64_t>(call.keep);
  auto* keep_offsets = address_of<int64_t>(call.keep_offsets);
  const auto size_of_image = [&](int64_t i) { return call.offsets[i + 1] - call.offsets[i]; };

  // Each image first gets the room that it could need.
  Scratch scratch(context);
  auto* counts = scratch.take<int64_t>(images);
  keep_offsets[0] = 0;
  for (int64_t i = 0; i < images; ++i) {
    keep_offsets[i + 1] = keep_offsets[i] + std::min(size_of_image(i), call.max_detections);
  }
  const int workers = workers_for(context, images, call.boxes.shape[0] * kBytesLikeOneBox);
  parallel_for(context, workers, images, [&](int64_t i, int /*worker*/) {
    const bool has_room = keep_offsets[i + 1] > keep_offsets[i];
    const NmsImage image{call, call.offsets[i], size_of_image(i), call.max_detections};
    counts[i] = has_room ? nms_of_image(context, image, keep + keep_offsets[i]) : 0;
  });

  int64_t total = 0;
  for (int64_t i = 0; i < images; ++i) {
    if (total != keep_offsets[i]) std::copy_n(keep + keep_offsets[i], counts[i], keep + total);
    keep_offsets[i] = std::exchange(total, total + counts[i]);
  }
  keep_offsets[images] = total;
}

template <>
backend::Kernel<backend::Nms> kernel() {
  return {nms};
}

}  // namespace foveal::cpu
