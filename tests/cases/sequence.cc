#include "cases/sequence.h"

#include "support/catalogue.h"

namespace foveal::testing {
namespace {

TestCall cut(const ConstView& x, const Im2SequenceOptions& options) {
  return call_of([=](auto& c, auto... out) { return im2sequence(c, x, options, out...); });
}

TestCall cut_backward(const MaybeRagged& grad, const Dims& input,
                      const Im2SequenceOptions& options) {
  return call_of(
      [=](auto& c, auto... out) { return im2sequence_backward(c, grad, input, options, out...); });
}

TestCall fuzzed(Arguments& make, bool backward) {
  const Dims shape = make.image_shape();
  const auto padding = [&] { return make.integer({0, 0, 1, 2, 9}); };
  const int64_t side = make.one_of({2, 3, 5, 17});
  Im2SequenceOptions options{.kernel_size = make.pair(1, side),
                             .stride = make.pair(1, side),
                             .padding = {padding(), padding(), padding(), padding()},
                             .dilation = make.pair(1, make.one_of({1, 3})),
                             .out_stride = make.pair(1, 2),
                             .layout = make.layout()};
  if (make.between(0, 2) == 0) {
    options.sizes = make.array({shape[0], 2}, make.any_type(), [&](int64_t i) {
      return make.uniform(0, static_cast<double>(shape[2 + i % 2]) + 1);
    });
  }
  const View x = make.array(shape, backward ? make.float_type() : make.any_type());
  if (!backward) return cut(x, options);
  const RaggedTensor windows = im2sequence({}, x, options);
  const View values = make.array(windows.values.shape(), x.dtype);
  const MaybeRagged grad =
      make.flag() ? MaybeRagged(values) : MaybeRagged(values, make.copy(windows.offsets));
  return cut_backward(grad, make.shape_near(shape), options);
}

constexpr int32_t kSmallSides[]{5, 6, 3, 4};
const Im2SequenceOptions kPatches{.kernel_size = 16, .stride = 16};

const Register kIm2Sequence({"im2sequence", "im2sequence_backward"}, [](Entry& entry) {
  const bool backward = entry.is_backward();
  entry.fuzz = [=](Arguments& make) { return fuzzed(make, backward); };

  const auto on = [=](const WindowCase& test) {
    return [=](Inputs& make) {
      if (!backward) return cut(make.random(test.input, 1, 250), test.options);
      return cut_backward(make.random(test.sequences()), test.input, test.options);
    };
  };
  entry.typical(on({"", {2, 6, 12, 12}, {3}}));
  entry.scratch(on({"", {2, 20, 30, 30}, {3}}));
  for (const Placement placement : {Placement::Dense, Placement::ChannelsLast}) {
    const Im2SequenceOptions options{
        .kernel_size = 3, .padding = 1, .sizes = view(kSmallSides, {2, 2})};
    entry.small(on({"", {2, 8, 5, 6}, options}), {.placement = placement});
  }
  std::vector<DType> dtypes = kFloats;
  if (!backward) dtypes.push_back(DType::UInt8);
  for (const WindowCase& test : kWindowCases) {
    entry.add(test.name, test.is_large ? Variants{Variant{}} : variants_of(dtypes), on(test));
  }
  const Im2SequenceOptions vast{
      .kernel_size = {70, 60}, .stride = {2, 9}, .padding = {1, 30}, .dilation = {1, 2}};
  entry.add("a window too large for the line buffers", on({"", {1, 1, 73, 68}, vast}));

  // As many images, and as one tall image whose bands are the items.
  if (backward) {
    return entry.huge([](HugeBatch& b) {
      const Dims shape{1, 1, 16 * b.count, 4096};
      im2sequence_backward(b.cpu, b.input({256, 256}), shape, kPatches,
                           reshaped(b.output({16, 4096}), shape));
    });
  }
  entry.huge([](HugeBatch& b) {
    im2sequence(b.cpu, b.input({1, 2, 16, 512}, 0, 255, DType::UInt8), kPatches,
                b.output({32, 512}, DType::UInt8));
  });
  entry.huge([](HugeBatch& b) {
    const View x = reshaped(b.input({2, 4096}), {1, 1, 2 * b.count, 4096});
    im2sequence(b.cpu, x, {.kernel_size = 2, .stride = 2}, b.output({2048, 4}));
  });
});

}  // namespace
}  // namespace foveal::testing
