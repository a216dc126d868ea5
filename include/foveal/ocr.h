#pragma once

// The steps around a text detector and a recogniser, with defaults for PP-OCR's models.
// Images are as in yolo.h, and boxes as in rotated.h.

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "foveal/ragged.h"
#include "foveal/yolo.h"

namespace foveal::ocr {

using yolo::ChannelOrder;
using yolo::Letterbox;
using yolo::Preprocessed;

/// How pixels become a network's input.
struct Normalization {
  ChannelOrder channel_order = ChannelOrder::Rgb;  ///< Of the images. OpenCV's is Bgr.
  ChannelOrder network_order = ChannelOrder::Bgr;
  /// The network gets (pixel - mean) / std, with pixels from 0 to 255 and channels in its order.
  std::array<double, 3> mean{127.5, 127.5, 127.5};
  std::array<double, 3> std{127.5, 127.5, 127.5};
  DType dtype = DType::Float32;
};

struct PreprocessOptions {
  int64_t min_side = 736;   ///< An image is enlarged until its shorter side is this long,
  int64_t max_side = 2000;  ///< but is enlarged less, or shrunk, so that no side is longer.
  int64_t multiple = 32;    ///< Each side is then stretched to the nearest multiple of this.
  Normalization normalization{};
};

/// Makes a text detector's input [N, 3, H, W]. Smaller images are padded right and below, in black.
FOVEAL_API Preprocessed preprocess(const Context& context, std::span<const ConstView> images,
                                   const PreprocessOptions& options = {});
/// One image, or a stack [N, H, W, C] of them.
FOVEAL_API Preprocessed preprocess(const Context& context, const ConstView& images,
                                   const PreprocessOptions& options = {});
FOVEAL_API std::vector<Letterbox> preprocess(const Context& context,
                                             std::span<const ConstView> images,
                                             const PreprocessOptions& options, const View& out);
FOVEAL_API std::vector<Letterbox> preprocess(const Context& context, const ConstView& images,
                                             const PreprocessOptions& options, const View& out);

struct FindLinesOptions {
  double threshold = 0.3;        ///< Pixels above this form regions.
  double score_threshold = 0.5;  ///< Keeps only regions whose mean probability is above this.
  double unclip_ratio = 1.6;     ///< Each side moves out by this times area over perimeter.
  int64_t min_size = 3;          ///< Drops regions that are thinner, in the map's pixels.
};

/// In reading order.
struct Lines {
  Tensor boxes;   ///< float32 [K, 5]. The text runs along w, in the direction of the angle.
  Tensor scores;  ///< float32 [K]

  int64_t size() const { return scores.size(); }
};

/// The lines of text in a DB probability map [H, W], which may have leading axes of size 1. With a
/// letterbox, boxes are in the image's pixels. With `check_values`, a value above 1 is rejected.
FOVEAL_API Lines find_lines(const Context& context, const ConstView& probability,
                            const std::optional<Letterbox>& letterbox = {},
                            const FindLinesOptions& options = {});

struct CropLinesOptions {
  int64_t height = 48;
  int64_t min_width = 320;   ///< Of the batch, unless max_width is less.
  int64_t max_width = 4096;  ///< A line that would be wider is squeezed to this.
  Normalization normalization{};
};

struct Crops {
  Tensor batch;   ///< [K, 3, height, W], with zeros to the right of each line.
  Tensor widths;  ///< int64 [K]
};

/// Resamples each of `boxes` [K, 5] from the image, upright, into a recogniser's input. The image's
/// edge is repeated beyond it. A box with a side that is not positive gets the width 0, and a
/// non-finite one is rejected.
FOVEAL_API Crops crop_lines(const Context& context, const ConstView& image, const ConstView& boxes,
                            const CropLinesOptions& options = {});
/// Writes the batch into `out`, and returns the widths. The batch's shape is known in advance if
/// min_width equals max_width.
FOVEAL_API Tensor crop_lines(const Context& context, const ConstView& image, const ConstView& boxes,
                             const CropLinesOptions& options, const View& out);

struct CtcDecodeOptions {
  std::optional<ConstView> lengths{};  ///< int32 or int64 [N]: the steps of each item that count.
  int64_t blank = 0;                   ///< A negative class counts from the end.
  bool logits = false;                 ///< Whether confidences need a softmax first.
  /// Promises that each step's scores are a softmax's. The first class above one half then wins,
  /// and the scores after it are not read.
  bool sums_to_one = false;
};

struct Decoded {
  RaggedTensor tokens;  ///< int64 classes, with one item for each of the N.
  Tensor confidences;   ///< [N], of the scores' type: the mean probability of the tokens, or 0.
};

/// Greedy CTC decoding of `scores` [N, T, C]: takes each step's best class, the lowest on ties,
/// merges repeats, and drops blanks. NaN and -inf never win; a step with nothing else is a blank.
/// Without `logits`, a token whose score is not a probability is rejected.
FOVEAL_API Decoded ctc_decode(const Context& context, const ConstView& scores,
                              const CtcDecodeOptions& options = {});

}  // namespace foveal::ocr
