#pragma once

// Deformable convolution on a CPU.
//
// The input is first copied into "planes": one per image and block of channels, channels-last and
// with a border of zeros, so that a sample is four runs of adjacent channels, read with no test.
// Work then goes by "tiles" of output pixels. A tile's samples of one plane are gathered with a
// channel in each lane, transposed, and multiplied with a pixel in each lane. So the weights are
// read as they are stored, and a group of any size, even of one channel, fills its vectors.

#include <cstdint>

#include "foveal/dims.h"

namespace foveal::cpu {

/// A multiple of the widest register block.
inline constexpr int64_t kTilePixels = 64;
/// Between the rows of a matrix that has a tile's pixels as columns. It is an odd number of cache
/// lines of floats, so that a column spreads over all sets of the cache.
inline constexpr int64_t kTileStride = 80;
/// Channels per plane. With 3 x 3 taps, a register block's samples then fit the L1 cache.
inline constexpr int64_t kBlockChannels = 32;
/// The rows of every matrix are padded to a multiple of this.
inline constexpr int64_t kMaxLanes = 16;

/// A plane has a row of zeros above the map and one below, a pixel of zeros before each row, and
/// two at the end. Samples off the map read the last of these.
constexpr int64_t plane_row_pixels(Size2d map) { return map.width + 1; }
constexpr int64_t plane_pixels(Size2d map) { return (map.height + 2) * plane_row_pixels(map) + 2; }

/// The samples of one tap and offset group, for each pixel of a tile.
template <class Real>
struct alignas(64) TapSamples {
  /// The offsets. locate() turns them into each sample's distance from its upper left corner.
  Real down[kTilePixels];
  Real right[kTilePixels];
  Real mask[kTilePixels];
  Real weights[4][kTilePixels];  ///< Of the corners, times the mask.
  int32_t cells[kTilePixels];    ///< The upper left corner's pixel in a plane.
};

/// Where each window of a tile has its first tap.
template <class Real>
struct alignas(64) WindowOrigins {
  Real rows[kTilePixels];
  Real columns[kTilePixels];
};

/// Some adjacent channels of a plane.
template <class Real>
struct PlaneChannels {
  Real* first;
  int64_t count;
  int64_t pixel_stride;
  int64_t row_stride;
};

template <class T>
struct Matrix {
  T* data;
  int64_t stride;  ///< Between rows.
};

/// c = a b, or c += a b, for a depth of at least 1. The rows of b and c are aligned, and their
/// padding is read and written too.
template <class Real>
struct MatrixProduct {
  Matrix<const Real> a;  ///< [rows, depth]
  Matrix<const Real> b;  ///< [depth, columns]
  Matrix<Real> c;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  bool accumulates;
  const Real* bias = nullptr;  ///< Without `accumulates`: a number to add to each row.
  /// Where to write in place of c. It may be unaligned, but also has the padding.
  Matrix<Real> result{};
};

/// The vector loops. Their matrices of samples are [pixels, channels].
template <class Real>
struct ConvLoops {
  /// `tap` is the tap's distance from the first.
  void (*locate)(const WindowOrigins<Real>& origins, Size2d tap, Size2d map,
                 TapSamples<Real>& samples);
  void (*gather)(PlaneChannels<Real> plane, const TapSamples<Real>& samples, int64_t pixels,
                 Matrix<Real> values);
  /// gather() of all taps, transposed into a row for each channel and tap, kTileStride apart.
  void (*sample)(PlaneChannels<Real> plane, const TapSamples<Real>* samples, int64_t taps,
                 int64_t pixels, Real* rows);
  /// The adjoint of gather(). It adds to the plane, and to its border.
  void (*scatter)(PlaneChannels<Real> plane, const TapSamples<Real>& samples, int64_t pixels,
                  Matrix<const Real> grads);
  /// Adds to dots[4 * pixel + corner] the dot product of a sample's gradient and that corner.
  void (*dot_corners)(PlaneChannels<Real> plane, const TapSamples<Real>& samples, int64_t pixels,
                      Matrix<const Real> grads, Real* dots);
  void (*transpose)(Matrix<const Real> from, int64_t rows, int64_t columns, Matrix<Real> to);
  void (*multiply)(const MatrixProduct<Real>& product);
};

/// For this CPU. The argument only selects the type.
ConvLoops<float> conv_loops(float);
ConvLoops<double> conv_loops(double);

}  // namespace foveal::cpu
