// Every released struct's fields, with their types, order and defaults, and every enumerator.
// New fields and enumerators go last.

#include "released/fields.h"

namespace foveal {
namespace {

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
