// Calls of any operator that foveal_operators lists. Most arguments are of the right kind, and some
// are of another, or malformed. The catalogue's entries are what reaches deep into the kernels.

#include "fuzz/c_api.h"

#include <cstring>
#include <deque>
#include <iostream>

#include "foveal/c_api.h"

namespace foveal::testing {
namespace {

using Owned = std::unique_ptr<foveal_object, void (*)(foveal_object*)>;

bool succeeded(foveal_status status) {
  if (status == FOVEAL_OK) return true;
  if (status != FOVEAL_INTERNAL_ERROR && *foveal_last_error() != '\0') return false;
  std::cerr << "the C API broke a promise: a failure has its own status and a message: "
            << foveal_last_error() << '\n';
  std::abort();
}

const foveal_object* field(const foveal_object* object, const char* name) {
  const foveal_object* found = nullptr;
  foveal_get_object(object, name, &found);
  return found;
}

class Caller {
 public:
  explicit Caller(Arguments& make) : make_(make), rows_(make.between(0, 4)) {}

  /// Keeps the result, as an argument for later calls.
  bool call(const char* name) {
    foveal_call* call = nullptr;
    foveal_call_create(name, &call);
    const std::unique_ptr<foveal_call, void (*)(foveal_call*)> owner(call, foveal_call_free);
    const foveal_object* const parameters = field(field(operators(), name), "parameters");
    for (size_t i = 0; i < foveal_length(parameters); ++i) {
      const char* parameter = nullptr;
      const foveal_object* description = nullptr;
      int is_required = 0;
      foveal_get_item(parameters, i, &parameter, &description);
      foveal_get_bool(description, "required", &is_required);
      if (is_required != 0 ? !make_.rarely() : make_.between(0, 3) == 0) {
        succeeded(set(call, parameter, description));
      }
    }
    if (make_.between(0, 7) == 0) {
      succeeded(foveal_set_out(call, make_.one_of({"out", "values", "boxes", "0"}), tensor()));
    }
    foveal_object* result = nullptr;
    const bool ran =
        succeeded((make_.between(0, 7) == 0 ? foveal_plan : foveal_run)(call, &result));
    if (ran) read(results_.emplace_back(result, foveal_object_free).get());
    return ran;
  }

  const char* any_operator() { return any_item(operators()).first; }

 private:
  static const foveal_object* operators() {
    static const foveal_object* const all = [] {
      foveal_object* listed = nullptr;
      foveal_operators(&listed);
      return listed;
    }();
    return all;
  }

  /// Nulls if there is none.
  std::pair<const char*, const foveal_object*> any_item(const foveal_object* object) {
    std::pair<const char*, const foveal_object*> item;
    const auto last = static_cast<int64_t>(std::max<size_t>(foveal_length(object), 1)) - 1;
    foveal_get_item(object, make_.between(0, last), &item.first, &item.second);
    return item;
  }

  static void read(const foveal_object* object) {
    DLManagedTensor* exported = nullptr;
    if (succeeded(foveal_export_tensor(object, nullptr, &exported))) exported->deleter(exported);
    const foveal_object* item = nullptr;
    for (size_t i = 0; succeeded(foveal_get_item(object, i, nullptr, &item)); ++i) read(item);
  }

  const DLTensor* described(const View& given) {
    if (make_.rarely() || given.strides.size() != given.rank()) return nullptr;
    View& view = views_.emplace_back(given);
    const bool is_float = kFloatTypes.contains(view.dtype);
    const DLDataType type{static_cast<uint8_t>(is_float ? kDLFloat : kDLInt),
                          static_cast<uint8_t>(8 * size_of(view.dtype)), 1};
    DLTensor& tensor = tensors_.emplace_back(DLTensor{view.buffer,
                                                      {kDLCPU, 0},
                                                      view.rank(),
                                                      type,
                                                      &view.shape[0],
                                                      &view.strides[0],
                                                      static_cast<uint64_t>(view.byte_offset)});
    if (has_elements(view) && view.is_dense() && make_.flag()) tensor.strides = nullptr;
    // Only faults that can be seen: a tensor that lies about its memory is the caller's.
    const int64_t fault = make_.between(0, 127);
    const int32_t device = make_.one_of({0, -1, 12, INT32_MAX});
    if (fault == 0) tensor.ndim = make_.one_of({-1, 9, INT32_MAX, INT32_MIN});
    if (fault == 1) tensor.shape = nullptr;
    if (fault == 2) tensor.dtype.lanes = make_.one_of({0, 2, 65535});
    if (fault == 3) tensor.dtype.code = make_.between(0, 255);
    if (fault == 4) tensor.byte_offset = make_.one_of({UINT64_MAX, uint64_t{1} << 63});
    if (fault == 5) std::memcpy(&tensor.device, &device, sizeof device);
    return &tensor;
  }

  const DLTensor* tensor() {
    const Dims shape = make_.one_of<Dims>(
        {{rows_, 4}, {rows_, 4}, {rows_, 5}, {rows_}, {}, {1, 2, 3, 4}, {rows_, 2, 2}});
    return described(make_.array(shape, make_.flag() ? DType::Float32 : make_.float_type(), 0, 2));
  }

  foveal_status set_sparse(foveal_call* call, const char* name) {
    const View coords = make_.array({rows_, 3}, make_.index_type(),
                                    [](int64_t i) { return i % 3 == 2 ? i / 3 : 0; });
    const int64_t shape[]{1, 3, make_.integer(4, 6), 2};
    return foveal_set_sparse(call, name, described(coords), tensor(), shape,
                             make_.rarely() ? 4 : 3);
  }

  /// An earlier result or a part of it, which is at times of the kind that `maker` gives.
  foveal_status set_object(foveal_call* call, const char* name, const char* maker) {
    if (depth_ < 2 && make_.between(0, 7) != 0) {
      ++depth_;
      this->call(maker);
      --depth_;
    }
    const foveal_object* object = results_.empty() ? nullptr : results_.back().get();
    return foveal_set_object(call, name, make_.rarely() ? any_item(object).second : object);
  }

  foveal_status set(foveal_call* call, const char* name, const foveal_object* description) {
    const char* word = nullptr;
    foveal_get_string(description, "kind", &word);
    const std::string_view kind =
        make_.between(0, 31) != 0
            ? word
            : make_.one_of({"bool", "int", "double", "string", "ints", "doubles", "tensor",
                            "tensors", "tensor or ragged", "sparse", "rulebook", "preset"});
    const auto count = static_cast<size_t>(make_.one_of({1, 1, 2, 2, 4, 0, 3, 6, 9}));
    if (kind == "bool") return foveal_set_bool(call, name, make_.between(-1, 1));
    if (kind == "int") return foveal_set_int(call, name, make_.integer(0, 4));
    if (kind == "double") return foveal_set_double(call, name, make_.real({0.5, 1, 0}));
    if (kind == "string") {
      const char* choice = make_.one_of({"yolov5", "yolov8", ""});
      const foveal_object* const item = any_item(field(description, "choices")).second;
      if (item != nullptr) foveal_get_string(item, nullptr, &choice);
      return foveal_set_string(call, name, choice);
    }
    if (kind == "ints") {
      std::vector<int64_t> numbers(count);
      for (int64_t& number : numbers) number = make_.integer({1, 1, 2, 3, 32});
      return foveal_set_ints(call, name, numbers.data(), count);
    }
    if (kind == "doubles") {
      std::vector<double> numbers(count);
      for (double& number : numbers) number = make_.real({0.5, 1, 0, 4});
      return foveal_set_doubles(call, name, numbers.data(), count);
    }
    if (kind == "tensors") return foveal_set_tensors(call, name, tensor(), make_.between(0, 1));
    if (kind == "tensor or ragged" && make_.flag()) {
      const View offsets =
          make_.array({2}, make_.index_type(), [&](int64_t i) { return i * rows_; });
      return foveal_set_ragged(call, name, tensor(), described(offsets));
    }
    if (kind.starts_with("tensor")) return foveal_set_tensor(call, name, tensor());
    if (kind == "sparse") return set_sparse(call, name);
    if (kind == "rulebook") return set_object(call, name, "sparse.rulebook");
    if (kind == "preset") return set_object(call, name, "yolo.preset");
    return set_object(call, name, kind == "masks" ? "paste_masks" : "yolo.Letterbox");
  }

  Arguments& make_;
  const int64_t rows_;
  int depth_ = 0;
  std::deque<View> views_;
  std::deque<DLTensor> tensors_;
  std::vector<Owned> results_;
};

}  // namespace

bool fuzz_c_api(Arguments& make) {
  Caller caller(make);
  bool ran = false;
  for (int round = 0; round < 4; ++round) ran = caller.call(caller.any_operator()) || ran;
  return ran;
}

}  // namespace foveal::testing
