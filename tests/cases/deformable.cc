#include <numeric>

#include "support/catalogue.h"

namespace foveal::testing {
namespace {

struct AttentionCall {
  ConstView value;
  ConstView shapes;
  ConstView locations;
  ConstView weights;
  DeformableAttentionOptions options;

  TestCall forward() const {
    return call_of([*this](auto& c, auto... out) {
      return deformable_attention(c, value, shapes, locations, weights, options, out...);
    });
  }

  TestCall backward(const ConstView& grad) const {
    return {[=, *this](const Context& c) {
              const auto grads = deformable_attention_backward(c, grad, value, shapes, locations,
                                                               weights, options);
              return Results{grads.value, grads.locations, grads.weights};
            },
            [=, *this](const Context& c, Outputs out) {
              deformable_attention_backward(c, grad, value, shapes, locations, weights, options,
                                            {out[0], out[1], out[2]});
            },
            3};
  }
};

struct AttentionCase {
  Values shapes{6, 7, 3, 4, 1, 2};
  Values points{4};  ///< Of every level, or of each.
  int64_t images = 2;
  int64_t queries = 9;
  int64_t heads = 2;
  int64_t channels = 32;
  bool discrete = false;
  Values locations{};  ///< Repeated as needed. By default random, on and around the maps.
  Override sampling{};
  bool shapes_on_host = false;
  double max_weight = 0.25;
};

TestCall attention_on(Inputs& make, const AttentionCase& test, bool backward) {
  const int64_t levels = std::ssize(test.shapes) / 2;
  int64_t pixels = 0;
  for (int64_t i = 0; i < levels; ++i)
    pixels += std::llround(test.shapes[2 * i] * test.shapes[2 * i + 1]);
  AttentionCall call{};
  call.options.discrete = test.discrete;
  Dims samples{test.images, test.queries, test.heads};
  if (test.points.size() == 1) {
    samples.push_back(levels);
  } else {
    call.options.points = make.of({levels}, test.points, kHostInt32);
  }
  samples.push_back(std::llround(std::reduce(test.points.begin(), test.points.end())));
  call.value = make.random({test.images, pixels, test.heads, test.channels});
  call.shapes =
      make.of({levels, 2}, test.shapes,
              {make.index % 2 == 0 ? DType::Int64 : DType::Int32, {}, test.shapes_on_host});
  call.weights = make.random(samples, -test.max_weight, test.max_weight, test.sampling);
  Values locations = random_values(2 * call.weights.size(), 7, -0.3, 1.3);
  for (size_t i = 0; i < locations.size() && !test.locations.empty(); ++i) {
    locations[i] = test.locations[i % test.locations.size()];
  }
  samples.push_back(2);
  call.locations = make.of(samples, locations, test.sampling);
  if (!backward) return call.forward();
  return call.backward(make.random({test.images, test.queries, test.heads * test.channels}));
}

TestCall fuzzed(Arguments& make, bool backward) {
  const int64_t levels = make.between(1, 4);
  Values sides;
  Values points;
  int64_t pixels = 0;
  for (int64_t level = 0; level < levels; ++level) {
    const int64_t height = make.between(1, 6);
    const int64_t width = make.between(1, 6);
    sides.insert(sides.end(), {static_cast<double>(height), static_cast<double>(width)});
    points.push_back(static_cast<double>(make.between(0, 6)));
    pixels += height * width;
  }
  const auto integers = [&](const Dims& shape, const Values& values) {
    return make.array(shape, make.index_type(),
                      [&](int64_t i) { return values[i % values.size()]; });
  };
  const Dims value{make.extent(2), pixels, make.extent(3), make.channels()};
  Dims samples{value[0], make.extent(9), value[2]};
  AttentionCall call{
      make.array(value, make.float_type()), integers({levels, 2}, sides), {}, {}, {}};
  call.options.discrete = make.flag();
  if (make.flag()) {
    call.options.points = integers({levels}, points);
    samples.push_back(std::llround(std::reduce(points.begin(), points.end())));
  } else {
    samples.push_back(levels);
    samples.push_back(make.extent(5));
  }
  const auto sample_type = [&] { return make.flag() ? call.value.dtype : make.float_type(); };
  call.weights = make.array(samples, sample_type());
  samples.push_back(2);
  call.locations = make.array(samples, sample_type(), -0.3, 1.3);
  if (!backward) return call.forward();
  const Dims result{value[0], samples[1], clamped(value[2]) * clamped(value[3])};
  return call.backward(make.array(result, call.value.dtype));
}

const Register kAttention({"deformable_attention", "deformable_attention_backward"}, [](Entry&
                                                                                            entry) {
  const bool backward = entry.is_backward();
  entry.fuzz = [=](Arguments& make) { return fuzzed(make, backward); };
  const auto on = [=](const AttentionCase& test) {
    return [=](Inputs& make) { return attention_on(make, test, backward); };
  };
  entry.typical(on({}));
  entry.scratch(on({}));
  entry.small([=](Inputs& make) {
    const AttentionCase crowded{.shapes = {1, 1, 11, 12},
                                .points = {13, 2},
                                .images = 1,
                                .queries = 35,
                                .heads = 1,
                                .channels = 36};
    return attention_on(make, crowded, backward).unchecked();
  });
  entry.add("every type and layout", variants_of(), [=](Inputs& make) {
    return attention_on(make, {.channels = make.index % 2 == 0 ? 32 : 5}, backward).unchecked();
  });
  entry.add("float32 samples", variants_of(kFloats, {Placement::Dense}),
            on({.sampling = kDenseFloat32, .shapes_on_host = true}));
  entry.add("float16 samples", on({.sampling = {DType::Float16}}));
  entry.add("points per level", kBothPrecisions, [=](Inputs& make) {
    return attention_on(make, {.points = {3, 0, 18}, .channels = 70}, backward).unchecked();
  });
  entry.add("discrete", kBothPrecisions, on({.points = {3, 6, 3}, .discrete = true}));
  const Values wild{0.5, kNan, 0.2, kInf, -kInf, 0.7, 3e38, -3e38, 0, 1, 5e9, 0.1, 0.3, -1e-40, 1};
  entry.add("wild locations", kBothPrecisions, on({.locations = wild}));
  entry.add("wild discrete locations", kBothPrecisions, on({.discrete = true, .locations = wild}));
  entry.add(
      "on the edges of cells",
      on({.shapes = {4, 8}, .locations = {-0.0625, 1.0625, -0.125, 1.125, 0.0625, 0.875, 0.375}}));
  entry.add("every sample in one cell", kBothPrecisions,
            on({.images = 1, .queries = 150, .locations = {0.4, 0.6}, .max_weight = 0.02}));
  entry.add("an encoder", on({.shapes = {12, 17, 6, 9, 3, 5, 2, 3}, .queries = 279}));
  entry.add("long tiles and three digits in the sort", on({.shapes = {2, 9, 190, 180},
                                                           .points = {28, 2},
                                                           .images = 1,
                                                           .queries = 1200,
                                                           .heads = 1,
                                                           .channels = 4,
                                                           .max_weight = 0.02}));
  entry.add("one head of one image", variants_of(kFloats, {Placement::Dense}),
            on({.shapes = {5, 7, 2, 2}, .images = 1, .queries = 20, .heads = 1, .channels = 24}));
  entry.add("65 images", on({.images = 65, .queries = 1, .heads = 1, .channels = 1}));
  entry.add("no images", on({.images = 0}));
  entry.add("no queries", on({.queries = 0}));
  entry.add("no heads", on({.heads = 0}));
  entry.add("no channels", on({.channels = 0}));
  entry.add("no points", on({.points = {0}}));

  entry.huge([=](HugeBatch& b) {
    static constexpr int32_t kShapes[]{8, 16};
    const View value = b.input({1, 128, 2, 256});
    const View locations = b.input({1, 3, 2, 1, 2, 2}, 0, 1);
    const View weights = b.input({1, 3, 2, 1, 2});
    const ConstView shapes = view(kShapes, {1, 2});
    if (!backward) {
      return deformable_attention(b.cpu, value, shapes, locations, weights, {},
                                  b.output({1, 3, 512}));
    }
    deformable_attention_backward(
        b.cpu, b.input({1, 3, 512}), value, shapes, locations, weights, {},
        {b.output({1, 128, 2, 256}), b.output({1, 3, 2, 1, 2, 2}), b.output({1, 3, 2, 1, 2})});
  });
});

}  // namespace
}  // namespace foveal::testing
