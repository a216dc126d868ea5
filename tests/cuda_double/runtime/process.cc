#include "cuda_double/runtime/process.h"

#include <cuda.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <utility>

// Null unless the process is Python.
extern "C" {
[[gnu::weak]] int PyGILState_Check();
[[gnu::weak]] void* PyEval_SaveThread();
[[gnu::weak]] void PyEval_RestoreThread(void* state);
}

namespace cuda_double {
namespace {

/// Host functions run under the lock, and may be Python's. So no thread waits for it with the GIL.
std::unique_lock<std::recursive_mutex> lock_process() {
  std::unique_lock lock(process().mutex, std::try_to_lock);
  if (lock) return lock;
  const bool has_gil = PyGILState_Check != nullptr && PyGILState_Check() != 0;
  void* python_thread = has_gil ? PyEval_SaveThread() : nullptr;
  lock.lock();
  if (has_gil) PyEval_RestoreThread(python_thread);
  return lock;
}

/// The oldest that foveal is built for.
constexpr int kOldestArchitecture = 75;

struct Faults {
  std::string untaken;
  std::string unreturned;
  std::string returned;
};

Faults& faults() {
  static auto* const all = new Faults;
  return *all;
}

pid_t driver_owner = 0;
thread_local int current_device = 0;
thread_local bool is_context_bound = false;
/// What cuCtxPushCurrent has replaced.
thread_local std::vector<std::pair<int, bool>> context_stack;
thread_local cudaError_t last_error = cudaSuccess;

int number_in(const char* variable, int otherwise) {
  const char* value = std::getenv(variable);
  return value == nullptr ? otherwise : std::stoi(value);
}

int driver_version() {
  static const int version = number_in("CUDA_DOUBLE_DRIVER", CUDART_VERSION);
  return version;
}

void start_driver() {
  require(driver_version() / 1000 >= CUDART_VERSION / 1000, cudaErrorInsufficientDriver);
  if (driver_owner == 0) {
    driver_owner = getpid();
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    const char* listed = std::getenv("CUDA_DOUBLE_DEVICES");
    std::istringstream list(listed == nullptr ? "90 90" : listed);
    for (int number = 0; (visible == nullptr || *visible != 0) && list >> number;) {
      process().devices.push_back({number});
    }
  }
  require(driver_owner == getpid(), cudaErrorInitializationError);
  require(!process().devices.empty(), cudaErrorNoDevice);
}

Device& device_at(int index) {
  require(index >= 0 && index < std::ssize(process().devices), cudaErrorInvalidDevice);
  return process().devices[index];
}

[[gnu::destructor]] void fail_after_a_fault() {
  if (faults().untaken.empty()) return;
  std::fprintf(stderr, "The CUDA double found a fault: %s\n", faults().untaken.c_str());
  std::fflush(nullptr);
  _exit(1);
}

CUresult get_device(CUdevice* device, int index) {
  *device = index;
  return CUDA_SUCCESS;
}

CUresult get_current_context(CUcontext* context) {
  *context = is_context_bound ? reinterpret_cast<CUcontext>(&device_at(current_device)) : nullptr;
  return CUDA_SUCCESS;
}

CUresult get_current_device(CUdevice* device) {
  *device = current_device;
  if (is_context_bound) return CUDA_SUCCESS;
  const std::lock_guard lock(process().mutex);
  report_fault("cuCtxGetDevice without a context, which compute-sanitizer reports");
  return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult retain_primary_context(CUcontext* context, CUdevice device) {
  const auto lock = lock_process();
  device_at(device).has_context = true;
  *context = reinterpret_cast<CUcontext>(&device_at(device));
  return CUDA_SUCCESS;
}

CUresult push_context(CUcontext context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_VALUE;
  context_stack.emplace_back(current_device, is_context_bound);
  current_device = static_cast<int>(reinterpret_cast<Device*>(context) - process().devices.data());
  is_context_bound = true;
  return CUDA_SUCCESS;
}

CUresult pop_context(CUcontext* context) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = reinterpret_cast<CUcontext>(&device_at(current_device));
  std::tie(current_device, is_context_bound) = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult get_primary_context_state(CUdevice device, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = cuda_double_has_context(device) ? 1 : 0;
  return CUDA_SUCCESS;
}

cudaError_t find_entry_point(const std::string& symbol, void** function,
                             cudaDriverEntryPointQueryResult* result) {
  return runtime_call([&] {
    *function = nullptr;
    const auto offer = [&](const char* name, auto* definition) {
      if (symbol == name) *function = reinterpret_cast<void*>(definition);
    };
    offer("cuDeviceGet", get_device);
    offer("cuCtxGetCurrent", get_current_context);
    offer("cuCtxGetDevice", get_current_device);
    offer("cuCtxPushCurrent", push_context);
    offer("cuCtxPopCurrent", pop_context);
    offer("cuDevicePrimaryCtxRetain", retain_primary_context);
    offer("cuDevicePrimaryCtxGetState", get_primary_context_state);
    if (*function == nullptr) report_fault("the double lacks " + symbol);
    if (result == nullptr) return;
    *result =
        *function == nullptr ? cudaDriverEntryPointSymbolNotFound : cudaDriverEntryPointSuccess;
  });
}

}  // namespace

Process& process() {
  static auto* const state = new Process;
  return *state;
}

cudaError_t runtime_call(const std::function<void()>& body) {
  std::vector<std::shared_ptr<const void>> garbage;
  const auto lock = lock_process();
  cudaError_t status = cudaSuccess;
  try {
    start_driver();
    body();
  } catch (const Refusal& refusal) {
    status = refusal.status;
    if (status != cudaErrorNotReady) last_error = status;
  }
  garbage.swap(process().garbage);
  return status;
}

int use_current_device() {
  device_at(current_device).has_context = is_context_bound = true;
  return current_device;
}

void require_kernel_image() {
  static const int oldest = number_in("CUDA_DOUBLE_OLDEST_IMAGE", kOldestArchitecture);
  require(device_at(use_current_device()).architecture >= oldest, cudaErrorNoKernelImageForDevice);
}

void report_fault(const std::string& text) {
  if (faults().untaken.empty()) faults().untaken = text;
  if (faults().unreturned.empty()) faults().unreturned = text;
}

void require_no_fault() {
  if (faults().unreturned.empty()) return;
  faults().returned = std::exchange(faults().unreturned, {});
  throw Refusal{cudaErrorLaunchFailure};
}

Calls take_calls() {
  const auto lock = lock_process();
  return std::exchange(process().calls, {});
}

std::string take_fault() {
  const auto lock = lock_process();
  faults().unreturned.clear();
  return std::exchange(faults().untaken, {});
}

}  // namespace cuda_double

using namespace cuda_double;

const char* cuda_double_take_calls() {
  static std::string lines;
  lines.clear();
  const Calls calls = take_calls();
  for (const auto& [kind, entries] : {std::pair{"launches ", &calls.launches},
                                      {"copies ", &calls.copies},
                                      {"waits ", &calls.waits},
                                      {"allocations ", &calls.allocations}}) {
    for (const std::string& entry : *entries) lines += kind + entry + '\n';
  }
  return lines.c_str();
}

const char* cuda_double_take_fault() {
  static std::string text;
  text = take_fault();
  return text.c_str();
}

bool cuda_double_has_context(int device) {
  const auto lock = lock_process();
  return device < std::ssize(process().devices) && process().devices[device].has_context;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t status) {
  switch (status) {
    case cudaSuccess:
      return "no error";
    case cudaErrorLaunchFailure:
      return faults().returned.c_str();
    case cudaErrorInvalidValue:
      return "invalid argument";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInitializationError:
      return "initialization error";
    case cudaErrorNoDevice:
      return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle:
      return "invalid resource handle";
    case cudaErrorNoKernelImageForDevice:
      return "no kernel image is available for execution on the device";
    case cudaErrorStreamCaptureUnsupported:
      return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated:
      return "operation failed due to a previous error during capture";
    case cudaErrorStreamCaptureIsolation:
      return "dependency created on uncaptured work in another stream";
    default:
      thread_local std::string text;
      text = "cudaError_t " + std::to_string(status);
      return text.c_str();
  }
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = driver_version();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 0;
  return runtime_call([&] { *count = static_cast<int>(process().devices.size()); });
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_call([&] { *device = current_device; });
}

cudaError_t cudaSetDevice(int device) {
  return runtime_call([&] {
    device_at(device);
    current_device = device;
    use_current_device();  // Since CUDA 12.
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return runtime_call([&] {
    *properties = {};
    std::snprintf(properties->name, sizeof(properties->name), "Test double, not a GPU");
    properties->major = device_at(device).architecture / 10;
    properties->minor = device_at(device).architecture % 10;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return runtime_call([&] {
    const int architecture = device_at(device).architecture;
    switch (attribute) {
      case cudaDevAttrComputeCapabilityMajor:
        *value = architecture / 10;
        break;
      case cudaDevAttrComputeCapabilityMinor:
        *value = architecture % 10;
        break;
      case cudaDevAttrMultiProcessorCount:
        *value = 4;
        break;
      default:
        throw Refusal{cudaErrorInvalidValue};
    }
  });
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* result) {
  return find_entry_point(symbol, function, result);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function,
                                    unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* result) {
  return find_entry_point(symbol, function, result);
}
#endif
