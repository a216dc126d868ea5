#include "foveal/im2sequence.h"

#include "cases/sequence.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

BACKEND_TEST(Im2Sequence, BackwardIsTheAdjointOfForward) {
  for (const WindowCase& test : kWindowCases) {
    SCOPED_TRACE(test.name);
    const Array x = Array::random(test.input, DType::Float64);
    const Array grad = Array::random(test.sequences(), DType::Float64, Placement::Dense, 2);
    EXPECT_NEAR(dot(im2sequence(context, x, test.options).values, grad),
                dot(x, im2sequence_backward(context, grad, test.input, test.options)), 1e-10);
  }
}

const Values kOneToNine{1, 2, 3, 4, 5, 6, 7, 8, 9};

BACKEND_TEST(Im2Sequence, GivesTheWorkedExample) {
  const Im2SequenceOptions options{.kernel_size = 2, .stride = {2, 1}, .padding = {1, 0, 0, 0}};
  const RaggedTensor out = im2sequence(context, Array::of({1, 1, 3, 3}, kOneToNine), options);
  EXPECT_VALUES(out.values, {0, 0, 1, 2, 0, 0, 2, 3, 4, 5, 7, 8, 5, 6, 8, 9});
  EXPECT_VALUES(out.offsets, {0, 4});
  const Tensor dx =
      im2sequence_backward(context, Array::of({4, 4}, Values(16, 1)), {1, 1, 3, 3}, options);
  EXPECT_VALUES(dx, {1, 2, 1, 1, 2, 1, 1, 2, 1});
}

BACKEND_TEST(Im2Sequence, CropsBeforeItPads) {
  const Array x = Array::of({1, 1, 3, 3}, kOneToNine);
  const Array sizes = Array::of({1, 2}, {3, 4.9});
  const Im2SequenceOptions options{
      .kernel_size = 2, .padding = {0, 0, 0, 1}, .sizes = sizes, .out_stride = 2};
  const RaggedTensor out = im2sequence(context, x, options);
  EXPECT_VALUES(out.values, {1, 2, 4, 5, 2, 0, 5, 0});
  EXPECT_VALUES(im2sequence_backward(context, out, {1, 1, 3, 3}, options),
                {1, 4, 0, 4, 10, 0, 0, 0, 0});
}

TEST(Im2Sequence, SmallImageGivesAnEmptySequence) {
  const Array sizes = Array::of({2, 2}, {1, 3, 2, 3}, DType::Int32);
  const RaggedTensor out = im2sequence({}, Array({2, 1, 3, 3}, DType::Float32),
                                       {.kernel_size = 2, .stride = {2, 1}, .sizes = sizes});
  EXPECT_VALUES(out.offsets, {0, 0, 2});
}

BACKEND_TEST(Im2Sequence, TextLinesMayAllBeEmpty) {
  const Array sizes = Array::of({2, 2}, {2, 0, 2, 0}, DType::Int32);
  const RaggedTensor out =
      im2sequence(context, Array::random({2, 16, 2, 40}), {.kernel_size = {2, 1}, .sizes = sizes});
  EXPECT_VALUES(out.offsets, {0, 0, 0});
}

BACKEND_TEST(Im2Sequence, CutsIntegers) {
  for (const DType dtype : {DType::UInt8, DType::Int16, DType::Int64}) {
    const Tensor out =
        im2sequence(context, Array::of({1, 1, 2, 3}, {0, 1, 2, 3, 4, 5}, dtype), {2}).values;
    EXPECT_EQ(out.dtype(), dtype);
    EXPECT_VALUES(out, {0, 1, 3, 4, 1, 2, 4, 5});
  }
}

TEST(Im2Sequence, RefusesBadArguments) {
  const Array x({1, 1, 3, 3}, DType::Float32);
  EXPECT_REFUSED(im2sequence({}, x, {4}),
                 {"im2sequence: kernel_size (4, 4)", "canvas, which is (3, 3)"});
  EXPECT_REFUSED(im2sequence({}, x, {0}), {"kernel_size must be at least 1"});
  EXPECT_REFUSED(im2sequence({}, x, {.kernel_size = 1, .stride = 0}), {"stride"});
  EXPECT_REFUSED(im2sequence({}, x, {.kernel_size = 1, .padding = {0, 0, 0, -1}}), {"padding"});
  for (const double side : {4.0, -1.0, kNan, 1e30}) {
    EXPECT_REFUSED(im2sequence({}, x, {.kernel_size = 1, .sizes = Array::of({1, 2}, {3, side})}),
                   {"sizes", "image 0"});
  }
  EXPECT_REFUSED(im2sequence({}, x, {.kernel_size = 1, .sizes = x}), {"sizes", "[1, 2]"});
  for (const int64_t padding : {1 << 20, (1 << 30) - 1}) {
    EXPECT_REFUSED(im2sequence({}, x, {.kernel_size = 3, .padding = padding}), {"the result"},
                   ErrorKind::OutOfMemory);
  }
  const Array grad({8, 4}, DType::Float32);
  EXPECT_REFUSED(im2sequence_backward({}, grad, {1, 1, 3, 3}, {2}), {"grad", "[4, 4]", "[8, 4]"});
  const Array offsets = Array::of({3}, {0, 3, 8}, DType::Int64);
  EXPECT_REFUSED(im2sequence_backward({}, {grad, offsets}, {2, 1, 3, 3}, {2}), {"grad", "offsets"});
}

}  // namespace
}  // namespace foveal::testing
