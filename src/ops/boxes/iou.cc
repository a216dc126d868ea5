#include "foveal/backend/boxes.h"
#include "foveal/boxes.h"
#include "ops/boxes/options.h"
#include "ops/integer_geometry.h"

namespace foveal {
namespace ops {

struct BoxIou {
  static constexpr Traits kTraits{.name = "box_iou", .is_exact = true};

  ConstView boxes1;
  ConstView boxes2;
  BoxIouOptions options;

  void parameters(const Bind& bind) {
    bind({{"boxes1", &boxes1, 4},
          {"boxes2", &boxes2, 4},
          {"box_format", Choice(&options.box_format, kBoxFormats)},
          {"overlap", Choice(&options.overlap, kOverlaps)},
          {"paired", &options.paired}});
  }

  backend::BoxIou plan(Call& call) const {
    call.check_input("boxes1", boxes1, geometry_types_on(boxes1.device));
    call.check_shape("boxes1", boxes1, {kAnySize, 4}, "[M, 4]");
    call.check_input("boxes2", boxes2, geometry_types_on(boxes2.device));
    call.check_shape("boxes2", boxes2, {kAnySize, 4}, "[K, 4]");
    call.check_enum("box_format", options.box_format, BoxFormat::Cxcywh);
    call.check_enum("overlap", options.overlap, Overlap::Iof);
    const int64_t rows = boxes1.shape[0];
    const int64_t columns = boxes2.shape[0];
    if (options.paired && rows != columns) {
      call.refuse("paired needs as many boxes in boxes2 as in boxes1, got ", columns, " and ",
                  rows);
    }
    const View out =
        call.output({options.paired ? Dims{rows} : Dims{rows, columns}, float_type_of(boxes1)});
    return {as_floats(call, boxes1), as_floats(call, boxes2), options.box_format, out,
            options.overlap};
  }
};
template Description describe<BoxIou>();

}  // namespace ops

Tensor box_iou(const Context& context, const ConstView& boxes1, const ConstView& boxes2,
               const BoxIouOptions& options) {
  return ops::run(context, ops::BoxIou{boxes1, boxes2, options}).take();
}

void box_iou(const Context& context, const ConstView& boxes1, const ConstView& boxes2,
             const BoxIouOptions& options, const View& out) {
  ops::run(context, ops::BoxIou{boxes1, boxes2, options}, {out});
}

}  // namespace foveal
