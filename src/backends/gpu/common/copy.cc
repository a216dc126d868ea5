#include <cstring>

#include "backends/gpu/executor.h"
#include "foveal/backend/copy.h"

namespace foveal::gpu {

#include "backends/gpu/common/copy.cl"

namespace {

/// Up to this many bytes are uploaded as kernel arguments, which never waits for the stream, but
/// takes a launch per InlineData. A rough estimate of where the driver's copy, which waits, wins.
constexpr size_t kMaxInlineBytes = size_t{64} << 10;

/// The same elements, with strides in units of the unsigned type `unit`.
template <class Memory>
BasicView<Memory> in_units(BasicView<Memory> view, DType unit) {
  const int64_t units = size_of(view.dtype) / size_of(unit);
  for (int axis = 0; axis < view.rank(); ++axis) view.strides[axis] *= units;
  view.dtype = unit;
  return view;
}

}  // namespace

void Executor::copy(const ConstView& source, const View& target) {
  const DType unit =
      is_aligned(source) && is_aligned(target) ? bits_dtype(source.dtype) : DType::UInt8;
  launch(kKernel<copy_elements>, Threads{source.size(), unit}, in_units(source, unit),
         in_units(target, unit), source.size(), size_of(source.dtype) / size_of(unit));
}

void Executor::fill(void* buffer, int64_t words, uint32_t word) {
  launch(kKernel<fill_words>, Threads{ceil_div(words, 4)}, Array<u32>{buffer, words}, words, word);
}

void Executor::upload_bytes(const void* source, size_t bytes, void* buffer) {
  if (bytes > kMaxInlineBytes && !driver_.is_capturing(stream_)) {
    return driver_.upload(stream_, source, buffer, 0, bytes);
  }
  for (size_t done = 0; done < bytes; done += sizeof(InlineData)) {
    const size_t size = std::min(bytes - done, sizeof(InlineData));
    InlineData data{};
    std::memcpy(data.words, static_cast<const std::byte*>(source) + done, size);
    launch(kKernel<write_inline_data>, Blocks{1}, Array<u32>{buffer, 0}, done / 4, size / 4, data);
  }
}

template <>
void kernel(const Context& context, const backend::Copy& call) {
  Executor(context, call.source.device).copy(call.source, call.target);
}

}  // namespace foveal::gpu
