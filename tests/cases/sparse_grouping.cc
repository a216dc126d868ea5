// The operators that merge the rows of a site: coalesce and voxelize.

#include <cmath>
#include <numeric>

#include "cases/sparse.h"

namespace foveal::testing {
namespace {

TestCall merge(const SparseView& x, sparse::Reduce reduce) {
  return call_of<0>([=](const Context& c) { return sparse::coalesce(c, x, {reduce}); });
}

/// Rows on a few sites in the grid's last corner. `turn` picks the index type and the channels.
SparseView repeated_sites(Inputs& make, const Dims& shape, int64_t rows, int64_t turn) {
  Values cells = random_values(rows * shape.size(), 5, 0, 3);
  for (size_t i = 0; i < cells.size(); ++i) {
    const auto last = static_cast<double>(shape[static_cast<int>(i % shape.size())] - 1);
    cells[i] = std::max(last - std::floor(cells[i]), 0.0);
  }
  return {make.of({rows, shape.size()}, cells, {turn % 3 == 0 ? DType::Int32 : DType::Int64}),
          make.random({rows, turn % 11}), shape};
}

const Register kCoalesce({"sparse.coalesce"}, [](Entry& entry) {
  using sparse::Reduce;
  entry.fuzz = [](Arguments& make) {
    const SparseView x = with_values(make, fuzzed_sites(make, true));
    return merge(x, make.enumerator(Reduce::Max));
  };
  entry.typical([](Inputs& make) {
    const SparseSites x = typical_sites(make);
    return merge({x.coords, make.random({171, 10}), x.shape}, Reduce::Sum);
  });
  entry.small([](Inputs& make) {
    return merge(repeated_sites(make, {2, 5, 5}, 60, 3), Reduce::Max);
  });
  int64_t turn = 0;
  for (const Dims& shape : {Dims{2, 3, 4, 5}, Dims{3, 6, 7}, Dims{2, 4096, 4096, 4096}}) {
    for (const int64_t rows : {0, 1, 333}) {
      for (const DType dtype : kFloats) {
        const Variant variant{dtype, kPlacements[++turn % 7]};
        for (const Reduce reduce : {Reduce::Sum, Reduce::Mean, Reduce::Max}) {
          entry.add(text(rows, " rows in ", shape), {variant}, [=](Inputs& make) {
            return merge(repeated_sites(make, shape, rows, turn), reduce);
          });
        }
      }
    }
  }
  entry.huge([](HugeBatch& b) {
    const SparseView x{b.zeros({8, 3}, DType::Int32), b.input(kHugeRows), {1, 1, 1}};
    b.keep(sparse::coalesce(b.cpu, x).values);
  });
});

TestCall voxelize(const MaybeRagged& points, const sparse::VoxelizeOptions& options) {
  return {[=](const Context& c) {
    const sparse::Voxels voxels = points.ragged() ? sparse::voxelize(c, *points.ragged(), options)
                                                  : sparse::voxelize(c, points.values(), options);
    Results results{voxels.tensor.values, voxels.tensor.coords, voxels.counts, voxels.point_voxel};
    if (voxels.points) results.push_back(*voxels.points);
    return results;
  }};
}

struct Sweeps {
  Values lengths;
  int64_t columns;
  sparse::VoxelizeOptions options;

  TestCall operator()(Inputs& make) const {
    const auto count = static_cast<int64_t>(std::reduce(lengths.begin(), lengths.end()));
    Values values = random_values(count * columns, 1, -4.5, 4.5);
    for (double& value : values) value = value > 4.47 ? kNan : value < -4.47 ? -kInf : value;
    const ConstView counts = make.of({std::ssize(lengths)}, lengths, kHostInt32);
    return voxelize(RaggedView::from_lengths(make.of({count, columns}, values), counts), options);
  }
};

const std::vector<Sweeps> kSweeps{
    {{777}, 4, {{0.7, 0.9, 1}, kPointRange}},
    {{300, 0, 1, 401}, 5, {{2, 2, 2}, kPointRange, 3, 11}},
    {{200, 259}, 3, {{0.5, 0.5}, kPointRange, 2}},
    {{150, 150}, 9, {{1e-4, 1e-4, 1e-4}, kPointRange, std::nullopt, 40}},
    {{100}, 4, {{8, 6.3, 4}, kPointRange}},
    {{50}, 4, {{1, 1, 1}, kPointRange, 1, 0}},
    {{50}, 4, {{1, 1, 1}, {10, 10, 10, 11, 11, 11}, 4}},
    {{0}, 4, {{1, 1, 1}, kPointRange}},
    {{}, 4, {{1, 1, 1}, kPointRange, 2}},
};

const Register kVoxelize({"sparse.voxelize"}, [](Entry& entry) {
  entry.fuzz = [](Arguments& make) {
    const double reach = make.one_of({5.0, 0.5});
    const int64_t count = make.between(0, 15) == 0 ? 16 * make.between(1, 255) : make.extent(255);
    const View points =
        make.array({count, make.integer({4, 3, 5, 19})}, make.float_type(), -reach, reach);
    sparse::VoxelizeOptions options{.max_points = make.maybe(make.integer(1, 5)),
                                    .max_voxels = make.maybe(make.integer(1, 99))};
    options.voxel_size.resize(make.rarely() ? make.between(0, 4) : make.between(2, 3));
    for (double& size : options.voxel_size) size = make.real({0.3, 2, 1e-3, 1e-5});
    for (size_t i = 0; i < 6; ++i) options.point_range[i] = make.real({i < 3 ? -4.0 : 4.0});
    options.sorted = !tested_device().is_host() || make.flag();
    const MaybeRagged given =
        make.flag() ? MaybeRagged(points) : make.ragged(points, make.extent(4));
    return voxelize(given, options);
  };
  entry.typical([](Inputs& make) {
    return voxelize(make.random({400, 4}, 0, 8), {{1, 1, 1}, {0, 0, 0, 8, 8, 8}, 2, 200});
  });
  entry.small([](Inputs& make) {
    return voxelize(make.random({150, 4}, -0.5, 6), {{1, 1, 1}, {0, 0, 0, 6, 6, 6}, 2, 80});
  });
  in_each_type(kSweeps, [&](const Sweeps& sweeps, Variant variant, size_t turn) {
    entry.add(text("turn ", turn), {variant}, sweeps);
    Sweeps unsorted = sweeps;
    unsorted.options.sorted = false;
    if (tested_device().is_host()) entry.add(text("unsorted, turn ", turn), {variant}, unsorted);
  });
  // Keys of 19, 26 and 32 bits.
  for (const double size : {0.1, 0.02, 0.004}) {
    entry.add(text("voxels of ", size), Sweeps{{20000}, 4, {{size, size, size}, kPointRange}});
  }
  entry.huge([](HugeBatch& b) {
    const View points = b.input(kHugeRows, 1, 5);
    b.keep(sparse::voxelize(b.cpu, points, {{1, 1, 1}, {1, 1, 1, 5, 5, 5}}).tensor.values);
  });
});

}  // namespace
}  // namespace foveal::testing
