#pragma once
#include <span>
#include <string_view>
namespace foveal::ops {
struct Description { std::string_view name; bool is_exact=false; std::string_view adjoint{}, family{}; };
inline std::span<const Description> operators() { static const Description d[]{{"box_encode"},{"roi_align"},{"roi_align_backward"},{"multi_scale_roi_align"},{"multi_scale_roi_align_backward"},{"yolo_decode"},{"im2sequence_backward"},{"sparse.conv"},{"sparse.conv_backward"},{"sparse.avg_pool"},{"sparse.avg_pool_backward"},{"sparse.max_pool_backward"}}; return d; }
}
