#include <unistd.h>

#include <set>

#include "backends/gpu/opencl/programs.h"

namespace foveal::opencl {
namespace {

using gpu::Stream;

/// Waits, when a thread ends, for the default queues that it has used. A process's exit would
/// otherwise destroy a runtime's statics under its own threads, which may still be compiling.
struct QueuesToFinish {
  std::set<cl_command_queue> queues;
  pid_t process = getpid();

  ~QueuesToFinish() {
    if (process != getpid()) return;
    for (auto* queue : queues) OPENCL(clFinish)(queue);  // Errors cannot be reported here.
  }
};

class OpenClDriver final : public gpu::Driver {
 public:
  std::optional<std::string> unavailable_reason() override {
    try {
      devices_ = find_devices();
      return std::nullopt;
    } catch (const Error& error) {
      return error.what();
    }
  }

  std::string description() override {
    std::string names;
    for (const DeviceInfo& device : devices_) names += text(names.empty() ? "" : "; ", device.name);
    return names;
  }

  bool has_float64(Stream stream) override { return device_of(stream).has_float64; }
  size_t total_bytes(Stream stream) override { return device_of(stream).total_bytes; }
  const void* identity(Stream stream) override { return queue_of(stream).handle; }

  void* allocate(Stream stream, size_t bytes) override {
    const Queue queue = queue_of(stream);
    cl_int status = CL_SUCCESS;
    cl_mem buffer = OPENCL(clCreateBuffer)(queue.programs->context(), CL_MEM_READ_WRITE, bytes,
                                           nullptr, &status);
    if (status == CL_SUCCESS) {
      // A buffer gets its memory when it is first used, which would be too late to fail cleanly.
      status = OPENCL(clEnqueueMigrateMemObjects)(
          queue.handle, 1, &buffer, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, nullptr, nullptr);
      if (status == CL_SUCCESS) return buffer;
      release(stream.device, buffer);
    }
    if (!is_out_of_memory(status) && status != CL_OUT_OF_RESOURCES) check(status, "clCreateBuffer");
    return nullptr;
  }

  void release(int /*device*/, void* buffer) noexcept override {
    // Only a device that is lost fails here, and the next call on it says so.
    OPENCL(clReleaseMemObject)(static_cast<cl_mem>(buffer));
  }

  void upload(Stream stream, const void* source, void* buffer, int64_t offset,
              size_t bytes) override {
    OPENCL_CHECKED(clEnqueueWriteBuffer, queue_of(stream).handle, static_cast<cl_mem>(buffer),
                   CL_TRUE, offset, bytes, source, 0, nullptr, nullptr);
  }

  void download(Stream stream, const void* buffer, int64_t offset, size_t bytes,
                void* target) override {
    OPENCL_CHECKED(clEnqueueReadBuffer, queue_of(stream).handle,
                   static_cast<cl_mem>(const_cast<void*>(buffer)), CL_TRUE, offset, bytes, target,
                   0, nullptr, nullptr);
  }

  void launch(Stream stream, gpu::KernelName kernel, int64_t blocks,
              std::span<const gpu::KernelArgument> arguments) override {
    const Queue queue = queue_of(stream);
    static thread_local QueuesToFinish unfinished;
    if (stream.handle == nullptr) unfinished.queues.insert(queue.handle);
    queue.programs->launch(queue.handle, kernel, blocks, arguments);
  }

 private:
  struct Queue {
    cl_command_queue handle;
    Programs* programs;
  };

  const DeviceInfo& device_of(Stream stream) const {
    if (stream.device >= 0 && stream.device < std::ssize(devices_)) return devices_[stream.device];
    throw Error(ErrorKind::InvalidValue, text("there is no device opencl:", stream.device));
  }

  static cl_command_queue make_queue(const DeviceInfo& device) {
    cl_int status = CL_SUCCESS;
    cl_context context = OPENCL(clCreateContext)(nullptr, 1, &device.id, nullptr, nullptr, &status);
    check(status, "clCreateContext");
    cl_command_queue queue = OPENCL(clCreateCommandQueue)(context, device.id, 0, &status);
    check(status, "clCreateCommandQueue");
    return queue;
  }

  /// Keeps a caller's queue alive, so that its handle cannot come to mean another one.
  static cl_command_queue adopt_queue(Stream stream, const DeviceInfo& device) {
    auto* queue = static_cast<cl_command_queue>(stream.handle);
    if (property<cl_device_id>(queue, CL_QUEUE_DEVICE) != device.id ||
        (property<cl_command_queue_properties>(queue, CL_QUEUE_PROPERTIES) &
         CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
      throw Error(ErrorKind::InvalidValue, text("stream must be an in-order queue of opencl:",
                                                stream.device, ", which is ", device.name));
    }
    OPENCL_CHECKED(clRetainCommandQueue, queue);
    return queue;
  }

  Queue queue_of(Stream stream) {
    const DeviceInfo& device = device_of(stream);
    const std::lock_guard lock(mutex_);
    const auto known = queues_.find({stream.device, stream.handle});
    if (known != queues_.end()) return known->second;
    cl_command_queue queue =
        stream.handle == nullptr ? make_queue(device) : adopt_queue(stream, device);
    auto* context = property<cl_context>(queue, CL_QUEUE_CONTEXT);
    Programs& programs =
        programs_.try_emplace({stream.device, context}, context, device).first->second;
    return queues_[{stream.device, stream.handle}] = {queue, &programs};
  }

  std::vector<DeviceInfo> devices_;
  std::mutex mutex_;
  std::map<std::pair<int, void*>, Queue> queues_;
  std::map<std::pair<int, cl_context>, Programs> programs_;
};

}  // namespace

std::unique_ptr<gpu::Driver> make_driver() { return std::make_unique<OpenClDriver>(); }

}  // namespace foveal::opencl
