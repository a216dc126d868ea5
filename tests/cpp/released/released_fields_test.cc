// Every released struct's fields, with their types, order and defaults, and every enumerator.
// New fields and enumerators go last.

#include <gtest/gtest.h>

#include "foveal/foveal.h"

namespace foveal {
namespace {

using MaybeView = std::optional<ConstView>;
using MaybeInteger = std::optional<int64_t>;
using MaybeReal = std::optional<double>;

/// Expects a struct to start with fields of these types, in this order and with none between.
template <class... Types>
void expect_fields(const auto& whole, const std::type_identity_t<Types>*... fields) {
  size_t offset = 0;
  const auto expect_next = [&]<class T>(const T* field) {
    offset = (offset + alignof(T) - 1) / alignof(T) * alignof(T);
    EXPECT_EQ(static_cast<const void*>(field), reinterpret_cast<const char*>(&whole) + offset)
        << typeid(whole).name() << " at byte " << offset;
    offset += sizeof(T);  // NOLINT(bugprone-sizeof-expression): a field may be a pointer.
  };
  (expect_next(fields), ...);
}

template <auto... kEnumerators>
constexpr bool counts_from_zero() {
  int next = 0;
  return ((static_cast<int>(kEnumerators) == next++) && ...);
}

TEST(ReleasedFields, Basics) {
  const Context c;
  expect_fields<std::string, Executor*, Allocator*, void*, bool>(
      c, &c.backend, &c.executor, &c.scratch, &c.stream, &c.check_values);
  EXPECT_TRUE(c.backend.empty() && !c.executor && !c.scratch && !c.stream && c.check_values);
  const View v;
  expect_fields<void*, int64_t, DType, Dims, Dims, Device>(v, &v.buffer, &v.byte_offset, &v.dtype,
                                                           &v.shape, &v.strides, &v.device);
  expect_fields<DeviceType, int32_t>(v.device, &v.device.type, &v.device.index);
  EXPECT_TRUE(v.byte_offset == 0 && v.dtype == DType::Float32 && v.device.is_host());
  const BackendInfo b;
  expect_fields<std::string, DeviceType, bool, std::string>(b, &b.name, &b.device_type,
                                                            &b.available, &b.detail);
  const RaggedTensor r;
  expect_fields<Tensor, Tensor>(r, &r.values, &r.offsets);

  using enum DType;
  static_assert(counts_from_zero<Float32, Float64, DType::Float16, DType::BFloat16, Int8, Int16,
                                 Int32, Int64, UInt8, UInt16, UInt32, UInt64>());
  using enum ErrorKind;
  static_assert(
      counts_from_zero<InvalidValue, InvalidType, OutOfMemory, Unsupported, ErrorKind::Device>());
  static_assert(counts_from_zero<Layout::Contiguous, Layout::ChannelsLast>());
  static_assert(counts_from_zero<BoxFormat::Xyxy, BoxFormat::Xywh, BoxFormat::Cxcywh>());
  static_assert(DeviceType::Cpu == DeviceType{1} && DeviceType::Cuda == DeviceType{2} &&
                DeviceType::OpenCl == DeviceType{4} && DeviceType::Extension == DeviceType{12});
}

TEST(ReleasedFields, RoiAlignAndWindows) {
  const RoiAlignOptions r;
  expect_fields<Size2d, double, int64_t, bool, std::optional<Layout>>(
      r, &r.output_size, &r.spatial_scale, &r.sampling_ratio, &r.aligned, &r.layout);
  EXPECT_TRUE(r.output_size == 0 && r.spatial_scale == 1 && r.sampling_ratio == 0 && r.aligned &&
              !r.layout);
  const MultiScaleRoiAlignOptions m;
  expect_fields<Size2d, std::vector<double>, int64_t, bool, double, int64_t, std::optional<Layout>>(
      m, &m.output_size, &m.spatial_scales, &m.sampling_ratio, &m.aligned, &m.canonical_scale,
      &m.canonical_level, &m.layout);
  EXPECT_TRUE(m.output_size == 0 && m.sampling_ratio == 0 && m.aligned &&
              m.canonical_scale == 224 && m.canonical_level == 4 && !m.layout);
  const Im2SequenceOptions w;
  expect_fields<Size2d, Size2d, Padding2d, Size2d, MaybeView, Size2d, Layout>(
      w, &w.kernel_size, &w.stride, &w.padding, &w.dilation, &w.sizes, &w.out_stride, &w.layout);
  EXPECT_TRUE(w.stride == 1 && w.padding.top == 0 && w.padding.left == 0 && w.dilation == 1 &&
              !w.sizes && w.out_stride == 1 && w.layout == Layout::Contiguous);
}

TEST(ReleasedFields, Boxes) {
  const BoxClipOptions clip;
  expect_fields<bool>(clip, &clip.inclusive);
  const BoxIouOptions iou;
  expect_fields<BoxFormat>(iou, &iou.box_format);
  EXPECT_TRUE(clip.inclusive && iou.box_format == BoxFormat::Xyxy);
  const BoxCodingOptions c;
  expect_fields<std::array<double, 4>, MaybeView, bool, MaybeReal>(
      c, &c.variances, &c.prior_variances, &c.inclusive, &c.max_log_scale);
  EXPECT_TRUE(std::ranges::count(c.variances, 1) == 4 && !c.prior_variances && !c.inclusive &&
              !c.max_log_scale);
  const NmsOptions n;
  expect_fields<double, MaybeView, MaybeReal, MaybeInteger, BoxFormat>(
      n, &n.iou_threshold, &n.classes, &n.score_threshold, &n.max_detections, &n.box_format);
  EXPECT_TRUE(n.iou_threshold == 0.5 && !n.classes && !n.score_threshold && !n.max_detections &&
              n.box_format == BoxFormat::Xyxy);
  const PaddedIndices p;
  expect_fields<Tensor, Tensor>(p, &p.indices, &p.counts);
}

TEST(ReleasedFields, Decoding) {
  const YoloDecodeOptions d;
  expect_fields<double, bool, std::optional<View>>(d, &d.offset, &d.logits, &d.max_abs);
  EXPECT_TRUE(d.offset == 0 && !d.logits && !d.max_abs);
  const YoloBoxOptions b;
  expect_fields<std::vector<double>, int64_t, double, int64_t, bool, double, bool, double>(
      b, &b.anchors, &b.class_num, &b.conf_thresh, &b.downsample_ratio, &b.clip_bbox, &b.scale_x_y,
      &b.iou_aware, &b.iou_aware_factor);
  EXPECT_TRUE(b.class_num == 80 && b.conf_thresh == 0.01 && b.downsample_ratio == 32 &&
              b.clip_bbox && b.scale_x_y == 1 && !b.iou_aware && b.iou_aware_factor == 0.5);
  const YoloBoxes y;
  expect_fields<Tensor, Tensor>(y, &y.boxes, &y.scores);
}

TEST(ReleasedFields, Yolo) {
  using namespace yolo;
  // The Python tests pin a preset's values.
  const Preset p;
  using Channels = std::array<float, 3>;
  expect_fields<std::string, Head, Size2d, int64_t, ChannelOrder, Channels, Channels, Resize,
                Rounding, Interpolation, int64_t, int64_t, std::vector<int64_t>,
                std::vector<std::vector<Anchor>>, int64_t, bool, bool, double, double, int64_t>(
      p, &p.name, &p.head, &p.size, &p.num_classes, &p.channel_order, &p.mean, &p.std, &p.resize,
      &p.rounding, &p.interpolation, &p.pad_value, &p.pad_multiple, &p.strides, &p.anchors,
      &p.dfl_bins, &p.logits, &p.decoded_export, &p.score_threshold, &p.iou_threshold,
      &p.max_detections);
  const Anchor a{};
  expect_fields<float, float>(a, &a.width, &a.height);
  const Letterbox l;
  expect_fields<Size2d, Size2d, Size2d, double, double, int64_t, int64_t>(
      l, &l.image_size, &l.resized_size, &l.input_size, &l.scale_x, &l.scale_y, &l.left, &l.top);
  const PreprocessOptions before;
  expect_fields<ChannelOrder, DType>(before, &before.channel_order, &before.dtype);
  EXPECT_TRUE(before.channel_order == ChannelOrder::Rgb && before.dtype == DType::Float32);
  const Preprocessed input;
  expect_fields<Tensor, std::vector<Letterbox>>(input, &input.batch, &input.letterboxes);
  const PostprocessOptions o;
  expect_fields<MaybeReal, MaybeReal, MaybeInteger, bool, bool>(o, &o.score_threshold,
                                                                &o.iou_threshold, &o.max_detections,
                                                                &o.multi_label, &o.class_agnostic);
  EXPECT_FALSE(o.score_threshold || o.iou_threshold || o.max_detections || o.multi_label ||
               o.class_agnostic);
  const Detections d;
  expect_fields<Tensor, Tensor, Tensor, Tensor>(d, &d.boxes, &d.scores, &d.classes, &d.rows);
  const PaddedDetections<View> all;
  expect_fields<View, View, View, View, View>(all, &all.boxes, &all.scores, &all.classes, &all.rows,
                                              &all.counts);

  static_assert(
      counts_from_zero<Head::YoloV5, Head::YoloV8, Head::YoloX, Head::PpYoloE, Head::EndToEnd>());
  static_assert(counts_from_zero<ChannelOrder::Rgb, ChannelOrder::Bgr>());
  static_assert(counts_from_zero<Resize::Center, Resize::TopLeft, Resize::Stretch>());
  static_assert(counts_from_zero<Rounding::Nearest, Rounding::Down>());
  static_assert(counts_from_zero<Interpolation::Bilinear, Interpolation::Bicubic>());
}

TEST(ReleasedFields, Sparse) {
  using namespace sparse;
  const SparseSites s;
  expect_fields<ConstView, Dims>(s, &s.coords, &s.shape);
  const SparseView x;
  expect_fields<ConstView, ConstView, Dims>(x, &x.coords, &x.values, &x.shape);
  const SparseTensor y;
  expect_fields<Tensor, Tensor, Dims>(y, &y.coords, &y.values, &y.shape);
  const RulebookOptions r;
  expect_fields<Dims, Dims, Dims, Dims, bool>(r, &r.kernel_size, &r.stride, &r.padding, &r.dilation,
                                              &r.submanifold);
  EXPECT_TRUE(r.stride == Dims{1} && r.padding == Dims{0} && r.dilation == Dims{1} &&
              !r.submanifold);
  const RulebookPairs p;
  expect_fields<Tensor, Tensor>(p, &p.pairs, &p.counts);
  const ConvOptions c;
  expect_fields<MaybeView>(c, &c.bias);
  const ConvBackwardOptions b;
  expect_fields<bool, bool, bool>(b, &b.input_grad, &b.weight_grad, &b.bias_grad);
  EXPECT_TRUE(!c.bias && b.input_grad && b.weight_grad && b.bias_grad);
  const ConvGradients<ConstView> g;
  expect_fields<MaybeView, MaybeView, MaybeView>(g, &g.input, &g.weight, &g.bias);
  const VoxelizeOptions o;
  expect_fields<std::vector<double>, std::array<double, 6>, MaybeInteger, MaybeInteger>(
      o, &o.voxel_size, &o.point_range, &o.max_points, &o.max_voxels);
  EXPECT_FALSE(o.max_points || o.max_voxels);
  const Voxels v;
  expect_fields<SparseTensor, Tensor, Tensor, std::optional<Tensor>>(v, &v.tensor, &v.counts,
                                                                     &v.point_voxel, &v.points);

  static_assert(MaxPoolBackwardOptions{}.ties == Ties::All &&
                CoalesceOptions{}.reduce == Reduce::Sum &&
                ToDenseOptions{}.layout == Layout::Contiguous);
  static_assert(counts_from_zero<Ties::All, Ties::First>());
  static_assert(counts_from_zero<Reduce::Sum, Reduce::Mean, Reduce::Max>());
}

}  // namespace
}  // namespace foveal

namespace foveal {
namespace {

using MaybeTensor = std::optional<Tensor>;

/// The same from the middle of a struct. The first field must be aligned as strictly as the others.
template <class... Types>
void expect_run(const std::type_identity_t<Types>*... fields) {
  expect_fields<Types...>(*std::get<0>(std::tuple(fields...)), fields...);
}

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
