#include "backends/shared/nms/decay.h"

namespace foveal {
namespace {

int64_t total_of(std::span<const Picks> images) {
  int64_t total = 0;
  for (const Picks& picks : images) total += std::ssize(picks);
  return total;
}

template <class T>
void write_rows(const backend::MatrixNms& call, std::span<const Picks> images, T* out) {
  for (int64_t image = 0; image < std::ssize(images); ++image) {
    for (const Pick& pick : images[image]) {
      const BasicBox<T> box = read_box<T>(call, image, pick.row);
      *out++ = static_cast<T>(pick.label);
      for (const T value : {static_cast<T>(pick.score), box.x1, box.y1, box.x2, box.y2})
        *out++ = value;
    }
  }
}

}  // namespace

backend::SoftNms::Result result_of(const Context& context, const backend::SoftNms& call,
                                   std::span<const Picks> images) {
  const int64_t total = total_of(images);
  backend::SoftNms::Result result{Tensor(context, {total}, DType::Int64),
                                  Tensor(context, {total}, call.scores.dtype),
                                  Tensor(context, {std::ssize(images) + 1}, DType::Int64)};
  auto* const indices = address_of<int64_t>(result.indices.view());
  auto* offsets = address_of<int64_t>(result.offsets.view());
  visit_float(call.scores.dtype, [&]<class T>(T) {
    T* const scores = address_of<T>(result.scores.view());
    int64_t next = 0;
    for (const Picks& picks : images) {
      *offsets++ = next;
      for (const Pick& pick : picks) {
        indices[next] = pick.row;
        scores[next++] = convert<T>(pick.score);
      }
    }
  });
  *offsets = total;
  return result;
}

MatrixNmsResult result_of(const Context& context, const backend::MatrixNms& call,
                          std::span<const Picks> images) {
  const int64_t total = total_of(images);
  MatrixNmsResult result{
      Tensor(context, {total, 6}, call.is_float64() ? DType::Float64 : DType::Float32),
      Tensor(context, {std::ssize(images)}, DType::Int64),
      Tensor(context, {total, 1}, DType::Int64)};
  if (call.is_float64()) {
    write_rows(call, images, address_of<double>(result.out.view()));
  } else {
    write_rows(call, images, address_of<float>(result.out.view()));
  }
  auto* const counts = address_of<int64_t>(result.rois_num.view());
  auto* index = address_of<int64_t>(result.index.view());
  for (int64_t image = 0; image < std::ssize(images); ++image) {
    counts[image] = std::ssize(images[image]);
    for (const Pick& pick : images[image]) *index++ = image * call.bboxes.shape[1] + pick.row;
  }
  return result;
}

}  // namespace foveal
