#include "foveal/backend/boxes.h"
#include "foveal/boxes.h"
#include "ops/boxes/options.h"
#include "ops/call.h"
#include "ops/integer_geometry.h"

namespace foveal {
namespace {

/// The view of the output has its shape and type, and nothing else yet.
backend::BoxIou prepare(Call& call, const ConstView& boxes1, const ConstView& boxes2,
                        const BoxIouOptions& options) {
  call.check_input("boxes1", boxes1, geometry_types_on(boxes1.device));
  call.check_shape("boxes1", boxes1, {kAnySize, 4}, "[M, 4]");
  call.check_input("boxes2", boxes2, geometry_types_on(boxes2.device));
  call.check_shape("boxes2", boxes2, {kAnySize, 4}, "[K, 4]");
  check_box_format(call, "box_format", options.box_format);
  const ConstView rows = as_floats(call, boxes1);
  const ConstView columns = as_floats(call, boxes2);
  return {rows,
          columns,
          options.box_format,
          {.dtype = rows.dtype, .shape = {rows.shape[0], columns.shape[0]}}};
}

}  // namespace

Tensor box_iou(const Context& context, const ConstView& boxes1, const ConstView& boxes2,
               const BoxIouOptions& options) {
  Call call(context, backend::BoxIou::kName);
  backend::BoxIou arguments = prepare(call, boxes1, boxes2, options);
  Tensor result = call.allocate(arguments.out.shape, arguments.out.dtype);
  call.fill(arguments, result);
  return result;
}

void box_iou(const Context& context, const ConstView& boxes1, const ConstView& boxes2,
             const BoxIouOptions& options, const View& out) {
  Call call(context, backend::BoxIou::kName);
  backend::BoxIou arguments = prepare(call, boxes1, boxes2, options);
  call.check_output("out", out, arguments.out.shape, arguments.out.dtype,
                    {{"boxes1", boxes1}, {"boxes2", boxes2}});
  call.fill(arguments, out);
}

}  // namespace foveal
