// Every released function, with its exact type. If this compiles, none has changed.

#include <gtest/gtest.h>

#include "foveal/backend/registry.h"
#include "foveal/foveal.h"

namespace foveal {
namespace {

using C = const Context&;
using In = const ConstView&;
using Out = const View&;
using Ins = std::span<const ConstView>;
using Shape = const Dims&;
using Batch = const RaggedView&;
using Rows = const MaybeRagged&;

/// Picks the overload of this type. Taking its address also makes sure that it links.
template <class Function>
void pin(Function* function) {
  EXPECT_NE(function, nullptr);
}

template <class Member, class Class>
void pin(Member Class::*member) {
  EXPECT_NE(member, nullptr);
}

/// An operator that returns `Result`, and its overload that takes `out` last.
#define PIN_BOTH(name, Result, ...)  \
  pin<Result(C, __VA_ARGS__)>(name); \
  pin<void(C, __VA_ARGS__, Out)>(name)

TEST(ReleasedFunctions, Runtime) {
  pin<std::string_view()>(version);
  pin<std::vector<std::string>()>(backends);
  pin<std::vector<BackendInfo>()>(describe_backends);
  pin<void(int)>(set_num_threads);
  pin<int()>(get_num_threads);
  pin<void(int64_t)>(set_cache_limit);
  pin<int64_t()>(get_cache_limit);
  pin<int64_t()>(cached_bytes);
  pin<void()>(release_device_memory);
  pin<ErrorKind() const noexcept>(&Error::kind);
  static_assert(std::derived_from<Error, std::runtime_error>);
  static_assert(std::constructible_from<Error, ErrorKind, std::string>);
}

TEST(ReleasedFunctions, TypesAndShapes) {
  pin<int64_t(DType)>(size_of);
  pin<std::string_view(DType)>(name_of);
  pin<DType()>(dtype_of<Float16>);
  pin<DType(int, int, int)>(dtype_from_dlpack);
  pin<Device(int32_t, int32_t)>(device_from_dlpack);
  pin<bool() const>(&Device::is_host);
  pin<bool(DType) const>(&DTypeSet::contains);
  pin<Dims(Shape, Layout)>(strides_of);
  pin<int() const>(&Dims::size);
  pin<bool() const>(&Dims::empty);
  pin<int64_t() const>(&Dims::back);
  pin<int64_t(int) const>(&Dims::operator[]);
  pin<int64_t&(int)>(&Dims::operator[]);
  pin<const int64_t*() const>(&Dims::begin);
  pin<const int64_t*() const>(&Dims::end);
  pin<void(int64_t)>(&Dims::push_back);
  static_assert(kMaxRank >= 8 && Allocator::kAlignment == 64);
  static_assert((kFloatTypes | kIndexTypes | kIntegerTypes | kAllTypes).contains(DType::UInt8));
  static_assert(Float16(1).bits == 0x3C00 && static_cast<float>(BFloat16(2)) == 2);
  static_assert(Size2d(1, 2).width == 2 && Size2d(3) == Size2d(3, 3));
  static_assert(Padding2d(1, 2, 3, 4).bottom == 3 && Padding2d(1, 2).right == 2);
}

TEST(ReleasedFunctions, ViewsAndTensors) {
  pin<View(float*, Shape, Layout)>(view<float>);
  pin<ConstView(const float*, Shape, Shape)>(view<const float>);
  pin<int() const>(&View::rank);
  pin<int64_t() const>(&View::size);
  pin<bool(Layout) const>(&View::is_dense);
  pin<View(Shape) const>(&View::permuted);
  pin<View(int, int64_t, int64_t) const>(&View::sliced);

  static_assert(std::constructible_from<Tensor, C, Dims, DType, Device, Layout>);
  pin<Shape() const>(&Tensor::shape);
  pin<DType() const>(&Tensor::dtype);
  pin<Device() const>(&Tensor::device);
  pin<int64_t() const>(&Tensor::size);
  pin<View()>(&Tensor::view);
  pin<ConstView() const>(&Tensor::view);
  pin<std::span<float>()&, Tensor>(&Tensor::elements<float>);
  pin<std::span<const float>() const&, Tensor>(&Tensor::elements<float>);
  pin<Tensor(int64_t, int64_t) const>(&Tensor::rows);
  pin<Tensor(C, In, Device)>(to);

  static_assert(std::constructible_from<RaggedView, In, In>);
  pin<RaggedView(In, In)>(RaggedView::from_lengths);
  pin<In() const>(&RaggedView::values);
  pin<In() const>(&RaggedView::partition);
  pin<bool() const>(&RaggedView::has_lengths);
  pin<int64_t() const>(&RaggedTensor::size);
  pin<Tensor(int64_t) const>(&RaggedTensor::operator[]);
  pin<In() const>(&MaybeRagged::values);
  pin<const std::optional<RaggedView>&() const>(&MaybeRagged::ragged);
}

template <class To, class... From>
constexpr bool kTakes = (std::is_convertible_v<From, To> && ...);

static_assert(kTakes<ConstView, View, Tensor> && kTakes<View, Tensor>);
static_assert(kTakes<RaggedView, RaggedTensor> && kTakes<SparseView, SparseTensor>);
static_assert(kTakes<MaybeRagged, View, Tensor, RaggedView, RaggedTensor>);
static_assert(kTakes<SparseSites, SparseView, SparseTensor>);

TEST(ReleasedFunctions, DenseOperators) {
  PIN_BOTH(roi_align, Tensor, In, Rows, const RoiAlignOptions&);
  PIN_BOTH(roi_align_backward, Tensor, In, Rows, Shape, const RoiAlignOptions&);
  using Pyramid = const MultiScaleRoiAlignOptions&;
  using Shapes = std::span<const Dims>;
  PIN_BOTH(multi_scale_roi_align, Tensor, Ins, Rows, Pyramid);
  pin<std::vector<Tensor>(C, In, Rows, Shapes, Pyramid)>(multi_scale_roi_align_backward);
  pin<void(C, In, Rows, Shapes, Pyramid, std::span<const View>)>(multi_scale_roi_align_backward);
  pin<RaggedTensor(C, In, const Im2SequenceOptions&)>(im2sequence);
  pin<Tensor(C, In, const Im2SequenceOptions&, Out)>(im2sequence);
  PIN_BOTH(im2sequence_backward, Tensor, Rows, Shape, const Im2SequenceOptions&);
  PIN_BOTH(box_clip, Tensor, In, In, const BoxClipOptions&);
  PIN_BOTH(box_clip, RaggedTensor, Batch, In, const BoxClipOptions&);
  PIN_BOTH(box_iou, Tensor, In, In, const BoxIouOptions&);
  PIN_BOTH(box_convert, Tensor, In, BoxFormat, BoxFormat);
  PIN_BOTH(box_encode, Tensor, In, In, const BoxCodingOptions&);
  PIN_BOTH(box_decode, Tensor, In, In, const BoxCodingOptions&);
  PIN_BOTH(yolo_decode, Tensor, In, In, In, In, const YoloDecodeOptions&);
  pin<YoloBoxes(C, In, In, const YoloBoxOptions&)>(yolo_box);
  pin<void(C, In, In, const YoloBoxOptions&, Out, Out)>(yolo_box);
  pin<Tensor(C, In, In, const NmsOptions&)>(nms);
  pin<RaggedTensor(C, Batch, In, const NmsOptions&)>(nms);
  pin<PaddedIndices(C, Rows, In, const NmsOptions&)>(nms_padded);
  pin<void(C, Rows, In, const NmsOptions&, Out, Out)>(nms_padded);
}

TEST(ReleasedFunctions, Yolo) {
  using namespace yolo;
  using Boxes = std::span<const Letterbox>;
  using Before = const PreprocessOptions&;
  using After = const PostprocessOptions&;
  pin<Preset(std::string_view, Size2d, int64_t)>(preset);
  pin<void(const Preset&)>(validate);
  pin<Preprocessed(C, In, const Preset&, Before)>(preprocess);
  pin<Preprocessed(C, Ins, const Preset&, Before)>(preprocess);
  pin<std::vector<Letterbox>(C, In, const Preset&, Before, Out)>(preprocess);
  pin<std::vector<Letterbox>(C, Ins, const Preset&, Before, Out)>(preprocess);
  pin<std::vector<Detections>(C, In, const Preset&, Boxes, After)>(postprocess);
  pin<std::vector<Detections>(C, Ins, const Preset&, Boxes, After)>(postprocess);
  pin<PaddedDetections<Tensor>(C, Ins, const Preset&, Boxes, After)>(postprocess_padded);
  pin<void(C, Ins, const Preset&, Boxes, After, const PaddedDetections<View>&)>(postprocess_padded);
  pin<int64_t() const>(&Detections::size);
}

TEST(ReleasedFunctions, Sparse) {
  using namespace sparse;
  using X = const SparseView&;
  using Sites = const SparseSites&;
  using Book = const Rulebook&;
  pin<Rulebook(C, Sites, const RulebookOptions&)>(rulebook);
  pin<Rulebook(C, Sites, Sites, In, In, Shape)>(rulebook_from_pairs);
  pin<RulebookPairs(C, Book)>(export_pairs);
  pin<Shape() const>(&Rulebook::kernel_size);
  pin<Shape() const>(&Rulebook::input_shape);
  pin<Shape() const>(&Rulebook::output_shape);
  pin<const Tensor&() const>(&Rulebook::input_coords);
  pin<const Tensor&() const>(&Rulebook::output_coords);
  pin<int64_t() const>(&Rulebook::num_pairs);
  pin<Rulebook() const>(&Rulebook::inverse);
  pin<PackedWeight(C, In)>(pack_weight);
  pin<const Tensor&() const>(&PackedWeight::weight);
  PIN_BOTH(conv, SparseTensor, X, Book, In, const ConvOptions&);
  PIN_BOTH(conv, SparseTensor, X, Book, const PackedWeight&, const ConvOptions&);
  pin<ConvGradients<Tensor>(C, In, X, Book, In, const ConvBackwardOptions&)>(conv_backward);
  pin<void(C, In, X, Book, In, const ConvBackwardOptions&, const ConvGradients<View>&)>(
      conv_backward);
  PIN_BOTH(max_pool, SparseTensor, X, Book);
  PIN_BOTH(max_pool_backward, Tensor, In, X, X, Book, const MaxPoolBackwardOptions&);
  PIN_BOTH(avg_pool, SparseTensor, X, Book);
  PIN_BOTH(avg_pool_backward, Tensor, In, Book);
  PIN_BOTH(to_dense, Tensor, X, const ToDenseOptions&);
  PIN_BOTH(to_dense_backward, Tensor, In, Sites);
  pin<SparseTensor(C, In)>(from_dense);
  PIN_BOTH(from_dense_backward, Tensor, In, Sites, const ToDenseOptions&);
  pin<SparseTensor(C, X, const CoalesceOptions&)>(coalesce);
  pin<Voxels(C, In, const VoxelizeOptions&)>(voxelize);
  pin<Voxels(C, Batch, const VoxelizeOptions&)>(voxelize);
}

// The arguments that may be left out.
static_assert(requires(C c, In in, Ins ins, Batch batch, SparseView x, sparse::Rulebook book,
                       sparse::PackedWeight packed, yolo::Preset preset, float* data) {
  view(data, {1}), strides_of({1}), in.is_dense(), Tensor(c, {1}, DType::Int8);
  dtype_from_dlpack(2, 32), yolo_decode(c, in, in, in, in);
  box_clip(c, in, in), box_clip(c, batch, in), box_iou(c, in, in);
  box_encode(c, in, in), box_decode(c, in, in);
  yolo::preset("yolox"), yolo::preprocess(c, in, preset), yolo::preprocess(c, ins, preset);
  yolo::postprocess(c, in, preset), yolo::postprocess(c, ins, preset);
  yolo::postprocess_padded(c, ins, preset);
  sparse::conv(c, x, book, in), sparse::conv(c, x, book, packed);
  sparse::conv_backward(c, in, x, book, in), sparse::max_pool_backward(c, in, x, x, book);
  sparse::to_dense(c, x), sparse::from_dense_backward(c, in, x), sparse::coalesce(c, x);
});

}  // namespace

// What others derive from. A new pure virtual function would leave these abstract.

struct TheirExecutor : Executor {
  int concurrency() const override;
  void run(int, const std::function<void(int)>&) override;
};

struct TheirMemory : backend::DeviceMemory {
  void* allocate(size_t, Device, void*) override;
  void deallocate(void*, size_t, Device, void*) noexcept override;
  void upload(C, const void*, Out) override;
  void download(C, In, void*) override;
};

struct TheirBackend : backend::Backend {
  std::string_view name() const override;
  DeviceType device_type() const override;
  int priority() const override;
  std::string description() const override;
};

static_assert(!std::is_abstract_v<TheirExecutor> && !std::is_abstract_v<TheirMemory> &&
              !std::is_abstract_v<TheirBackend> && std::derived_from<TheirMemory, Allocator>);

TEST(ReleasedFunctions, Backends) {
  using namespace backend;
  pin<int64_t() const>(&Executor::grain_bytes);
  pin<std::optional<std::string>() const>(&Backend::obstacle);
  pin<DeviceMemory*() const>(&Backend::memory);
  pin<void(std::unique_ptr<Backend>, const KernelSet&)>(register_backend);
}

}  // namespace foveal

namespace foveal {
namespace {

TEST(ReleasedFunctions, DevicesAndOwners) {
  pin<Executor&()>(thread_pool);
  pin<void(C, Device)>(synchronize);
  pin<const std::shared_ptr<void>&() const>(&Tensor::owner);
  pin<std::shared_ptr<void>(Out, void*)>(&ArrayAllocator::allocate);
  static_assert(std::default_initializable<MaybeRagged>);
}

TEST(ReleasedFunctions, RotatedAndSolidBoxes) {
  PIN_BOTH(rotated::iou, Tensor, In, In, const rotated::IouOptions&);
  PIN_BOTH(rotated::corners, Tensor, In);
  PIN_BOTH(rotated::from_points, Tensor, Rows);
  pin<Tensor(C, In, In, const rotated::NmsOptions&)>(rotated::nms);
  pin<RaggedTensor(C, Batch, In, const rotated::NmsOptions&)>(rotated::nms);
  PIN_BOTH(rotated::roi_align, Tensor, In, Rows, const RoiAlignOptions&);
  PIN_BOTH(rotated::roi_align_backward, Tensor, In, Rows, Shape, const RoiAlignOptions&);
  PIN_BOTH(boxes3d::iou, Tensor, In, In, const boxes3d::IouOptions&);
  pin<Tensor(C, In, In, const boxes3d::NmsOptions&)>(boxes3d::nms);
  pin<RaggedTensor(C, Batch, In, const boxes3d::NmsOptions&)>(boxes3d::nms);
  PIN_BOTH(boxes3d::points_in_boxes, Tensor, Rows, Rows);
  pin<RaggedTensor(C, Rows, Rows)>(boxes3d::points_in_boxes_all);
  using Voxels = const boxes3d::RoiAwarePoolOptions&;
  PIN_BOTH(boxes3d::roi_aware_pool, Tensor, Rows, Rows, Rows, Voxels);
  PIN_BOTH(boxes3d::roi_aware_pool_backward, Tensor, In, Rows, Rows, Rows, Voxels);
  pin<boxes3d::PooledPoints(C, Rows, Rows, Rows, int64_t)>(boxes3d::roi_point_pool);
  pin<void(C, Rows, Rows, Rows, int64_t, Out, Out)>(boxes3d::roi_point_pool);
  PIN_BOTH(boxes3d::roi_point_pool_backward, Tensor, In, Rows, Rows, Rows, int64_t);
}

TEST(ReleasedFunctions, TwoStageDetectors) {
  pin<ScoredIndices<Tensor>(C, In, In, const SoftNmsOptions&)>(soft_nms);
  pin<ScoredIndices<RaggedTensor>(C, Batch, In, const SoftNmsOptions&)>(soft_nms);
  pin<MatrixNmsResult(C, In, In, const MatrixNmsOptions&)>(matrix_nms);
  pin<Proposals(C, In, In, In, In, In, const ProposalOptions&)>(generate_proposals);
  pin<RoisByLevel(C, In, const FpnLevelOptions&)>(distribute_fpn_proposals);
  using Pool = const RoiPoolOptions&;
  PIN_BOTH(roi_pool, Tensor, In, Rows, Pool);
  pin<RoiMaxima(C, In, Rows, Pool)>(roi_pool_with_argmax);
  pin<void(C, In, Rows, Pool, Out, Out)>(roi_pool_with_argmax);
  PIN_BOTH(roi_pool_backward, Tensor, In, Rows, In, Shape, Pool);
  PIN_BOTH(ps_roi_pool, Tensor, In, Rows, Pool);
  PIN_BOTH(ps_roi_pool_backward, Tensor, In, Rows, Shape, Pool);
  PIN_BOTH(ps_roi_align, Tensor, In, Rows, const RoiAlignOptions&);
  PIN_BOTH(ps_roi_align_backward, Tensor, In, Rows, Shape, const RoiAlignOptions&);
}

TEST(ReleasedFunctions, Deformable) {
  using Conv = const DeformConvOptions&;
  using Wanted = const DeformConvBackwardOptions&;
  PIN_BOTH(deform_conv2d, Tensor, In, In, In, Conv);
  pin<DeformConvGradients<Tensor>(C, In, In, In, In, Conv, Wanted)>(deform_conv2d_backward);
  pin<void(C, In, In, In, In, Conv, Wanted, const DeformConvGradients<View>&)>(
      deform_conv2d_backward);
  using Attention = const DeformableAttentionOptions&;
  PIN_BOTH(deformable_attention, Tensor, In, In, In, In, Attention);
  pin<DeformableAttentionGradients<Tensor>(C, In, In, In, In, In, Attention)>(
      deformable_attention_backward);
  pin<void(C, In, In, In, In, In, Attention, const DeformableAttentionGradients<View>&)>(
      deformable_attention_backward);
}

TEST(ReleasedFunctions, Points) {
  using namespace points;
  pin<Tensor(C, In, const FarthestOptions&)>(farthest);
  pin<RaggedTensor(C, Batch, const FarthestOptions&)>(farthest);
  pin<void(C, Rows, const FarthestOptions&, Out)>(farthest);
  pin<Neighbors(C, Rows, Rows, const NearestOptions&)>(nearest);
  pin<void(C, Rows, Rows, const NearestOptions&, Out, Out)>(nearest);
  pin<NearestGradients(C, In, Rows, Rows, In, const NearestBackwardOptions&)>(nearest_backward);
  pin<void(C, In, Rows, Rows, In, const NearestBackwardOptions&, Out, Out)>(nearest_backward);
  pin<RaggedTensor(C, Rows, Rows, const BallQueryOptions&)>(ball_query);
  PIN_BOTH(ball_query_padded, Tensor, Rows, Rows, const BallQueryOptions&);
  PIN_BOTH(group, Tensor, Rows, Rows);
  PIN_BOTH(group_backward, Tensor, In, Rows, Rows);
  PIN_BOTH(interpolate, Tensor, Rows, Rows, In);
  pin<InterpolateGradients(C, In, Rows, Rows, In)>(interpolate_backward);
  pin<void(C, In, Rows, Rows, In, Out, const std::optional<View>&)>(interpolate_backward);
  PIN_BOTH(scatter, Tensor, Rows, In, int64_t, points::Reduce);
  PIN_BOTH(scatter_backward, Tensor, In, Rows, In, int64_t, points::Reduce);
}

TEST(ReleasedFunctions, MasksAndTasks) {
  using Given = const MasksView&;
  static_assert(kTakes<MasksView, Masks>);
  pin<int64_t() const>(&Masks::size);
  pin<Masks(C, In, In, Size2d, const PasteMasksOptions&)>(paste_masks);
  pin<std::vector<ConstView>(C, Given)>(masks::crops);
  pin<Tensor(C, Given)>(masks::areas);
  PIN_BOTH(masks::dense, Tensor, Given);
  pin<std::vector<std::string>(C, Given)>(masks::rle);
  pin<Masks(C, In, In, In, const yolo::Letterbox&)>(yolo::assemble_masks);
  pin<Masks(C, In, In, In, Size2d)>(yolo::assemble_masks);
  pin<std::vector<yolo::Preset>(C, Ins, Size2d, std::optional<int64_t>)>(yolo::fitting_presets);
  pin<Tensor(C, In) const>(&yolo::Letterbox::to_image);
  pin<Tensor(C, In) const>(&yolo::Letterbox::to_input);
}

TEST(ReleasedFunctions, Ocr) {
  using Before = const ocr::PreprocessOptions&;
  pin<ocr::Preprocessed(C, In, Before)>(ocr::preprocess);
  pin<ocr::Preprocessed(C, Ins, Before)>(ocr::preprocess);
  pin<std::vector<ocr::Letterbox>(C, In, Before, Out)>(ocr::preprocess);
  pin<std::vector<ocr::Letterbox>(C, Ins, Before, Out)>(ocr::preprocess);
  pin<ocr::Lines(C, In, const std::optional<ocr::Letterbox>&, const ocr::FindLinesOptions&)>(
      ocr::find_lines);
  pin<int64_t() const>(&ocr::Lines::size);
  pin<ocr::Crops(C, In, In, const ocr::CropLinesOptions&)>(ocr::crop_lines);
  pin<Tensor(C, In, In, const ocr::CropLinesOptions&, Out)>(ocr::crop_lines);
  pin<ocr::Decoded(C, In, const ocr::CtcDecodeOptions&)>(ocr::ctc_decode);
}

// The arguments that may be left out.
static_assert(requires(C c, In in, Ins ins, Batch batch, Out out) {
  rotated::iou(c, in, in), boxes3d::iou(c, in, in), soft_nms(c, in, in), soft_nms(c, batch, in);
  generate_proposals(c, in, in, in, in, in), distribute_fpn_proposals(c, in);
  deform_conv2d(c, in, in, in), deform_conv2d_backward(c, in, in, in, in);
  deformable_attention(c, in, in, in, in), deformable_attention_backward(c, in, in, in, in, in);
  points::nearest_backward(c, in, in, in, in), points::interpolate_backward(c, in, in, in, in, out);
  paste_masks(c, in, in, 1), yolo::fitting_presets(c, ins, 640);
  ocr::preprocess(c, in), ocr::preprocess(c, ins), ocr::find_lines(c, in);
  ocr::crop_lines(c, in, in), ocr::ctc_decode(c, in);
});

}  // namespace

struct TheirArrays : ArrayAllocator {
  std::shared_ptr<void> allocate(Out, void*) override;
};

static_assert(!std::is_abstract_v<TheirArrays>);

}  // namespace foveal
