// The one list of operators: a table per family. A row names an operator's description, and the
// kernels that it is the first to need, with the backends that have them and the types that they
// take.

#include "backends/kernels.h"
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
#include "foveal/backend/sparse/voxelize.h"
#include "foveal/backend/yolo_box.h"
#include "foveal/backend/yolo_decode.h"
#include "foveal/backend/yolo_postprocess.h"
#include "foveal/backend/yolo_preprocess.h"
#include "ops/description.h"

namespace foveal {
namespace ops {
namespace {

// Who implements a kernel.
constexpr int kHost = 1;    // `reference` and `cpu`, each on its own
constexpr int kShared = 2;  // `reference` and `cpu`, with the same code
constexpr int kGpu = 4;

template <class Arguments, int kBackends, const DTypeSet& kTypes = kFloatTypes>
void kernel(backend::BuiltInKernels& sets) {
  if constexpr ((kBackends & kHost) != 0) {
    sets.reference.add<Arguments>({reference::kernel<Arguments>, kTypes});
#ifdef FOVEAL_HAS_HIGHWAY
    sets.cpu.add<Arguments>({cpu::kernel<Arguments>, kTypes});
#endif
  }
  if constexpr ((kBackends & kShared) != 0) {
    sets.reference.add<Arguments>({host::kernel<Arguments>, kTypes});
    sets.cpu.add<Arguments>({host::kernel<Arguments>, kTypes});
  }
#if FOVEAL_HAS_CUDA || FOVEAL_HAS_OPENCL
  if constexpr ((kBackends & kGpu) != 0) sets.gpu.add<Arguments>({gpu::kernel<Arguments>, kTypes});
#endif
}

struct Row {
  Description (*describe)();
  std::array<void (*)(backend::BuiltInKernels&), 3> kernels;
};

}  // namespace

// NOLINTBEGIN(bugprone-forward-declaration-namespace): a kernel may have its operator's name.
constexpr Row kBoxes[]{
    {describe<struct BoxClip>, {kernel<backend::BoxClip, kHost | kGpu>}},
    {describe<struct BoxIou>, {kernel<backend::BoxIou, kHost | kGpu>}},
    {describe<struct BoxConvert>, {kernel<backend::BoxConvert, kHost | kGpu>}},
    {describe<struct BoxEncode>, {kernel<backend::BoxEncode, kHost | kGpu>}},
    {describe<struct BoxDecode>, {kernel<backend::BoxDecode, kHost | kGpu>}},
    {describe<struct RotatedIou>, {kernel<backend::RotatedIou, kHost | kGpu>}},
    {describe<struct Boxes3dIou>, {}},
    {describe<struct RotatedCorners>, {kernel<backend::RotatedCorners, kHost>}},
    {describe<struct RotatedFromPoints>, {kernel<backend::RotatedFromPoints, kHost>}},
};

constexpr Row kNms[]{
    {describe<struct Nms>,
     {kernel<backend::Nms, kHost | kGpu>, kernel<backend::Copy, kGpu, kAllTypes>}},
    {describe<struct NmsPadded>, {kernel<backend::PadIndices, kShared | kGpu, kIndexTypes>}},
    {describe<struct RotatedNms>, {kernel<backend::RotatedNms, kHost | kGpu>}},
    {describe<struct Boxes3dNms>, {}},
    {describe<struct SoftNms>, {kernel<backend::SoftNms, kHost>}},
    {describe<struct MatrixNms>, {kernel<backend::MatrixNms, kHost>}},
    {describe<struct GenerateProposals>, {kernel<backend::GenerateProposals, kHost>}},
    {describe<struct DistributeFpnProposals>, {kernel<backend::DistributeFpnProposals, kShared>}},
};

constexpr Row kRoi[]{
    {describe<struct RoiAlign>,
     {kernel<backend::RoiAlign, kHost | kGpu>, kernel<backend::CheckRois, kShared | kGpu>,
      kernel<backend::RoiAlignMax, kHost>}},
    {describe<struct RoiAlignBackward>,
     {kernel<backend::RoiAlignBackward, kHost | kGpu>,
      kernel<backend::RoiAlignMaxBackward, kHost>}},
    {describe<struct MultiScaleRoiAlign>, {kernel<backend::MultiScaleRoiAlign, kHost | kGpu>}},
    {describe<struct MultiScaleRoiAlignBackward>,
     {kernel<backend::MultiScaleRoiAlignBackward, kHost | kGpu>}},
    {describe<struct RotatedRoiAlign>, {kernel<backend::RotatedRoiAlign, kHost>}},
    {describe<struct RotatedRoiAlignBackward>, {kernel<backend::RotatedRoiAlignBackward, kHost>}},
    {describe<struct RoiPool>, {kernel<backend::RoiPool, kHost>}},
    {describe<struct RoiPoolWithArgmax>, {}},
    {describe<struct RoiPoolBackward>, {kernel<backend::RoiPoolBackward, kHost>}},
    {describe<struct PsRoiPool>, {kernel<backend::PsRoiPool, kHost>}},
    {describe<struct PsRoiPoolBackward>, {kernel<backend::PsRoiPoolBackward, kHost>}},
    {describe<struct PsRoiAlign>, {kernel<backend::PsRoiAlign, kHost>}},
    {describe<struct PsRoiAlignBackward>, {kernel<backend::PsRoiAlignBackward, kHost>}},
};

constexpr Row kYolo[]{
    {describe<struct YoloBox>, {kernel<backend::YoloBox, kHost | kGpu>}},
    {describe<struct YoloDecode>, {kernel<backend::YoloDecode, kHost | kGpu>}},
    {describe<struct YoloPreprocess>, {kernel<backend::YoloPreprocess, kHost | kGpu>}},
    {describe<struct YoloPostprocess>, {kernel<backend::YoloPostprocess, kHost | kGpu>}},
    {describe<struct YoloPostprocessPadded>, {}},
};

constexpr Row kMasks[]{
    {describe<struct PasteMasks>,
     {kernel<backend::ResampleMasks, kHost>, kernel<backend::DenseMasks, kHost, kIntegerTypes>}},
    {describe<struct YoloAssembleMasks>, {kernel<backend::EncodeMasks, kHost, kIntegerTypes>}},
};

constexpr Row kSequence[]{
    {describe<struct Im2Sequence>, {kernel<backend::Im2Sequence, kHost | kGpu, kAllTypes>}},
    {describe<struct Im2SequenceBackward>, {kernel<backend::Im2SequenceBackward, kHost | kGpu>}},
};

constexpr Row kOcr[]{
    {describe<struct OcrPreprocess>, {}},
    {describe<struct OcrFindLines>, {kernel<backend::FindLines, kHost>}},
    {describe<struct OcrCropLines>, {kernel<backend::CropLines, kHost>}},
    {describe<struct OcrCtcDecode>, {kernel<backend::CtcBestPath, kHost>}},
};

constexpr Row kDeformable[]{
    {describe<struct DeformableAttention>, {kernel<backend::DeformableAttention, kHost | kGpu>}},
    {describe<struct DeformableAttentionBackward>,
     {kernel<backend::DeformableAttentionBackward, kHost | kGpu>}},
    {describe<struct DeformConv>, {kernel<backend::DeformConv, kHost>}},
    {describe<struct DeformConvBackward>, {kernel<backend::DeformConvBackward, kHost>}},
};

constexpr Row kSparse[]{
    {describe<struct SparseVoxelize>, {kernel<backend::Voxelize, kHost | kGpu>}},
    {describe<struct SparseCoalesce>, {kernel<backend::Coalesce, kHost | kGpu>}},
    {describe<struct SparseRulebook>, {kernel<backend::BuildRulebook, kHost | kGpu, kIndexTypes>}},
    {describe<struct SparseRulebookFromPairs>,
     {kernel<backend::ImportPairs, kShared | kGpu, kIndexTypes>}},
    {describe<struct SparseExportPairs>,
     {kernel<backend::ExportPairs, kShared | kGpu, kIndexTypes>}},
    {describe<struct SparsePackWeight>, {kernel<backend::PackWeight, kHost | kGpu>}},
    {describe<struct SparseConv>,
     {kernel<backend::SparseConv, kHost | kGpu>,
      kernel<backend::CompareSites, kShared | kGpu, kIndexTypes>}},
    {describe<struct SparseConvBackward>, {kernel<backend::SparseConvBackward, kHost | kGpu>}},
    {describe<struct SparseMaxPool>, {kernel<backend::SparseMaxPool, kHost | kGpu>}},
    {describe<struct SparseMaxPoolBackward>,
     {kernel<backend::SparseMaxPoolBackward, kHost | kGpu>}},
    {describe<struct SparseAvgPool>, {kernel<backend::SparseAvgPool, kHost | kGpu>}},
    {describe<struct SparseAvgPoolBackward>,
     {kernel<backend::SparseAvgPoolBackward, kHost | kGpu>}},
    {describe<struct SparseToDense>,
     {kernel<backend::ScatterSites, kHost | kGpu>,
      kernel<backend::CheckSites, kHost | kGpu, kIndexTypes>}},
    {describe<struct SparseToDenseBackward>, {kernel<backend::GatherSites, kHost | kGpu>}},
    {describe<struct SparseFromDense>, {kernel<backend::FindSites, kHost | kGpu>}},
    {describe<struct SparseFromDenseBackward>, {}},
};

constexpr Row kPoints[]{
    {describe<struct PointsFarthest>, {kernel<backend::FarthestPoints, kHost>}},
    {describe<struct PointsNearest>, {kernel<backend::NearestPoints, kHost>}},
    {describe<struct PointsNearestBackward>, {kernel<backend::NearestPointsBackward, kShared>}},
    {describe<struct PointsBallQuery>, {kernel<backend::BallQuery, kHost>}},
    {describe<struct PointsBallQueryPadded>, {kernel<backend::BallQueryPadded, kHost>}},
    {describe<struct PointsGroup>,
     {kernel<backend::ReduceRows, kHost>, kernel<backend::ResolveIndices, kHost, kIndexTypes>}},
    {describe<struct PointsGroupBackward>, {kernel<backend::ReduceRowsBackward, kHost>}},
    {describe<struct PointsInterpolate>, {}},
    {describe<struct PointsInterpolateBackward>, {}},
    {describe<struct PointsScatter>, {}},
    {describe<struct PointsScatterBackward>, {}},
    {describe<struct Boxes3dPointsInBoxes>, {kernel<backend::PointsInBoxes, kHost>}},
    {describe<struct Boxes3dPointsInBoxesAll>, {kernel<backend::PointsInBoxesAll, kHost>}},
    {describe<struct Boxes3dRoiAwarePool>, {kernel<backend::LinkVoxels, kShared>}},
    {describe<struct Boxes3dRoiAwarePoolBackward>, {}},
    {describe<struct Boxes3dRoiPointPool>, {kernel<backend::SamplePoints, kShared>}},
    {describe<struct Boxes3dRoiPointPoolBackward>, {}},
};
// NOLINTEND(bugprone-forward-declaration-namespace)

constexpr std::pair<std::string_view, std::span<const Row>> kFamilies[]{
    {"boxes", kBoxes},   {"nms", kNms},           {"roi", kRoi},
    {"yolo", kYolo},     {"sequence", kSequence}, {"deformable", kDeformable},
    {"sparse", kSparse}, {"masks", kMasks},       {"ocr", kOcr},
    {"points", kPoints}};

std::span<const Description> operators() {
  // Never destroyed: a detached thread may call while the process exits.
  static const auto* const all = [] {
    auto descriptions = std::make_unique<std::vector<Description>>();
    for (const auto& [family, rows] : kFamilies) {
      for (const Row& row : rows) descriptions->emplace_back(row.describe()).family = family;
    }
    return descriptions.release();
  }();
  return *all;
}

}  // namespace ops

backend::BuiltInKernels backend::built_in_kernels() {
  BuiltInKernels sets;
  for (const auto& [family, rows] : ops::kFamilies) {
    for (const ops::Row& row : rows) {
      for (const auto add : row.kernels) {
        if (add != nullptr) add(sets);
      }
    }
  }
  return sets;
}

}  // namespace foveal
