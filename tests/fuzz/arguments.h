#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "foveal/foveal.h"
#include "fuzz/choices.h"

namespace foveal::testing {

/// Thrown where an argument would be too large to build.
struct TooLarge {};

/// For working out shapes from options that may be wild.
inline int64_t clamped(int64_t value) { return std::clamp<int64_t>(value, 1, 1 << 10); }

/// Whether there are elements to read and write, in a view that Arguments made.
bool has_elements(const View& view);

/// Makes views, each over a buffer of exactly its size, and owns those buffers. Rarely, a view has
/// another shape, type or device than was asked for, or strides that no memory could have.
class Arguments : public Choices {
 public:
  using Choices::Choices;

  /// An axis of an array. It is often `usual` or less, and sometimes empty.
  int64_t extent(int64_t usual);
  int64_t channels();
  Dims image_shape();
  Size2d pair(int64_t low, int64_t high) { return {integer(low, high), integer(low, high)}; }
  /// Rarely, with an axis changed, added or dropped.
  Dims shape_near(const Dims& shape);
  /// With some axes 1, and some leading ones left out.
  Dims broadcast(const Dims& shape);

  DType float_type() { return enumerator(DType::BFloat16); }
  DType index_type() { return flag() ? DType::Int32 : DType::Int64; }
  DType any_type() { return enumerator(DType::UInt64); }
  Layout layout() { return enumerator(Layout::ChannelsLast); }

  /// Element i, in row-major order, is value(i), unless it is one of a few wild ones.
  View array(const Dims& shape, DType dtype, const std::function<double(int64_t)>& value);
  View array(const Dims& shape, DType dtype, double low = -2, double high = 2);
  /// The same elements, with new strides.
  View copy(const ConstView& source);
  /// Corners around [0, extent], in rows of four.
  View boxes(const Dims& shape, double extent);
  RaggedView ragged(const ConstView& values, int64_t items);

  /// An array whose buffer holds kUnwritten throughout.
  View output(const Dims& shape, DType dtype);
  static constexpr std::byte kUnwritten{0xFF};

  std::span<std::byte> buffer_of(const ConstView& view);

  /// Every input so far. The fuzzer sometimes passes one as an output too.
  std::vector<View> inputs;
  /// The reference backend's work per element of the result, for an entry to set where options can
  /// make it vast. The fuzzer then skips that backend.
  double reference_steps = 1;

 private:
  View allocate(const Dims& shape, DType dtype, bool may_broadcast);
  Dims strides_for(const Dims& shape, bool may_broadcast);
  View impossible(View view);

  std::vector<std::vector<std::byte>> buffers_;
};

}  // namespace foveal::testing
