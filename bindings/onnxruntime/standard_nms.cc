// Each class of each image lists the boxes whose scores pass, and under a cap only the best of
// them. Most classes of a detector are left with none or a few. The others go to foveal::nms.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <memory_resource>
#include <tuple>

#include "bindings/onnxruntime/standard_nodes.h"
#include "foveal/nms.h"
#include "math/box.h"

namespace foveal::onnx {
namespace {

/// For up to this many, a heap and a plain loop beat foveal::nms, as measured on Zen 3.
constexpr int64_t kFewSurvivors = 192;
/// That of foveal::nms.
constexpr int64_t kMaxBoxes = (int64_t{1} << 30) - 1;
/// Scores that are tested at once.
constexpr int64_t kScoreBlock = 32;
/// Rows of the result that are allocated at first.
constexpr int64_t kUsualSelected = 1024;

/// An optional input of one number, which is read only once if it is a constant.
template <class T>
class Setting {
 public:
  Setting(const NodeInfo& node, size_t index, const char* name) : index_(index), name_(name) {
    if (index >= node.input_count()) return;
    const std::optional<ConstView> constant = node.constant_input(index);
    is_variable_ = !constant;
    if (constant) value_ = first_of(*constant);
  }

  std::optional<T> in(const NodeRun& run) const {
    return is_variable_ ? first_of(run.input(index_)) : value_;
  }

 private:
  std::optional<T> first_of(const ConstView& tensor) const {
    if (tensor.dtype != dtype_of<T>()) {
      refuse(text(name_, " must be ", name_of(dtype_of<T>()), ", got ", name_of(tensor.dtype)));
    }
    return tensor.size() > 0 ? std::optional(elements_of<T>(tensor)[0]) : std::nullopt;
  }

  size_t index_;
  const char* name_;
  bool is_variable_ = false;
  std::optional<T> value_;
};

/// A score and its row, as one number that is larger for a better rank.
using Key = uint64_t;

Key key_of(float score, int64_t row) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);  // -0 ties with 0.
  const uint32_t rising = bits ^ (bits >> 31 != 0 ? ~0U : 1U << 31);
  return Key{rising} << 32 | ~static_cast<uint32_t>(row);
}

int64_t row_of(Key key) { return ~static_cast<uint32_t>(key); }

/// One class of one image.
struct Item {
  std::span<const float> scores;
  const float* boxes;
  bool is_centred;
  float iou_threshold;
  std::optional<float> score_threshold;
  int64_t max_kept;

  /// Without a threshold, onnxruntime keeps a NaN too, at no defined rank.
  float score(int64_t row) const {
    return std::max(-std::numeric_limits<float>::infinity(), scores[row]);
  }

  /// A bit for each row of a block.
  uint32_t scores_above(float threshold, int64_t first, int64_t end) const {
    static constexpr auto kBits = [] {  // SSE2 cannot shift each lane by its own count.
      std::array<uint32_t, kScoreBlock> bits{};
      for (int i = 0; i < kScoreBlock; ++i) bits[i] = 1U << i;
      return bits;
    }();
    uint32_t above = 0;
    for (int64_t i = 0; i < end - first; ++i) {
      above |= kBits[i] & (scores[first + i] > threshold ? ~0U : 0U);
    }
    return above;
  }

  Box box(int64_t row) const {
    const float* const at = boxes + 4 * row;
    const Box box = box_from(is_centred ? kCxcywh : kXyxy, at[0], at[1], at[2], at[3]);
    // foveal::nms would drop it. An empty box stays, and overlaps nothing.
    if (!box_is_finite(box)) return {};
    if (is_centred) return box;
    return {std::min(box.x1, box.x2), std::min(box.y1, box.y2), std::max(box.x1, box.x2),
            std::max(box.y1, box.y2)};
  }
};

/// Suppresses one item after another, in the same memory.
class Suppressor {
 public:
  Suppressor(const Context& context, int64_t boxes)
      : context_(context),
        keys_(take<Key>(boxes)),
        scores_(take<float>(boxes)),
        boxes_(take<Box>(boxes)),
        kept_(take<int64_t>(boxes)) {}

  /// The rows of the survivors, best first.
  std::span<const int64_t> operator()(const Item& item) {
    // Worse boxes cannot suppress better ones, so the best are tried alone first.
    const int64_t wanted = 4 * item.max_kept;
    const bool has_all = select(item, wanted);
    const int64_t tried = std::min(count_, wanted + kScoreBlock);
    const bool are_few = std::min(count_, item.max_kept) <= kFewSurvivors;
    // foveal::nms breaks ties by position.
    if (!are_few && !has_all) std::sort(keys_, keys_ + count_, std::greater());
    int64_t kept = are_few ? suppress_few(item, tried) : suppress_many(item);
    if (kept < item.max_kept && (!has_all || (are_few && tried < count_))) {
      select(item, std::ssize(item.scores));
      kept = suppress_many(item);
    }
    return {kept_, kept_ + kept};
  }

 private:
  template <class T>
  T* take(int64_t count) {
    return static_cast<T*>(memory_.allocate(count * sizeof(T), alignof(T)));
  }

  /// Lists the rows that pass, or else a best part of at least `wanted`. Says whether it is all.
  bool select(const Item& item, int64_t wanted) {
    const int64_t total = std::ssize(item.scores);
    std::optional<float> threshold = item.score_threshold;
    bool has_all = true;
    int64_t count = 0;
    for (int64_t first = 0; first < total; first += kScoreBlock) {
      if (count > 2 * wanted + kScoreBlock && total - first > 4 * count) {
        std::nth_element(keys_, keys_ + wanted - 1, keys_ + count, std::greater());
        threshold = item.score(row_of(keys_[wanted - 1]));
        count = wanted;
        has_all = false;
      }
      const int64_t end = std::min(first + kScoreBlock, total);
      if (!threshold) {
        for (int64_t row = first; row < end; ++row) keys_[count++] = key_of(item.score(row), row);
        continue;
      }
      for (uint32_t left = item.scores_above(*threshold, first, end); left != 0; left &= left - 1) {
        const int64_t row = first + std::countr_zero(left);
        keys_[count++] = key_of(item.scores[row], row);
      }
    }
    count_ = count;
    return has_all;
  }

  int64_t suppress_many(const Item& item) {
    for (int64_t i = 0; i < count_; ++i) {
      scores_[i] = item.score(row_of(keys_[i]));
      boxes_[i] = item.box(row_of(keys_[i]));
    }
    const Tensor kept = nms(context_, view(&boxes_->x1, {count_, 4}), view(scores_, {count_}),
                            {.iou_threshold = item.iou_threshold, .max_detections = item.max_kept});
    std::ranges::transform(kept.elements<int64_t>(), kept_,
                           [&](int64_t i) { return row_of(keys_[i]); });
    return kept.size();
  }

  /// Among the best `tried` of the list, which it reorders.
  int64_t suppress_few(const Item& item, int64_t tried) {
    std::array<std::array<float, kFewSurvivors>, 4> survivors;  // Planar, so that the loop is SIMD.
    auto& [x1, y1, x2, y2] = survivors;
    std::make_heap(keys_, keys_ + count_);
    int64_t kept = 0;
    for (Key* end = keys_ + count_; tried > 0 && kept < item.max_kept; --end, --tried) {
      std::pop_heap(keys_, end);
      const Box box = item.box(row_of(end[-1]));
      int overlaps = 0;
      for (int64_t i = 0; i < kept; ++i) {
        overlaps += iou(box, Box{x1[i], y1[i], x2[i], y2[i]}) > item.iou_threshold ? 1 : 0;
      }
      if (overlaps > 0) continue;
      std::tie(x1[kept], y1[kept], x2[kept], y2[kept]) = std::tie(box.x1, box.y1, box.x2, box.y2);
      kept_[kept++] = row_of(end[-1]);
    }
    return kept;
  }

  const Context& context_;
  std::array<std::byte, 4096> stack_;
  std::pmr::monotonic_buffer_resource memory_{stack_.data(), stack_.size()};
  Key* keys_;
  float* scores_;
  Box* boxes_;
  int64_t* kept_;
  int64_t count_ = 0;
};

void append(std::vector<int64_t>& selected, int64_t image, int64_t label,
            std::span<const int64_t> rows) {
  // One at a time, since a copy of three numbers that were just stored would stall.
  for (const int64_t row : rows) {
    selected.push_back(image);
    selected.push_back(label);
    selected.push_back(row);
  }
}

class NonMaxSuppression {
 public:
  explicit NonMaxSuppression(const NodeInfo& node)
      : max_kept_(node, 2, "max_output_boxes_per_class"),
        iou_threshold_(node, 3, "iou_threshold"),
        score_threshold_(node, 4, "score_threshold") {
    check_input_count(node, 2, 5);
    if (const auto given = node.attribute("center_point_box")) is_centred_ = given->flag();
  }

  void operator()(const NodeRun& run) const {
    const ConstView boxes = checked_input(run, 0, "boxes", DType::Float32, 3);
    const ConstView scores = checked_input(run, 1, "scores", DType::Float32, 3);
    const int64_t images = scores.shape[0];
    const int64_t classes = scores.shape[1];
    const int64_t count = scores.shape[2];
    if (boxes.shape != Dims{images, count, 4}) {
      refuse(text("boxes must have shape [", images, ", ", count, ", 4], got ", shape_text(boxes)));
    }
    if (count > kMaxBoxes) refuse(text("the boxes must be at most ", kMaxBoxes, ", got ", count));
    const int64_t max_kept = std::min(max_kept_.in(run).value_or(0), count);
    const float iou_threshold = iou_threshold_.in(run).value_or(0);
    const std::optional<float> score_threshold = score_threshold_.in(run);
    if (!(iou_threshold >= 0 && iou_threshold <= 1)) {
      refuse(text("iou_threshold must be from 0 to 1, got ", iou_threshold));
    }

    std::vector<int64_t> selected;
    if (max_kept > 0 && scores.size() > 0) {
      selected.reserve(3 * std::min(images * classes * max_kept, kUsualSelected));
      Suppressor suppress(run.context(), count);
      const std::span<const float> all_scores = elements_of<float>(scores);
      Item item{{}, nullptr, is_centred_, iou_threshold, score_threshold, max_kept};
      for (int64_t image = 0; image < images; ++image) {
        item.boxes = &elements_of<float>(boxes)[4 * image * count];
        for (int64_t label = 0; label < classes; ++label) {
          item.scores = all_scores.subspan((image * classes + label) * count, count);
          append(selected, image, label, suppress(item));
        }
      }
    }
    run.set_output(0, view(selected.data(), {std::ssize(selected) / 3, 3}));
  }

 private:
  Setting<int64_t> max_kept_;
  Setting<float> iou_threshold_;
  Setting<float> score_threshold_;
  bool is_centred_ = false;
};

}  // namespace

Node onnx_non_max_suppression_node() {
  return {"OnnxNonMaxSuppression", [](const NodeInfo& node) { return NonMaxSuppression(node); },
          [](const NodeShapes& node) {
            node.set_output(0, {DType::Int64, {{}, {3}}});
          },
          1, DType::Int64};
}

}  // namespace foveal::onnx
