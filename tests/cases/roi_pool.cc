#include "foveal/roi_pool.h"

#include "cases/roi.h"
#include "core/arithmetic.h"

namespace foveal::testing {
namespace {

/// The arguments of any of these operators. Each takes those that it has.
struct Pooled {
  ConstView x;
  ConstView grad;
  ConstView argmax;
  MaybeRagged boxes;
  Dims map;
  RoiAlignOptions sampling;
  BinRounding rounding;
};

TestCall call_by_name(const std::string& name, Pooled a) {
  const RoiPoolOptions pixels{a.sampling.output_size, a.sampling.spatial_scale, a.rounding,
                              a.sampling.layout};
  if (name == "roi_pool_with_argmax") {
    return call_of<2>([=](auto& c, auto... out) {
      return roi_pool_with_argmax(c, a.x, a.boxes, pixels, out...);
    });
  }
  a.sampling.x = a.x;
  return call_of([=](auto& c, auto... out) {
    if (name == "roi_pool") return roi_pool(c, a.x, a.boxes, pixels, out...);
    if (name == "ps_roi_pool") return ps_roi_pool(c, a.x, a.boxes, pixels, out...);
    if (name == "ps_roi_align") return ps_roi_align(c, a.x, a.boxes, a.sampling, out...);
    if (name == "roi_align") return roi_align(c, a.x, a.boxes, a.sampling, out...);
    if (name == "roi_pool_backward")
      return roi_pool_backward(c, a.grad, a.boxes, a.argmax, a.map, pixels, out...);
    if (name == "ps_roi_pool_backward")
      return ps_roi_pool_backward(c, a.grad, a.boxes, a.map, pixels, out...);
    if (name == "ps_roi_align_backward")
      return ps_roi_align_backward(c, a.grad, a.boxes, a.map, a.sampling, out...);
    return roi_align_backward(c, a.grad, a.boxes, a.map, a.sampling, out...);
  });
}

/// The map for so many pooled channels.
Dims map_for(const std::string& name, Dims map, Size2d bins) {
  if (name.starts_with("ps_")) map[1] = saturating_product(map[1], bins.height * bins.width);
  return map;
}

/// Of the two maxima for roi_align, which has the mean in roi.cc.
RoiAlignMode mode_for(const std::string& name, bool is_corner) {
  if (!name.starts_with("roi_align")) return RoiAlignMode::Avg;
  return is_corner ? RoiAlignMode::MaxCorner : RoiAlignMode::Max;
}

MakeCall call_on(const std::string& name, const RoiCase& test, const Values& rois) {
  return [=](Inputs& make) {
    const Dims map = map_for(name, test.map, test.options.output_size);
    const size_t turn = make.index + test.boxes;
    const bool backward = name.ends_with("_backward");
    Pooled a{{},
             {},
             {},
             make.of({test.boxes, 5}, rois, {turn % 3 == 2 ? DType::Float64 : DType::Float32}),
             map,
             test.options,
             static_cast<BinRounding>(turn % 3)};
    a.sampling.mode = mode_for(name, turn % 2 == 1);
    if (!backward || name == "roi_align_backward") a.x = make.random(map);
    if (backward) a.grad = make.random(test.pooled());
    if (name == "roi_pool_backward") {
      a.argmax =
          make.random(test.pooled(), -3, static_cast<double>(map[2] * map[3] + 3), {DType::Int32});
    }
    return call_by_name(name, a);
  };
}

void add_huge(Entry& entry) {
  entry.huge([name = entry.name](HugeBatch& b) {
    const Array boxes = Array::of({2, 5}, {0, 1, 1, 9, 9, b.count - 1.0, 50, 50, 63, 63});
    Pooled a{{}, {}, {}, boxes, {b.count, 16, 64, 64}, {2}, {}};
    a.sampling.mode = mode_for(name, false);
    if (!name.ends_with("_backward")) a.x = b.input({1, 16, 64, 64});
    const Dims pooled{2, 16, 2, 2};
    const Array grad = Array::random(pooled, DType::Float16);
    const Array argmax =
        Array::of(pooled, random_values(2 * pooled[1] * 4, 1, 0, 4000), DType::Int32);
    a.grad = grad;
    a.argmax = argmax;
    const TestCall call = call_by_name(name, a);
    if (!name.ends_with("_backward")) return b.keep(call.allocating(b.cpu)[0]);
    const View out = b.output({1, 16, 64, 64});
    call.writing(b.cpu, {&out, 1});
  });
}

void fill_pooling(Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [name = entry.name](Arguments& make) { return fuzzed_pooling(name, make); };
  const RoiCase typical{"", {2, 18, 12, 12}, 3, 9, {{2, 3}}};
  entry.typical(call_on(entry.name, typical, {0, 1, 1, 5, 5, 1, 3, 3, 9, 8, 1, 0, 0, 11, 11}));
  entry.scratch(call_on(entry.name, typical, typical.rois()));
  add_pooling_cases(entry);
}

const Register kPooling({"roi_pool", "roi_pool_with_argmax", "roi_pool_backward", "ps_roi_pool",
                         "ps_roi_pool_backward", "ps_roi_align", "ps_roi_align_backward"},
                        fill_pooling);

}  // namespace

TestCall fuzzed_pooling(const std::string& name, Arguments& make) {
  const Dims shape = make.image_shape();
  const int64_t count = make.extent(6);
  const MaybeRagged boxes = fuzzed_rois(make, count, shape[0]);
  const Size2d bins{make.one_of({1, 2, 7}), make.one_of({1, 3})};
  RoiAlignOptions options{make.rarely() ? make.pair(1, 3) : bins, make.real({1, 0.25, 0.3}),
                          make.integer(-1, 3), make.flag(), make.maybe(make.layout())};
  options.mode = mode_for(name, make.flag());
  const Dims map = shape[1] < 0 ? shape : map_for(name, shape, bins);
  const Dims pooled{count, shape[1], bins.height, bins.width};
  const DType dtype = make.float_type();
  const bool backward = name.ends_with("_backward");
  Pooled a{{},
           {},
           {},
           boxes,
           make.shape_near(map),
           options,
           make.one_of({BinRounding::Exact, BinRounding::Float, BinRounding::Rfcn})};
  if (!backward || name == "roi_align_backward") a.x = make.array(map, dtype);
  if (backward) a.grad = make.array(pooled, dtype);
  if (name == "roi_pool_backward") a.argmax = make.array(pooled, DType::Int32, -2, 40);
  count_reference_steps(make, options.sampling_ratio, backward ? &a.grad : nullptr);
  return call_by_name(name, a);
}

void add_pooling_cases(Entry& entry) {
  const auto add = [&](const RoiCase& test, const Variants& variants) {
    entry.add("pooling, " + test.name, variants, call_on(entry.name, test, test.rois()));
  };
  const Variants few{{}, {DType::Float64, Placement::ChannelsLast}, kStaged};
  for (const RoiCase& test : kRoiCases) {
    if (!test.is_large) add(test, test.map[1] == 3 ? variants_of() : few);
  }
  add({"whole and partial wide blocks", {1, 90, 3, 4}, 2, 4, {{1, 2}, 1, 1}}, few);
  add({"few boxes on a wide map", {1, 5, 20, 300}, 3, 6, {{2, 1}, 1, 2}}, few);
  add({"more bins than are moved at once", {1, 1, 3, 4}, 2, 4, {{17, 16}, 1, 1}}, few);
  add({"one channel, in several tasks", {2, 1, 7, 9}, 70, 6, {{2, 3}}}, few);
  add({"one box on a large map", {1, 6, 40, 50}, 1, 45, {{2, 2}, 1, 2}}, few);
  const RoiCase invalid{"", {2, 5, 5, 6}, 5, 0, {{2, 3}}};
  const MakeCall call = call_on(
      entry.name, invalid,
      {1, 1, 1, 5, 4, 0, -3e38, -9, 3e38, 1e20, 0, 4, 4, 1, 1, 0, 0, 0, kNan, 2, 7, 0, 0, 2, 2});
  entry.add("pooling, huge and invalid boxes", few,
            [=](Inputs& make) { return call(make).unchecked("in box 3"); });
  // The backward passes write their results with the same code, and that takes long.
  if (!entry.is_backward() || entry.name == "roi_pool_backward") add_huge(entry);
}

}  // namespace foveal::testing
