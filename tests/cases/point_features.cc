// Grouping, interpolation and scatter of points' features.

#include <cmath>

#include "foveal/point_features.h"
#include "support/catalogue.h"

namespace foveal::testing {
namespace {

using points::Reduce;

/// The arguments of any of these operators. Each takes those that it has.
struct Linked {
  MaybeRagged values;
  MaybeRagged indices;
  ConstView weights{};
  ConstView grad{};
  int64_t size = 0;
  Reduce reduce = Reduce::Sum;
};

TestCall call_by_name(const std::string& name, const Linked& a) {
  if (name == "points.interpolate_backward") {
    return call_of<2>([=](auto& c, auto... out) {
      return points::interpolate_backward(c, a.grad, a.values, a.indices, a.weights, out...);
    });
  }
  return call_of([=](auto& c, auto... out) {
    const ConstView& index = a.indices.values();
    if (name == "points.group") return points::group(c, a.values, a.indices, out...);
    if (name == "points.group_backward")
      return points::group_backward(c, a.grad, a.values, a.indices, out...);
    if (name == "points.interpolate")
      return points::interpolate(c, a.values, a.indices, a.weights, out...);
    if (name == "points.scatter")
      return points::scatter(c, a.values, index, a.size, a.reduce, out...);
    return points::scatter_backward(c, a.grad, a.values, index, a.size, a.reduce, out...);
  });
}

/// A batch of `items` clouds, each of whose `lists` links it to `rows` others.
struct Sizes {
  int64_t items;
  int64_t rows;
  int64_t lists;
  int64_t width;
  int64_t channels;
};

struct Shapes {
  Dims values;
  Dims indices;
  Dims result;
};

Shapes shapes_of(const std::string& name, const Sizes& sizes) {
  const auto [items, rows, lists, width, channels] = sizes;
  if (name.starts_with("points.scatter"))
    return {{items, lists, channels}, {items, lists}, {items, rows, channels}};
  const bool sums = name.starts_with("points.interpolate");
  return {{items, rows, channels},
          {items, lists, width},
          sums ? Dims{items, lists, channels} : Dims{items, lists, width, channels}};
}

/// With `excess`, indices are out of range by up to that much.
Linked arguments(const std::string& name, Inputs& make, const Sizes& sizes, double excess = 0) {
  const Shapes shapes = shapes_of(name, sizes);
  const DType index_type = make.index % 2 == 0 ? DType::Int64 : DType::Int32;
  const auto rows = static_cast<double>(sizes.rows);
  const ConstView values = make.random(shapes.values);
  const ConstView indices =
      make.random(shapes.indices, -1.4 - excess, rows - 0.6 + excess, {index_type});
  return {values,
          indices,
          make.random(shapes.indices),
          make.random(shapes.result),
          sizes.rows,
          static_cast<Reduce>((make.index + sizes.channels) % 3)};
}

TestCall fuzzed(const std::string& name, Arguments& make) {
  const Sizes sizes{make.extent(3), make.extent(60), make.extent(90), make.extent(4),
                    make.channels()};
  const Shapes shapes = shapes_of(name, sizes);
  const DType dtype = make.float_type();
  const auto rows = static_cast<double>(sizes.rows);
  const bool is_ragged = !name.starts_with("points.scatter") && make.flag();
  const MaybeRagged values =
      is_ragged
          ? MaybeRagged(make.ragged(make.array({sizes.rows, sizes.channels}, dtype), sizes.items))
          : make.array(shapes.values, dtype);
  const ConstView indices =
      make.array(shapes.indices, make.index_type(), -1, is_ragged ? 2 : rows - 1);
  const ConstView weights = make.array(shapes.indices, make.float_type());
  const ConstView grad = make.array(shapes.result, dtype);
  return call_by_name(
      name, {values, make.flag() ? MaybeRagged(make.ragged(indices, sizes.items)) : indices,
             weights, grad, sizes.rows, make.enumerator(Reduce::Max)});
}

void fill(Entry& entry) {
  const std::string name = entry.name;
  const auto sized = [=](const Sizes& sizes) {
    return [=](Inputs& make) { return call_by_name(name, arguments(name, make, sizes)); };
  };
  entry.host_only = true;
  entry.fuzz = [=](Arguments& make) { return fuzzed(name, make); };
  entry.typical(sized({2, 30, 50, 3, 18}));
  entry.scratch(sized({2, 30, 50, 3, 18}));
  entry.add("every type and layout", variants_of(), sized({2, 9, 11, 3, 5}));
  const Variants few{{}, {DType::Float64, Placement::ChannelsLast}, kStaged};
  for (const int64_t channels : {0, 1, 3, 8, 16, 19, 33, 64, 70})
    entry.add(text(channels, " channels"), few, sized({2, 7, 10, 2, channels}));
  entry.add("vectors of rows of 1 channel", few, sized({2, 30, 25, 3, 1}));
  entry.add("several tasks", few, sized({2, 150, 300, 2, 20}));
  entry.add("long lists", few, sized({1, 2, 400, 1, 9}));
  entry.add("one long list of long rows", kBothPrecisions, sized({1, 1, 900, 1, 131}));
  entry.add("few links of few channels", few, sized({1, 40, 6, 2, 2}));
  entry.add("wide lists", few, sized({1, 50, 2, 140, 3}));
  entry.add("indices for several tasks", kBothPrecisions, sized({3, 500, 10, 600, 1}));
  entry.add("rows that start inside cache lines", Variants{Variant{}}, [=](Inputs& make) {
    Linked a = arguments(name, make, {1, 3, 20, 2, 16});
    const int64_t rows = a.values.values().shape[1];
    ConstView values = make.random({1, rows + 1, 16}).sliced(1, 0, rows);
    values.byte_offset += size_of(values.dtype);
    a.values = values;
    return call_by_name(name, a);
  });
  entry.add("few of many rows", few, sized({2, 200, 4, 2, 6}));
  entry.add("no rows", few, sized({2, 0, 0, 2, 6}));
  entry.add("bad indices", few, [=](Inputs& make) {
    return call_by_name(name, arguments(name, make, {2, 9, 40, 3, 5}, 9)).unchecked("from -1 to 8");
  });
  entry.add("ties and special values", variants_of(kFloats, {Placement::Dense}), [=](Inputs& make) {
    const Sizes sizes{1, 6, 30, 2, 11};
    Linked a = arguments(name, make, sizes);
    Values values = random_values(a.values.values().size(), 5, -2, 2);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = i % 23 == 0 ? kNan : (i % 17 == 0 ? -kInf : std::round(values[i]));
    a.values = make.of(a.values.values().shape, values);
    a.reduce = Reduce::Max;
    return call_by_name(name, a);
  });
  if (name != "points.group") return;
  entry.huge([](HugeBatch& b) {
    const Array rows = Array::of({2}, {5, 1024.0 * b.count - 1}, DType::Int32);
    b.keep(points::group(b.cpu, reshaped(b.input({1, 1024, 64}), {1024 * b.count, 64}), rows));
  });
}

const Register kFeatures({"points.group", "points.group_backward", "points.interpolate",
                          "points.interpolate_backward", "points.scatter",
                          "points.scatter_backward"},
                         fill);

}  // namespace
}  // namespace foveal::testing
