#include "foveal/im2sequence.h"

#include "core/text.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

using Values = std::vector<double>;

struct Case {
  std::string name;
  Dims input;
  Im2SequenceOptions options;
  bool is_large = false;  // Run in one type and placement only.

  Dims sequences() const {
    return im2sequence({.backend = "reference"}, Array(input, DType::UInt8), options)
        .values.shape();
  }
};

const Array kSizes = Array::of({3, 2}, {9.9, 41, 1, 30, 5, 7});

const std::vector<Case> kCases{
    {"3x3", {2, 5, 5, 19}, {.kernel_size = 3, .padding = 1}},
    {"text line", {2, 9, 4, 35}, {.kernel_size = {4, 1}}},
    {"patches", {1, 2, 9, 50}, {.kernel_size = {4, 16}, .stride = {4, 16}}},
    {"wide, padded",
     {1, 2, 4, 45},
     {.kernel_size = {3, 37}, .stride = {1, 5}, .padding = {1, 3, 2, 4}, .dilation = {2, 1}}},
    {"narrow patches", {1, 3, 7, 23}, {.kernel_size = {2, 5}, .stride = {3, 4}, .padding = {0, 2}}},
    {"strided, dilated",
     {2, 3, 9, 40},
     {.kernel_size = {2, 3}, .stride = {3, 2}, .padding = {2, 0, 1, 5}, .dilation = {2, 3}}},
    {"real sizes",
     {3, 4, 5, 21},
     {.kernel_size = {3, 2}, .padding = {0, 0, 1, 1}, .sizes = kSizes, .out_stride = 2}},
    {"real sizes, wide",
     {3, 2, 5, 21},
     {.kernel_size = {2, 9}, .padding = {0, 3}, .sizes = kSizes, .out_stride = 2}},
    {"vast padding",
     {1, 2, 3, 3},
     {.kernel_size = 2, .stride = 1000001, .padding = 1000000, .dilation = 2}},
    {"tall", {1, 2, 45, 21}, {.kernel_size = {40, 1}, .padding = {3, 0}}},
    {"two windows across", {2, 3, 6, 4}, {.kernel_size = 3}},
    {"stride 2", {1, 3, 5, 67}, {.kernel_size = 3, .stride = 2, .padding = 1}},
    {"one pixel", {1, 1, 1, 1}, {.kernel_size = 1}},
    {"no images", {0, 2, 3, 3}, {.kernel_size = 2}},
    {"no channels", {2, 0, 3, 3}, {.kernel_size = 2}},
    {"only padding", {1, 2, 0, 3}, {.kernel_size = 2, .padding = 1}},
    {"several tiles", {1, 37, 4, 150}, {.kernel_size = 3, .padding = 1}, true},
    {"cut rows", {1, 30, 24, 150}, {.kernel_size = 3, .padding = {1, 2}}, true},
    {"cut rows, wide", {1, 16, 16, 500}, {.kernel_size = {2, 8}, .stride = {1, 7}}, true},
    {"several bands", {1, 1, 60, 2000}, {.kernel_size = {3, 1}, .stride = {2, 9}}, true},
};

void for_each_variant(
    const std::vector<DType>& dtypes,
    const std::function<void(const Case&, const Dims&, DType, Placement)>& check) {
  for (const Case& test : kCases) {
    const Dims sequences = test.sequences();
    for (const DType dtype : dtypes) {
      for (const Placement placement : kPlacements) {
        if (test.is_large && !(placement == Placement::Dense && dtype == DType::Float32)) continue;
        SCOPED_TRACE(text(test.name, ", ", dtype, ", ", name_of(placement)));
        check(test, sequences, dtype, placement);
      }
    }
  }
}

TEST(Im2Sequence, ForwardMatchesTheReference) {
  std::vector<DType> dtypes = kFloats;
  dtypes.push_back(DType::UInt8);
  for_each_variant(dtypes,
                   [](const Case& test, const Dims& sequences, DType dtype, Placement placement) {
                     const Array x = Array::random(test.input, dtype, placement, 1, 1, 250);
                     expect_parity(
                         sequences, dtype, placement,
                         [&](const Context& context, const View& out) {
                           im2sequence(context, x, test.options, out);
                         },
                         0);
                   });
}

TEST(Im2Sequence, BackwardMatchesTheReference) {
  for_each_variant(kFloats,
                   [](const Case& test, const Dims& sequences, DType dtype, Placement placement) {
                     const Array grad = Array::random(sequences, dtype, placement, 2);
                     expect_parity(
                         test.input, dtype, placement,
                         [&](const Context& context, const View& out) {
                           im2sequence_backward(context, grad, test.input, test.options, out);
                         },
                         tolerance_of(dtype));
                   });
}

TEST(Im2Sequence, BackwardIsTheAdjointOfForward) {
  for (const Case& test : kCases) {
    SCOPED_TRACE(test.name);
    const Array x = Array::random(test.input, DType::Float64, Placement::Dense, 1);
    const Array grad = Array::random(test.sequences(), DType::Float64, Placement::Dense, 2);
    on_every_backend([&](const Context& context) {
      EXPECT_NEAR(dot(im2sequence(context, x, test.options).values, grad),
                  dot(x, im2sequence_backward(context, grad, test.input, test.options)), 1e-10);
    });
  }
}

const Values kOneToNine{1, 2, 3, 4, 5, 6, 7, 8, 9};

TEST(Im2Sequence, GivesTheWorkedExample) {
  const Im2SequenceOptions options{.kernel_size = 2, .stride = {2, 1}, .padding = {1, 0, 0, 0}};
  on_every_backend([&](const Context& context) {
    const RaggedTensor out = im2sequence(context, Array::of({1, 1, 3, 3}, kOneToNine), options);
    EXPECT_EQ(values_of(out.values), (Values{0, 0, 1, 2, 0, 0, 2, 3, 4, 5, 7, 8, 5, 6, 8, 9}));
    EXPECT_EQ(values_of(out.offsets), (Values{0, 4}));
    const Tensor dx =
        im2sequence_backward(context, Array::of({4, 4}, Values(16, 1)), {1, 1, 3, 3}, options);
    EXPECT_EQ(values_of(dx), (Values{1, 2, 1, 1, 2, 1, 1, 2, 1}));
  });
}

TEST(Im2Sequence, CropsBeforeItPads) {
  const Array x = Array::of({1, 1, 3, 3}, kOneToNine);
  const Array sizes = Array::of({1, 2}, {3, 4.9});
  const Im2SequenceOptions options{
      .kernel_size = 2, .padding = {0, 0, 0, 1}, .sizes = sizes, .out_stride = 2};
  on_every_backend([&](const Context& context) {
    const RaggedTensor out = im2sequence(context, x, options);
    EXPECT_EQ(values_of(out.values), (Values{1, 2, 4, 5, 2, 0, 5, 0}));
    EXPECT_EQ(values_of(im2sequence_backward(context, out, {1, 1, 3, 3}, options)),
              (Values{1, 4, 0, 4, 10, 0, 0, 0, 0}));
  });
}

TEST(Im2Sequence, SmallImageGivesAnEmptySequence) {
  const Array sizes = Array::of({2, 2}, {1, 3, 2, 3}, DType::Int32);
  const RaggedTensor out = im2sequence({}, Array({2, 1, 3, 3}, DType::Float32),
                                       {.kernel_size = 2, .stride = {2, 1}, .sizes = sizes});
  EXPECT_EQ(values_of(out.offsets), (Values{0, 0, 2}));
}

TEST(Im2Sequence, CutsIntegers) {
  for (const DType dtype : {DType::UInt8, DType::Int16, DType::Int64}) {
    on_every_backend([&](const Context& context) {
      const Tensor out =
          im2sequence(context, Array::of({1, 1, 2, 3}, {0, 1, 2, 3, 4, 5}, dtype), {2}).values;
      EXPECT_EQ(out.dtype(), dtype);
      EXPECT_EQ(values_of(out), (Values{0, 1, 3, 4, 1, 2, 4, 5}));
    });
  }
}

TEST(Im2Sequence, RefusesBadArguments) {
  const Array x({1, 1, 3, 3}, DType::Float32);
  const auto refuses = [&](const Im2SequenceOptions& options,
                           const std::vector<std::string>& parts) {
    return is_refused([&] { im2sequence({}, x, options); }, parts);
  };
  EXPECT_TRUE(refuses({4}, {"im2sequence: kernel_size (4, 4)", "canvas, which is (3, 3)"}));
  EXPECT_TRUE(refuses({0}, {"kernel_size must be at least 1"}));
  EXPECT_TRUE(refuses({.kernel_size = 1, .stride = 0}, {"stride"}));
  EXPECT_TRUE(refuses({.kernel_size = 1, .padding = {0, 0, 0, -1}}, {"padding"}));
  for (const double side : {4.0, -1.0, kNan, 1e30}) {
    EXPECT_TRUE(
        refuses({.kernel_size = 1, .sizes = Array::of({1, 2}, {3, side})}, {"sizes", "image 0"}));
  }
  EXPECT_TRUE(refuses({.kernel_size = 1, .sizes = x}, {"sizes", "[1, 2]"}));
  for (const int64_t padding : {1 << 20, (1 << 30) - 1}) {
    EXPECT_TRUE(is_refused([&] { im2sequence({}, x, {.kernel_size = 3, .padding = padding}); },
                           {"the result"}, ErrorKind::OutOfMemory));
  }
  const Array grad({8, 4}, DType::Float32);
  EXPECT_TRUE(is_refused(
      [&] {
        im2sequence_backward({}, grad, {1, 1, 3, 3}, {2});
      },
      {"grad", "[4, 4]", "[8, 4]"}));
  const Array offsets = Array::of({3}, {0, 3, 8}, DType::Int64);
  EXPECT_TRUE(is_refused(
      [&] {
        im2sequence_backward({}, {grad, offsets}, {2, 1, 3, 3}, {2});
      },
      {"grad", "offsets"}));
}

}  // namespace
}  // namespace foveal::testing
