#include "sparse/cases.h"

namespace foveal::testing {
namespace {

struct Channels {
  int64_t in;
  int64_t out;
};

Dims weight_shape(const sparse::Rulebook& rulebook, Channels channels) {
  Dims shape = rulebook.kernel_size();
  shape.push_back(channels.in);
  shape.push_back(channels.out);
  return shape;
}

/// Random arrays for a layer, small enough that sums stay near 1.
struct Operands {
  Operands(const Layer& layer, Channels channels, DType dtype,
           Placement placement = Placement::Dense)
      : x(Array::random({layer.inputs, channels.in}, dtype, placement, 1)),
        weight(
            Array::random(weight_shape(layer.rulebook, channels), dtype, placement, 2, -0.2, 0.2)),
        bias(Array::random({channels.out}, dtype, placement, 3)),
        grad(Array::random({layer.outputs, channels.out}, dtype, placement, 4, -0.2, 0.2)) {}

  Array x;
  Array weight;
  Array bias;
  Array grad;
};

void expect_parity_of(const Layer& layer, Channels channels, DType dtype, Placement placement) {
  SCOPED_TRACE(text(channels.in, " to ", channels.out, ' ', dtype, ' ', name_of(placement)));
  const Operands given(layer, channels, dtype, placement);
  const SparseView x = layer.input(given.x);
  expect_parity(
      given.grad.view().shape, dtype, placement,
      [&](const Context& context, const View& out) {
        sparse::conv(context, x, layer.rulebook, given.weight, {given.bias}, out);
      },
      tolerance_of(dtype));

  using Gradients = sparse::ConvGradients<View>;
  for (const auto& part :
       {std::pair(&Gradients::input, given.x), std::pair(&Gradients::weight, given.weight),
        std::pair(&Gradients::bias, given.bias)}) {
    expect_parity(
        part.second.view().shape, dtype, placement,
        [&](const Context& context, const View& out) {
          Gradients wanted;
          wanted.*part.first = out;
          sparse::conv_backward(context, given.grad, x, layer.rulebook, given.weight, {}, wanted);
        },
        tolerance_of(dtype));
  }
}

TEST(SparseConv, MatchesTheReference) {
  const std::vector<Channels> channels{{1, 1}, {4, 16}, {5, 19}, {17, 3}, {3, 2}};
  size_t turn = 0;
  for (const SparseCase& test : kSparseCases) {
    SCOPED_TRACE(test.name);
    const Layer layer(test);
    for (const DType dtype : kFloats) {
      ++turn;
      expect_parity_of(layer, channels[turn % 5], dtype, kPlacements[turn % 7]);
    }
  }
}

TEST(SparseConv, MatchesTheReferenceInEveryShapeOfBlock) {
  const Layer layer({"", {1, 1, 6, 9}, 37, {.kernel_size = {1, 1, 3}, .submanifold = true}});
  for (const Channels channels :
       {Channels{0, 3}, {3, 0}, {29, 117}, {112, 32}, {64, 64}, {20, 48}, {37, 9}}) {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      expect_parity_of(layer, channels, dtype, Placement::Dense);
    }
  }
}

TEST(SparseConv, MatchesTheReferenceOverManyTilesAndSegments) {
  for (const SparseCase& test : kLargeSparseCases) {
    expect_parity_of(Layer(test), {2, 3}, DType::Float32, Placement::Dense);
  }
}

TEST(SparseConv, WideLayersMatchTheReferenceWithFewSitesAndWithMany) {
  for (const int64_t sites : {150, 1100}) {
    const Layer layer({"", {1, 1, 30, 50}, sites, {.kernel_size = {1, 1, 3}, .submanifold = true}});
    expect_parity_of(layer, {33, 70}, DType::Float32, Placement::Dense);
  }
}

TEST(SparseConv, AddsTheBiasOnce) {
  const Array coords = Array::of({2, 4}, {0, 1, 1, 1, 0, 2, 1, 1}, DType::Int32);
  const Array values = Array::of({2, 1}, {1, 2});
  const SparseView x{coords, values, {1, 4, 4, 4}};
  const Array weight = Array::of({3, 3, 3, 1, 1}, std::vector<double>(27, 1));
  on_every_backend([&](const Context& context) {
    const auto rulebook = sparse::rulebook(context, x, {.kernel_size = {3}, .submanifold = true});
    const SparseTensor y = sparse::conv(context, x, rulebook, weight, {Array::of({1}, {0.5})});
    EXPECT_TRUE(is_close(y.values, {3.5, 3.5}, 0));
  });
}

TEST(SparseConv, TheInverseRestoresTheSitesInTheirOrder) {
  const Array coords = line_coords({3, 0, 4, 1});
  const Array values = Array::of({4, 1}, {1, 2, 3, 4});
  const SparseView x{coords, values, {1, 1, 1, 5}};
  const Array weight = Array::of({1, 1, 2, 1, 1}, {1, 10});
  on_every_backend([&](const Context& context) {
    const auto down = sparse::rulebook(context, x, {{1, 1, 2}, {2}});
    const SparseTensor y = sparse::conv(context, x, down, weight);
    EXPECT_TRUE(is_close(y.values, {42, 10}, 0));
    // No window covers x = 4, which gets the bias alone.
    const SparseTensor z = sparse::conv(context, y, down.inverse(), weight, {Array::of({1}, {1})});
    EXPECT_TRUE(is_close(z.values, {101, 43, 1, 421}, 0));
    EXPECT_TRUE(is_close(z.coords, values_of(coords), 0));
    EXPECT_TRUE(z.shape == x.shape);
  });
}

TEST(SparseConv, NanReachesOnlyItsNeighbours) {
  const Array coords = line_coords({0, 1, 5});
  const Array values = Array::of({3, 1}, {kNan, 1, 2});
  const SparseView x{coords, values, {1, 1, 1, 6}};
  on_every_backend([&](const Context& context) {
    const auto rulebook =
        sparse::rulebook(context, x, {.kernel_size = {1, 1, 3}, .submanifold = true});
    const Array weight = Array::of({1, 1, 3, 1, 1}, {kInf, 3, kInf});
    EXPECT_TRUE(is_close(sparse::conv(context, x, rulebook, weight).values, {kNan, kNan, 6}, 0));
  });
}

TEST(SparseConv, BackwardIsTheAdjointOfForward) {
  for (const SparseCase& test : kSparseCases) {
    SCOPED_TRACE(test.name);
    const Layer layer(test);
    const Operands given(layer, {3, 5}, DType::Float64);
    const SparseView x = layer.input(given.x);
    on_every_backend([&](const Context& context) {
      const auto& rulebook = layer.rulebook;
      const double plain = dot(sparse::conv(context, x, rulebook, given.weight).values, given.grad);
      const double biased =
          dot(sparse::conv(context, x, rulebook, given.weight, {given.bias}).values, given.grad);
      const auto [dx, dweight, dbias] =
          sparse::conv_backward(context, given.grad, x, rulebook, given.weight);
      EXPECT_NEAR(dot(given.x, dx.value_or(Tensor())), plain, 1e-10);
      EXPECT_NEAR(dot(given.weight, dweight.value_or(Tensor())), plain, 1e-10);
      EXPECT_NEAR(dot(given.bias, dbias.value_or(Tensor())), biased - plain, 1e-10);
    });
  }
}

TEST(SparseConv, AWeightPackedByAnyBackendGivesTheSameBits) {
  const Layer layer(kSparseCases[0]);
  for (const DType dtype : kFloats) {
    const Operands given(layer, {3, 37}, dtype, Placement::Padded);
    const SparseView x = layer.input(given.x);
    std::vector<sparse::PackedWeight> packed;
    on_every_backend([&](const Context& context) {
      packed.push_back(sparse::pack_weight(context, given.weight));
    });
    on_every_backend([&](const Context& context) {
      const auto plain = bytes_in(sparse::conv(context, x, layer.rulebook, given.weight).values);
      for (const sparse::PackedWeight& weight : packed) {
        EXPECT_TRUE(bytes_in(sparse::conv(context, x, layer.rulebook, weight).values) == plain);
      }
    });
  }
}

TEST(SparseConv, RefusesBadArguments) {
  const Layer layer(kSparseCases[0]);
  const Operands given(layer, {2, 2}, DType::Float32);
  const SparseView x = layer.input(given.x);
  const auto& rulebook = layer.rulebook;
  const Array flat({27, 2, 2}, DType::Float32);
  const Array wide({3, 3, 3, 2, 2}, DType::Float64);
  EXPECT_TRUE(is_refused([&] { sparse::conv({}, x, rulebook, flat); },
                         {"sparse.conv: weight", "kernel [3, 3, 3]", "got [27, 2, 2]"}));
  EXPECT_TRUE(is_refused([&] { sparse::conv({}, x, rulebook, wide); }, {"weight must be float32"},
                         ErrorKind::InvalidType));
  EXPECT_TRUE(is_refused([&] { sparse::conv({}, x, rulebook, given.weight, {flat}); }, {"bias"}));
  EXPECT_TRUE(is_refused([&] { sparse::conv({}, x, rulebook, given.weight, {}, given.x); },
                         {"out must not share memory with x.values"}));
  EXPECT_TRUE(is_refused([&] { sparse::pack_weight({}, flat); }, {"sparse.pack_weight: weight"}));
  EXPECT_TRUE(
      is_refused([&] { sparse::conv_backward({}, flat, x, rulebook, given.weight); }, {"grad"}));
  const Array dx(given.x.view().shape, DType::Float32);
  const View inside_dx =
      view(static_cast<float*>(dx.view().buffer) + dx.view().byte_offset / 4, {2});
  EXPECT_TRUE(is_refused(
      [&] {
        sparse::conv_backward({}, given.grad, x, rulebook, given.weight, {},
                              {.input = dx, .bias = inside_dx});
      },
      {"the input's and the bias's out must not share memory"}));
}

TEST(SparseConv, GathersNoCopyAndWritesNothingWithoutScratch) {
  const Layer layer(kLargeSparseCases[0]);
  const Operands given(layer, {32, 32}, DType::Float32);
  const SparseView x = layer.input(given.x);
  const Array y(given.grad.view().shape, DType::Float32);
  const Array dx(given.x.view().shape, DType::Float32);
  const Array dweight(given.weight.view().shape, DType::Float32);
  const auto forward = [&](const Context& context) {
    sparse::conv(context, x, layer.rulebook, given.weight, {}, y);
  };
  const auto backward = [&](const Context& context) {
    sparse::conv_backward(context, given.grad, x, layer.rulebook, given.weight, {},
                          {.input = dx, .weight = dweight});
  };
  expect_clean_failures({y}, forward);
  expect_clean_failures({dx, dweight}, backward);
  const int64_t weight_bytes = 4 * dweight.view().size();
  EXPECT_LE(peak_scratch(forward), weight_bytes + 270'000);
  EXPECT_LE(peak_scratch(backward), 2 * weight_bytes + 8 * y.view().size() / 16 + 270'000);
}

}  // namespace
}  // namespace foveal::testing
