// Arrays of more than 2^31 elements, in little memory. Each call runs on a batch of two items, and
// on one that has blank items between those two. Their results must be the same in both.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "core/elements.h"
#include "core/strides.h"
#include "foveal/foveal.h"
#include "support/checks.h"
#include "support/platform.h"

namespace foveal::testing {
namespace {

constexpr int64_t kElements = int64_t{1} << 31;
constexpr int64_t kChunk = int64_t{8} << 20;
constexpr int64_t kRoom = 4 * kElements + 4 * kChunk;
constexpr DType kHalf = DType::Float16;

/// Zeros that take no memory until they are written, or null.
std::shared_ptr<std::byte> blank_pages(int64_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
  madvise(pages, bytes, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(pages), [=](void* start) { munmap(start, bytes); }};
}

/// Room for a huge output, or null. Only the chunks near a multiple of 2^31 bytes, where a batch
/// starts or ends, are memory of their own. All others are one and the same chunk.
std::byte* huge_output() {
  static const std::shared_ptr<std::byte> room = []() -> std::shared_ptr<std::byte> {
    std::shared_ptr<std::byte> pages = blank_pages(kRoom);
    const int file = memfd_create("chunk", 0);
    if (pages == nullptr || ftruncate(file, kChunk) != 0) return nullptr;
    for (int64_t at = 0; at < kRoom; at += kChunk) {
      if (at % kElements < 4 * kChunk) continue;
      const int flags = MAP_SHARED | MAP_FIXED | MAP_POPULATE;
      if (mmap(pages.get() + at, kChunk, PROT_READ | PROT_WRITE, flags, file, 0) == MAP_FAILED) {
        return nullptr;
      }
    }
    return pages;
  }();
  return room.get();
}

/// Makes the arrays of a call. Each holds `count` items, one after the other along its first axis.
class Batch {
 public:
  explicit Batch(int64_t items) : count(items) {}

  /// The first and the last item are random, and the others zero.
  View input(const Dims& item, DType dtype = kHalf, double low = -1, double high = 1) {
    const View all = blank(item, dtype);
    for (const View& end : ends_of(all)) {
      copy_elements(Array::random(item, dtype, Placement::Dense, ++seed_, low, high), end);
    }
    return all;
  }

  View output(const Dims& item, DType dtype = kHalf) {
    View all = blank(item, dtype);
    if (all.size() > kElements) {
      all.buffer = huge_output();
    } else {
      EXPECT_LT(bytes_of(all.shape, dtype), 1 << 29) << "this output takes real memory";
    }
    for (const View& end : ends_of(all)) {
      std::memset(address_of(end), 0xFF, bytes_of(item, dtype));
      results_.push_back(end);
    }
    return all;
  }

  /// Eight sites in a line for each item.
  SparseView sites_with(const ConstView& values) {
    const View coords = blank({8, 3}, DType::Int32);
    auto* row = address_of<int32_t>(coords);
    for (int32_t site = 0; site < 8 * count; ++site, row += 3) {
      row[0] = site / 8;
      row[2] = site % 8;
    }
    return {coords, values, {count, 1, 8}};
  }

  /// The values as a ragged batch of these items.
  RaggedView ragged(const ConstView& values) {
    const View lengths = blank({1}, DType::Int64);
    std::fill_n(address_of<int64_t>(lengths), count, values.shape[0] / count);
    return RaggedView::from_lengths(values, lengths);
  }

  /// For a result that the blank items add nothing to.
  void keep(const Tensor& result) { results_.push_back(kept_.emplace_back(result)); }

  std::vector<std::vector<std::byte>> results() const {
    std::vector<std::vector<std::byte>> all(results_.size());
    std::transform(results_.begin(), results_.end(), all.begin(), bytes_in);
    return all;
  }

  const int64_t count;
  int64_t largest = 0;

 private:
  View blank(Dims shape, DType dtype) {
    shape[0] *= count;
    const View all{pages_.emplace_back(blank_pages(bytes_of(shape, dtype))).get(), 0, dtype, shape,
                   strides_of(shape)};
    largest = std::max(largest, all.size());
    return all;
  }

  std::array<View, 2> ends_of(const View& all) const {
    const int64_t rows = all.shape[0] / count;
    return {all.sliced(0, 0, rows), all.sliced(0, all.shape[0] - rows, all.shape[0])};
  }

  unsigned seed_ = 0;
  std::vector<std::shared_ptr<std::byte>> pages_;
  std::vector<Tensor> kept_;
  std::vector<ConstView> results_;
};

template <class AnyView>
AnyView reshaped(AnyView view, const Dims& shape, Layout layout = Layout::Contiguous) {
  view.shape = shape;
  view.strides = strides_of(shape, layout);
  return view;
}

class HugeArrays : public ::testing::Test {
 protected:
  void SetUp() override {
    if (kAddressSanitizer || kThreadSanitizer || is_emulated())
      GTEST_SKIP() << "this would take many minutes here";
    if (std::ranges::count(backends(), "cpu") == 0) GTEST_SKIP() << "built without Highway";
    if (huge_output() == nullptr || blank_pages(4 * kRoom) == nullptr) {
      GTEST_SKIP() << "the system does not give this much address space";
    }
  }

  static void check(const std::function<void(Batch&)>& call) {
    Batch small(2);
    call(small);
    // The last item of the largest array lies wholly past element 2^31.
    Batch huge(kElements / (small.largest / 2) + 2);
    call(huge);
    EXPECT_TRUE(huge.results() == small.results());
  }

  const Context cpu_{.backend = "cpu"};
  const Array pair_ = Array::of({2}, {30, 40});
};

TEST_F(HugeArrays, BoxClip) {
  check([&](Batch& b) {
    box_clip(cpu_, b.input({64, 4}, kHalf, -9, 50), pair_, {}, b.output({64, 4}));
  });
}

TEST_F(HugeArrays, BoxConvert) {
  check([&](Batch& b) {
    box_convert(cpu_, b.input({64, 4}), BoxFormat::Xywh, BoxFormat::Xyxy, b.output({64, 4}));
  });
}

TEST_F(HugeArrays, BoxCoding) {
  const Array prior = Array::of({4}, {1, 2, 5, 9});
  check([&](Batch& b) {
    box_encode(cpu_, b.input({64, 4}), prior, {.inclusive = true}, b.output({64, 4}));
  });
  check([&](Batch& b) { box_decode(cpu_, b.input({64, 4}), prior, {}, b.output({64, 4})); });
}

TEST_F(HugeArrays, BoxIou) {
  const Array others = Array::random({4000, 4}, kHalf, Placement::Dense, 9, 1, 9);
  check([&](Batch& b) {
    box_iou(cpu_, b.input({2, 4}, kHalf, 1, 9), others, {BoxFormat::Xywh}, b.output({2, 4000}));
  });
}

TEST_F(HugeArrays, Nms) {
  check([&](Batch& b) {
    const RaggedView boxes = b.ragged(b.input({9000, 4}, kHalf, 1, 9));
    nms_padded(cpu_, boxes, b.input({9000}),
               {.score_threshold = 0.5, .max_detections = 9, .box_format = BoxFormat::Xywh},
               b.output({1, 9}, DType::Int64), b.output({1}, DType::Int64));
  });
}

TEST_F(HugeArrays, YoloDecode) {
  check([&](Batch& b) {
    yolo_decode(cpu_, b.input({9, 85}), pair_, pair_, pair_, {}, b.output({9, 85}));
  });
}

TEST_F(HugeArrays, YoloBox) {
  check([&](Batch& b) {
    ConstView sizes = reshaped(pair_.view(), {b.count, 2});
    sizes.strides[0] = 0;
    yolo_box(cpu_, b.input({1, 85, 20, 20}), sizes, {.anchors = {9, 9}, .conf_thresh = 0.6},
             b.output({1, 400, 4}), b.output({1, 400, 80}));
    b.largest = b.count * 400 * 80;  // So that the scores pass 2^31 too.
  });
}

TEST_F(HugeArrays, YoloPreprocess) {
  check([&](Batch& b) {
    yolo::preprocess(cpu_, b.input({1, 4, 256, 3}, DType::UInt8, 0, 255),
                     yolo::preset("yolov8", 256), {.dtype = kHalf}, b.output({1, 3, 256, 256}));
  });
  check([&](Batch& b) {
    // One photo, whose two rows are the first item and the last.
    ConstView photo = b.input({1, 64, 3}, DType::UInt8, 0, 255);
    photo.shape[0] = 2;
    photo.strides[0] *= b.count - 1;
    b.keep(yolo::preprocess(cpu_, photo, yolo::preset("yolov8", 96)).batch);
  });
}

TEST_F(HugeArrays, YoloPostprocess) {
  for (const auto& [name, item] :
       {std::pair{"yolov5", Dims{1, 900, 85}}, {"yolov8", {1, 84, 900}}}) {
    check([&, name = name, item = item](Batch& b) {
      const ConstView rows = b.input(item, kHalf, 0, 1);
      yolo::Preset preset = yolo::preset(name);
      preset.normalized = true;
      yolo::postprocess_padded(cpu_, {&rows, 1}, preset, {}, {.max_detections = 9},
                               {b.output({1, 9, 4}, DType::Float32),
                                b.output({1, 9}, DType::Float32), b.output({1, 9}, DType::Int64),
                                b.output({1, 9}, DType::Int64), b.output({1}, DType::Int64)});
    });
  }
}

TEST_F(HugeArrays, Im2Sequence) {
  // As many images, and as one tall image whose bands are the items.
  const Im2SequenceOptions patches{.kernel_size = 16, .stride = 16};
  check([&](Batch& b) {
    im2sequence(cpu_, b.input({1, 2, 16, 512}, DType::UInt8, 0, 255), patches,
                b.output({32, 512}, DType::UInt8));
  });
  check([&](Batch& b) {
    const View x = reshaped(b.input({2, 4096}), {1, 1, 2 * b.count, 4096});
    im2sequence(cpu_, x, {.kernel_size = 2, .stride = 2}, b.output({2048, 4}));
  });
  check([&](Batch& b) {
    const Dims shape{1, 1, 16 * b.count, 4096};
    im2sequence_backward(cpu_, b.input({256, 256}), shape, patches,
                         reshaped(b.output({16, 4096}), shape));
  });
}

/// A box in the first and in the last item of a tall map, whose items have eight rows.
Array boxes_at_the_ends(const Batch& b) {
  const auto top = static_cast<double>(8 * (b.count - 1));
  return Array::of({2, 5}, {0, 9, 1, 17, 7, 0, 490, top + 1, 498, top + 7}, DType::Float64);
}

TEST_F(HugeArrays, RoiAlignOnAHugeMap) {
  check([&](Batch& b) {
    const View x = reshaped(b.input({8, 512, 16}), {1, 16, 8 * b.count, 512}, Layout::ChannelsLast);
    b.keep(roi_align(cpu_, x, boxes_at_the_ends(b), {2}));
  });
  check([&](Batch& b) {
    const View x = reshaped(b.input({8, 8192}), {1, 1, 8 * b.count, 8192});
    b.keep(roi_align(cpu_, x, boxes_at_the_ends(b), {2}));
  });
  check([&](Batch& b) {
    const ConstView x = b.input({1, 16, 64, 64});
    const Array boxes = Array::of({2, 5}, {0, 1, 1, 9, 9, b.count - 1.0, 50, 50, 63, 63});
    b.keep(multi_scale_roi_align(cpu_, {&x, 1}, boxes, {2, {1}}));
  });
}

TEST_F(HugeArrays, RoiAlignBackwardIntoAHugeMap) {
  const Array grad = Array::random({2, 16, 2, 2}, kHalf, Placement::Dense, 1);
  check([&](Batch& b) {
    const Dims shape{1, 16, 8 * b.count, 512};
    roi_align_backward(cpu_, grad, boxes_at_the_ends(b), shape, {},
                       reshaped(b.output({8, 512, 16}), shape, Layout::ChannelsLast));
  });
  check([&](Batch& b) {
    const View out = b.output({1, 16, 64, 64});
    const Array boxes = Array::of({2, 5}, {0, 1, 1, 9, 9, b.count - 1.0, 50, 50, 63, 63});
    multi_scale_roi_align_backward(cpu_, grad, boxes, {&out.shape, 1}, {2, {1}}, {&out, 1});
  });
}

TEST_F(HugeArrays, RoiAlignOfManyBoxes) {
  // The blank boxes are empty, so they take no samples.
  const Array x = Array::random({1, 256, 9, 9}, kHalf, Placement::ChannelsLast, 1);
  const auto boxes_in = [](Batch& b) {
    const View boxes = b.input({1, 4}, DType::Float32, 1, 2);
    for (const int64_t box : {int64_t{0}, b.count - 1}) {
      std::fill_n(address_of<float>(boxes) + 4 * box + 2, 2, 7);
    }
    return RaggedView::from_lengths(boxes, view(&b.count, {1}));
  };
  check([&](Batch& b) {
    const View out = reshaped(b.output({1, 49, 256}), {b.count, 256, 7, 7}, Layout::ChannelsLast);
    roi_align(cpu_, x, boxes_in(b), {7}, out);
  });
  check([&](Batch& b) {
    const View grad = b.input({1, 256, 7, 7});
    b.keep(roi_align_backward(cpu_, grad, boxes_in(b), x.view().shape, {}));
  });
}

const Dims kSites{8, 1024};

sparse::Rulebook one_tap(const SparseView& x) {
  return sparse::rulebook({}, x, {.kernel_size = {1}});
}

TEST_F(HugeArrays, SparsePooling) {
  check([&](Batch& b) {
    const SparseView x = b.sites_with(b.input(kSites));
    sparse::max_pool(cpu_, x, one_tap(x), b.output(kSites));
  });
  check([&](Batch& b) {
    const SparseView x = b.sites_with(b.input(kSites));
    sparse::max_pool_backward(cpu_, x.values, x, x, one_tap(x), {}, b.output(kSites));
  });
  check([&](Batch& b) {
    const SparseView x = b.sites_with(b.input(kSites));
    sparse::avg_pool(cpu_, x, one_tap(x), b.output(kSites));
  });
  check([&](Batch& b) {
    const SparseView x = b.sites_with(b.input(kSites));
    sparse::avg_pool_backward(cpu_, x.values, one_tap(x), b.output(kSites));
  });
}

TEST_F(HugeArrays, SparseConvolution) {
  // In float32, since narrow features would be copied.
  constexpr DType kFloat = DType::Float32;
  const Array weight = Array::random({1, 1, 1024, 1}, kFloat, Placement::Dense, 1);
  check([&](Batch& b) {
    const SparseView x = b.sites_with(b.input(kSites, kFloat));
    sparse::conv(cpu_, x, one_tap(x), weight, {}, b.output({8, 1}, kFloat));
  });
  check([&](Batch& b) {
    const SparseView x = b.sites_with(b.input(kSites, kFloat));
    const Tensor dweight({}, weight.view().shape, kFloat);
    // The gradient of one row alone is the same however sums are grouped.
    const View grad = b.input({8, 1}, kFloat, 0, 0);
    address_of<float>(grad)[grad.size() - 1] = 2;
    sparse::conv_backward(cpu_, grad, x, one_tap(x), weight, {},
                          {b.output(kSites, kFloat), Tensor(dweight).view()});
    b.keep(dweight);
  });
}

TEST_F(HugeArrays, SparseConversions) {
  const auto cells = [](const Batch& b, const View& rows) {
    return reshaped(rows, {b.count, kSites[1], 1, 8}, Layout::ChannelsLast);
  };
  check([&](Batch& b) {
    sparse::to_dense(cpu_, b.sites_with(b.input(kSites)), {}, cells(b, b.output(kSites)));
  });
  check([&](Batch& b) {
    const View grad = b.input(kSites);
    sparse::to_dense_backward(cpu_, cells(b, grad), b.sites_with(grad), b.output(kSites));
  });
  check([&](Batch& b) { b.keep(sparse::from_dense(cpu_, b.input({1, 64, 32, 32})).values); });
}

TEST_F(HugeArrays, Coalesce) {
  check([&](Batch& b) {
    const SparseView x{b.input({8, 3}, DType::Int32, 0, 0), b.input(kSites), {1, 1, 1}};
    b.keep(sparse::coalesce(cpu_, x).values);
  });
}

TEST_F(HugeArrays, Voxelize) {
  check([&](Batch& b) {
    const View points = b.input(kSites, kHalf, 1, 5);
    b.keep(sparse::voxelize(cpu_, points, {{1, 1, 1}, {1, 1, 1, 5, 5, 5}}).tensor.values);
  });
}

}  // namespace
}  // namespace foveal::testing
