#pragma once

#include "backends/gpu/driver.h"
#include "foveal/backend/backend.h"

namespace foveal::gpu {

/// The backend that runs every device kernel through `driver`. Once for each of CUDA and OpenCL.
std::unique_ptr<backend::Backend> make_backend(std::string_view name, DeviceType type,
                                               std::unique_ptr<Driver> driver);

/// Whether make_backend has made the backend for this type of device.
bool is_built_in(DeviceType type);

Driver& driver_of(DeviceType type);

void synchronize(const Context& context, Device device);

/// Gives the free blocks of both backends' caches back to their drivers.
void release_cached_memory();

}  // namespace foveal::gpu
