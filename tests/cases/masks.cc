#include <cmath>

#include "core/elements.h"
#include "support/catalogue.h"

namespace foveal::testing {
namespace {

/// Boxes from under a pixel to beyond the image, some of them inverted or not finite.
ConstView boxes_in(Inputs& make, int64_t count, Size2d image) {
  const Values extremes{kNan, kInf, -kInf, 1e30, -1e30, 3e38, -1e308, 0, -9};
  const Values unit = random_values(4 * count, 5, 0, 1);
  Values boxes(unit.size());
  for (size_t i = 0; i < boxes.size(); ++i) {
    const auto side = static_cast<double>(i % 2 == 0 ? image.width : image.height);
    boxes[i] = i % 4 < 2 ? side * (unit[i] - 0.2) : boxes[i - 2] + 1.5 * side * unit[i] * unit[i];
  }
  for (size_t i = 16; i < boxes.size(); i += 11) boxes[i] = extremes[i % extremes.size()];
  return make.of({count, 4}, boxes, {kFloats[make.index % 2]});
}

/// int64 boxes: one for the first item and one for the last, and empty ones between.
View boxes_at_the_ends(HugeBatch& batch) {
  const View boxes = batch.zeros({1, 4}, DType::Int64);
  for (const int64_t row : {int64_t{0}, batch.count - 1})
    std::ranges::copy(std::array{3, 5, 43, 25}, address_of<int64_t>(boxes) + 4 * row);
  return boxes;
}

template <class Function>
TestCall masks_call(const Function& call) {
  return {[=](const Context& context) {
    const Masks masks = call(context);
    return Results{masks.pixels, masks.windows};
  }};
}

TestCall paste(const ConstView& masks, const ConstView& boxes, Size2d image, double threshold) {
  return masks_call([=](auto& c) { return paste_masks(c, masks, boxes, image, {threshold}); });
}

const Register kPasteMasks({"paste_masks"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    const int64_t count = make.extent(9);
    const View masks =
        make.array({count, make.extent(28), make.extent(28)}, make.float_type(), 0, 1);
    const View boxes = make.boxes({count, 4}, 100);
    const Size2d image = make.pair(1, 120);
    return paste(masks, boxes, image, make.real({0.5, 0.01}));
  };
  const auto pasted = [](int64_t count, Size2d grid, Size2d image) {
    return [=](Inputs& make) {
      const ConstView masks = make.random({count, 1, grid.height, grid.width}, 0, 1);
      return paste(masks, boxes_in(make, count, image), image, make.index % 3 == 2 ? 0.1 : 0.5);
    };
  };
  entry.typical(pasted(6, {28, 28}, {60, 90}));
  entry.scratch(pasted(6, {28, 28}, {60, 90}));
  entry.add("any array", variants_of(), pasted(6, {5, 9}, {20, 75}));
  entry.add("none", pasted(0, {28, 28}, {9, 9}));
  entry.add("one cell", kBothPrecisions, pasted(30, {1, 1}, {9, 40}));
  entry.add("cells smaller than pixels", kBothPrecisions, pasted(30, {40, 70}, {12, 40}));
  entry.add("several tiles", pasted(4, {28, 28}, {600, 20}));
  entry.huge([](HugeBatch& b) {
    b.keep(paste_masks(b.cpu, b.input({1, 128, 128}, 0, 1), boxes_at_the_ends(b), {30, 50}).pixels);
  });
});

TestCall assemble(const ConstView& prototypes, const ConstView& coefficients,
                  const ConstView& boxes, const yolo::Letterbox& letterbox) {
  return masks_call(
      [=](auto& c) { return yolo::assemble_masks(c, prototypes, coefficients, boxes, letterbox); });
}

const Register kAssembleMasks({"yolo.assemble_masks"}, [](Entry& entry) {
  entry.host_only = true;
  entry.fuzz = [](Arguments& make) {
    const int64_t count = make.extent(6);
    const int64_t depth = make.extent(9);
    const View prototypes =
        make.array({depth, make.extent(20), make.extent(20)}, make.float_type());
    const View coefficients = make.array({count, depth}, make.float_type());
    const View boxes = make.boxes({count, 4}, 100);
    const yolo::Letterbox letterbox{
        make.pair(1, 120),   make.pair(0, 64),     make.pair(1, 64),    make.real({1, 0.3, 5}),
        make.real({1, 0.3}), make.integer(-4, 20), make.integer(-4, 20)};
    return assemble(prototypes, coefficients, boxes, letterbox);
  };
  // The variants take turns at paddings of whole, half and quarter cells.
  const auto assembled = [](int64_t count, int64_t depth, Size2d image) {
    return [=](Inputs& make) {
      const auto top = static_cast<int64_t>(make.index % 4);
      const Size2d resized{32 - 2 * top, 80};
      const yolo::Letterbox letterbox{
          image,
          resized,
          {32, 80},
          80.0 / static_cast<double>(image.width),
          static_cast<double>(resized.height) / static_cast<double>(image.height),
          0,
          top};
      const ConstView prototypes = make.random({1, depth, 8, 20});
      const ConstView coefficients = make.random({count, depth}, -1, 1, {kFloats[make.index % 3]});
      return assemble(prototypes, coefficients, boxes_in(make, count, image), letterbox);
    };
  };
  entry.typical(assembled(6, 32, {40, 90}));
  entry.scratch(assembled(6, 32, {40, 90}));
  entry.add("any array", variants_of(), assembled(5, 11, {21, 75}));
  entry.add("none", assembled(0, 32, {9, 9}));
  entry.add("cells smaller than pixels", kBothPrecisions, assembled(30, 3, {5, 11}));
  entry.add("several tiles", kBothPrecisions, assembled(4, 8, {20, 700}));
});

/// Windows of every kind, with pixels that are set with this probability, and not only to 1.
MasksView windowed(Inputs& make, Size2d image, double density) {
  const auto [h, w] =
      std::array{static_cast<double>(image.height), static_cast<double>(image.width)};
  const double x = std::floor(w / 3);
  const double y = std::floor(h / 3);
  const Values corners{0, 0, w, h, x,     y, w - x, h - y, x, 0, w, h,
                       x, y, x, h, w - 1, y, w,     h,     0, y, w, y};
  int64_t total = 0;
  for (size_t i = 0; i < corners.size(); i += 4)
    total += std::llround((corners[i + 2] - corners[i]) * (corners[i + 3] - corners[i + 1]));
  Values pixels = random_values(total, 3, 0, 1);
  for (double& pixel : pixels) pixel = pixel < density ? std::ceil(255 * pixel / density) : 0;
  return {image, make.of({6, 4}, corners, kHostInt32), make.of({total}, pixels, {DType::UInt8})};
}

MasksView fuzzed_masks(Arguments& make) {
  const Size2d image = make.pair(1, 90);
  const int64_t count = make.between(0, 5);
  Values corners;
  int64_t total = 0;
  for (int64_t k = 0; k < count; ++k) {
    const int64_t x = make.between(0, clamped(image.width) % 91);
    const int64_t y = make.between(0, clamped(image.height) % 91);
    const int64_t width = make.between(0, clamped(image.width) % 91 - x);
    const int64_t height = make.between(0, clamped(image.height) % 91 - y);
    for (const int64_t corner : {x, y, x + width, y + height})
      corners.push_back(static_cast<double>(corner));
    total += width * height;
  }
  const auto corner = [&](int64_t i) { return i < std::ssize(corners) ? corners[i] : 0; };
  return {image, make.array({count, 4}, make.index_type(), corner),
          make.array({total}, DType::UInt8, 0, 2.5)};
}

TestCall read_masks(const std::string& name, const MasksView& given) {
  if (name == "masks.dense")
    return call_of([=](auto& c, auto... out) { return masks::dense(c, given, out...); });
  if (name == "masks.areas") return call_of<0>([=](auto& c) { return masks::areas(c, given); });
  return {[=](const Context& context) {
    Results results;
    for (const std::string& code : masks::rle(context, given))
      results.push_back(to(context, view(code.data(), {std::ssize(code)}), Device{}));
    return results;
  }};
}

const Register kReadMasks({"masks.dense", "masks.rle", "masks.areas"}, [](Entry& entry) {
  const std::string name = entry.name;
  entry.host_only = true;
  entry.fuzz = [=](Arguments& make) { return read_masks(name, fuzzed_masks(make)); };
  const auto read = [=](Size2d image, double density) {
    return [=](Inputs& make) { return read_masks(name, windowed(make, image, density)); };
  };
  entry.typical(read({20, 70}, 0.5));
  entry.add("any array", variants_of({DType::Float32}), read({9, 35}, 0.9));
  entry.add("one pixel", read({1, 1}, 1));
  entry.add("full", read({64, 64}, 1));
  entry.add("tall", read({130, 67}, 0.02));
  entry.add("rows longer than a block", read({3, 9000}, 0.5));
  if (name != "masks.dense") return;
  entry.huge([](HugeBatch& b) {
    const Array pixels = Array::random({1600}, DType::UInt8, Placement::Dense, 1, 0, 2);
    masks::dense(b.cpu, {{300, 500}, boxes_at_the_ends(b), pixels},
                 b.output({1, 300, 500}, DType::UInt8));
  });
});

}  // namespace
}  // namespace foveal::testing
