// As released_fields_test.cc, for the structs and fields that came after the first release.

#include "released/fields.h"

namespace foveal {
namespace {

TEST(ReleasedFields, SmallTypes) {
  const Device device;
  expect_fields<DeviceType, int32_t>(device, &device.type, &device.index);
  const Size2d size;
  expect_fields<int64_t, int64_t>(size, &size.height, &size.width);
  const Padding2d sides = 0;
  expect_fields<int64_t, int64_t, int64_t, int64_t>(sides, &sides.top, &sides.left, &sides.bottom,
                                                    &sides.right);
  static_assert(BFloat16(1).bits == 0x3F80);
}

TEST(ReleasedFields, Gained) {
  const Context c;
  expect_fields<std::string, Executor*, Allocator*, void*, bool, bool, ArrayAllocator*>(
      c, &c.backend, &c.executor, &c.scratch, &c.stream, &c.check_values, &c.defer_checks,
      &c.device_arrays);
  EXPECT_FALSE(c.defer_checks || c.device_arrays);
  const RoiAlignOptions r;
  expect_run<int64_t, bool, std::optional<Layout>, RoiAlignMode, MaybeView>(
      &r.sampling_ratio, &r.aligned, &r.layout, &r.mode, &r.x);
  EXPECT_TRUE(r.mode == RoiAlignMode::Avg && !r.x);
  const BoxIouOptions iou;
  expect_fields<BoxFormat, Overlap, bool>(iou, &iou.box_format, &iou.overlap, &iou.paired);
  const NmsOptions n;
  expect_run<BoxFormat, Overlap>(&n.box_format, &n.overlap);
  EXPECT_TRUE(iou.overlap == Overlap::Iou && !iou.paired && n.overlap == Overlap::Iou);

  const yolo::Preset p;
  expect_run<int64_t, bool, yolo::Task, int64_t, yolo::KeypointShape>(
      &p.max_detections, &p.normalized, &p.task, &p.num_masks, &p.keypoints);
  const yolo::KeypointShape k;
  expect_fields<int64_t, int64_t>(k, &k.count, &k.fields);
  EXPECT_TRUE(k.count == 17 && k.fields == 3);
  const yolo::PostprocessOptions o;
  expect_run<MaybeInteger, bool, bool, std::optional<std::vector<int64_t>>>(
      &o.max_detections, &o.multi_label, &o.class_agnostic, &o.classes);
  EXPECT_FALSE(o.classes);
  const yolo::Detections d;
  expect_run<Tensor, std::optional<Masks>, MaybeTensor, MaybeTensor>(
      &d.rows, &d.masks, &d.keypoints, &d.rotated_boxes);

  const sparse::RulebookOptions b;
  expect_run<Dims, bool, bool, Dims, bool>(&b.dilation, &b.submanifold, &b.transposed,
                                           &b.output_padding, &b.allow_duplicates);
  EXPECT_TRUE(!b.transposed && b.output_padding == Dims{0} && !b.allow_duplicates);
  const sparse::ConvOptions e;
  expect_fields<MaybeView, MaybeView, MaybeView, MaybeView, bool>(e, &e.bias, &e.scale, &e.shift,
                                                                  &e.residual, &e.relu);
  EXPECT_FALSE(e.scale || e.shift || e.residual || e.relu);
  const sparse::VoxelizeOptions v;
  expect_run<MaybeInteger, bool>(&v.max_voxels, &v.sorted);
  EXPECT_TRUE(v.sorted);

  static_assert(counts_from_zero<Overlap::Iou, Overlap::Ios, Overlap::Iof>());
  static_assert(counts_from_zero<RoiAlignMode::Avg, RoiAlignMode::Max, RoiAlignMode::MaxCorner>());
  using yolo::Head, yolo::Task;
  static_assert(Head::RtDetr == Head{5} && Head::YoloV10 == Head{6});
  static_assert(counts_from_zero<Task::Detect, Task::Segment, Task::Pose, Task::Obb>());
}

TEST(ReleasedFields, RotatedAndSolidBoxes) {
  const rotated::IouOptions r;
  expect_fields<Overlap, bool>(r, &r.overlap, &r.paired);
  const boxes3d::IouOptions s;
  expect_fields<bool, bool>(s, &s.bev, &s.paired);
  EXPECT_TRUE(r.overlap == Overlap::Iou && !r.paired && !s.bev && !s.paired);
  const rotated::NmsOptions n;
  expect_fields<double, MaybeView, MaybeReal, MaybeInteger, Overlap>(
      n, &n.iou_threshold, &n.classes, &n.score_threshold, &n.max_detections, &n.overlap);
  EXPECT_TRUE(n.iou_threshold == 0.5 && !n.classes && !n.score_threshold && !n.max_detections &&
              n.overlap == Overlap::Iou);
  const boxes3d::NmsOptions m;
  expect_fields<double, bool, MaybeView, MaybeReal, MaybeInteger, Overlap>(
      m, &m.iou_threshold, &m.bev, &m.classes, &m.score_threshold, &m.max_detections, &m.overlap);
  EXPECT_TRUE(m.iou_threshold == 0.5 && m.bev && !m.classes && !m.score_threshold &&
              !m.max_detections && m.overlap == Overlap::Iou);
  using boxes3d::PoolMode;
  const boxes3d::RoiAwarePoolOptions a;
  expect_fields<Dims, PoolMode, MaybeInteger>(a, &a.output_size, &a.mode, &a.max_points);
  EXPECT_TRUE(a.output_size == Dims({14, 14, 14}) && a.mode == PoolMode::Max && !a.max_points);
  const boxes3d::PooledPoints p;
  expect_fields<Tensor, Tensor>(p, &p.values, &p.counts);
  static_assert(counts_from_zero<PoolMode::Max, PoolMode::Avg>());
}

TEST(ReleasedFields, TwoStageDetectors) {
  const SoftNmsOptions s;
  expect_fields<SoftNmsMethod, double, double, double, MaybeView, MaybeInteger, BoxFormat>(
      s, &s.method, &s.sigma, &s.iou_threshold, &s.score_threshold, &s.classes, &s.max_detections,
      &s.box_format);
  EXPECT_TRUE(s.method == SoftNmsMethod::Gaussian && s.sigma == 0.5 && s.iou_threshold == 0.3 &&
              s.score_threshold == 0.001 && !s.classes && !s.max_detections &&
              s.box_format == BoxFormat::Xyxy);
  const ScoredIndices<Tensor> kept;
  expect_fields<Tensor, Tensor>(kept, &kept.indices, &kept.scores);
  const MatrixNmsOptions m;
  expect_fields<double, double, int64_t, int64_t, bool, double, int64_t, bool>(
      m, &m.score_threshold, &m.post_threshold, &m.nms_top_k, &m.keep_top_k, &m.use_gaussian,
      &m.gaussian_sigma, &m.background_label, &m.normalized);
  EXPECT_TRUE(m.score_threshold == 0 && m.post_threshold == 0 && m.nms_top_k == -1 &&
              m.keep_top_k == -1 && !m.use_gaussian && m.gaussian_sigma == 2 &&
              m.background_label == 0 && m.normalized);
  const MatrixNmsResult rows;
  expect_fields<Tensor, Tensor, Tensor>(rows, &rows.out, &rows.rois_num, &rows.index);
  const ProposalOptions p;
  expect_fields<int64_t, int64_t, double, double, double, bool>(
      p, &p.pre_nms_top_n, &p.post_nms_top_n, &p.nms_thresh, &p.min_size, &p.eta, &p.pixel_offset);
  EXPECT_TRUE(p.pre_nms_top_n == 6000 && p.post_nms_top_n == 1000 && p.nms_thresh == 0.5 &&
              p.min_size == 0.1 && p.eta == 1 && !p.pixel_offset);
  const Proposals made;
  expect_fields<Tensor, Tensor, Tensor>(made, &made.rois, &made.scores, &made.rois_num);
  const FpnLevelOptions f;
  expect_fields<int64_t, int64_t, int64_t, double, bool, MaybeView>(
      f, &f.min_level, &f.max_level, &f.refer_level, &f.refer_scale, &f.pixel_offset, &f.rois_num);
  EXPECT_TRUE(f.min_level == 2 && f.max_level == 5 && f.refer_level == 4 && f.refer_scale == 224 &&
              !f.pixel_offset && !f.rois_num);
  const RoisByLevel l;
  expect_fields<Tensor, Tensor, Tensor>(l, &l.rois, &l.restore_index, &l.rois_num);
  const RoiPoolOptions r;
  expect_fields<Size2d, double, BinRounding, std::optional<Layout>>(
      r, &r.output_size, &r.spatial_scale, &r.rounding, &r.layout);
  EXPECT_TRUE(r.output_size == 0 && r.spatial_scale == 1 && r.rounding == BinRounding::Exact &&
              !r.layout);
  const RoiMaxima x;
  expect_fields<Tensor, Tensor>(x, &x.values, &x.argmax);

  static_assert(counts_from_zero<SoftNmsMethod::Gaussian, SoftNmsMethod::Linear>());
  static_assert(counts_from_zero<BinRounding::Exact, BinRounding::Float, BinRounding::Rfcn>());
}

TEST(ReleasedFields, Deformable) {
  const DeformConvOptions c;
  expect_fields<Size2d, Padding2d, Size2d, MaybeView, MaybeView>(c, &c.stride, &c.padding,
                                                                 &c.dilation, &c.mask, &c.bias);
  EXPECT_TRUE(c.stride == 1 && c.padding.top == 0 && c.padding.left == 0 && c.dilation == 1 &&
              !c.mask && !c.bias);
  const DeformConvBackwardOptions b;
  expect_fields<bool, bool, bool, bool, bool>(b, &b.input_grad, &b.offset_grad, &b.weight_grad,
                                              &b.bias_grad, &b.mask_grad);
  EXPECT_TRUE(b.input_grad && b.offset_grad && b.weight_grad && b.bias_grad && b.mask_grad);
  const DeformConvGradients<ConstView> g;
  expect_fields<MaybeView, MaybeView, MaybeView, MaybeView, MaybeView>(g, &g.input, &g.offset,
                                                                       &g.weight, &g.bias, &g.mask);
  const DeformableAttentionOptions a;
  expect_fields<MaybeView, bool>(a, &a.points, &a.discrete);
  EXPECT_FALSE(a.points || a.discrete);
  const DeformableAttentionGradients<View> d;
  expect_fields<View, View, View>(d, &d.value, &d.locations, &d.weights);
}

TEST(ReleasedFields, Points) {
  using namespace points;
  const FarthestOptions f;
  expect_fields<int64_t, int64_t, MaybeView, bool>(f, &f.count, &f.start, &f.counts,
                                                   &f.precomputed);
  EXPECT_TRUE(f.count == 0 && f.start == 0 && !f.counts && !f.precomputed);
  const NearestOptions n;
  expect_fields<int64_t, bool>(n, &n.k, &n.squared);
  const NearestBackwardOptions back;
  expect_fields<bool>(back, &back.squared);
  EXPECT_TRUE(n.k == 1 && !n.squared && !back.squared);
  const Neighbors found;
  expect_fields<Tensor, Tensor>(found, &found.indices, &found.distances);
  const NearestGradients g;
  expect_fields<Tensor, Tensor>(g, &g.points, &g.queries);
  const BallQueryOptions b;
  expect_fields<double, MaybeInteger, double>(b, &b.radius, &b.k, &b.min_radius);
  EXPECT_TRUE(b.radius == 0 && !b.k && b.min_radius == 0);
  const InterpolateGradients i;
  expect_fields<Tensor, Tensor>(i, &i.values, &i.weights);
}

TEST(ReleasedFields, MasksAndOcr) {
  const MasksView v;
  expect_fields<Size2d, ConstView, ConstView>(v, &v.image_size, &v.windows, &v.pixels);
  const Masks m;
  expect_fields<Size2d, Tensor, Tensor>(m, &m.image_size, &m.windows, &m.pixels);
  static_assert(PasteMasksOptions{}.threshold == 0.5);

  using namespace ocr;
  using Channels = std::array<double, 3>;
  const Normalization n;
  expect_fields<ChannelOrder, ChannelOrder, Channels, Channels, DType>(
      n, &n.channel_order, &n.network_order, &n.mean, &n.std, &n.dtype);
  EXPECT_TRUE(n.channel_order == ChannelOrder::Rgb && n.network_order == ChannelOrder::Bgr &&
              std::ranges::count(n.mean, 127.5) == 3 && n.std == n.mean &&
              n.dtype == DType::Float32);
  const PreprocessOptions p;
  expect_fields<int64_t, int64_t, int64_t, Normalization>(p, &p.min_side, &p.max_side, &p.multiple,
                                                          &p.normalization);
  EXPECT_TRUE(p.min_side == 736 && p.max_side == 2000 && p.multiple == 32);
  const FindLinesOptions f;
  expect_fields<double, double, double, int64_t>(f, &f.threshold, &f.score_threshold,
                                                 &f.unclip_ratio, &f.min_size);
  EXPECT_TRUE(f.threshold == 0.3 && f.score_threshold == 0.5 && f.unclip_ratio == 1.6 &&
              f.min_size == 3);
  const Lines l;
  expect_fields<Tensor, Tensor>(l, &l.boxes, &l.scores);
  const CropLinesOptions c;
  expect_fields<int64_t, int64_t, int64_t, Normalization>(c, &c.height, &c.min_width, &c.max_width,
                                                          &c.normalization);
  EXPECT_TRUE(c.height == 48 && c.min_width == 320 && c.max_width == 4096);
  const Crops crops;
  expect_fields<Tensor, Tensor>(crops, &crops.batch, &crops.widths);
  const CtcDecodeOptions o;
  expect_fields<MaybeView, int64_t, bool, bool>(o, &o.lengths, &o.blank, &o.logits, &o.sums_to_one);
  EXPECT_TRUE(!o.lengths && o.blank == 0 && !o.logits && !o.sums_to_one);
  const Decoded d;
  expect_fields<RaggedTensor, Tensor>(d, &d.tokens, &d.confidences);
}

}  // namespace
}  // namespace foveal
