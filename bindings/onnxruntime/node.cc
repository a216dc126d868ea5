// The classes of node.h, over version 17 of onnxruntime's C API.

#include "bindings/onnxruntime/node.h"

#include <onnxruntime_c_api.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "bindings/onnxruntime/pool_size.h"

namespace foveal::onnx {
namespace {

/// In the order of DType.
constexpr std::array kElementTypes{
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,   ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,   ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,   ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32,  ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64};

using OwnedInfo =
    std::unique_ptr<OrtTensorTypeAndShapeInfo, decltype(OrtApi::ReleaseTensorTypeAndShapeInfo)>;

bool succeeds(const OrtApi& api, OrtStatus* status) {
  if (status == nullptr) return true;
  api.ReleaseStatus(status);
  return false;
}

DType dtype_in(const OrtApi& api, const OrtTensorTypeAndShapeInfo* info) {
  ONNXTensorElementDataType type{};
  check(api, api.GetTensorElementType(info, &type));
  const auto* found = std::ranges::find(kElementTypes, type);
  if (found == kElementTypes.end()) {
    refuse("tensors must hold floats or integers, got ONNX's type " + std::to_string(type));
  }
  return static_cast<DType>(found - kElementTypes.begin());
}

Dims shape_in(const OrtApi& api, const OrtTensorTypeAndShapeInfo* info) {
  size_t rank = 0;
  check(api, api.GetDimensionsCount(info, &rank));
  std::array<int64_t, kMaxRank> extents{};
  if (rank > extents.size()) refuse("tensors must have at most 8 axes");
  check(api, api.GetDimensions(info, extents.data(), rank));
  return Dims(std::span(extents).first(rank));
}

View view_of(const OrtApi& api, const OrtValue* value) {
  int is_tensor = 0;
  if (value != nullptr) check(api, api.IsTensor(value, &is_tensor));
  if (is_tensor == 0) refuse("every input must be a tensor, and none may have an empty name");
  OrtTensorTypeAndShapeInfo* info = nullptr;
  check(api, api.GetTensorTypeAndShape(value, &info));
  const OwnedInfo owner(info, api.ReleaseTensorTypeAndShapeInfo);
  View view{.dtype = dtype_in(api, info), .shape = shape_in(api, info)};
  view.strides = strides_of(view.shape);
  check(api, api.GetTensorMutableData(const_cast<OrtValue*>(value), &view.buffer));
  return view;
}

/// Empty unless `get(elements, &count)` finds an attribute of that type.
template <class List>
List read_list(const OrtApi& api, const auto& get) {
  size_t count = 0;
  if (!succeeds(api, get(nullptr, &count)) || count == 0) return {};
  List list(count, {});
  check(api, get(list.data(), &count));
  return list;
}

}  // namespace

void check(const OrtApi& api, OrtStatus* status) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, decltype(api.ReleaseStatus)> owner(status, api.ReleaseStatus);
  refuse(api.GetErrorMessage(status));
}

void copy_bytes(const Context& context, void* to, const void* from, int64_t bytes) {
  // A part takes several times as long as handing it to a thread that is spinning.
  constexpr int64_t kMinPartBytes = 128 << 10;
  const int64_t useful = bytes / kMinPartBytes;
  const int64_t parts = useful < 2 ? 1 : std::min<int64_t>(useful, context.executor->concurrency());
  const auto copy_part = [&](int part) {
    const int64_t first = bytes * part / parts;
    std::memcpy(static_cast<std::byte*>(to) + first, static_cast<const std::byte*>(from) + first,
                bytes * (part + 1) / parts - first);
  };
  if (parts > 1) return context.executor->run(static_cast<int>(parts), std::cref(copy_part));
  if (bytes > 0) copy_part(0);
}

size_t NodeInfo::input_count() const {
  size_t count = 0;
  check(api_, api_.KernelInfo_GetInputCount(info_, &count));
  return count;
}

size_t NodeInfo::output_count() const {
  size_t count = 0;
  check(api_, api_.KernelInfo_GetOutputCount(info_, &count));
  return count;
}

// The API does not tell an attribute's type, so each is tried.
std::optional<Attribute> NodeInfo::attribute(const std::string& name) const {
  const char* const key = name.c_str();
  if (int64_t one = 0; succeeds(api_, api_.KernelInfoGetAttribute_int64(info_, key, &one))) {
    return Attribute(name, std::vector{one});
  }
  if (float one = 0; succeeds(api_, api_.KernelInfoGetAttribute_float(info_, key, &one))) {
    return Attribute(name, std::vector{one});
  }
  const auto with = [&](auto get) {
    return [this, key, get](auto to, size_t* count) { return get(info_, key, to, count); };
  };
  auto text = read_list<std::string>(api_, with(api_.KernelInfoGetAttribute_string));
  if (!text.empty()) {
    text.pop_back();  // The terminator.
    return Attribute(name, std::move(text));
  }
  const auto reals =
      read_list<std::vector<float>>(api_, with(api_.KernelInfoGetAttributeArray_float));
  if (!reals.empty()) return Attribute(name, reals);
  size_t count = 0;
  const auto get_integers = with(api_.KernelInfoGetAttributeArray_int64);
  if (!succeeds(api_, get_integers(nullptr, &count))) return std::nullopt;
  return Attribute(name, read_list<std::vector<int64_t>>(api_, get_integers));
}

std::optional<ConstView> NodeInfo::constant_input(size_t index) const {
  int is_constant = 0;
  const OrtValue* value = nullptr;
  check(api_, api_.KernelInfoGetConstantInput_tensor(info_, index, &is_constant, &value));
  if (is_constant == 0) return std::nullopt;
  return view_of(api_, value);
}

const void* NodeInfo::session() const {
  const OrtLogger* logger = nullptr;
  return succeeds(api_, api_.KernelInfo_GetLogger(info_, &logger))
             ? logger
             : static_cast<const void*>(info_);
}

ConstView NodeRun::input(size_t index) const {
  const OrtValue* value = nullptr;
  check(api_, api_.KernelContext_GetInput(kernel_context_, index, &value));
  return view_of(api_, value);
}

std::optional<View> NodeRun::output(size_t index, const Dims& shape, DType dtype) const {
  size_t count = 0;
  check(api_, api_.KernelContext_GetOutputCount(kernel_context_, &count));
  if (index >= count) return std::nullopt;
  OrtValue* value = nullptr;
  check(api_,
        api_.KernelContext_GetOutput(kernel_context_, index, shape.begin(), shape.size(), &value));
  if (value == nullptr) return std::nullopt;
  // onnxruntime allocates the type that the model declares, which may be narrower.
  const View out = view_of(api_, value);
  if (out.dtype != dtype || out.shape != shape) {
    refuse("output " + std::to_string(index) + " must be declared as " +
           std::string(name_of(dtype)) + ", got " + std::string(name_of(out.dtype)));
  }
  return out;
}

void NodeRun::set_output(size_t index, const ConstView& array) const {
  const std::optional<View> out = output(index, array.shape, array.dtype);
  if (!out || array.size() == 0) return;
  copy_bytes(context_, out->buffer, static_cast<const std::byte*>(array.buffer) + array.byte_offset,
             array.size() * size_of(array.dtype));
}

int NodeRun::concurrency() const {
  if (threads_ == 0) threads_ = pool_size_.threads(*context_.executor);
  return threads_;
}

void NodeRun::run(int count, const std::function<void(int)>& task) {
  using Task = std::function<void(int)>;
  const auto call = [](void* function, size_t index) {
    (*static_cast<const Task*>(function))(static_cast<int>(index));
  };
  check(api_,
        api_.KernelContext_ParallelFor(kernel_context_, call, count, 0, const_cast<Task*>(&task)));
}

size_t NodeShapes::input_count() const {
  size_t count = 0;
  check(api_, api_.ShapeInferContext_GetInputCount(context_, &count));
  return count;
}

std::optional<Attribute> NodeShapes::attribute(const std::string& name) const {
  const OrtOpAttr* found = nullptr;
  const bool exists =
      succeeds(api_, api_.ShapeInferContext_GetAttribute(context_, name.c_str(), &found));
  if (!exists || found == nullptr) return std::nullopt;

  // Versions differ in how they tell the size, so this has room for any attribute that makes sense.
  constexpr size_t kMaxElements = 1024;
  const auto read = [&]<class T>(std::initializer_list<OrtOpAttrType> types, T zero) {
    std::vector<T> list(kMaxElements, zero);
    for (const OrtOpAttrType type : types) {
      size_t bytes = 0;
      if (!succeeds(api_,
                    api_.ReadOpAttr(found, type, list.data(), list.size() * sizeof(T), &bytes)))
        continue;
      list.resize(bytes / sizeof(T));
      return list;
    }
    return std::vector<T>{};
  };
  if (auto integers = read({ORT_OP_ATTR_INT, ORT_OP_ATTR_INTS}, int64_t{}); !integers.empty()) {
    return Attribute(name, std::move(integers));
  }
  if (const auto reals = read({ORT_OP_ATTR_FLOAT, ORT_OP_ATTR_FLOATS}, 0.0F); !reals.empty()) {
    return Attribute(name, reals);
  }
  const auto text = read({ORT_OP_ATTR_STRING}, '\0');
  return Attribute(name, std::string(text.begin(), std::ranges::find(text, '\0')));
}

TensorType NodeShapes::input(size_t index) const {
  OrtTensorTypeAndShapeInfo* info = nullptr;  // The context's own.
  check(api_, api_.ShapeInferContext_GetInputTypeShape(context_, index, &info));
  const Dims shape = shape_in(api_, info);
  std::array<const char*, kMaxRank> symbols{};
  check(api_, api_.GetSymbolicDimensions(info, symbols.data(), shape.size()));
  TensorType type{dtype_in(api_, info), {}};
  for (int axis = 0; axis < shape.size(); ++axis) {
    type.shape.push_back({shape[axis], symbols[axis] != nullptr ? symbols[axis] : ""});
  }
  return type;
}

void NodeShapes::set_output(size_t index, const TensorType& type) const {
  if (index >= min_outputs_) return;
  // The API has no unnamed extent, and onnxruntime takes those of one name to be equal.
  static std::atomic<uint64_t> names_made{0};
  std::vector<Extent> shape = type.shape;
  std::vector<int64_t> values;
  std::vector<const char*> symbols;
  for (Extent& extent : shape) {
    if (extent.value < 0 && extent.symbol.empty()) {
      extent.symbol = "foveal_" + std::to_string(names_made++);
    }
    values.push_back(extent.value);
    symbols.push_back(extent.value < 0 ? extent.symbol.c_str() : "");
  }
  OrtTensorTypeAndShapeInfo* info = nullptr;
  check(api_, api_.CreateTensorTypeAndShapeInfo(&info));
  const OwnedInfo owner(info, api_.ReleaseTensorTypeAndShapeInfo);
  check(api_, api_.SetTensorElementType(info, kElementTypes.at(static_cast<size_t>(type.dtype))));
  check(api_, api_.SetDimensions(info, values.data(), values.size()));
  check(api_, api_.SetSymbolicDimensions(info, symbols.data(), symbols.size()));
  check(api_, api_.ShapeInferContext_SetOutputTypeShape(context_, index, info));
}

}  // namespace foveal::onnx
