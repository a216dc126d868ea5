#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <random>
#include <span>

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

}  // namespace foveal::testing
