#include "foveal/sparse.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "fuzz/trial.h"

namespace foveal::fuzz {
namespace {

using sparse::Rulebook;

Results parts_of(const SparseTensor& tensor) { return {tensor.values, tensor.coords}; }

Results parts_of(const Context& context, const Rulebook& rulebook) {
  const sparse::RulebookPairs listed = sparse::export_pairs(context, rulebook);
  return {listed.pairs, listed.counts, rulebook.output_coords()};
}

/// Sites in the far corner of a grid that may be vast. They are distinct unless `repeats`.
SparseSites sites(Arguments& make, bool repeats) {
  Dims shape{make.extent(3)};
  const bool vast = make.between(0, 7) == 0;
  for (int64_t axes = make.between(2, 3); axes > 0; --axes) {
    shape.push_back(vast && make.flag() ? make.wild_integer()
                                        : make.extent(make.one_of({4, 9, 70, 255})));
  }
  const double spread = make.one_of({5.0, 70.0, 1e18});
  std::vector<std::array<double, 4>> rows;
  std::set<std::array<double, 4>> seen;
  // Some kernels change their method at a few thousand sites.
  const int64_t count = make.between(0, 63) == 0 ? 16 * make.between(1, 255) : make.extent(60);
  for (int64_t tries = std::min<int64_t>(count, 4096); tries > 0; --tries) {
    std::array<double, 4> row{};
    for (int axis = 0; axis < shape.size(); ++axis) {
      const auto length = static_cast<double>(shape[axis]);
      row[axis] = length - 1 - std::floor(make.uniform(0, std::min(length, spread)));
    }
    if (seen.insert(row).second || repeats) rows.push_back(row);
  }
  if (make.flag()) std::sort(rows.begin(), rows.end());
  const int64_t columns = shape.size();
  const View coords = make.array({std::ssize(rows), columns}, make.index_type(), [&](int64_t i) {
    return i / columns < std::ssize(rows) ? rows[i / columns][i % columns] : 0;
  });
  return {coords, make.shape_near(shape)};
}

int64_t rows_of(const ConstView& coords) { return coords.rank() > 0 ? coords.shape[0] : 0; }

SparseView with_values(Arguments& make, const SparseSites& x) {
  return {x.coords, make.array({rows_of(x.coords), make.channels()}, make.float_type()), x.shape};
}

sparse::RulebookOptions window(Arguments& make, int axes) {
  const auto sizes = [&](std::initializer_list<int64_t> usual) {
    Dims result;
    for (int count = make.flag() ? 1 : axes; count > 0; --count)
      result.push_back(make.integer(usual));
    return make.shape_near(result);
  };
  if (make.flag()) return {sizes({3, 3, 1, 5}), sizes({1}), sizes({0, 1}), sizes({1, 1, 2}), true};
  return {sizes({3, 3, 2, 1}), sizes({2, 1, 3}), sizes({1, 1, 0, 2}), sizes({1, 1, 2})};
}

/// A rulebook, if the arguments that were made for it allow one.
std::optional<Rulebook> fuzz_rulebook(Arguments& make, const SparseSites& x) {
  const sparse::RulebookOptions options = window(make, x.shape.size() - 1);
  double steps = 1;
  for (const int64_t size : options.kernel_size) steps *= size > 5 ? 1e6 : 1;
  std::optional<Rulebook> made;
  run(make, {.name = "sparse::rulebook",
             .allocating =
                 [&](const Context& c) {
                   made = sparse::rulebook(c, x, options);
                   return parts_of(c, *made);
                 },
             .reference_steps = steps});
  if (made && make.between(0, 3) == 0) {
    const Rulebook first = *made;
    const Results listed = parts_of({}, first);
    const View pairs = make.copy(listed[0].rows(make.between(0, 1), 3));
    const View counts = make.copy(listed[1]);
    const SparseSites y{make.copy(first.output_coords()), make.shape_near(first.output_shape())};
    const Dims kernel = make.shape_near(first.kernel_size());
    run(make, {"sparse::rulebook_from_pairs", true, [&](const Context& c) {
                 made = sparse::rulebook_from_pairs(c, x, y, pairs, counts, kernel);
                 return parts_of(c, *made);
               }});
  }
  if (made && make.between(0, 3) == 0) made = made->inverse();
  return made;
}

void fuzz_pooling(Arguments& make, const SparseView& x, const Rulebook& book) {
  const int64_t which = make.between(0, 3);
  if (which == 0) {
    return run(make,
               {"sparse::max_pool", true,
                [&](const Context& c) { return parts_of(sparse::max_pool(c, x, book)); },
                [&](const Context& c, Outputs out) { sparse::max_pool(c, x, book, out[0]); }});
  }
  if (which == 1) {
    return run(make,
               {"sparse::avg_pool", false,
                [&](const Context& c) { return parts_of(sparse::avg_pool(c, x, book)); },
                [&](const Context& c, Outputs out) { sparse::avg_pool(c, x, book, out[0]); }});
  }
  const Dims shape{book.output_coords().shape()[0], x.values.rank() > 1 ? x.values.shape[1] : 1};
  const View grad = make.array(shape, x.values.dtype);
  if (which == 2) {
    return run(
        make,
        {"sparse::avg_pool_backward", false,
         [&](const Context& c) { return Results{sparse::avg_pool_backward(c, grad, book)}; },
         [&](const Context& c, Outputs out) { sparse::avg_pool_backward(c, grad, book, out[0]); },
         grad});
  }
  const SparseView y{book.output_coords(), make.array(shape, x.values.dtype),
                     make.shape_near(book.output_shape())};
  const sparse::MaxPoolBackwardOptions options{make.enumerator(sparse::Ties::First)};
  run(make, {"sparse::max_pool_backward", false,
             [&](const Context& c) {
               return Results{sparse::max_pool_backward(c, grad, x, y, book, options)};
             },
             [&](const Context& c, Outputs out) {
               sparse::max_pool_backward(c, grad, x, y, book, options, out[0]);
             },
             grad});
}

void fuzz_conv(Arguments& make, const SparseView& x, const Rulebook& book) {
  const DType dtype = x.values.dtype;
  const int64_t depth = x.values.rank() > 1 ? x.values.shape[1] : 1;
  const int64_t width = make.channels();
  Dims shape = book.kernel_size();
  shape.push_back(depth);
  shape.push_back(width);
  const View weight = make.array(shape, dtype);
  const double steps = 8 * static_cast<double>(depth);
  if (make.flag()) {
    sparse::ConvOptions options;
    if (make.flag()) options.bias = make.array({width}, dtype);
    const bool packed = make.flag();
    return run(
        make, {"sparse::conv", false,
               [&](const Context& c) {
                 if (!packed) return parts_of(sparse::conv(c, x, book, weight, options));
                 return parts_of(sparse::conv(c, x, book, sparse::pack_weight(c, weight), options));
               },
               [&](const Context& c, Outputs out) {
                 if (!packed) return sparse::conv(c, x, book, weight, options, out[0]);
                 sparse::conv(c, x, book, sparse::pack_weight({}, weight), options, out[0]);
               },
               weight, steps});
  }
  const View grad = make.array({book.output_coords().shape()[0], width}, dtype);
  const sparse::ConvBackwardOptions options{make.flag(), make.flag(), make.flag()};
  run(make, {"sparse::conv_backward", false,
             [&](const Context& c) {
               const auto found = sparse::conv_backward(c, grad, x, book, weight, options);
               Results results;
               for (const auto& gradient : {found.input, found.weight, found.bias}) {
                 if (gradient) results.push_back(*gradient);
               }
               return results;
             },
             [&](const Context& c, Outputs out) {
               auto place = out.begin();
               const auto next = [&](bool wanted) {
                 return wanted ? std::optional(*place++) : std::nullopt;
               };
               sparse::conv_backward(
                   c, grad, x, book, weight, {},
                   {next(options.input_grad), next(options.weight_grad), next(options.bias_grad)});
             },
             std::nullopt, 16});
}

void fuzz_layer(Arguments& make) {
  const std::optional<Rulebook> book = fuzz_rulebook(make, sites(make, make.between(0, 15) == 0));
  if (!book) return;
  const ConstView own = book->input_coords();
  const SparseSites input{make.flag() ? own : make.copy(own), make.shape_near(book->input_shape())};
  const SparseView x = with_values(make, input);
  make.one_of({fuzz_pooling, fuzz_conv})(make, x, *book);
}

void fuzz_conversions(Arguments& make) {
  const SparseView x = with_values(make, sites(make, make.between(0, 7) == 0));
  const sparse::ToDenseOptions options{make.layout()};
  const int64_t which = make.between(0, 3);
  if (which == 0) {
    return run(make,
               {"sparse::to_dense", true,
                [&](const Context& c) { return Results{sparse::to_dense(c, x, options)}; },
                [&](const Context& c, Outputs out) { sparse::to_dense(c, x, options, out[0]); }});
  }
  if (which == 1) {
    return run(make, {"sparse::from_dense_backward", true,
                      [&](const Context& c) {
                        return Results{sparse::from_dense_backward(c, x.values, x, options)};
                      },
                      [&](const Context& c, Outputs out) {
                        sparse::from_dense_backward(c, x.values, x, options, out[0]);
                      }});
  }
  Dims shape;
  for (const int64_t extent : x.shape) {
    shape.push_back(extent);
    if (shape.size() == 1) shape.push_back(make.channels());
  }
  const View dense = make.array(shape, make.float_type(),
                                [&](int64_t /*i*/) { return make.uniform(0, 1) < 0.05; });
  if (which == 2) {
    return run(make, {"sparse::from_dense", true,
                      [&](const Context& c) { return parts_of(sparse::from_dense(c, dense)); }});
  }
  run(make, {"sparse::to_dense_backward", true,
             [&](const Context& c) { return Results{sparse::to_dense_backward(c, dense, x)}; },
             [&](const Context& c, Outputs out) { sparse::to_dense_backward(c, dense, x, out[0]); },
             dense});
}

void fuzz_coalesce(Arguments& make) {
  const SparseView x = with_values(make, sites(make, true));
  const sparse::CoalesceOptions options{make.enumerator(sparse::Reduce::Max)};
  run(make, {"sparse::coalesce", true,
             [&](const Context& c) { return parts_of(sparse::coalesce(c, x, options)); }});
}

void fuzz_voxelize(Arguments& make) {
  const double reach = make.one_of({5.0, 0.5});
  const int64_t count = make.between(0, 15) == 0 ? 16 * make.between(1, 255) : make.extent(255);
  const View points =
      make.array({count, make.integer({4, 3, 5, 19})}, make.float_type(), -reach, reach);
  sparse::VoxelizeOptions options{.max_points = make.maybe(make.integer(1, 5)),
                                  .max_voxels = make.maybe(make.integer(1, 99))};
  options.voxel_size.resize(make.rarely() ? make.between(0, 4) : make.between(2, 3));
  for (double& size : options.voxel_size) size = make.real({0.3, 2, 1e-3, 1e-5});
  for (size_t i = 0; i < 6; ++i) options.point_range[i] = make.real({i < 3 ? -4.0 : 4.0});
  const MaybeRagged given = make.flag() ? MaybeRagged(points) : make.ragged(points, make.extent(4));
  run(make, {"sparse::voxelize", true, [&](const Context& c) {
               const sparse::Voxels voxels = given.ragged()
                                                 ? sparse::voxelize(c, *given.ragged(), options)
                                                 : sparse::voxelize(c, points, options);
               return Results{voxels.tensor.values, voxels.tensor.coords, voxels.counts,
                              voxels.point_voxel, voxels.points.value_or(Tensor())};
             }});
}

}  // namespace

void fuzz_sparse(Arguments& make) {
  make.one_of({fuzz_layer, fuzz_layer, fuzz_layer, fuzz_layer, fuzz_conversions, fuzz_conversions,
               fuzz_coalesce, fuzz_voxelize})(make);
}

}  // namespace foveal::fuzz
