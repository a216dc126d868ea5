#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "foveal/tensor.h"
#include "support/platform.h"

namespace foveal::testing {

using Values = std::vector<double>;

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInf = std::numeric_limits<double>::infinity();

/// The memory layout of a test array.
enum class Placement {
  Dense,
  ChannelsLast,  ///< Dense, for an array without four axes.
  Shifted,       ///< Dense, one element past a cache line's start.
  Misaligned,    ///< Dense, at an odd address.
  Padded,        ///< With gaps after each row and plane.
  Strided,       ///< Every second element of the last axis.
  Reversed,      ///< With negative strides.
};

inline const std::vector<Placement> kPlacements{
    Placement::Dense,  Placement::ChannelsLast, Placement::Shifted, Placement::Misaligned,
    Placement::Padded, Placement::Strided,      Placement::Reversed};
inline const std::vector<DType> kFloats{DType::Float32, DType::Float64, DType::Float16,
                                        DType::BFloat16};

std::string name_of(Placement placement);

/// Memory with guard bytes around and between its elements. Floats start as NaN, as do the guards,
/// so that an element that is not written, or a stray read, shows in the result.
///
/// On a GPU, freeing it fails the test if a guard has changed, or any byte of an array that was
/// only ever used as a ConstView.
class Array {
 public:
  Array(const Dims& shape, DType dtype, Placement placement = Placement::Dense,
        Device device = tested_device());

  /// From values in row-major order.
  static Array of(const Dims& shape, const Values& values, DType dtype = DType::Float32,
                  Placement placement = Placement::Dense, Device device = tested_device());

  /// Uniform in [low, high), rounded to the type; the same for every placement.
  static Array random(const Dims& shape, DType dtype = DType::Float32,
                      Placement placement = Placement::Dense, unsigned seed = 1, double low = -1,
                      double high = 1);

  const View& view() const;
  operator View() const { return view(); }
  operator ConstView() const;

  bool guards_are_intact() const;

 private:
  struct Storage;

  explicit Array(std::shared_ptr<Storage> storage) : storage_(std::move(storage)) {}

  std::shared_ptr<Storage> storage_;
};

/// The elements of a view on any device, in row-major order.
Values values_of(const ConstView& view);
std::vector<std::byte> bytes_in(const ConstView& view);

template <class Arrays>
std::vector<std::vector<std::byte>> bytes_in_each(const Arrays& arrays) {
  std::vector<std::vector<std::byte>> all;
  all.reserve(arrays.size());
  for (const auto& array : arrays) all.push_back(bytes_in(array));
  return all;
}

Values random_values(int64_t count, unsigned seed, double low = -1, double high = 1);

/// The sum of products of two arrays of one size.
double dot(const ConstView& a, const ConstView& b);

}  // namespace foveal::testing
