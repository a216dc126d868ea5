// The sparse operators that take a rulebook: convolution and pooling.

#include "cases/sparse.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

/// Random arrays for a layer, small enough that sums stay near 1.
struct Operands {
  Operands(const Layer& layer, int64_t in, int64_t out, DType dtype,
           Placement placement = Placement::Dense)
      : x(Array::random({layer.inputs, in}, dtype, placement, 1)),
        weight(
            Array::random(weight_shape(layer.rulebook, in, out), dtype, placement, 2, -0.2, 0.2)),
        bias(Array::random({out}, dtype, placement, 3)),
        grad(Array::random({layer.outputs, out}, dtype, placement, 4, -0.2, 0.2)) {}

  Array x;
  Array weight;
  Array bias;
  Array grad;
};

TEST(SparseConv, AddsTheBiasOnce) {
  const Array coords = Array::of({2, 4}, {0, 1, 1, 1, 0, 2, 1, 1}, DType::Int32);
  const Array values = Array::of({2, 1}, {1, 2});
  const SparseView x{coords, values, {1, 4, 4, 4}};
  const Array weight = Array::of({3, 3, 3, 1, 1}, Values(27, 1));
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
    const Layer layer = layer_of(test);
    const Operands given(layer, 3, 5, DType::Float64);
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
  const Layer layer = layer_of(kSparseCases[0]);
  for (const DType dtype : kFloats) {
    const Operands given(layer, 3, 37, dtype, Placement::Padded);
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
  const Layer layer = layer_of(kSparseCases[0]);
  const Operands given(layer, 2, 2, DType::Float32);
  const SparseView x = layer.input(given.x);
  const auto& rulebook = layer.rulebook;
  const Array flat({27, 2, 2}, DType::Float32);
  const Array wide({3, 3, 3, 2, 2}, DType::Float64);
  EXPECT_REFUSED(sparse::conv({}, x, rulebook, flat),
                 {"sparse.conv: weight", "kernel [3, 3, 3]", "got [27, 2, 2]"});
  EXPECT_REFUSED(sparse::conv({}, x, rulebook, wide), {"weight must be float32"},
                 ErrorKind::InvalidType);
  EXPECT_REFUSED(sparse::conv({}, x, rulebook, given.weight, {flat}), {"bias"});
  EXPECT_REFUSED(sparse::conv({}, x, rulebook, given.weight, {}, given.x),
                 {"out must not share memory with x.values"});
  EXPECT_REFUSED(sparse::pack_weight({}, flat), {"sparse.pack_weight: weight"});
  EXPECT_REFUSED(sparse::conv_backward({}, flat, x, rulebook, given.weight), {"grad"});
  const Array dx(given.x.view().shape, DType::Float32);
  View inside_dx = dx;
  inside_dx.shape = {2};
  inside_dx.strides = {1};
  EXPECT_REFUSED(sparse::conv_backward({}, given.grad, x, rulebook, given.weight, {},
                                       {.input = dx, .bias = inside_dx}),
                 {"the bias's out must not share memory with the input's out"});
}

TEST_F(HostOnly, SparseConvGathersNoCopyAndWritesNothingWithoutScratch) {
  const Layer layer = layer_of(kLargeSparseCases[0]);
  const Operands given(layer, 32, 32, DType::Float32);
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

// Where these tests call both poolings, the average comes last: a GPU skips the test there.

TEST(SparsePool, GivesTheWorkedExample) {
  const Array coords = line_coords({0, 1, 2, 4});
  const Array values = Array::of({4, 1}, {5, 5, -2, -3});
  const Array grad = Array::of({3, 1}, {1, 10, 100});
  const SparseView x{coords, values, {1, 1, 1, 5}};
  on_every_backend([&](const Context& context) {
    const auto rulebook = sparse::rulebook(context, x, {{1, 1, 3}, {2}, {0, 0, 1}});
    const SparseTensor y = sparse::max_pool(context, x, rulebook);
    EXPECT_TRUE(is_close(y.values, {5, 5, -3}, 0));
    EXPECT_TRUE(
        is_close(sparse::max_pool_backward(context, grad, x, y, rulebook), {1, 11, 0, 100}, 0));
    EXPECT_TRUE(
        is_close(sparse::max_pool_backward(context, grad, x, y, rulebook, {sparse::Ties::First}),
                 {1, 10, 0, 100}, 0));
    EXPECT_TRUE(is_close(sparse::avg_pool(context, x, rulebook).values, {5, 1.5, -3}, 0));
    EXPECT_TRUE(
        is_close(sparse::avg_pool_backward(context, grad, rulebook), {0.5, 5.5, 5, 100}, 0));
  });
}

TEST(SparsePool, AnAllNegativeWindowHasANegativeMaximum) {
  const Array coords = Array::of({2, 4}, {0, 0, 0, 0, 0, 1, 1, 1}, DType::Int32);
  const Array values = Array::of({2, 1}, {-3, -5});
  const SparseView x{coords, values, {1, 2, 2, 2}};
  on_every_backend([&](const Context& context) {
    const auto rulebook = sparse::rulebook(context, x, {{2}, {2}});
    const SparseTensor y = sparse::max_pool(context, x, rulebook);
    EXPECT_TRUE(is_close(y.values, {-3}, 0));
    EXPECT_TRUE(is_close(sparse::max_pool_backward(context, Array::of({1, 1}, {1}), x, y, rulebook),
                         {1, 0}, 0));
  });
}

TEST(SparsePool, AnOutputThatNothingFeedsIsZero) {
  const Array coords = line_coords({1, 2});
  const auto inverse = sparse::rulebook({}, {coords, {1, 1, 1, 4}}, {{1}, {2}}).inverse();
  const Array values = Array::of({1, 1}, {-7});
  const SparseView x{inverse.input_coords(), values, inverse.input_shape()};
  on_every_backend([&](const Context& context) {
    EXPECT_TRUE(is_close(sparse::max_pool(context, x, inverse).values, {0, -7}, 0));
    EXPECT_TRUE(is_close(sparse::avg_pool(context, x, inverse).values, {0, -7}, 0));
  });
}

void expect_adjoint_pooling(bool is_max) {
  for (const SparseCase& test : kSparseCases) {
    SCOPED_TRACE(test.name);
    const Layer layer = layer_of(test);
    const sparse::Rulebook& book = layer.rulebook;
    const Array values = Array::random({layer.inputs, 5}, DType::Float64, Placement::Dense, 1);
    const Array grad = Array::random({layer.outputs, 5}, DType::Float64, Placement::Dense, 2);
    const SparseView x = layer.input(values);
    on_every_backend([&](const Context& c) {
      const SparseTensor y = is_max ? sparse::max_pool(c, x, book) : sparse::avg_pool(c, x, book);
      const Tensor dx = is_max ? sparse::max_pool_backward(c, grad, x, y, book)
                               : sparse::avg_pool_backward(c, grad, book);
      EXPECT_NEAR(dot(y.values, grad), dot(values, dx), 1e-10);
    });
    if (::testing::Test::IsSkipped()) return;
  }
}

TEST(SparsePool, MaxBackwardIsTheAdjointOfForward) { expect_adjoint_pooling(true); }
TEST(SparsePool, AvgBackwardIsTheAdjointOfForward) { expect_adjoint_pooling(false); }

TEST(SparsePool, RefusesOtherSitesThanTheRulebooks) {
  const Array coords = line_coords({0, 1, 3});
  const Array values = Array::of({3, 1}, {1, 2, 3});
  const Dims shape{1, 1, 1, 4};
  const auto rulebook = sparse::rulebook({}, {coords, shape}, {{1, 1, 2}, {2}});
  const Array swapped = line_coords({0, 3, 1});
  const Array out({2, 1}, DType::Float32);
  const auto refuses = [&](const SparseView& x, const std::string& message) {
    return is_refused([&] { sparse::max_pool({}, x, rulebook, out); },
                      {"sparse.max_pool", message});
  };
  EXPECT_TRUE(refuses({swapped, values, shape}, "got [0, 0, 0, 3] for [0, 0, 0, 1] in row 1"));
  EXPECT_TRUE(refuses({coords, values, {1, 1, 1, 5}}, "x.shape"));
  EXPECT_TRUE(refuses({line_coords({0}), Array::of({1, 1}, {1}), shape}, "3 input sites"));
  EXPECT_TRUE(refuses({coords, Array::of({2, 1}, {1, 2}), shape}, "x.values"));
  EXPECT_TRUE(is_close(out, {kNan, kNan}, 0));
  sparse::max_pool({.check_values = false}, {swapped, values, shape}, rulebook, out);
  EXPECT_TRUE(is_close(out, {2, 3}, 0));

  const SparseView x{coords, values, shape};
  const SparseTensor y = sparse::max_pool({}, x, rulebook);
  EXPECT_REFUSED(sparse::max_pool_backward({}, values, x, y, rulebook), {"grad"});
  EXPECT_REFUSED(sparse::max_pool_backward({}, out, x, x, rulebook), {"y.shape"});
  EXPECT_REFUSED(sparse::max_pool_backward({}, out, x, y, rulebook, {}, values),
                 {"out must not share memory with x.values"});
  EXPECT_REFUSED(sparse::avg_pool_backward({}, values, rulebook), {"grad"});
}

TEST_F(HostOnly, SparsePoolTakesLittleScratchAndWritesNothingWithoutIt) {
  const Layer layer = layer_of(kLargeSparseCases[1]);
  const Array x = Array::random({layer.inputs, 32}, DType::Float32, Placement::Dense, 1);
  const Array y({layer.outputs, 32}, DType::Float32);
  const Array dx({layer.inputs, 32}, DType::Float32);
  const auto forward = [&](const Context& context) {
    sparse::max_pool(context, layer.input(x), layer.rulebook, y);
  };
  const auto backward = [&](const Context& context) {
    sparse::max_pool_backward(context, y, layer.input(x), layer.output(y), layer.rulebook,
                              {sparse::Ties::First}, dx);
  };
  expect_clean_failures({y}, forward);
  expect_clean_failures({dx}, backward);
  EXPECT_LE(peak_scratch(forward), 80'000);
  EXPECT_LE(peak_scratch(backward), 4 * y.view().size() + 80'000);
}

}  // namespace
}  // namespace foveal::testing
