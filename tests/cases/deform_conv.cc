#include <bit>

#include "support/catalogue.h"

namespace foveal::testing {
namespace {

struct ConvCall {
  ConstView x;
  ConstView offset;
  ConstView weight;
  DeformConvOptions options;

  TestCall forward() const {
    return call_of([*this](auto& c, auto... out) {
      return deform_conv2d(c, x, offset, weight, options, out...);
    });
  }

  /// Bit i of `chosen` asks for gradient i.
  TestCall backward(const ConstView& grad, unsigned chosen) const {
    if (!options.mask) chosen &= 15;
    const auto has = [=](int i) { return (chosen >> i & 1) != 0; };
    const DeformConvBackwardOptions wanted{has(0), has(1), has(2), has(3), has(4)};
    return {[=, *this](const Context& c) {
              const auto all = deform_conv2d_backward(c, grad, x, offset, weight, options, wanted);
              Results results;
              for (const auto& each : {all.input, all.offset, all.weight, all.bias, all.mask}) {
                if (each) results.push_back(*each);
              }
              return results;
            },
            [=, *this](const Context& c, Outputs out) {
              auto next = out.begin();
              const auto take = [&](int i) {
                return has(i) ? std::optional(*next++) : std::nullopt;
              };
              deform_conv2d_backward(c, grad, x, offset, weight, options, {},
                                     {take(0), take(1), take(2), take(3), take(4)});
            },
            static_cast<size_t>(std::popcount(chosen))};
  }
};

struct ConvCase {
  Dims shape{2, 6, 5, 7};
  int64_t outputs = 4;
  int64_t groups = 1;
  int64_t offset_groups = 1;
  Size2d kernel = 3;
  DeformConvOptions options{.padding = 1};
  bool has_mask_and_bias = true;
  Values offsets{};  ///< Repeated as needed. By default random, of up to two pixels.
  Override sampling{};
  unsigned gradients = 31;
};

Size2d output_size(const Dims& shape, Size2d kernel, const DeformConvOptions& options) {
  const auto count = [](int64_t padded, int64_t taps, int64_t dilation, int64_t stride) {
    return (padded - clamped(dilation) * (clamped(taps) - 1) - 1) / clamped(stride) + 1;
  };
  const auto padded = [](int64_t side, int64_t before, int64_t after) {
    const auto tamed = [](int64_t value) { return std::clamp<int64_t>(value, 0, 1 << 10); };
    return tamed(side) + tamed(before) + tamed(after);
  };
  const auto& [stride, padding, dilation, mask, bias] = options;
  return {count(padded(shape[2], padding.top, padding.bottom), kernel.height, dilation.height,
                stride.height),
          count(padded(shape[3], padding.left, padding.right), kernel.width, dilation.width,
                stride.width)};
}

TestCall conv_on(Inputs& make, const ConvCase& test, bool backward) {
  const Size2d size = output_size(test.shape, test.kernel, test.options);
  const auto maps = [&](int64_t channels) {
    return Dims{test.shape[0], channels, size.height, size.width};
  };
  const int64_t samples = test.offset_groups * test.kernel.height * test.kernel.width;
  Values offsets = random_values(test.shape[0] * 2 * samples * size.height * size.width, 7, -2, 2);
  for (size_t i = 0; i < offsets.size() && !test.offsets.empty(); ++i)
    offsets[i] = test.offsets[i % test.offsets.size()];
  const Dims weight{test.outputs, test.shape[1] / test.groups, test.kernel.height,
                    test.kernel.width};
  ConvCall call{make.random(test.shape), make.of(maps(2 * samples), offsets, test.sampling),
                make.random(weight, -0.25, 0.25), test.options};
  if (test.has_mask_and_bias) {
    call.options.mask = make.random(maps(samples), -1, 1, test.sampling);
    call.options.bias = make.random({test.outputs});
  }
  if (!backward) return call.forward();
  return call.backward(make.random(maps(test.outputs), -0.5, 0.5), test.gradients);
}

TestCall fuzzed(Arguments& make, bool backward) {
  const int64_t groups = make.between(1, 4);
  const int64_t offset_groups = make.between(1, 3);
  const int64_t inputs = offset_groups * make.between(1, 12);
  const int64_t outputs = groups * make.between(0, 7);
  const Dims shape{make.extent(2), groups * inputs, make.extent(9), make.extent(9)};
  const Size2d kernel{make.between(1, 3), make.between(1, 3)};
  DeformConvOptions options{
      .stride = make.pair(1, 3),
      .padding = {make.integer(0, 2), make.integer(0, 2), make.integer(0, 2), make.integer(0, 2)},
      .dilation = make.pair(1, 2)};
  const Size2d size = output_size(shape, kernel, options);
  const auto maps = [&](int64_t channels) {
    return Dims{shape[0], channels, clamped(size.height), clamped(size.width)};
  };
  const int64_t samples = offset_groups * kernel.height * kernel.width;
  const DType dtype = make.float_type();
  const auto sample_type = [&] { return make.flag() ? dtype : make.float_type(); };
  if (make.flag()) options.mask = make.array(maps(samples), sample_type());
  if (make.flag()) options.bias = make.array({outputs}, dtype);
  const ConvCall call{make.array(shape, dtype), make.array(maps(2 * samples), sample_type()),
                      make.array({outputs, inputs, kernel.height, kernel.width}, dtype), options};
  if (!backward) return call.forward();
  const ConstView grad = make.array(maps(outputs), dtype);
  return call.backward(grad, static_cast<unsigned>(make.between(1, 15) + 16 * make.between(0, 1)));
}

void fill(Entry& entry) {
  const bool backward = entry.is_backward();
  entry.host_only = true;
  entry.fuzz = [=](Arguments& make) { return fuzzed(make, backward); };
  const auto on = [=](const ConvCase& test) {
    return [=](Inputs& make) { return conv_on(make, test, backward); };
  };
  entry.typical(on({}));
  entry.scratch(on({}));
  entry.add("every type and layout", variants_of(), on({.shape = {1, 6, 3, 4}, .groups = 2}));
  entry.add("float32 samples", variants_of(kFloats, {Placement::Dense}),
            on({.sampling = kDenseFloat32}));
  entry.add("several tiles and blocks", kBothPrecisions,
            on({.shape = {2, 70, 7, 11}, .outputs = 11, .kernel = {1, 2}, .options = {}}));
  entry.add("groups that cross blocks and each other", kBothPrecisions,
            on({.shape = {1, 72, 3, 4}, .outputs = 24, .groups = 3, .offset_groups = 4}));
  entry.add("depthwise", on({.shape = {1, 40, 4, 5}, .outputs = 40, .groups = 40}));
  entry.add("offsets for each channel", on({.offset_groups = 6}));
  entry.add("a strided, dilated window",
            on({.kernel = {2, 3},
                .options = {.stride = {2, 1}, .padding = {0, 3, 2, 1}, .dilation = {1, 2}},
                .has_mask_and_bias = false}));
  entry.add("wild offsets", kBothPrecisions,
            on({.offsets = {0.5, kNan, 0.2, kInf, -kInf, 0.7, 3e38, -3e38, 0, 1, 5e9, -1e-40, 1}}));
  entry.add("on the edges of cells", on({.offsets = {0, -1, 1, 0, 0, 2, -2, 0, 1, 1, 0}}));
  entry.add("several waves and slices",
            on({.shape = {1, 2, 64, 64}, .outputs = 1, .kernel = 1, .options = {}}));
  entry.add("several batches",
            on({.shape = {3, 1, 1, 90'000}, .kernel = 1, .options = {.stride = 1 << 20}}));
  entry.add("33 images", on({.shape = {33, 1, 2, 2}, .outputs = 1}));
  entry.add("no images", on({.shape = {0, 6, 5, 7}}));
  entry.add("no outputs", on({.outputs = 0}));
  entry.add("only padding", on({.shape = {1, 2, 0, 3}, .options = {.padding = 2}}));
  for (unsigned i = 0; backward && i < 5; ++i)
    entry.add(text("only gradient ", i), on({.gradients = 1U << i}));
}

const Register kConv({"deform_conv2d", "deform_conv2d_backward"}, fill);

}  // namespace
}  // namespace foveal::testing
