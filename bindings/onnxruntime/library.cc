// The library's entry point, which gives onnxruntime the nodes of the domain ai.foveal.

#include <onnxruntime_c_api.h>

#include <algorithm>
#include <list>
#include <map>
#include <mutex>

#include "bindings/onnxruntime/node.h"
#include "bindings/onnxruntime/pool_size.h"
#include "bindings/onnxruntime/rulebook.h"
#include "bindings/onnxruntime/standard_nodes.h"

namespace foveal::onnx {
namespace {

constexpr uint32_t kApiVersion = 17;
static_assert(ORT_API_VERSION >= kApiVersion, "The header must be of onnxruntime 1.17 or newer");
constexpr const char* kDomain = "ai.foveal";
/// A stored format: see docs/onnx.md.
constexpr int kOpset = 1;

std::vector<Node> all_nodes() {
  std::vector<Node> nodes = described_nodes();
  // For the body of a function, where a model cannot declare the type of a node's output.
  Node attention = *std::ranges::find(nodes, "DeformableAttention", &Node::op_type);
  attention.op_type += "Float";
  attention.output_type = DType::Float32;
  nodes.push_back(std::move(attention));
  nodes.push_back(rulebook_node());
  nodes.push_back(onnx_roi_align_node());
  nodes.push_back(onnx_non_max_suppression_node());
  nodes.push_back(onnx_deform_conv_node());
  return nodes;
}

/// No exception may reach onnxruntime, whose C++ runtime is not this library's.
OrtStatus* status_of(const OrtApi& api, const auto& step) noexcept {
  try {
    step();
    return nullptr;
  } catch (const Error& error) {
    const bool is_bad_input =
        error.kind() == ErrorKind::InvalidValue || error.kind() == ErrorKind::InvalidType;
    return api.CreateStatus(is_bad_input ? ORT_INVALID_ARGUMENT : ORT_FAIL, error.what());
  } catch (const std::exception& error) {
    return api.CreateStatus(ORT_FAIL, error.what());
  }
}

struct Instance {
  const OrtApi& api;
  Kernel kernel;
  std::shared_ptr<PoolSize> pool_size;
};

/// onnxruntime's schemas cannot say that an output has the type of a certain input, and its shape
/// inference crashes on an optional input that is left out. So inputs and outputs are variadic.
struct CustomOp : OrtCustomOp {
  CustomOp(const OrtApi& its_api, Node its_node, bool infers_shapes)
      : OrtCustomOp{}, api(its_api), node(std::move(its_node)) {
    using Op = const OrtCustomOp*;
    version = kApiVersion;
    GetName = [](Op op) { return of(op).node.op_type.c_str(); };
    GetExecutionProviderType = [](Op) -> const char* { return nullptr; };
    GetStartVersion = GetEndVersion = [](Op) { return kOpset; };
    GetInputTypeCount = GetOutputTypeCount = [](Op) -> size_t { return 1; };
    GetInputType = [](Op, size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; };
    GetOutputType = [](Op op, size_t) {
      const std::optional<DType> type = of(op).node.output_type;
      if (type == DType::Float32) return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
      return type ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 : ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    };
    GetInputCharacteristic =
        GetOutputCharacteristic = [](Op, size_t) { return INPUT_OUTPUT_VARIADIC; };
    GetVariadicInputMinArity = [](Op) { return 1; };
    GetVariadicOutputMinArity = [](Op op) { return of(op).node.min_outputs; };
    GetVariadicInputHomogeneity = GetVariadicOutputHomogeneity = [](Op) { return 0; };
    GetInputMemoryType = [](Op, size_t) { return OrtMemTypeDefault; };
    CreateKernelV2 = create;
    KernelComputeV2 = compute;
    KernelDestroy = [](void* instance) { delete static_cast<Instance*>(instance); };
    if (infers_shapes && node.infer_shapes) InferOutputShapeFn = infer;
  }

  static const CustomOp& of(const OrtCustomOp* op) { return *static_cast<const CustomOp*>(op); }

  static OrtStatus* create(const OrtCustomOp* op, const OrtApi* api, const OrtKernelInfo* info,
                           void** instance) {
    return status_of(*api, [&] {
      try {
        const NodeInfo given(*api, info);
        *instance = new Instance{*api, of(op).node.create(given), PoolSize::of(given.session())};
      } catch (const Error& error) {  // onnxruntime names the node only when a Run fails.
        throw Error(error.kind(), of(op).node.op_type + ": " + error.what());
      }
    });
  }

  static OrtStatus* compute(void* instance, OrtKernelContext* context) {
    const Instance& self = *static_cast<const Instance*>(instance);
    return status_of(self.api, [&] { self.kernel(NodeRun(self.api, context, *self.pool_size)); });
  }

  /// What is wrong with a node is told when its kernel is created or run.
  static OrtStatus* infer(const OrtCustomOp* op, OrtShapeInferContext* context) {
    const OrtApi& api = of(op).api;
    const NodeShapes shapes(api, context, of(op).node.min_outputs);
    api.ReleaseStatus(status_of(api, [&] { of(op).node.infer_shapes(shapes); }));
    return nullptr;
  }

  const OrtApi& api;
  Node node;
};

/// Sessions refer to it for as long as they live, so it is never freed.
struct Domain {
  OrtCustomOpDomain* handle = nullptr;
  std::list<CustomOp> ops;
};

/// Version 1.17 would crash before shape inference on a node with an input whose name is empty.
bool can_infer_shapes(const OrtApiBase& base) {
  return !std::string_view(base.GetVersionString()).starts_with("1.17.");
}

/// A process may hold more than one onnxruntime.
OrtCustomOpDomain* domain_for(const OrtApiBase& base, const OrtApi& api) {
  static std::mutex mutex;
  static auto& domains = *new std::map<const OrtApi*, Domain>;
  const std::lock_guard lock(mutex);
  if (!domains.contains(&api)) {
    Domain domain;
    check(api, api.CreateCustomOpDomain(kDomain, &domain.handle));
    for (Node& node : all_nodes()) {
      const CustomOp& op = domain.ops.emplace_back(api, std::move(node), can_infer_shapes(base));
      check(api, api.CustomOpDomain_Add(domain.handle, &op));
    }
    domains.emplace(&api, std::move(domain));
  }
  return domains.at(&api).handle;
}

}  // namespace
}  // namespace foveal::onnx

extern "C" [[gnu::visibility("default")]] OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                                       const OrtApiBase* base) {
  using namespace foveal::onnx;
  const OrtApi* const api = base->GetApi(kApiVersion);
  if (api == nullptr) {
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "foveal needs onnxruntime 1.17 or newer");
  }
  return status_of(*api, [&] {
    // A domain that is added twice conflicts with itself.
    constexpr const char* kMark = "ai.foveal.registered";
    int is_registered = 0;
    check(*api, api->HasSessionConfigEntry(options, kMark, &is_registered));
    if (is_registered != 0) return;
    check(*api, api->AddCustomOpDomain(options, domain_for(*base, *api)));
    check(*api, api->AddSessionConfigEntry(options, kMark, "1"));
  });
}
