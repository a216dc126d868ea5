// Large outputs are written with streaming stores, by code that small cases never reach.

#include <cstring>

#include "foveal/foveal.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

const Context kCpu{.backend = "cpu"};

Tensor counting(const Dims& shape, Layout layout = Layout::Contiguous) {
  Tensor result({}, shape, DType::Float32, Device{}, layout);
  float* values = result.elements<float>().data();
  for (int64_t i = 0, size = result.size(); i < size; ++i)
    values[i] = static_cast<float>(i % 1021) / 1021;
  return result;
}

/// run(first, end) gives a range of items. The whole range must equal its quarters.
void expect_whole_equals_parts(int64_t items, const std::function<Tensor(int64_t, int64_t)>& run) {
  on_every_target([&] {
    const Tensor whole = run(0, items);
    ASSERT_GE(whole.size() * size_of(whole.dtype()), 12 << 20);
    const float* expected = whole.elements<float>().data();
    for (int64_t item = 0; item < items; item += items / 4) {
      const Tensor part = run(item, item + items / 4);
      const auto values = part.elements<float>();
      EXPECT_EQ(std::memcmp(values.data(), expected, values.size_bytes()), 0);
      expected += part.size();
    }
  });
}

TEST(LargeOutputs, Im2Sequence) {
  for (const int64_t channels : {32, 33}) {
    const Tensor x = counting({4, channels, 50, 57});
    const Im2SequenceOptions padded{.kernel_size = 3, .padding = 1};
    expect_whole_equals_parts(4, [&](int64_t first, int64_t end) {
      return im2sequence(kCpu, x.rows(first, end), padded).values;
    });
  }
  // Columns of a text line, which start inside a cache line.
  const Tensor lines = counting({4, 710, 8, 141});
  expect_whole_equals_parts(4, [&](int64_t first, int64_t end) {
    return im2sequence(kCpu, lines.rows(first, end).view().sliced(3, 1, 141), {{8, 1}}).values;
  });
}

TEST(LargeOutputs, Im2SequenceBackward) {
  // Whole columns, with rows of the result that start inside cache lines and with rows that are
  // cut, and then columns that leave a row out.
  for (const Size2d map : {Size2d{8, 141}, Size2d{8, 272}, Size2d{9, 131}}) {
    const Tensor grad = counting({4 * map.width, 701 * 8});
    expect_whole_equals_parts(4, [&](int64_t first, int64_t end) {
      return im2sequence_backward(kCpu, grad.rows(map.width * first, map.width * end),
                                  {end - first, 701, map.height, map.width},
                                  {.kernel_size = {8, 1}, .stride = {8, 1}});
    });
  }
}

TEST(LargeOutputs, RoiAlign) {
  const Array boxes = Array::random({400, 4}, DType::Float32, Placement::Dense, 1, 0, 90);
  const auto rows = [&](int64_t first, int64_t end) { return boxes.view().sliced(0, first, end); };
  for (const Layout layout : {Layout::Contiguous, Layout::ChannelsLast}) {
    const Tensor x = counting({1, 80, 90, 90}, layout);
    expect_whole_equals_parts(400, [&](int64_t first, int64_t end) {
      const int64_t count = end - first;
      return roi_align(kCpu, x, RaggedView::from_lengths(rows(first, end), view(&count, {1})),
                       {11, 1, 1});
    });
  }

  // With planes and pixels that are whole cache lines, and with others.
  const std::pair<Layout, Dims> gradients[]{{Layout::Contiguous, {1, 80, 131, 77}},
                                            {Layout::Contiguous, {1, 72, 136, 82}},
                                            {Layout::ChannelsLast, {1, 80, 131, 77}},
                                            {Layout::ChannelsLast, {1, 128, 81, 77}},
                                            {Layout::ChannelsLast, {1, 130, 81, 77}}};
  for (const auto& gradient : gradients) {
    Dims shape = gradient.second;
    const Tensor grad = counting({12, shape[1], 3, 3}, gradient.first);
    const int64_t counts[] = {3, 3, 3, 3};
    expect_whole_equals_parts(4, [&](int64_t first, int64_t end) {
      const auto rois =
          RaggedView::from_lengths(rows(3 * first, 3 * end), view(counts, {end - first}));
      shape[0] = end - first;
      return roi_align_backward(kCpu, grad.rows(3 * first, 3 * end), rois, shape, {0, 1, 2});
    });
  }
}

}  // namespace
}  // namespace foveal::testing
