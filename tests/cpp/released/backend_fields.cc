// The fields that a backend from outside the tree may read. This passes by compiling.

#include "foveal/backend/box_clip.h"
#include "foveal/backend/boxes.h"
#include "foveal/backend/copy.h"
#include "foveal/backend/deform_conv.h"
#include "foveal/backend/deformable_attention.h"
#include "foveal/backend/im2sequence.h"
#include "foveal/backend/masks.h"
#include "foveal/backend/multi_scale_roi_align.h"
#include "foveal/backend/nms.h"
#include "foveal/backend/ocr.h"
#include "foveal/backend/pad_indices.h"
#include "foveal/backend/point_features.h"
#include "foveal/backend/points.h"
#include "foveal/backend/proposals.h"
#include "foveal/backend/roi_align.h"
#include "foveal/backend/roi_pool.h"
#include "foveal/backend/rotated.h"
#include "foveal/backend/rotated_points.h"
#include "foveal/backend/rotated_roi_align.h"
#include "foveal/backend/soft_nms.h"
#include "foveal/backend/sparse/coalesce.h"
#include "foveal/backend/sparse/conv.h"
#include "foveal/backend/sparse/dense.h"
#include "foveal/backend/sparse/pool.h"
#include "foveal/backend/sparse/rulebook.h"
#include "foveal/backend/sparse/sites.h"
#include "foveal/backend/sparse/voxelize.h"
#include "foveal/backend/yolo_box.h"
#include "foveal/backend/yolo_decode.h"
#include "foveal/backend/yolo_postprocess.h"
#include "foveal/backend/yolo_preprocess.h"

namespace foveal::backend::released {

void read(const auto&...) {}

void pin(const BoxClip& c) { read(c.boxes, c.offsets, c.limits, c.out); }
void pin(const BoxIou& c) { read(c.boxes1, c.boxes2, c.box_format, c.out, c.overlap); }
void pin(const BoxConvert& c) { read(c.boxes, c.in_fmt, c.out_fmt, c.out); }
void pin(const BoxCoding& c) {
  read(c.values, c.priors, c.prior_variances, c.variances, c.inclusive, c.out);
}
void pin(const BoxDecode& c) { read(c.max_log_scale); }
void pin(const Copy& c) { read(c.source, c.target); }
void pin(const DeformConvInputs& c) {
  read(c.x, c.offset, c.weight, c.mask, c.stride, c.padding, c.dilation);
}
void pin(const DeformConv& c) { read(c.in, c.bias, c.out); }
void pin(const DeformConvBackward& c) { read(c.grad, c.in, c.out); }
void pin(const AttentionLevel& c) { read(c.height, c.width, c.first_pixel, c.end_point); }
void pin(const AttentionSampling& c) {
  read(c.levels, c.device_shapes, c.locations, c.weights, c.discrete);
}
void pin(const DeformableAttention& c) { read(c.value, c.sampling, c.out); }
void pin(const DeformableAttentionBackward& c) { read(c.grad, c.value, c.sampling, c.out); }
void pin(const WindowGrid& c) { read(c.kernel, c.stride, c.dilation, c.padding, c.images); }
void pin(const Im2Sequence& c) { read(c.x, c.grid, c.out); }
void pin(const Im2SequenceBackward& c) { read(c.grad, c.grid, c.out); }
void pin(const MaskWindow& c) { read(c.left, c.top, c.width, c.height, c.offset); }
void pin(const ResampleMasks& c) {
  read(c.planes, c.coefficients, c.subdivision, c.pads_with_zeros, c.placements, c.windows,
       c.threshold, c.pixels);
}
void pin(const MaskList& c) { read(c.image_size, c.windows, c.pixels); }
void pin(const DenseMasks& c) { read(c.masks, c.out); }
void pin(const EncodeMasks& c) { read(c.masks); }
void pin(const RoiLevel& c) { read(c.spatial_scale, c.least_area); }
void pin(const MultiScaleRoiAlign& c) { read(c.maps, c.levels, c.rois, c.out); }
void pin(const MultiScaleRoiAlignBackward& c) { read(c.grad, c.levels, c.rois, c.out); }
void pin(const Nms& c) {
  read(c.boxes, c.scores, c.classes, c.offsets, c.box_format, c.iou_threshold, c.score_threshold,
       c.max_detections, c.keep, c.keep_offsets, c.may_wait, c.known_offsets, c.overlap);
}
void pin(const FindLines& c) {
  read(c.probability, c.scale_x, c.scale_y, c.threshold, c.score_threshold, c.unclip_ratio,
       c.min_size);
}
void pin(const CropLines& c) { read(c.pixels, c.lines, c.mean, c.std, c.out, c.widths); }
void pin(const CtcBestPath& c) {
  read(c.scores, c.lengths, c.blank, c.logits, c.winning_score, c.steps);
}
void pin(const PadIndices& c) { read(c.values, c.offsets, c.out, c.counts); }
void pin(const Links& c) { read(c.count, c.sources, c.targets, c.width, c.weights); }
void pin(const ReduceRows& c) { read(c.values, c.links, c.reduce, c.out); }
void pin(const ReduceRowsBackward& c) {
  read(c.grad, c.values, c.links, c.reduce, c.values_grad, c.weights_grad);
}
void pin(const ResolveIndices& c) { read(c.indices, c.index_offsets, c.row_offsets, c.rows); }
void pin(const Scene& c) { read(c.points, c.boxes, c.point_offsets, c.box_offsets); }
void pin(const PointsInBoxes& c) { read(c.out); }
void pin(const PointsInBoxesAll& c) { read(c.offsets); }
void pin(const HeldPoints& c) { read(c.offsets, c.holders); }
void pin(const LinkVoxels& c) { read(c.grid, c.max_points, c.sources, c.targets); }
void pin(const SamplePoints& c) { read(c.sources, c.counts); }
void pin(const Clouds& c) { read(c.values, c.offsets); }
void pin(const FarthestPoints& c) {
  read(c.points, c.precomputed, c.start, c.sample_offsets, c.out);
}
void pin(const PointSearch& c) { read(c.points, c.queries, c.k); }
void pin(const NearestPoints& c) { read(c.squared, c.indices, c.distances); }
void pin(const NearestPointsBackward& c) {
  read(c.squared, c.grad, c.rows, c.points_grad, c.queries_grad);
}
void pin(const BallSearch& c) { read(c.inner, c.outer); }
void pin(const BallQueryPadded& c) { read(c.out); }
void pin(const GenerateProposals& c) {
  read(c.scores, c.deltas, c.img_size, c.anchors, c.variances, c.options);
}
void pin(const DistributeFpnProposals& c) {
  read(c.rois, c.lengths, c.options, c.sorted, c.restore_index, c.counts);
}
void pin(const RoiSampling& c) {
  read(c.corners, c.images, c.offsets, c.spatial_scale, c.sampling_ratio, c.aligned);
}
void pin(const RoiFault& c) { read(c.kind, c.box, c.value); }
void pin(const CheckRois& c) { read(c.rois, c.image_count); }
void pin(const RoiAlign& c) { read(c.x, c.rois, c.out); }
void pin(const RoiAlignBackward& c) { read(c.grad, c.rois, c.out); }
void pin(const RoiPool& c) { read(c.rounding, c.argmax); }
void pin(const RoiPoolBackward& c) { read(c.argmax); }
void pin(const PsRoiPool& c) { read(c.rounding); }
void pin(const PsRoiPoolBackward& c) { read(c.rounding); }
void pin(const RoiAlignMax& c) { read(c.mode); }
void pin(const RoiAlignMaxBackward& c) { read(c.mode, c.x); }
void pin(const RotatedIou& c) { read(c.a, c.b, c.overlap, c.is_flat, c.out); }
void pin(const RotatedNms& c) { read(c.is_flat); }
void pin(const RotatedCorners& c) { read(c.boxes, c.out); }
void pin(const RotatedFromPoints& c) { read(c.points, c.offsets, c.max_points, c.out); }
void pin(const SoftNms& c) { read(c.method, c.sigma); }
void pin(const MatrixNms& c) { read(c.bboxes, c.scores, c.options); }
void pin(const Coalesce& c) { read(c.sites, c.values, c.reduce); }
void pin(const WeightPacking& c) { read(c.format, c.data); }
void pin(const PackWeight& c) { read(c.weight, c.copy); }
void pin(const SparseConv& c) {
  read(c.x, c.forward, c.weight, c.packing, c.bias, c.out, c.scale, c.shift, c.residual, c.relu);
}
void pin(const SparseConvBackward& c) { read(c.grad, c.x, c.forward, c.backward, c.weight, c.out); }
void pin(const ScatterSites& c) { read(c.sites, c.values, c.dense); }
void pin(const GatherSites& c) { read(c.dense, c.sites, c.values); }
void pin(const FindSites& c) { read(c.dense, c.columns); }
void pin(const SparseMaxPool& c) { read(c.x, c.forward, c.out); }
void pin(const SparseMaxPoolBackward& c) {
  read(c.grad, c.x, c.y, c.forward, c.backward, c.ties, c.out);
}
void pin(const SparseAvgPool& c) { read(c.x, c.forward, c.out); }
void pin(const SparseAvgPoolBackward& c) { read(c.grad, c.forward, c.backward, c.out); }
void pin(const PairList& c) { read(c.tap_offsets, c.targets, c.sources, c.table); }
void pin(const RulebookTensors& c) { read(c.input_coords, c.output_coords, c.forward, c.backward); }
void pin(const WindowAxis& c) { read(c.size, c.stride, c.padding, c.dilation); }
void pin(const BuildRulebook& c) {
  read(c.input, c.window, c.output_grid, c.submanifold, c.transposed, c.allow_duplicates);
}
void pin(const PairFault& c) { read(c.kind, c.tap, c.value); }
void pin(const ImportPairs& c) { read(c.input_coords, c.output_coords, c.pairs, c.tap_offsets); }
void pin(const ExportPairs& c) { read(c.input_coords, c.backward, c.pairs, c.counts); }
void pin(const SiteList& c) { read(c.coords, c.grid); }
void pin(const SiteFault& c) { read(c.row, c.earlier_row); }
void pin(const ArgumentName& c) { read(c.operator_name, c.argument); }
void pin(const CheckSites& c) { read(c.sites, c.name); }
void pin(const CompareSites& c) { read(c.coords, c.expected, c.name); }
void pin(const Voxelize& c) {
  read(c.points, c.offsets, c.origin, c.voxel_size, c.grid, c.columns, c.max_points, c.max_voxels,
       c.sorted);
}
void pin(const YoloBox& c) {
  read(c.x, c.images, c.anchors, c.conf_thresh, c.downsample_ratio, c.clip_bbox, c.scale_x_y,
       c.iou_aware, c.iou_aware_factor, c.boxes, c.scores);
}
void pin(const YoloDecode& c) {
  read(c.x, c.grid, c.stride, c.anchor_grid, c.offset, c.logits, c.out, c.max_abs);
}
void pin(const YoloPostprocess& c) {
  read(c.grids, c.coding, c.logits, c.row_offsets, c.mappings, c.score_threshold, c.iou_threshold,
       c.multi_label, c.class_agnostic, c.capacity, c.boxes, c.scores, c.classes, c.rows, c.counts,
       c.unit_width, c.unit_height, c.may_wait, c.class_filter, c.extras, c.keypoint_fields,
       c.kept_extras);
}
void pin(const YoloPreprocess& c) {
  read(c.images, c.interpolation, c.pad_value, c.mean, c.std, c.out);
}

}  // namespace foveal::backend::released
