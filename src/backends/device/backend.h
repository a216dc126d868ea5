#pragma once

#include "backends/device/driver.h"
#include "core/registry.h"

namespace foveal::device {

/// The backend that runs every device kernel through `driver`. Once for each of CUDA and OpenCL.
backend::BuiltInBackend make_backend(std::string_view name, DeviceType type,
                                     std::unique_ptr<Driver> driver);

Driver& driver_of(DeviceType type);

/// Gives the free blocks of both backends' caches back to their drivers.
void release_cached_memory();

void add_box_clip(backend::KernelSet& kernels);
void add_box_iou(backend::KernelSet& kernels);
void add_im2sequence(backend::KernelSet& kernels);
void add_nms(backend::KernelSet& kernels);
void add_roi_align(backend::KernelSet& kernels);
void add_sparse_conv(backend::KernelSet& kernels);
void add_sparse_dense(backend::KernelSet& kernels);
void add_sparse_pool(backend::KernelSet& kernels);
void add_sparse_rulebook(backend::KernelSet& kernels);
void add_sparse_voxelize(backend::KernelSet& kernels);
void add_yolo_decode(backend::KernelSet& kernels);
void add_yolo_postprocess(backend::KernelSet& kernels);
void add_yolo_preprocess(backend::KernelSet& kernels);

}  // namespace foveal::device
