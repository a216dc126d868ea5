#pragma once

// The shapes on which both the catalogue and tests/cpp/sequence run im2sequence.

#include "foveal/im2sequence.h"
#include "support/array.h"

namespace foveal::testing {

struct WindowCase {
  std::string name;
  Dims input;
  Im2SequenceOptions options;
  bool is_large = false;  // Run in one type and placement only.

  Dims sequences() const {
    const Array x(input, DType::UInt8, Placement::Dense, Device{});
    return im2sequence({}, x, options).values.shape();
  }
};

inline constexpr float kRealSides[]{9.9F, 41, 1, 30, 5, 7};
inline const ConstView kRealSizes = view(kRealSides, {3, 2}, {2, 1});
inline constexpr float kWidthsAlone[]{2, 41, 2, 3, 2, 34};
inline const ConstView kRealWidths = view(kWidthsAlone, {3, 2}, {2, 1});

inline const std::vector<WindowCase> kWindowCases{
    {"3x3", {2, 5, 5, 19}, {.kernel_size = 3, .padding = 1}},
    {"text line", {2, 9, 4, 35}, {.kernel_size = {4, 1}}},
    {"patches", {1, 2, 9, 50}, {.kernel_size = {4, 16}, .stride = {4, 16}}},
    {"wide, padded",
     {1, 2, 4, 45},
     {.kernel_size = {3, 37}, .stride = {1, 5}, .padding = {1, 3, 2, 4}, .dilation = {2, 1}}},
    {"narrow patches", {1, 3, 7, 23}, {.kernel_size = {2, 5}, .stride = {3, 4}, .padding = {0, 2}}},
    {"strided, dilated",
     {2, 3, 9, 40},
     {.kernel_size = {2, 3}, .stride = {3, 2}, .padding = {2, 0, 1, 5}, .dilation = {2, 3}}},
    {"stride and dilation with a common divisor",
     {1, 2, 20, 31},
     {.kernel_size = {4, 5}, .stride = {2, 4}, .padding = {3, 1}, .dilation = {4, 6}}},
    {"real sizes",
     {3, 4, 5, 21},
     {.kernel_size = {3, 2}, .padding = {0, 0, 1, 1}, .sizes = kRealSizes, .out_stride = 2}},
    {"real sizes, wide",
     {3, 2, 5, 21},
     {.kernel_size = {2, 9}, .padding = {0, 3}, .sizes = kRealSizes, .out_stride = 2}},
    {"vast padding",
     {1, 2, 3, 3},
     {.kernel_size = 2, .stride = 1000001, .padding = 1000000, .dilation = 2}},
    {"tall", {1, 2, 45, 21}, {.kernel_size = {40, 1}, .padding = {3, 0}}},
    {"two windows across", {2, 3, 6, 4}, {.kernel_size = 3}},
    {"stride 2", {1, 3, 5, 67}, {.kernel_size = 3, .stride = 2, .padding = 1}},
    {"columns", {2, 11, 3, 37}, {.kernel_size = {3, 1}}},
    {"columns of real sizes", {3, 16, 2, 41}, {.kernel_size = {2, 1}, .sizes = kRealWidths}},
    {"pixels", {2, 33, 5, 7}, {.kernel_size = 1}},
    {"wide, at stride 1", {1, 2, 3, 50}, {.kernel_size = {2, 18}, .padding = {0, 2}}},
    {"wide, dilated", {1, 2, 2, 47}, {.kernel_size = {1, 8}, .dilation = {1, 3}}},
    {"one pixel", {1, 1, 1, 1}, {.kernel_size = 1}},
    {"no images", {0, 2, 3, 3}, {.kernel_size = 2}},
    {"no channels", {2, 0, 3, 3}, {.kernel_size = 2}},
    {"only padding", {1, 2, 0, 3}, {.kernel_size = 2, .padding = 1}},
    {"several tiles", {1, 37, 4, 150}, {.kernel_size = 3, .padding = 1}, true},
    {"several tiles of columns", {2, 43, 6, 260}, {.kernel_size = {6, 1}}, true},
    {"wide, in several tiles", {1, 3, 3, 190}, {.kernel_size = {2, 40}}, true},
    {"cut rows", {1, 30, 24, 150}, {.kernel_size = 3, .padding = {1, 2}}, true},
    {"cut rows, wide", {1, 16, 16, 500}, {.kernel_size = {2, 8}, .stride = {1, 7}}, true},
    {"sliding sums",
     {1, 2, 23, 130},
     {.kernel_size = 3, .stride = {2, 1}, .dilation = {2, 1}},
     true},
    {"sliding past gaps",
     {1, 2, 23, 260},
     {.kernel_size = 2, .stride = {5, 1}, .padding = 3},
     true},
    {"several bands", {1, 1, 60, 2000}, {.kernel_size = {3, 1}, .stride = {2, 9}}, true},
};

}  // namespace foveal::testing
