// Stream capture, graphs and their user objects.

#include <algorithm>
#include <utility>

#include "cuda_double/runtime/streams.h"

struct CUgraphExec_st {
  std::shared_ptr<const cuda_double::Graph> graph;
};

struct CUuserObject_st {
  std::shared_ptr<void> held;
  unsigned references;  ///< The caller's. Graphs share `held`.
};

namespace cuda_double {
namespace {

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

Graph& graph_of(cudaGraph_t handle) {
  require(handle != nullptr);
  return *reinterpret_cast<Graph*>(handle);
}

cudaError_t get_capture_info(cudaStream_t handle, cudaStreamCaptureStatus* status,
                             unsigned long long* id, cudaGraph_t* graph) {
  return runtime_call([&] {
    const Stream& stream = stream_of(handle);
    require(capture_that_blocks(stream) == nullptr, cudaErrorStreamCaptureImplicit);
    *status = cudaStreamCaptureStatusNone;
    if (!stream.capture) return;
    *status = cudaStreamCaptureStatusInvalidated;
    if (stream.capture->is_invalid) return;
    *status = cudaStreamCaptureStatusActive;
    if (id != nullptr) *id = stream.capture->id;
    if (graph != nullptr) *graph = reinterpret_cast<cudaGraph_t>(stream.capture->graph.get());
  });
}

void release(cudaUserObject_t object, unsigned count) {
  require(count <= object->references);
  object->references -= count;
  if (object->references == 0) process().garbage.emplace_back(object);
}

}  // namespace

void invalidate(Capture& capture, cudaError_t status) {
  capture.is_invalid = true;
  throw Refusal{status};
}

void require_no_strict_capture() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return;
  for (const auto& stream : all_streams()) {
    Capture* capture = stream->capture.get();
    if (capture == nullptr || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    const bool is_global =
        capture->mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
    if (is_global || capture->thread == &thread_mode) {
      invalidate(*capture, cudaErrorStreamCaptureUnsupported);
    }
  }
}

Capture* capture_that_blocks(const Stream& stream) {
  if (!stream.is_legacy) return nullptr;
  for (const auto& other : all_streams()) {
    if (other->capture && other->is_blocking && other->device == stream.device) {
      return other->capture.get();
    }
  }
  return nullptr;
}

}  // namespace cuda_double

using namespace cuda_double;

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return runtime_call([&] { std::swap(*mode, thread_mode); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return runtime_call([&] {
    static uint64_t captures = 0;
    Stream& stream = stream_of(handle);
    require(!stream.is_legacy, cudaErrorStreamCaptureUnsupported);
    require(!stream.capture, cudaErrorIllegalState);
    stream.capture = std::make_shared<Capture>(Capture{&stream, mode, &thread_mode, ++captures});
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return runtime_call([&] {
    *graph = nullptr;
    Stream& origin = stream_of(handle);
    const std::shared_ptr<Capture> capture = origin.capture;
    require(capture != nullptr, cudaErrorIllegalState);
    require(capture->origin == &origin, cudaErrorStreamCaptureUnmatched);
    require(capture->mode == cudaStreamCaptureModeRelaxed || capture->thread == &thread_mode,
            cudaErrorStreamCaptureWrongThread);
    const bool is_joined = origin.captured_before.size() == capture->graph->nodes.size();
    for (const auto& stream : all_streams()) {
      if (stream->capture != capture) continue;
      stream->capture = nullptr;
      stream->captured_before.clear();
    }
    if (capture->is_invalid || !is_joined) process().garbage.push_back(std::move(capture->graph));
    require(!capture->is_invalid, cudaErrorStreamCaptureInvalidated);
    require(is_joined, cudaErrorStreamCaptureUnjoined);
    *graph = reinterpret_cast<cudaGraph_t>(capture->graph.release());
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return get_capture_info(handle, status, nullptr, nullptr);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** /*dependencies*/,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** /*edges*/,
#endif
                                     size_t* /*dependency_count*/) {
  return get_capture_info(handle, status, id, graph);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return runtime_call(
      [&] { *executable = new CUgraphExec_st{std::make_shared<Graph>(graph_of(graph))}; });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  return runtime_call([&] {
    enqueue(stream_of(handle), [graph = executable->graph] {
      for (const Work& node : graph->nodes) node();
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call([&] { process().garbage.emplace_back(&graph_of(graph)); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return runtime_call([&] { process().garbage.emplace_back(executable); });
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* pointer, cudaHostFn_t destroy,
                                 unsigned references, unsigned flags) {
  return runtime_call([&] {
    require(references > 0 && flags == cudaUserObjectNoDestructorSync);
    *object = new CUuserObject_st{{pointer, destroy}, references};
  });
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count) {
  return runtime_call([&] { release(object, count); });
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
  return runtime_call([&] {
    graph_of(graph).user_objects.push_back(object->held);
    if ((flags & cudaGraphUserObjectMove) != 0) release(object, count);
  });
}
