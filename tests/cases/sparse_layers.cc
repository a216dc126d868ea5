// The sparse operators that take a rulebook: pooling and convolution.

#include <cmath>

#include "cases/sparse.h"

namespace foveal::testing {
namespace {

using sparse::Rulebook;
using sparse::Ties;
using Gradients = sparse::ConvBackwardOptions;

Layer fuzzed_layer(Arguments& make) {
  const Rulebook book = fuzzed_rulebook(make);
  const ConstView own = book.input_coords();
  return {{make.flag() ? own : make.copy(own), make.shape_near(book.input_shape())}, book};
}

int64_t channels_of(const SparseView& x) { return x.values.rank() > 1 ? x.values.shape[1] : 1; }

struct Pooling {
  bool is_max;
  bool is_backward;
  Ties ties = Ties::All;

  /// `y` and `grad` are only for backward.
  TestCall bind(const SparseView& x, const Rulebook& book, const SparseView& y = {},
                const ConstView& grad = {}) const {
    if (!is_backward) {
      return call_of([=, *this](auto& c, auto... out) {
        return is_max ? sparse::max_pool(c, x, book, out...) : sparse::avg_pool(c, x, book, out...);
      });
    }
    return call_of([=, *this](auto& c, auto... out) {
      return is_max ? sparse::max_pool_backward(c, grad, x, y, book, {ties}, out...)
                    : sparse::avg_pool_backward(c, grad, book, out...);
    });
  }

  /// On few distinct values, so that ties are common, and some that are not finite.
  TestCall on(Inputs& make, const Layer& layer, int64_t channels) const {
    Values values = random_values(layer.inputs * channels, 3, -4, 4);
    for (double& value : values) {
      value = value > 3.9 ? kNan : value < -3.7 ? -kInf : std::round(value);
    }
    const SparseView x = layer.input(make.of({layer.inputs, channels}, values));
    if (!is_backward) return bind(x, layer.rulebook);
    const Dims outputs{layer.outputs, channels};
    const ConstView maxima =
        make.of(outputs, values_of(sparse::max_pool({}, x, layer.rulebook).values));
    return bind(x, layer.rulebook, layer.output(maxima), make.random(outputs));
  }
};

void fill_pooling(Entry& entry) {
  const Pooling pooling{entry.name.starts_with("sparse.max"), entry.is_backward()};
  entry.fuzz = [=](Arguments& make) {
    const Layer layer = fuzzed_layer(make);
    const SparseView x = with_values(make, layer.sites);
    if (!pooling.is_backward) return pooling.bind(x, layer.rulebook);
    const Dims shape{layer.outputs, channels_of(x)};
    const View grad = make.array(shape, x.values.dtype);
    const SparseView y{layer.rulebook.output_coords(), make.array(shape, x.values.dtype),
                       make.shape_near(layer.rulebook.output_shape())};
    const Pooling with_ties{pooling.is_max, true, make.enumerator(Ties::First)};
    return with_ties.bind(x, layer.rulebook, y, grad);
  };
  std::vector kinds{pooling};
  if (pooling.is_max && pooling.is_backward) kinds.push_back({true, true, Ties::First});
  for (const Pooling& kind : kinds) {
    const auto on = [=](const SparseCase& test, int64_t channels) {
      return [=](Inputs& make) { return kind.on(make, layer_of(make, test), channels); };
    };
    entry.typical([=](Inputs& make) { return kind.on(make, typical_layer(make), 10); });
    entry.small(on(kSmallSparseCase, 4));
    in_each_type(kSparseCases, [&](const SparseCase& test, Variant variant, size_t turn) {
      entry.add(test.name, {variant}, on(test, std::array{1, 3, 16, 21, 35}[turn % 5]));
    });
    for (const SparseCase& test : host_sparse_cases()) entry.add(test.name, on(test, 3));
    entry.add("no channels", on(kSparseCases[0], 0));
    entry.add("many tiles", on(kLargeSparseCases[1], 2));
  }
  entry.huge([=](HugeBatch& b) {
    const SparseView x = huge_sites(b, b.input(kHugeRows));
    const View out = b.output(kHugeRows);
    pooling.bind(x, sparse::rulebook({}, x, {{1}}), x, x.values).writing(b.cpu, {&out, 1});
  });
}

const Register kMaxPool({"sparse.max_pool", "sparse.max_pool_backward"}, fill_pooling);
const Register kAvgPool({"sparse.avg_pool", "sparse.avg_pool_backward"}, fill_pooling);

TestCall convolve(const SparseView& x, const Rulebook& book, const ConstView& weight,
                  const sparse::ConvOptions& options, bool packed) {
  return call_of([=](auto& c, auto... out) {
    if (!packed) return sparse::conv(c, x, book, weight, options, out...);
    return sparse::conv(c, x, book, sparse::pack_weight(c, weight), options, out...);
  });
}

TestCall convolve_backward(const ConstView& grad, const SparseView& x, const Rulebook& book,
                           const ConstView& weight, Gradients wanted) {
  const auto allocating = [=](const Context& c) {
    const auto found = sparse::conv_backward(c, grad, x, book, weight, wanted);
    Results results;
    for (const auto& gradient : {found.input, found.weight, found.bias}) {
      if (gradient) results.push_back(*gradient);
    }
    return results;
  };
  const auto writing = [=](const Context& c, Outputs out) {
    auto unused = out.begin();
    const auto next = [&](bool is_wanted) {
      return is_wanted ? std::optional(*unused++) : std::nullopt;
    };
    sparse::conv_backward(
        c, grad, x, book, weight, {},
        {next(wanted.input_grad), next(wanted.weight_grad), next(wanted.bias_grad)});
  };
  return {allocating, writing, size_t{wanted.input_grad} + wanted.weight_grad + wanted.bias_grad};
}

/// [Cout, kernel..., Cin], which is spconv's layout, as [kernel..., Cin, Cout].
template <class Array>
Array from_output_major(const Array& weight) {
  return weight.permuted({1, 2, 3, 4, 0});
}

/// The gradients of the input and of `weight`, which like its gradient is [Cout, kernel..., Cin].
TestCall output_major_backward(const ConstView& grad, const SparseView& x, const Rulebook& book,
                               const ConstView& weight) {
  const auto write = [=](const Context& c, Outputs out) {
    sparse::conv_backward(c, grad, x, book, from_output_major(weight), {},
                          {out[0], from_output_major(out[1])});
  };
  const auto allocating = [=](const Context& c) {
    Tensor dx(c, x.values.shape, grad.dtype, grad.device);
    Tensor dweight(c, weight.shape, grad.dtype, grad.device);
    write(c, std::array<View, 2>{dx.view(), dweight.view()});
    return Results{dx, dweight};
  };
  return {allocating, write, 2};
}

struct Channels {
  int64_t in;
  int64_t out;
};

struct Convolution {
  /// The gradients to compute. Unset: the forward pass.
  std::optional<Gradients> gradients{};
  bool packed = false;
  bool fused = false;  ///< With every step after the bias.

  /// On random arrays, small enough that sums stay near 1.
  TestCall on(Inputs& make, const Layer& layer, Channels channels) const {
    const SparseView x = layer.input(make.random({layer.inputs, channels.in}));
    const ConstView weight =
        make.random(weight_shape(layer.rulebook, channels.in, channels.out), -0.2, 0.2);
    if (!gradients) {
      const auto row = [&] { return make.random({channels.out}); };
      sparse::ConvOptions options{row()};
      if (fused) options = {row(), row(), row(), make.random({layer.outputs, channels.out}), true};
      return convolve(x, layer.rulebook, weight, options, packed);
    }
    const ConstView grad = make.random({layer.outputs, channels.out}, -0.2, 0.2);
    return convolve_backward(grad, x, layer.rulebook, weight, *gradients);
  }

  MakeCall on(const SparseCase& test, Channels channels) const {
    return [=, *this](Inputs& make) { return on(make, layer_of(make, test), channels); };
  }
};

void add_hard_cases(Entry& entry, const Convolution& kind) {
  const auto add = [&](const SparseCase& test, Channels channels, const Variants& variants) {
    entry.add(text(test.name, ", ", channels.in, " to ", channels.out), variants,
              kind.on(test, channels));
  };
  const std::vector<Channels> few{{1, 1}, {4, 16}, {5, 19}, {17, 3}, {3, 2}};
  in_each_type(kSparseCases, [&](const SparseCase& test, Variant variant, size_t turn) {
    add(test, few[turn % 5], {variant});
  });
  const sparse::RulebookOptions line = submanifold({1, 1, 3});
  for (const Channels channels :
       {Channels{0, 3}, {3, 0}, {29, 117}, {112, 32}, {64, 64}, {20, 48}, {37, 9}}) {
    add({"every shape of block", {1, 1, 6, 9}, 37, line}, channels, kBothPrecisions);
  }
  add({"long rows", {1, 1, 2, 9}, 7, line}, {261, 70}, {Variant{}});
  for (const SparseCase& test : host_sparse_cases()) {
    for (const Channels channels : {Channels{16, 8}, {5, 19}}) add(test, channels, {Variant{}});
  }
  for (const SparseCase& test : kLargeSparseCases) add(test, {2, 3}, {Variant{}});
  for (const int64_t sites : {150, 1100}) {
    add({text(sites, " sites"), {1, 1, 30, 50}, sites, line}, {33, 70}, {Variant{}});
  }
}

/// Sums written in place, padded, copied and in segments, and weights packed in several passes.
void add_output_major_cases(Entry& entry) {
  const auto add = [&](int64_t sites, Channels channels, const Variants& variants) {
    const SparseCase test{"", {1, 1, 1 + sites / 30, 50}, sites, submanifold({1, 1, 3})};
    const auto on = [=, backward = entry.is_backward()](Inputs& make) {
      const Layer layer = layer_of(make, test);
      const SparseView x = layer.input(make.random({layer.inputs, channels.in}));
      const ConstView weight = make.random({channels.out, 1, 1, 3, channels.in}, -0.2, 0.2);
      if (!backward) return convolve(x, layer.rulebook, from_output_major(weight), {}, false);
      const ConstView grad = make.random({layer.outputs, channels.out}, -0.2, 0.2);
      return output_major_backward(grad, x, layer.rulebook, weight);
    };
    entry.add(text("output-major, ", sites, " sites, ", channels.in, " to ", channels.out),
              variants, on);
  };
  add(1, {16, 7}, {Variant{}});
  add(9, {261, 70}, kBothPrecisions);
  add(37, {5, 19}, {Variant{}});
  add(37, {48, 21}, {Variant{}, {DType::Float16}});
  add(110, {64, 37}, kBothPrecisions);
  add(1100, {16, 3}, {Variant{}});
}

/// After a ReLU, whose zeros are skipped.
void add_rectified_cases(Entry& entry) {
  for (const Channels channels : {Channels{64, 64}, {27, 128}}) {
    const auto on = [=, backward = entry.is_backward()](Inputs& make) {
      const Layer layer = layer_of(make, {"", {1, 1, 2, 40}, 60, submanifold({1, 1, 3})});
      Values values = random_values(layer.inputs * channels.in, 3, -2, 1);
      for (double& value : values) value = std::max(value, 0.0);
      const SparseView x = layer.input(make.of({layer.inputs, channels.in}, values));
      const ConstView weight = make.random({1, 1, 3, channels.in, channels.out}, -0.2, 0.2);
      if (!backward) return convolve(x, layer.rulebook, weight, {}, true);
      const ConstView grad = make.random({layer.outputs, channels.out}, -0.2, 0.2);
      return convolve_backward(grad, x, layer.rulebook, weight, {.input_grad = false});
    };
    entry.add(text("rectified, ", channels.in, " to ", channels.out), on);
  }
}

/// In float32, since narrow features would be copied.
void huge_convolution(HugeBatch& b, bool backward) {
  constexpr DType kFloat = DType::Float32;
  const Array weight = Array::random({1, 1, 1024, 1}, kFloat);
  const SparseView x = huge_sites(b, b.input(kHugeRows, -1, 1, kFloat));
  const Rulebook book = sparse::rulebook({}, x, {{1}});
  if (!backward) return sparse::conv(b.cpu, x, book, weight, {}, b.output({8, 1}, kFloat));
  Tensor dweight({}, weight.view().shape, kFloat);
  // The gradient of one row alone is the same however sums are grouped.
  const View grad = b.zeros({8, 1}, kFloat);
  static_cast<float*>(grad.buffer)[grad.size() - 1] = 2;
  sparse::conv_backward(b.cpu, grad, x, book, weight, {},
                        {b.output(kHugeRows, kFloat), dweight.view()});
  b.keep(dweight);
}

const Register kConv({"sparse.conv", "sparse.conv_backward"}, [](Entry& entry) {
  const bool backward = entry.is_backward();
  entry.fuzz = [=](Arguments& make) {
    const Layer layer = fuzzed_layer(make);
    const SparseView x = with_values(make, layer.sites);
    const DType dtype = x.values.dtype;
    const int64_t width = make.channels();
    const View weight = make.array(weight_shape(layer.rulebook, channels_of(x), width), dtype);
    make.reference_steps = backward ? 16 : 8 * static_cast<double>(channels_of(x));
    if (backward) {
      const View grad = make.array({layer.outputs, width}, dtype);
      const Gradients wanted{make.flag(), make.flag(), make.flag()};
      return convolve_backward(grad, x, layer.rulebook, weight, wanted);
    }
    sparse::ConvOptions options;
    for (auto* row : {&options.bias, &options.scale, &options.shift}) {
      if (make.flag()) *row = make.array({width}, dtype);
    }
    if (make.flag()) options.residual = make.array({layer.outputs, width}, dtype);
    options.relu = make.flag();
    return convolve(x, layer.rulebook, weight, options, make.flag());
  };
  const auto add_typical = [&](const Convolution& kind) {
    entry.typical([=](Inputs& make) { return kind.on(make, typical_layer(make), {10, 10}); });
  };
  const Convolution kind{backward ? std::optional(Gradients{}) : std::nullopt};
  add_typical(kind);
  entry.small(kind.on(kSmallSparseCase, {4, 5}));
  entry.huge([=](HugeBatch& b) { huge_convolution(b, backward); });
  add_output_major_cases(entry);
  add_rectified_cases(entry);
  if (!backward) {
    add_typical({.packed = true});
    const Convolution fused{.fused = true};
    add_typical(fused);
    for (const int64_t width : {16, 37}) {
      entry.add(text("fused, in several tiles of width ", width), kBothPrecisions,
                fused.on({"", {1, 1, 30, 50}, 1100, submanifold({1, 1, 3})}, {3, width}));
    }
    return add_hard_cases(entry, kind);
  }
  for (const int64_t wide : {20, 36}) entry.small(kind.on({"", {1, 1, 4}, 3, {{1}}}, {wide, wide}));
  for (const int i : {0, 1, 2}) add_hard_cases(entry, {Gradients{i == 0, i == 1, i == 2}});
});

// The packed form is opaque, so it is the cases of sparse.conv that check it.
const Register kPackWeight({"sparse.pack_weight"}, [](Entry& entry) {
  const auto pack = [](const ConstView& weight) {
    return call_of<0>(
        [=](const Context& c) { return Tensor(sparse::pack_weight(c, weight).weight()); });
  };
  entry.fuzz = [=](Arguments& make) {
    return pack(make.array({3, 1, make.channels(), make.channels()}, make.float_type()));
  };
  entry.typical([=](Inputs& make) { return pack(make.random({3, 3, 3, 10, 10})); });
});

}  // namespace
}  // namespace foveal::testing
