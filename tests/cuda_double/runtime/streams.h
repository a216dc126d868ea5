#pragma once

// Streams run nothing until the host waits, and then only what it waits for. So work that is not
// ordered after its producer runs before it.

#include <deque>
#include <set>

#include "cuda_double/runtime/process.h"

namespace cuda_double {

using Work = std::function<void()>;
struct Stream;

/// The first `count` tasks of a stream.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t count = 0;
};

struct Graph {
  std::vector<Work> nodes;  ///< In the order of capture, which respects their dependencies.
  std::vector<std::shared_ptr<void>> user_objects;
};

struct Capture {
  Stream* origin;
  cudaStreamCaptureMode mode;
  const void* thread;
  uint64_t id;
  std::unique_ptr<Graph> graph = std::make_unique<Graph>();  ///< Null once it has ended.
  bool is_invalid = false;
};

struct Stream : std::enable_shared_from_this<Stream> {
  struct Task {
    std::vector<Mark> after;
    Work work;
  };

  int device = 0;
  uint64_t id = 0;
  bool is_legacy = false;
  bool is_blocking = true;  ///< Whether it is ordered with the legacy default stream.
  std::deque<Task> pending;
  uint64_t finished = 0;

  std::shared_ptr<Capture> capture;
  std::set<size_t> captured_before;  ///< The graph's nodes that precede its next one.

  Mark end() { return {shared_from_this(), finished + pending.size()}; }
};

/// Refuses a handle that was destroyed or never made.
Stream& stream_of(cudaStream_t handle);
const std::vector<std::shared_ptr<Stream>>& all_streams();

/// Queues the work, or captures it.
void enqueue(Stream& stream, Work work, std::vector<Mark> after = {});

/// Runs a stream up to the mark, and whatever that depends on.
void run_until(const Mark& mark);

/// Blocks the host, on behalf of a function of the runtime.
void wait_for(Stream& stream, const char* function);
void wait_for_device(int device, const char* function);

/// Spoils the capture, and refuses.
[[noreturn]] void invalidate(Capture& capture, cudaError_t status);

/// Refuses a call such as cudaMalloc while a capture forbids that to this thread.
void require_no_strict_capture();

/// A blocking stream that is being captured, which forbids all use of the device's legacy stream.
Capture* capture_that_blocks(const Stream& stream);

}  // namespace cuda_double
