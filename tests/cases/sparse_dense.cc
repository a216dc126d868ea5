// Conversions between sparse tensors and dense arrays.

#include "cases/sparse.h"

namespace foveal::testing {
namespace {

enum class Conversion { ToDense, ToDenseBackward, FromDense, FromDenseBackward };

/// Each conversion takes either the values of `x`, or `dense`.
TestCall convert(Conversion which, const SparseView& x, const ConstView& dense,
                 sparse::ToDenseOptions options = {}) {
  if (which == Conversion::FromDense) {
    return call_of<0>([=](const Context& c) { return sparse::from_dense(c, dense); });
  }
  if (which == Conversion::ToDenseBackward) {
    return call_of(
        [=](auto& c, auto... out) { return sparse::to_dense_backward(c, dense, x, out...); });
  }
  return call_of([=](auto& c, auto... out) {
    return which == Conversion::ToDense
               ? sparse::to_dense(c, x, options, out...)
               : sparse::from_dense_backward(c, x.values, x, options, out...);
  });
}

template <Conversion kWhich>
void fill_conversion(Entry& entry) {
  constexpr bool kTakesDense =
      kWhich == Conversion::FromDense || kWhich == Conversion::ToDenseBackward;
  entry.fuzz = [](Arguments& make) {
    const SparseView x = with_values(make, fuzzed_sites(make, make.between(0, 7) == 0));
    if (!kTakesDense) return convert(kWhich, x, {}, {make.layout()});
    const Dims shape = dense_shape(x.shape, make.channels());
    return convert(kWhich, x, make.array(shape, make.float_type(), [&](int64_t /*i*/) {
      return make.uniform(0, 1) < 0.05;
    }));
  };
  entry.typical([](Inputs& make) {
    const SparseSites x = typical_sites(make);
    return convert(kWhich, {x.coords, make.random({171, 10}), x.shape},
                   make.random({1, 10, 8, 8, 8}));
  });
  const auto on = [](const SparseCase& test, int64_t channels) {
    return [=](Inputs& make) {
      const SparseSites sites = sites_of(make, test, {DType::Int64});
      const SparseView x{sites.coords, make.random({test.sites, channels}, 1, 2), test.shape};
      if (!kTakesDense) return convert(kWhich, x, {});
      const Tensor dense = sparse::to_dense({}, x);
      return convert(kWhich, x, make.of(dense.shape(), values_of(dense)));
    };
  };
  entry.small(on({"", {1, 2, 2, 2}, 7, {}}, 5));
  // tests/cpp/sparse checks the other three on the same shapes, against known values.
  if (kWhich == Conversion::ToDense) {
    for_each_dense_case([&](const SparseCase& test, Variant variant, int64_t channels) {
      entry.add(test.name, {variant}, on(test, channels));
    });
  }
  entry.huge([](HugeBatch& b) {
    if (kWhich == Conversion::FromDense) {
      return b.keep(sparse::from_dense(b.cpu, b.input({1, 64, 32, 32})).values);
    }
    const auto as_cells = [&](const View& rows) {
      return reshaped(rows, {b.count, kHugeRows[1], 1, 8}, Layout::ChannelsLast);
    };
    const View input = b.input(kHugeRows);
    const View out = kTakesDense ? b.output(kHugeRows) : as_cells(b.output(kHugeRows));
    convert(kWhich, huge_sites(b, input), as_cells(input)).writing(b.cpu, {&out, 1});
  });
}

const Register kToDense({"sparse.to_dense"}, fill_conversion<Conversion::ToDense>);
const Register kToDenseBackward({"sparse.to_dense_backward"},
                                fill_conversion<Conversion::ToDenseBackward>);
const Register kFromDense({"sparse.from_dense"}, fill_conversion<Conversion::FromDense>);
const Register kFromDenseBackward({"sparse.from_dense_backward"},
                                  fill_conversion<Conversion::FromDenseBackward>);

}  // namespace
}  // namespace foveal::testing
