#pragma once

#include <numeric>

#include "foveal/backend/sparse/sites.h"
#include "foveal/tensor.h"

namespace foveal::backend {

/// A rulebook's pairs in one direction, sorted by tap and then by target, so a thread that owns a
/// range of targets has one contiguous range of pairs per tap. Within a tap no row repeats, unless
/// the rulebook was built with `allow_duplicates`.
/// The tensors are contiguous and on the call's device, and kernels may trust their contents.
struct PairList {
  Tensor tap_offsets;  ///< int64 [taps + 1]
  Tensor targets;      ///< int32 [M], the rows that are written
  Tensor sources;      ///< int32 [M], the rows that are read
  /// Only on the `cuda` and `opencl` backends: int32 [taps, target rows], a row's pair or -1. Their
  /// lists may have unused entries after the last tap's, and any order within a tap.
  Tensor table{};

  int64_t taps() const { return tap_offsets.size() - 1; }
};

/// What a rulebook holds. Its tensors may share memory, as both lists do for sorted sites.
struct RulebookTensors {
  Tensor input_coords;   ///< A contiguous copy.
  Tensor output_coords;  ///< Of the input's index type and columns.
  PairList forward;      ///< The targets are output rows.
  PairList backward;     ///< The targets are input rows.
};

/// A kernel's geometry along one axis. All numbers are below 2^30.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

/// Only the kernel can know the result's size, so it allocates.
struct BuildRulebook {
  static constexpr std::string_view kName = "sparse.rulebook";
  struct Result {
    RulebookTensors rulebook;
    std::optional<SiteFault> fault;  ///< May be left out without `check_values`.
  };

  SiteList input;
  std::array<WindowAxis, 3> window;  ///< z, y, x. At most 2^16 taps.
  Site output_grid;
  /// If set, sizes are odd, strides are 1, and the padding is half the dilated window, which may
  /// exceed 2^30. Otherwise the padded grid also has at most 2^59 cells.
  bool submanifold;
  /// These two are as in RulebookOptions. A backend that lacks one must throw.
  bool transposed = false;
  bool allow_duplicates = false;

  int64_t taps() const { return window[0].size * window[1].size * window[2].size; }
  /// The most taps through which one input feeds outputs, given the stride.
  int64_t reach() const {
    if (transposed) return taps();
    int64_t product = 1;
    for (const WindowAxis& axis : window) {
      product *= (axis.size - 1) / (axis.stride / std::gcd(axis.stride, axis.dilation)) + 1;
    }
    return product;
  }
  const ConstView& subject() const { return input.coords; }
};

struct PairFault {
  enum class Kind { WrongTap, NoSuchInput, NoSuchOutput, RepeatedInput, RepeatedOutput };

  Kind kind;
  int64_t tap;
  int64_t value;
};

/// Checks and sorts a caller's pairs.
struct ImportPairs {
  static constexpr std::string_view kName = "sparse.rulebook_from_pairs";
  struct Result {
    RulebookTensors rulebook;  ///< Unspecified if there is a fault.
    std::optional<PairFault> fault;
  };

  ConstView input_coords;
  ConstView output_coords;
  ConstView pairs;     ///< int32 or int64 [3, M], or [2, M] without the taps
  Tensor tap_offsets;  ///< As in PairList, and checked.

  const ConstView& subject() const { return pairs; }
};

struct ExportPairs {
  static constexpr std::string_view kName = "sparse.export_pairs";
  using Result = void;

  ConstView input_coords;
  const PairList& backward;
  View pairs;   ///< Contiguous int32 [3, M]
  View counts;  ///< Contiguous int32 [taps]

  const ConstView& subject() const { return input_coords; }
};

}  // namespace foveal::backend
