// The one list of operators: a table per family.

#include "backends/kernels.h"
#include "foveal/backend/box_clip.h"
#include "foveal/backend/boxes.h"
#include "foveal/backend/copy.h"
#include "foveal/backend/im2sequence.h"
#include "foveal/backend/multi_scale_roi_align.h"
#include "foveal/backend/nms.h"
#include "foveal/backend/pad_indices.h"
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

namespace foveal {
namespace {

// Who implements a kernel.
constexpr int kHost = 1;    // `reference` and `cpu`, each on its own
constexpr int kShared = 2;  // `reference` and `cpu`, with the same code
constexpr int kGpu = 4;

template <class Arguments, int kBackends>
void kernel(backend::BuiltInKernels& sets) {
  if constexpr ((kBackends & kHost) != 0) {
    sets.reference.add(reference::kernel<Arguments>());
#ifdef FOVEAL_HAS_HIGHWAY
    sets.cpu.add(cpu::kernel<Arguments>());
#endif
  }
  if constexpr ((kBackends & kShared) != 0) {
    sets.reference.add(host::kernel<Arguments>());
    sets.cpu.add(host::kernel<Arguments>());
  }
#if FOVEAL_HAS_CUDA || FOVEAL_HAS_OPENCL
  if constexpr ((kBackends & kGpu) != 0) sets.gpu.add(gpu::kernel<Arguments>());
#endif
}

}  // namespace

backend::BuiltInKernels backend::built_in_kernels() {
  BuiltInKernels sets;
  for (const auto add : {
           kernel<BoxClip, kHost | kGpu>,
           kernel<BoxIou, kHost | kGpu>,
           kernel<Nms, kHost | kGpu>,
           kernel<CheckRois, kHost | kGpu>,
           kernel<RoiAlign, kHost | kGpu>,
           kernel<RoiAlignBackward, kHost | kGpu>,
           kernel<Im2Sequence, kHost | kGpu>,
           kernel<Im2SequenceBackward, kHost | kGpu>,
           kernel<YoloDecode, kHost | kGpu>,
           kernel<YoloPreprocess, kHost | kGpu>,
           kernel<YoloPostprocess, kHost | kGpu>,
           kernel<PackWeight, kHost | kGpu>,
           kernel<SparseConv, kHost | kGpu>,
           kernel<SparseConvBackward, kHost | kGpu>,
           kernel<ScatterSites, kHost | kGpu>,
           kernel<GatherSites, kHost | kGpu>,
           kernel<FindSites, kHost | kGpu>,
           kernel<SparseMaxPool, kHost | kGpu>,
           kernel<SparseMaxPoolBackward, kHost | kGpu>,
           kernel<BuildRulebook, kHost | kGpu>,
           kernel<CheckSites, kHost | kGpu>,
           kernel<Voxelize, kHost | kGpu>,
           kernel<BoxConvert, kHost>,
           kernel<BoxEncode, kHost>,
           kernel<BoxDecode, kHost>,
           kernel<MultiScaleRoiAlign, kHost>,
           kernel<MultiScaleRoiAlignBackward, kHost>,
           kernel<YoloBox, kHost>,
           kernel<Coalesce, kHost>,
           kernel<SparseAvgPool, kHost>,
           kernel<SparseAvgPoolBackward, kHost>,
           kernel<PadIndices, kShared | kGpu>,
           kernel<CompareSites, kShared | kGpu>,
           kernel<ExportPairs, kShared | kGpu>,
           kernel<ImportPairs, kShared>,
           kernel<Copy, kGpu>,
       }) {
    add(sets);
  }
  return sets;
}

}  // namespace foveal
