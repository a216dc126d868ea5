#include "backends/cpu/roi/plane_sums.h"

#include <numeric>

#include "backends/cpu/convert.h"
#include "backends/cpu/roi/loops.h"
#include "backends/cpu/staging.h"
#include "core/parallel.h"
#include "core/strides.h"

namespace foveal::cpu {
namespace {

constexpr int64_t kBytesZeroedPerTask = int64_t{2} << 20;  // A huge page.

/// Calls visit(image, first, end) for each run of boxes of one image. Boxes usually come by image.
template <class Visit>
void for_each_run(const backend::RoiSampling& rois, int64_t images, const Visit& visit) {
  const auto count = static_cast<int32_t>(rois.corners.shape[0]);
  const auto with_keys = [&](const auto& key_of) {
    for (int32_t first = 0, end = 0; first < count; first = end) {
      const auto key = key_of(end++);
      while (end < count && key_of(end) == key) ++end;
      if (const auto image = image_of(rois, first, images)) visit(*image, first, end);
    }
  };
  if (!rois.images) return with_keys([&](int32_t box) { return image_index(rois, box); });
  visit_bits(rois.images->dtype, [&]<class T>(T) {
    with_keys([&](int32_t box) { return load<T>(*rois.images, offset_of(*rois.images, box)); });
  });
}

/// A counting sort, which leaves out the boxes without an image.
class BoxLists {
 public:
  BoxLists(const backend::RoiSampling& rois, int64_t images, Scratch& scratch)
      : starts_(scratch.take_span<int64_t>(images + 2)),
        boxes_(scratch.take<int32_t>(rois.corners.shape[0])) {
    // Counts are offset by two, so that filling leaves each start in its place.
    std::ranges::fill(starts_, 0);
    for_each_run(rois, images, [&](int64_t image, int32_t first, int32_t end) {
      starts_[image + 2] += end - first;
    });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for_each_run(rois, images, [&](int64_t image, int32_t first, int32_t end) {
      std::iota(boxes_ + starts_[image + 1], boxes_ + starts_[image + 1] + (end - first), first);
      starts_[image + 1] += end - first;
    });
  }

  std::span<const int32_t> of(int64_t image) const {
    return {boxes_ + starts_[image], boxes_ + starts_[image + 1]};
  }

 private:
  std::span<int64_t> starts_;
  int32_t* boxes_;
};

}  // namespace

void zero_in_parallel(const Context& context, const View& dense) {
  const int64_t bytes = bytes_of(dense.shape, dense.dtype);
  const auto zero = [&](int64_t first, int64_t count) {
    std::byte* const to = address_of(dense) + first;
    if (!should_stream(bytes)) return void(std::memset(to, 0, count));
    // Every float type is a whole number of these.
    roi_loops<Float16>(1).zero_rows(reinterpret_cast<Float16*>(to), 0, 1, count / 2, true);
    finish_streaming(true);
  };
  parallel_for_ranges(context, bytes, kBytesZeroedPerTask, bytes, zero);
}

void sum_in_planes(const Context& context, const backend::RoiSampling& rois, const View& result,
                   const PlaneTasks& tasks, const std::function<void(const PlaneSums&)>& add) {
  if (result.size() == 0) return;
  Scratch scratch(context);
  const Dims& shape = result.shape;
  const BoxLists lists(rois, shape[0], scratch);
  const DenseOutput dense(result, scratch, tasks.layout);
  const View& out = dense.view();
  const DType wide = out.dtype == DType::Float64 ? out.dtype : DType::Float32;
  const int64_t width = std::max(shape[3], tasks.min_width);
  const bool is_planar = tasks.layout == Layout::Contiguous;
  const int64_t pixel_stride = is_planar ? 1 : shape[1];
  const int64_t plane_bytes = shape[2] * width * size_of(wide);
  const bool is_in_place = out.dtype == wide && width == shape[3];
  // A buffer is a dense part of the result.
  const int64_t chunk = is_planar || is_in_place ? std::min(tasks.channels, shape[1]) : shape[1];
  const int64_t chunks = ceil_div(shape[1], chunk);
  const int64_t bytes = bytes_of(shape, out.dtype);
  const int workers = workers_for(context, shape[0] * chunks, saturating_sum(tasks.cost, bytes));

  const int64_t buffer_bytes = is_in_place ? 0 : round_up(chunk * plane_bytes, kCacheLine);
  auto* const buffers = scratch.take<std::byte>(saturating_product(workers, buffer_bytes));
  // Zeroing a task's planes brings them into the cache, which pays if they get many terms.
  const bool zeroes_first = is_in_place && (!is_planar || tasks.cost < bytes / 4);
  if (zeroes_first) zero_in_parallel(context, out);

  parallel_for(context, workers, shape[0] * chunks, [&](int64_t task, int worker) {
    const std::span<const int32_t> boxes = lists.of(task / chunks);
    const int64_t channel = task % chunks * chunk;
    const int64_t channels = std::min(chunk, shape[1] - channel);
    std::byte* const to =
        address_of(out) + offset_of(out, task / chunks, channel) * size_of(out.dtype);
    std::byte* const sums = is_in_place ? to : buffers + worker * buffer_bytes;
    if (!zeroes_first) std::memset(sums, 0, channels * plane_bytes);
    if (!boxes.empty()) {
      add({boxes, channel, channels, sums, is_planar ? shape[2] * width : 1, width * pixel_stride,
           pixel_stride});
    }
    if (is_in_place) return;
    const int64_t rows = channels * shape[2];
    const int64_t run_rows = width == shape[3] ? rows : 1;
    for (int64_t y = 0; y < rows; y += run_rows) {
      convert_run(sums + y * width * size_of(wide), wide, to + y * shape[3] * size_of(out.dtype),
                  out.dtype, run_rows * shape[3]);
    }
  });
  dense.commit(context);
}

}  // namespace foveal::cpu
