#include "cuda_double/runtime/streams.h"

#include <algorithm>
#include <map>
#include <utility>

struct CUevent_st {
  int device;
  cuda_double::Mark mark{};
  bool was_polled = false;
  /// If it was recorded in a capture, the nodes before it.
  std::shared_ptr<cuda_double::Capture> capture{};
  std::set<size_t> captured_before{};
};

namespace cuda_double {
namespace {

constexpr uintptr_t kFirstHandle = 0x5000;

struct Tables {
  std::vector<std::shared_ptr<Stream>> streams;
  std::map<uintptr_t, Stream*> by_handle;
  std::map<int, Stream*> legacy;
  std::set<cudaEvent_t> events;
  /// Set from a copy that blocks until the next task, so that synchronising after it is one wait.
  const Stream* just_waited_for = nullptr;
};

Tables& tables() {
  static auto* const all = new Tables;
  return *all;
}

Stream* new_stream(bool is_blocking) {
  Stream& stream = *tables().streams.emplace_back(std::make_shared<Stream>());
  stream.device = use_current_device();
  stream.id = tables().streams.size();
  stream.is_blocking = is_blocking;
  return &stream;
}

Stream& legacy_stream() {
  Stream*& stream = tables().legacy[use_current_device()];
  if (stream == nullptr) (stream = new_stream(true))->is_legacy = true;
  return *stream;
}

/// What the stream's next task waits for without being told to.
std::vector<Mark> implicit_dependencies(const Stream& stream) {
  if (Capture* capture = capture_that_blocks(stream)) {
    invalidate(*capture, cudaErrorStreamCaptureImplicit);
  }
  std::vector<Mark> marks;
  for (const auto& other : all_streams()) {
    if (other->device == stream.device && other->is_legacy != stream.is_legacy &&
        other->is_blocking && stream.is_blocking && !other->pending.empty()) {
      marks.push_back(other->end());
    }
  }
  return marks;
}

CUevent_st& event_of(cudaEvent_t handle) {
  require(tables().events.contains(handle), cudaErrorInvalidResourceHandle);
  return *handle;
}

/// The host may not look at an event that is part of a graph.
const Mark& mark_for_host(CUevent_st& event) {
  if (event.capture) invalidate(*event.capture, cudaErrorCapturedEvent);
  require_no_strict_capture();
  return event.mark;
}

}  // namespace

const std::vector<std::shared_ptr<Stream>>& all_streams() { return tables().streams; }

Stream& stream_of(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) return legacy_stream();
  if (handle == cudaStreamPerThread) {
    thread_local std::map<int, Stream*> own;
    Stream*& stream = own[use_current_device()];
    if (stream == nullptr) stream = new_stream(true);
    return *stream;
  }
  const auto found = tables().by_handle.find(reinterpret_cast<uintptr_t>(handle));
  if (found == tables().by_handle.end()) {
    report_fault("a stream was used that does not exist, or no longer does");
    throw Refusal{cudaErrorInvalidResourceHandle};
  }
  return *found->second;
}

void enqueue(Stream& stream, Work work, std::vector<Mark> after) {
  tables().just_waited_for = nullptr;
  if (stream.capture) {
    require(!stream.capture->is_invalid, cudaErrorStreamCaptureInvalidated);
    stream.captured_before.insert(stream.capture->graph->nodes.size());
    stream.capture->graph->nodes.push_back(std::move(work));
    return;
  }
  for (Mark& mark : implicit_dependencies(stream)) after.push_back(std::move(mark));
  stream.pending.push_back({std::move(after), std::move(work)});
}

void run_until(const Mark& mark) {
  while (mark.stream && mark.stream->finished < mark.count) {
    const auto task = std::make_shared<Stream::Task>(std::move(mark.stream->pending.front()));
    process().garbage.push_back(task);
    for (const Mark& earlier : task->after) run_until(earlier);
    mark.stream->pending.pop_front();
    ++mark.stream->finished;
    if (task->work) task->work();
  }
}

void wait_for(Stream& stream, const char* function) {
  if (stream.capture) invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
  require_no_strict_capture();
  if (stream.is_legacy) {
    for (const Mark& mark : implicit_dependencies(stream)) run_until(mark);
  }
  if (tables().just_waited_for != &stream) process().calls.waits.emplace_back(function);
  run_until(stream.end());
  tables().just_waited_for =
      std::string_view(function).starts_with("cudaMemcpy") ? &stream : nullptr;
  require_no_fault();
}

void wait_for_device(int device, const char* function) {
  process().calls.waits.emplace_back(function);
  // The newest first, as a second way to upset an order that was only assumed.
  for (size_t i = all_streams().size(); i-- > 0;) {
    if (all_streams()[i]->device == device) run_until(all_streams()[i]->end());
  }
}

}  // namespace cuda_double

using namespace cuda_double;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return runtime_call([&] {
    // As the driver does, it gives a destroyed stream's handle to the next one.
    uintptr_t number = kFirstHandle;
    while (tables().by_handle.contains(number)) number += 16;
    tables().by_handle[number] = new_stream((flags & cudaStreamNonBlocking) == 0);
    *handle = reinterpret_cast<cudaStream_t>(number);
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return runtime_call([&] {
    // Its work stays queued.
    require(tables().by_handle.erase(reinterpret_cast<uintptr_t>(handle)) == 1,
            cudaErrorInvalidResourceHandle);
  });
}

cudaError_t cudaStreamGetId(cudaStream_t handle, unsigned long long* id) {
  return runtime_call([&] {
    const Stream& stream = stream_of(handle);
    if (stream.capture) invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
    *id = stream.id;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return runtime_call([&] { wait_for(stream_of(handle), "cudaStreamSynchronize"); });
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_call([&] {
    const int device = use_current_device();
    for (const auto& stream : all_streams()) {
      if (stream->device != device || !stream->capture) continue;
      invalidate(*stream->capture, cudaErrorStreamCaptureUnsupported);
    }
    wait_for_device(device, "cudaDeviceSynchronize");
    require_no_fault();
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* data) {
  return runtime_call([&] { enqueue(stream_of(handle), [=] { function(data); }); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return runtime_call([&] {
    *event = new CUevent_st{use_current_device()};
    tables().events.insert(*event);
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call([&] {
    delete &event_of(event);
    tables().events.erase(event);
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  return runtime_call([&] {
    Stream& stream = stream_of(handle);
    require(event_of(event).device == stream.device, cudaErrorInvalidResourceHandle);
    if (!stream.capture) enqueue(stream, nullptr);
    *event = {stream.device, stream.end(), false, stream.capture, stream.captured_before};
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
  return runtime_call([&] {
    Stream& stream = stream_of(handle);
    const std::shared_ptr<Capture>& capture = event_of(event).capture;
    if (capture) {
      require(capture->graph != nullptr);
      if (stream.is_legacy) invalidate(*capture, cudaErrorStreamCaptureImplicit);
      if (stream.capture && stream.capture != capture) {
        invalidate(*stream.capture, cudaErrorStreamCaptureMerge);
      }
      stream.capture = capture;
      stream.captured_before.insert(event->captured_before.begin(), event->captured_before.end());
    } else if (!stream.capture) {
      enqueue(stream, nullptr, {event->mark});
    } else if ((flags & cudaEventWaitExternal) != 0) {
      enqueue(stream, [event] {
        if (tables().events.contains(event)) return run_until(event->mark);
        report_fault("a graph waits for an event that was destroyed");
      });
    } else if (event->mark.stream) {
      invalidate(*stream.capture, cudaErrorStreamCaptureIsolation);
    }
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call([&] {
    run_until(mark_for_host(event_of(event)));
    process().calls.waits.emplace_back("cudaEventSynchronize");
    require_no_fault();
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return runtime_call([&] {
    const Mark& mark = mark_for_host(event_of(event));
    // Time passes between two polls, so that a loop of them ends.
    if (std::exchange(event->was_polled, true)) run_until(mark);
    require(!mark.stream || mark.stream->finished >= mark.count, cudaErrorNotReady);
  });
}
