#include "cases/roi.h"

#include <algorithm>

#include "core/elements.h"
#include "foveal/rotated.h"

namespace foveal::testing {

MaybeRagged fuzzed_rois(Arguments& make, int64_t count, int64_t images, int64_t columns) {
  const double extent = make.one_of({10.0, 40.0, 160.0});
  if (make.flag()) {
    return make.ragged(columns == 4 ? make.boxes({count, 4}, extent)
                                    : make.array({count, 5}, make.float_type(), -2, extent),
                       images);
  }
  return make.array({count, columns + 1}, make.float_type(), [&](int64_t i) {
    const int64_t column = i % (columns + 1);
    if (column == 0) return std::floor(make.uniform(0, static_cast<double>(images)));
    return make.uniform(-0.2, 0.6) * extent + (column > 2 ? extent / 2 : 0);
  });
}

void count_reference_steps(Arguments& make, int64_t sampling_ratio, const ConstView* grad) {
  const double per_bin = 4 * std::pow(std::max(static_cast<double>(sampling_ratio), 2.0), 2);
  make.reference_steps = per_bin;
  // Backward visits all of `grad`, whatever the size of its result.
  if (grad) make.reference_steps = per_bin * static_cast<double>(grad->size()) > 1e6 ? 1e9 : 1;
}

namespace {

template <class Options>
Options fuzzed_options(Arguments& make) {
  Options options;
  options.output_size = make.pair(1, make.one_of({3, 7, 18}));
  options.sampling_ratio = make.integer(-1, 3);
  options.aligned = make.flag();
  options.layout = make.maybe(make.layout());
  return options;
}

/// In a huge case: a box in the first and in the last item of a tall map, whose items have 8 rows.
Array boxes_at_the_ends(const HugeBatch& b) {
  const auto top = static_cast<double>(8 * (b.count - 1));
  return Array::of({2, 5}, {0, 9, 1, 17, 7, 0, 490, top + 1, 498, top + 7}, DType::Float64);
}

/// In a huge case: a box per item. The zero-filled ones are empty, so they take no samples.
RaggedView a_box_per_item(HugeBatch& b) {
  const View boxes = b.input({1, 4}, 1, 2, DType::Float32);
  for (const int64_t box : {int64_t{0}, b.count - 1}) {
    std::fill_n(address_of<float>(boxes) + 4 * box + 2, 2, 7);
  }
  return RaggedView::from_lengths(boxes, view(&b.count, {1}));
}

void add_huge_forward(Entry& entry) {
  entry.huge([](HugeBatch& b) {
    const View x = reshaped(b.input({8, 512, 16}), {1, 16, 8 * b.count, 512}, Layout::ChannelsLast);
    b.keep(roi_align(b.cpu, x, boxes_at_the_ends(b), {2}));
  });
  entry.huge([](HugeBatch& b) {
    const View x = reshaped(b.input({8, 8192}), {1, 1, 8 * b.count, 8192});
    b.keep(roi_align(b.cpu, x, boxes_at_the_ends(b), {2}));
  });
  entry.huge([](HugeBatch& b) {
    const View out = reshaped(b.output({1, 49, 256}), {b.count, 256, 7, 7}, Layout::ChannelsLast);
    const Array x = Array::random({1, 256, 9, 9}, DType::Float16, Placement::ChannelsLast);
    roi_align(b.cpu, x, a_box_per_item(b), {7}, out);
  });
}

void add_huge_backward(Entry& entry) {
  entry.huge([](HugeBatch& b) {
    const Dims shape{1, 16, 8 * b.count, 512};
    roi_align_backward(b.cpu, Array::random({2, 16, 2, 2}, DType::Float16), boxes_at_the_ends(b),
                       shape, {}, reshaped(b.output({8, 512, 16}), shape, Layout::ChannelsLast));
  });
  entry.huge([](HugeBatch& b) {
    const View grad = b.input({1, 256, 7, 7});
    b.keep(roi_align_backward(b.cpu, grad, a_box_per_item(b), {1, 256, 9, 9}, {}));
  });
}

const Values kTypicalRois{0, 1, 1, 5, 5, 1, 3, 3, 12, 12, 1, 0, 0, 19, 19};

/// Rows of [R, 6] from rows of [R, 5]: the same centres and sides. Some angles are quarter turns.
Values turned(const Values& rois) {
  Values rows;
  for (size_t i = 0; i < rois.size(); i += 5) {
    const double* box = &rois[i + 1];
    const double angle =
        static_cast<double>(i) * (i % 4 == 3 ? std::acos(0.0) : 0.37) + 0.5 * (i == 0);
    rows.insert(rows.end(), {rois[i], (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0],
                             box[3] - box[1], angle});
  }
  return rows;
}

void add_huge_rotated(Entry& entry) {
  entry.huge([backward = entry.is_backward()](HugeBatch& b) {
    const Dims shape{1, 16, 8 * b.count, 512};
    const auto y = static_cast<double>(8 * b.count - 4);
    const Array boxes = Array::of({2, 6}, {0, 13, 4, 4, 3, 1, 0, 494, y, 4, 3, 2}, DType::Float64);
    if (!backward) {
      const View x = reshaped(b.input({8, 512, 16}), shape, Layout::ChannelsLast);
      return b.keep(rotated::roi_align(b.cpu, x, boxes, {2}));
    }
    rotated::roi_align_backward(b.cpu, Array::random({2, 16, 2, 2}, DType::Float16), boxes, shape,
                                {}, reshaped(b.output({8, 512, 16}), shape, Layout::ChannelsLast));
  });
}

void fill_single_scale(Entry& entry) {
  const bool backward = entry.is_backward();
  const bool is_rotated = entry.name.starts_with("rotated");
  const int64_t columns = is_rotated ? 5 : 4;
  entry.host_only = is_rotated;
  // `input` is the map, or for backward the gradient.
  const auto align = [=](const ConstView& input, const MaybeRagged& boxes, const Dims& map,
                         const RoiAlignOptions& options) {
    return call_of([=](auto& c, auto... out) {
      if (is_rotated) {
        return backward ? rotated::roi_align_backward(c, input, boxes, map, options, out...)
                        : rotated::roi_align(c, input, boxes, options, out...);
      }
      return backward ? roi_align_backward(c, input, boxes, map, options, out...)
                      : roi_align(c, input, boxes, options, out...);
    });
  };
  const auto boxes_of = [=](Inputs& make, const Values& rois, const Override& how) {
    return make.of({std::ssize(rois) / 5, columns + 1}, is_rotated ? turned(rois) : rois, how);
  };

  // The maxima have no GPU kernel.
  const bool has_maxima = !is_rotated && tested_device().is_host();
  if (has_maxima) add_pooling_cases(entry);

  entry.fuzz = [=, name = entry.name](Arguments& make) {
    if (has_maxima && make.flag()) return fuzzed_pooling(name, make);
    const Dims map = make.image_shape();
    const int64_t count = make.extent(6);
    const MaybeRagged boxes = fuzzed_rois(make, count, map[0], columns);
    auto options = fuzzed_options<RoiAlignOptions>(make);
    options.spatial_scale = make.real({1, 0.25, 0.3});
    const Dims pooled{count, map[1], options.output_size.height, options.output_size.width};
    const ConstView input = make.array(backward ? pooled : map, make.float_type());
    if (backward && make.flag()) options.output_size = 0;
    count_reference_steps(make, options.sampling_ratio, backward ? &input : nullptr);
    return align(input, boxes, make.shape_near(map), options);
  };

  const auto on = [=](const Dims& map, const Values& rois, const RoiAlignOptions& options) {
    return [=](Inputs& make) {
      const int64_t count = std::ssize(rois) / 5;
      const Dims pooled{count, map[1], options.output_size.height, options.output_size.width};
      const ConstView boxes = boxes_of(make, rois, kDenseFloat32);
      return align(make.random(backward ? pooled : map), boxes, map, options);
    };
  };
  entry.typical(on({2, 18, 20, 20}, kTypicalRois, {4}));
  entry.scratch(on({2, 20, 30, 30}, {0, 1, 1, 20, 20, 1, 3, 3, 29, 9}, {7}));
  for (const int64_t ratio : {0, 2}) {
    const Values rois{1, 1, 1, 5, 4, 0, -30, -9, 40, 50, 0, 4, 4, 1, 1, 7, 0, 0, kNan, 2};
    const MakeCall call = on({2, ratio == 0 ? 9 : 12, 5, 6}, rois, {{2, 3}, 1, ratio});
    entry.small([=](Inputs& make) { return call(make).unchecked("in box 3"); },
                {.placement = kPlacements[ratio / 2]});
  }

  for (const RoiCase& test : kRoiCases) {
    entry.add(test.name, test.is_large ? kFastLayouts : variants_of(), [=](Inputs& make) {
      const Override type_of_boxes{kFloats[(make.index + test.boxes) % 4]};
      const ConstView boxes = boxes_of(make, test.rois(), backward ? kDenseFloat32 : type_of_boxes);
      return align(make.random(backward ? test.pooled() : test.map), boxes, test.map, test.options);
    });
  }
  entry.add("a result in the other layout", kFastLayouts, [=](Inputs& make) {
    RoiCase test = kRoiCases[3];
    test.options.layout = make.index == 0 ? Layout::ChannelsLast : Layout::Contiguous;
    return on(test.map, test.rois(), test.options)(make).into(kPlacements[1 - make.index]);
  });
  if (!is_rotated) {
    // The second box is mirrored, and the third gives a pixel more terms than a bucket holds.
    const Values rois{0, 0, 0, 12, 2, 0, 11, 3, -2, 1, 0, 4, 1, 4.5, 1.5};
    const Variants types{{.placement = Placement::ChannelsLast},
                         {DType::Float64, Placement::ChannelsLast},
                         {DType::Float16, Placement::ChannelsLast},
                         {DType::BFloat16, Placement::ChannelsLast}};
    entry.add("long pixels", types, on({1, 261, 3, 12}, rois, {{5, 7}, 1, 2}));
    entry.add("bins wider than the cache", kFastLayouts,
              on({1, 150, 2, 70}, {0, 1, 0, 69, 2}, {1}));
  }
  if (!is_rotated) return backward ? add_huge_backward(entry) : add_huge_forward(entry);

  const Variants few{{}, {.placement = Placement::ChannelsLast}, {DType::Float64}};
  const Values large{0, -9,   -4,    70,  50,   0, 3,    2, 900, 9,
                     0, -3e9, -1e30, 3e9, 1e30, 0, -1e7, 5, 1e7, 8};
  entry.add("bins of many patches", few, on({1, 17, 30, 45}, large, {{2, 1}}));
  const Values tiny{0, 1, 1, 1.5, 1.25, 0, 2, 2, 2, 2, 0, -9, 0, 12, 0.5};
  entry.add("many samples per pixel", few, on({1, 2, 4, 14}, tiny, {{1, 2}, 1, 70}));
  entry.add("more bins than are located at once", few,
            on({2, 1, 9, 9}, kTypicalRois, {{2, 300}, 1, 2}));
  const Values sparse{0, 9, 20, 280, 60, 0, -40, -9, 150, 99};
  entry.add("samples far apart", few, on({1, 17, 90, 300}, sparse, {{2, 3}, 1, 1}));
  const RoiCase crowds{"some boxes are crowded", {2, 65, 50, 30}, 60, 7, {{4, 4}, 1, 2}};
  entry.add(crowds.name, few, on(crowds.map, crowds.rois(), crowds.options));
  add_huge_rotated(entry);
}

const Register kRoiAlign({"roi_align", "roi_align_backward", "rotated.roi_align",
                          "rotated.roi_align_backward"},
                         fill_single_scale);

TestCall align_levels(const std::vector<ConstView>& maps, const MaybeRagged& boxes,
                      const MultiScaleRoiAlignOptions& options) {
  return call_of(
      [=](auto& c, auto... out) { return multi_scale_roi_align(c, maps, boxes, options, out...); });
}

TestCall align_levels_backward(const ConstView& grad, const MaybeRagged& boxes,
                               const std::vector<Dims>& maps,
                               const MultiScaleRoiAlignOptions& options) {
  const auto call = [=](const Context& c, auto... out) {
    return multi_scale_roi_align_backward(c, grad, boxes, maps, options, out...);
  };
  return {call, call, maps.size()};
}

void fill_multi_scale(Entry& entry) {
  const bool backward = entry.is_backward();
  entry.fuzz = [=](Arguments& make) {
    const Dims finest = make.image_shape();
    const int64_t count = make.extent(8);
    const MaybeRagged boxes = fuzzed_rois(make, count, finest[0]);
    auto options = fuzzed_options<MultiScaleRoiAlignOptions>(make);
    options.canonical_scale = make.real({20, 224});
    options.canonical_level = make.integer(2, 4);
    std::vector<Dims> shapes;
    for (int level = 0, levels = make.rarely() ? make.one_of({0, 33}) : make.one_of({1, 2, 3});
         level < levels; ++level) {
      shapes.push_back(level == 0 ? finest
                                  : Dims{finest[0], finest[1], make.extent(8), make.extent(8)});
      if (!make.rarely()) options.spatial_scales.push_back(make.real({std::ldexp(0.25, -level)}));
    }
    const DType dtype = make.float_type();
    if (!backward) {
      std::vector<ConstView> maps;
      maps.reserve(shapes.size());
      for (const Dims& shape : shapes) maps.push_back(make.array(shape, dtype));
      count_reference_steps(make, options.sampling_ratio, nullptr);
      return align_levels(maps, boxes, options);
    }
    const Size2d bins = options.output_size;
    const ConstView grad = make.array({count, finest[1], bins.height, bins.width}, dtype);
    count_reference_steps(make, options.sampling_ratio, &grad);
    for (Dims& shape : shapes) shape = make.shape_near(shape);
    return align_levels_backward(grad, boxes, shapes, options);
  };

  const auto on = [=](const std::vector<Dims>& shapes, const Values& rois,
                      const MultiScaleRoiAlignOptions& options) {
    return [=](Inputs& make) {
      const int64_t count = std::ssize(rois) / 5;
      const ConstView boxes = make.of({count, 5}, rois, kDenseFloat32);
      const Dims pooled{count, shapes[0][1], options.output_size.height, options.output_size.width};
      if (backward) return align_levels_backward(make.random(pooled), boxes, shapes, options);
      return align_levels(random_pyramid(make, shapes), boxes, options);
    };
  };
  entry.typical(on({{2, 18, 20, 20}, {2, 18, 10, 10}, {2, 18, 5, 5}}, kTypicalRois,
                   {4, {1, 0.5, 0.25}, 0, true, 8, 1}));
  entry.add("a level without boxes", variants_of(),
            on(kPyramidShapes, pyramid_rois(), kPyramidOptions));
  // Whole slabs of channels, an empty map, a repeated level, and more levels than one launch takes.
  std::vector<Dims> deep;
  MultiScaleRoiAlignOptions deep_options{
      .output_size = {2, 3}, .canonical_scale = 0.125, .canonical_level = 0};
  Values deep_rois;
  for (int level = 0; level < 11; ++level) {
    deep.push_back({2, 32, level == 3 ? 0 : 12 - level, 5 + level % 3});
    deep_options.spatial_scales.push_back(std::ldexp(8, level < 8 ? -level : 1 - level));
    const double side = std::ldexp(0.02, level);
    deep_rois.insert(deep_rois.end(), {level % 2 * 1.0, side / 4, side, side * 1.25, 2 * side});
  }
  entry.add("eleven levels", variants_of(), on(deep, deep_rois, deep_options));
  entry.small(on({{2, 16, 6, 5}, {2, 16, 3, 3}}, {1, 1, 1, 3, 4, 0, 0, 0, 7, 6},
                 {2, {1, 0.5}, 0, true, 4, 1}));
  entry.huge([=](HugeBatch& b) {
    const Array boxes = Array::of({2, 5}, {0, 1, 1, 9, 9, b.count - 1.0, 50, 50, 63, 63});
    if (!backward) {
      const ConstView x = b.input({1, 16, 64, 64});
      return b.keep(multi_scale_roi_align(b.cpu, {&x, 1}, boxes, {2, {1}}));
    }
    const View out = b.output({1, 16, 64, 64});
    multi_scale_roi_align_backward(b.cpu, Array::random({2, 16, 2, 2}, DType::Float16), boxes,
                                   {&out.shape, 1}, {2, {1}}, {&out, 1});
  });
}

const Register kMultiScale({"multi_scale_roi_align", "multi_scale_roi_align_backward"},
                           fill_multi_scale);

}  // namespace
}  // namespace foveal::testing
