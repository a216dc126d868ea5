#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "foveal/foveal.h"

namespace foveal::testing {

/// Turns the fuzzer's input into decisions, one byte each. Most bytes give what a user would pass,
/// so that calls get past the checks. A few give an extreme ("wild") value.
class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : bytes_(bytes) {
    filler_.seed(byte() * 256U + 1);
  }

  /// From `low` to `high`, which are less than 256 apart.
  int64_t between(int64_t low, int64_t high) { return low + byte() % (high - low + 1); }
  bool flag() { return between(0, 1) == 1; }
  bool rarely() { return byte() == 255; }

  template <class T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }

  template <class T>
  std::optional<T> maybe(T value) {
    return flag() ? std::optional(value) : std::nullopt;
  }

  /// At or beside a limit of some type or check.
  int64_t wild_integer() {
    if (between(0, 7) == 0) return one_of({INT64_MIN, INT64_MAX, int64_t{INT32_MIN}, int64_t{-1}});
    return (int64_t{1} << one_of({0, 8, 10, 12, 14, 15, 16, 20, 24, 29, 30, 31, 32, 44, 59, 62})) +
           between(-1, 1);
  }

  double wild_real() {
    using Limits = std::numeric_limits<double>;
    const double size = one_of({Limits::quiet_NaN(), Limits::infinity(), Limits::max(), 3e38, 1e30,
                                1e19, 3e9, 17e6, 65504.0, 1.0, 1e-7, 1e-40, 5e-324, 0.0});
    return flag() ? size : -size;
  }

  int64_t integer(int64_t low, int64_t high) {
    return rarely() ? wild_integer() : between(low, high);
  }
  int64_t integer(std::initializer_list<int64_t> usual) {
    return rarely() ? wild_integer() : one_of(usual);
  }
  double real(std::initializer_list<double> usual) {
    return rarely() ? wild_real() : one_of(usual);
  }
  float real32(double usual) { return static_cast<float>(real({usual})); }

  /// A value up to `last`, or rarely one that has no name.
  template <class Enum>
  Enum enumerator(Enum last) {
    return static_cast<Enum>(rarely() ? between(-1, 100) : between(0, static_cast<int>(last)));
  }

  /// For bulk data: uniform in [low, high), at no cost in input.
  double uniform(double low, double high) {
    return low + (high - low) * 0x1p-31 * static_cast<double>(filler_());
  }

 private:
  /// Past the end of the input, bytes are pseudo-random.
  uint8_t byte() {
    if (next_ < bytes_.size()) return bytes_[next_++];
    return static_cast<uint8_t>(filler_() >> 12);
  }

  std::span<const uint8_t> bytes_;
  size_t next_ = 0;
  std::minstd_rand filler_;
};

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

  /// An array whose buffer holds 0xFF throughout.
  View output(const Dims& shape, DType dtype) { return allocate(shape, dtype, rarely()); }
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
