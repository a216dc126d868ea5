#include "backends/cpu/deformable/conv_loops.h"

#define HWY_TARGET_INCLUDE "backends/cpu/deformable/conv_loops.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_blocks-inl.h"
#include "backends/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <class Real>
void locate(const WindowOrigins<Real>& origins, Size2d tap, Size2d map, TapSamples<Real>& samples) {
  using D = Tag<Real>;
  static_assert(kLanes<D> <= kMaxLanes);
  const D d;
  const hn::Rebind<int32_t, D> di;
  const auto all = [&](int64_t value) HWY_ATTR { return Set(d, static_cast<Real>(value)); };
  const auto plus_one = [&](hn::Vec<D> whole) HWY_ATTR {
    if constexpr (std::is_same_v<Real, float>) {
      return Add(ConvertTo(di, whole), Set(di, 1));
    } else {
      return Add(DemoteTo(di, whole), Set(di, 1));
    }
  };
  const auto row_pixels = Set(di, static_cast<int32_t>(plane_row_pixels(map)));
  for (int64_t p = 0; p < kTilePixels; p += kLanes<D>) {
    auto y = Add(Add(Load(d, origins.rows + p), all(tap.height)), Load(d, samples.down + p));
    auto x = Add(Add(Load(d, origins.columns + p), all(tap.width)), Load(d, samples.right + p));
    const auto is_inside = And(And(Ge(y, all(-1)), Lt(y, all(map.height))),
                               And(Ge(x, all(-1)), Lt(x, all(map.width))));
    y = IfThenElse(is_inside, y, all(map.height));
    x = IfThenElse(is_inside, x, all(-1));
    const auto row = Floor(y);
    const auto column = Floor(x);
    Store(Add(Mul(plus_one(row), row_pixels), plus_one(column)), di, samples.cells + p);
    const auto down = Sub(y, row);
    const auto right = Sub(x, column);
    Store(down, d, samples.down + p);
    Store(right, d, samples.right + p);
    const auto mask = Load(d, samples.mask + p);
    const auto upper = Mul(mask, Sub(all(1), down));
    const auto lower = Mul(mask, down);
    Store(Mul(upper, Sub(all(1), right)), d, samples.weights[0] + p);
    Store(Mul(upper, right), d, samples.weights[1] + p);
    Store(Mul(lower, Sub(all(1), right)), d, samples.weights[2] + p);
    Store(Mul(lower, right), d, samples.weights[3] + p);
  }
}

/// Calls sample(pixel, its four corners, for_each_vector) for each pixel. The last argument takes
/// a function, and calls it with the first channel and the size of each vector of channels.
template <class Real, class Sample>
HWY_INLINE void for_each_sample(const PlaneChannels<Real> plane, const TapSamples<Real>& samples,
                                int64_t pixels, const Sample& sample) {
  constexpr int64_t kStep = kLanes<Tag<Real>>;
  const auto run = [&](const auto channels, const auto pixel_stride) HWY_ATTR {
    const auto for_each_vector = [&](const auto& body) HWY_ATTR {
      const int64_t whole = channels / kStep * kStep;
#pragma GCC unroll 4
      for (int64_t c = 0; c < whole; c += kStep) body(c, kStep);
      if (whole < channels) body(whole, channels - whole);
    };
    for (int64_t p = 0; p < pixels; ++p) {
      Real* const upper = plane.first + samples.cells[p] * int64_t{pixel_stride};
      Real* const lower = upper + plane.row_stride;
      const std::array corners{upper, upper + pixel_stride, lower, lower + pixel_stride};
      sample(p, corners, for_each_vector);
    }
  };
  if constexpr (!kIsFallbackTarget) {
    constexpr std::integral_constant<int64_t, kBlockChannels> kWholeBlock;
    if (plane.count == kBlockChannels) return run(kWholeBlock, kWholeBlock);
  }
  run(plane.count, plane.pixel_stride);
}

template <class D, class Real>
HWY_INLINE void store_up_to(hn::Vec<D> value, D d, Real* to, int64_t count) {
  count == kLanes<D> ? StoreU(value, d, to) : store_first(value, d, to, count);
}

template <class Real>
HWY_FLATTEN void gather(PlaneChannels<Real> plane, const TapSamples<Real>& samples, int64_t pixels,
                        Matrix<Real> values) {
  const Tag<Real> d;
  const auto sample = [&](int64_t p, const auto& corners, const auto& for_each_vector) HWY_ATTR {
    hn::Vec<Tag<Real>> weights[4];
    FOVEAL_UNROLLED for (int k = 0; k < 4; ++k) weights[k] = Set(d, samples.weights[k][p]);
    for_each_vector([&](int64_t c, int64_t count) HWY_ATTR {
      auto sum = Mul(weights[0], load_up_to(d, corners[0] + c, count));
      FOVEAL_UNROLLED for (int k = 1; k < 4; ++k) {
        sum = MulAdd(weights[k], load_up_to(d, corners[k] + c, count), sum);
      }
      store_up_to(sum, d, values.data + p * values.stride + c, count);
    });
  };
  for_each_sample(plane, samples, pixels, sample);
}

/// Takes a strip of pixels through all taps, whose samples overlap, while those are in the L1
/// cache. It reads whole vectors, and so up to kMaxLanes elements past a plane.
template <class Real>
HWY_FLATTEN void sample(const PlaneChannels<Real> plane, const TapSamples<Real>* samples,
                        int64_t taps, int64_t pixels, Real* rows) {
  using D = TileTag<Real>;
  constexpr int kWidth = kTileWidth<D>;
  const D d;
  const auto run = [&](const auto channel_count, const auto pixel_stride) HWY_ATTR {
    const int64_t channels = channel_count;  // gcc refuses to unroll on a condition that converts.
    alignas(kCacheLine) Real strip[kLanes<D>][kBlockChannels];
    for (int64_t first = 0; first < pixels; first += kLanes<D>) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const TapSamples<Real>& at = samples[tap];
        for (int64_t p = 0; p < kLanes<D>; ++p) {
          const Real* const upper = plane.first + at.cells[first + p] * int64_t{pixel_stride};
          const Real* const lower = upper + plane.row_stride;
          const std::array corners{upper, upper + pixel_stride, lower, lower + pixel_stride};
          hn::Vec<D> weights[4];
          FOVEAL_UNROLLED for (int k = 0; k < 4; ++k) weights[k] = Set(d, at.weights[k][first + p]);
#pragma GCC unroll 4
          for (int64_t c = 0; c < channels; c += kLanes<D>) {
            auto sum = Mul(weights[0], LoadU(d, corners[0] + c));
            FOVEAL_UNROLLED for (int k = 1; k < 4; ++k) {
              sum = MulAdd(weights[k], LoadU(d, corners[k] + c), sum);
            }
            Store(sum, d, strip[p] + c);
          }
        }
        Real* to = rows + tap * kTileStride + first;
        for (int64_t c = 0; c < channels; c += kWidth) {
          hn::Vec<D> columns[kWidth];
          load_columns(
              d, [&](int p) HWY_ATTR { return Load(TileRowTag<D>(), strip[p] + c); }, columns);
          FOVEAL_UNROLLED for (int i = 0; i < kWidth; ++i) {
            if (channels % kWidth == 0 || c + i < channels)
              Store(columns[i], d, to + (c + i) * taps * kTileStride);
          }
        }
      }
    }
  };
  constexpr std::integral_constant<int64_t, kBlockChannels> kWholeBlock;
  if (!kIsFallbackTarget && plane.count == kBlockChannels) return run(kWholeBlock, kWholeBlock);
  run(plane.count, plane.pixel_stride);
}

template <class Real>
HWY_FLATTEN void scatter(PlaneChannels<Real> plane, const TapSamples<Real>& samples, int64_t pixels,
                         Matrix<const Real> grads) {
  const Tag<Real> d;
  const auto sample = [&](int64_t p, const auto& corners, const auto& for_each_vector) HWY_ATTR {
    hn::Vec<Tag<Real>> weights[4];
    FOVEAL_UNROLLED for (int k = 0; k < 4; ++k) weights[k] = Set(d, samples.weights[k][p]);
    for_each_vector([&](int64_t c, int64_t count) HWY_ATTR {
      const auto grad = load_up_to(d, grads.data + p * grads.stride + c, count);
      FOVEAL_UNROLLED for (int k = 0; k < 4; ++k) {
        Real* const sum = corners[k] + c;
        store_up_to(MulAdd(weights[k], grad, load_up_to(d, sum, count)), d, sum, count);
      }
    });
  };
  for_each_sample(plane, samples, pixels, sample);
}

template <class Real>
HWY_FLATTEN void dot_corners(PlaneChannels<Real> plane, const TapSamples<Real>& samples,
                             int64_t pixels, Matrix<const Real> grads, Real* dots) {
  const Tag<Real> d;
  const auto sample = [&](int64_t p, const auto& corners, const auto& for_each_vector) HWY_ATTR {
    hn::Vec<Tag<Real>> sums[4]{Zero(d), Zero(d), Zero(d), Zero(d)};
    for_each_vector([&](int64_t c, int64_t count) HWY_ATTR {
      const auto grad = load_up_to(d, grads.data + p * grads.stride + c, count);
      FOVEAL_UNROLLED for (int k = 0; k < 4; ++k) {
        sums[k] = MulAdd(grad, load_up_to(d, corners[k] + c, count), sums[k]);
      }
    });
    FOVEAL_UNROLLED for (int k = 0; k < 4; ++k) dots[4 * p + k] += GetLane(SumOfLanes(d, sums[k]));
  };
  for_each_sample(plane, samples, pixels, sample);
}

template <class Real>
void transpose_matrix(Matrix<const Real> from, int64_t rows, int64_t columns, Matrix<Real> to) {
  transpose(EvenRows<Real>{from.data, from.stride}, rows, columns, to.data, to.stride);
}

template <int kRows, int kVectors, class Real>
HWY_INLINE void multiply_block(const MatrixProduct<Real>& product, int64_t row, int64_t column) {
  using D = Tag<Real>;
  const D d;
  const Real* factors[kRows];
  hn::Vec<D> sums[kRows][kVectors];
  FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
    factors[r] = product.a.data + (row + r) * product.a.stride;
    FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = Zero(d);
  }
  const Real* line = product.b.data + column;
  if (product.depth < 1) __builtin_unreachable();
#pragma GCC unroll 4
  for (int64_t k = 0; k < product.depth; ++k) {
    hn::Vec<D> lanes[kVectors];
    FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) lanes[v] = Load(d, line + v * kLanes<D>);
    FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
      const auto factor = Set(d, factors[r][k]);
      FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = MulAdd(factor, lanes[v], sums[r][v]);
      }
    }
    line += product.b.stride;
  }
  FOVEAL_UNROLLED for (int r = 0; r < kRows; ++r) {
    const Real* const before = product.c.data + (row + r) * product.c.stride + column;
    Real* const after = product.result.data + (row + r) * product.result.stride + column;
    FOVEAL_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const auto addend = product.accumulates       ? Load(d, before + v * kLanes<D>)
                          : product.bias != nullptr ? Set(d, product.bias[row + r])
                                                    : Zero(d);
      StoreU(Add(addend, sums[r][v]), d, after + v * kLanes<D>);
    }
  }
}

/// Covers kVectors of columns, whose part of b stays in the L1 cache while a streams past.
template <int kVectors, class Real>
HWY_NOINLINE void multiply_columns(const MatrixProduct<Real>& shared, int64_t column) {
  MatrixProduct<Real> product = shared;  // No store can alias a copy.
  if (product.result.data == nullptr) product.result = product.c;
  int64_t row = 0;
  for (; row + 6 <= product.rows && product.rows - row != 8; row += 6)
    multiply_block<6, kVectors>(product, row, column);
  for (; row + 4 <= product.rows; row += 4) multiply_block<4, kVectors>(product, row, column);
  for (; row < product.rows; ++row) multiply_block<1, kVectors>(product, row, column);
}

template <class Real>
void multiply(const MatrixProduct<Real>& product) {
  constexpr int64_t kStep = kLanes<Tag<Real>>;
  const int64_t width = (product.columns + kStep - 1) / kStep * kStep;
  for_column_ranges<Real>(0, width, [&](int64_t first, int64_t end, auto vectors) HWY_ATTR {
    for (int64_t column = first; column < end; column += vectors * kStep)
      multiply_columns<decltype(vectors)::value>(product, column);
  });
}

template <class Real>
constexpr ConvLoops<Real> kLoops{locate<Real>,  gather<Real>,      sample<Real>,
                                 scatter<Real>, dot_corners<Real>, transpose_matrix<Real>,
                                 multiply<Real>};

}  // namespace

ConvLoops<float> float_conv_loops() { return kLoops<float>; }
ConvLoops<double> double_conv_loops() { return kLoops<double>; }

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(float_conv_loops);
HWY_EXPORT(double_conv_loops);

ConvLoops<float> conv_loops(float) { return HWY_DYNAMIC_DISPATCH(float_conv_loops)(); }
ConvLoops<double> conv_loops(double) { return HWY_DYNAMIC_DISPATCH(double_conv_loops)(); }

}  // namespace foveal::cpu
#endif
