#pragma once

// ocr.preprocess has no kernel of its own: it runs YoloPreprocess.

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "foveal/view.h"

namespace foveal::backend {

/// Finds the 8-connected regions above a threshold, and the line of each that is kept.
struct FindLines {
  static constexpr std::string_view kName = "ocr.find_lines";

  /// Leaves room for the rounding of quantised models.
  static constexpr float kMaxProbability = 1.01F;

  struct Line {
    double x, y, width, height, angle;
    float score;
  };

  struct Result {
    std::vector<Line> lines;  ///< By the first pixel of their regions, in row-major order.
    bool has_bad_value;       ///< Whether any is above kMaxProbability.
  };

  ConstView probability;  ///< [H, W], with fewer than 2^30 elements. They are rounded to float32.
  double scale_x;         ///< Pixels of the map per pixel of the result.
  double scale_y;
  float threshold;  ///< Not negative.
  float score_threshold;
  double unclip_ratio;
  int64_t min_size;

  const ConstView& subject() const { return probability; }
};

/// Sampling is in fixed point, so every backend gives the same bits.
struct CropLines {
  static constexpr std::string_view kName = "ocr.crop_lines";
  using Result = void;

  /// A grid of bilinear samples, in coordinates in which pixels' centres are whole numbers. An
  /// output pixel is the mean of a block of them. No coordinate overflows float32.
  struct Line {
    std::array<double, 2> first;  ///< (x, y)
    std::array<double, 2> along;  ///< From one sample to the next in a row.
    std::array<double, 2> down;   ///< From one row of samples to the next.
    int64_t width;                ///< In output pixels. It may be 0.
    int samples_along;            ///< Per output pixel, from 1 to 8.
    int samples_down;
  };

  ConstView pixels;             ///< As in YoloPreprocess::Image, with sides of at most 2^20.
  std::span<const Line> lines;  ///< [K], not empty
  std::array<float, 3> mean;
  std::array<float, 3> std;
  View out;     ///< [K, 3, H, W]
  View widths;  ///< Contiguous int64 [K]

  ConstView subject() const { return out; }
};

/// Finds each step's best class. The front end merges them into tokens.
struct CtcBestPath {
  static constexpr std::string_view kName = "ocr.ctc_decode";
  using Result = void;

  struct Step {
    int64_t best;
    double probability;  ///< Has no meaning for a blank.
  };

  ConstView scores;                  ///< [N, T, C], with C from 1 to 2^30 - 1
  std::span<const int64_t> lengths;  ///< [N]
  int64_t blank;                     ///< From 0 to C - 1.
  bool logits;
  /// The first score above this wins at once. It is 0.5 or infinity.
  float winning_score;
  std::span<Step> steps;  ///< [N * T], on the host. Those past an item's length are left alone.

  const ConstView& subject() const { return scores; }
};

}  // namespace foveal::backend
