#pragma once

// What CUDA's streams are doing, and events between them. The stream's GPU must be current.

#include <mutex>
#include <vector>

#include "backends/gpu/cuda/device.h"

namespace foveal::cuda {

/// Where a stream's work goes.
struct Destination {
  cudaGraph_t graph = nullptr;  ///< The one that is being captured, if any.
  /// That of the capture, or else of the stream. Unlike handles, neither is ever used again.
  unsigned long long id = 0;
};

inline bool is_legacy(cudaStream_t stream) {
  return stream == nullptr || stream == cudaStreamLegacy;
}

inline Destination destination_of(cudaStream_t stream) {
  Destination found;
  if (is_legacy(stream)) return found;  // It is never captured or destroyed.
  cudaStreamCaptureStatus status{};
  check(cudaStreamGetCaptureInfo(stream, &status, &found.id, &found.graph),
        "cudaStreamGetCaptureInfo");
  if (status == cudaStreamCaptureStatusActive) return found;
  if (status != cudaStreamCaptureStatusNone) {
    check(cudaErrorStreamCaptureInvalidated, "a capture");
  }
  check(cudaStreamGetId(stream, &found.id), "cudaStreamGetId");  // This would spoil a capture.
  return {nullptr, found.id + 1};
}

/// Keeps `token` for as long as the graph can run. Dropping it must not call CUDA.
inline void attach_to(cudaGraph_t graph, const std::shared_ptr<const void>& token) {
  using Token = std::shared_ptr<const void>;
  auto held = std::make_unique<Token>(token);
  cudaUserObject_t object = nullptr;
  const auto drop = [](void* pointer) { delete static_cast<Token*>(pointer); };
  check(cudaUserObjectCreate(&object, held.get(), drop, 1, cudaUserObjectNoDestructorSync),
        "cudaUserObjectCreate");
  [[maybe_unused]] const void* owned_by_object = held.release();
  const cudaError_t retained = cudaGraphRetainUserObject(graph, object, 1, 0);
  check(cudaUserObjectRelease(object, 1), "cudaUserObjectRelease");
  check(retained, "cudaGraphRetainUserObject");
}

/// A GPU's events. They are never destroyed, because a graph may be the last to hold one.
class EventPool {
 public:
  cudaEvent_t take() {
    {
      const std::lock_guard lock(mutex_);
      if (!free_.empty()) {
        cudaEvent_t event = free_.back();
        free_.pop_back();
        return event;
      }
      if (++count_ > free_.capacity()) free_.reserve(2 * count_);  // So that give_back cannot fail.
    }
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    return event;
  }

  void give_back(cudaEvent_t event) {
    const std::lock_guard lock(mutex_);
    free_.push_back(event);
  }

 private:
  std::mutex mutex_;
  std::vector<cudaEvent_t> free_;
  size_t count_ = 0;
};

class StreamEvent final : public Event, public std::enable_shared_from_this<StreamEvent> {
 public:
  StreamEvent(Gpu& gpu, EventPool& pool, cudaStream_t stream)
      : gpu_(gpu), stream_(stream), source_(destination_of(stream)), event_(pool.take(), {&pool}) {
    check(cudaEventRecord(event_.get(), stream), "cudaEventRecord");
  }

  void order_before(void* handle) const override {
    const Gpu::Guard current = gpu_.use();
    auto* const stream = static_cast<cudaStream_t>(handle);
    const Destination target = destination_of(stream);
    unsigned flags = cudaEventWaitDefault;
    if (source_.graph != nullptr) {
      // Outside its capture, the event stands for no work: whoever replays the graph orders that.
      if (target.graph == nullptr || target.id != source_.id || stream == stream_) return;
    } else if (target.graph != nullptr) {
      flags = cudaEventWaitExternal;  // A node of the graph does the waiting.
      attach_to(target.graph, shared_from_this());
    } else if (target.id == source_.id) {
      return;
    }
    check(cudaStreamWaitEvent(stream, event_.get(), flags), "cudaStreamWaitEvent");
  }

  bool is_over() const override {
    if (source_.graph != nullptr) return true;
    const Gpu::Guard current = gpu_.use();
    const cudaError_t status = with_relaxed_capture([&] { return cudaEventQuery(event_.get()); });
    failed(status);  // After any other error, the work will not run either.
    return status != cudaErrorNotReady;
  }

 private:
  struct GiveBack {
    EventPool* pool;
    void operator()(cudaEvent_t event) const { pool->give_back(event); }
  };

  Gpu& gpu_;
  cudaStream_t stream_;
  Destination source_;
  std::unique_ptr<CUevent_st, GiveBack> event_;
};

}  // namespace foveal::cuda
