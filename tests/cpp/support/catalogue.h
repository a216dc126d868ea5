#pragma once

// The catalogue of test cases: one entry per operator, defined in tests/cases/FAMILY.cc. The suites
// in tests/suites and the fuzzer run every entry, and name no operator themselves.

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/text.h"
#include "fuzz/arguments.h"
#include "support/array.h"
#include "support/huge_batch.h"

namespace foveal::testing {

using Results = std::vector<Tensor>;
using Outputs = std::span<const View>;

/// An operator bound to its arguments.
struct TestCall {
  std::function<Results(const Context&)> allocating;
  /// The overload that writes the first `outputs` results into the caller's arrays.
  std::function<void(const Context&, Outputs)> writing{};
  size_t outputs = 0;

  /// Unset: outputs are laid out like the inputs.
  std::optional<Placement> out_placement{};
  /// For arguments on which even an inexact operator has only one right result.
  bool is_exact = false;
  bool check_values = true;
  /// Part of the error that the call must give with `check_values` on.
  std::string refusal{};

  TestCall into(Placement placement) && {
    out_placement = placement;
    return std::move(*this);
  }

  TestCall unchecked(const std::string& refusal_if_checked = "") && {
    check_values = false;
    refusal = refusal_if_checked;
    return std::move(*this);
  }
};

inline Results results_of(const Tensor& result) { return {result}; }
inline Results results_of(const Results& results) { return results; }
inline Results results_of(const SparseTensor& result) { return {result.values, result.coords}; }

/// For a struct of two tensors, such as a ragged batch.
template <class Pair>
Results results_of(const Pair& result) {
  const auto& [first, second] = result;
  return {first, second};
}

/// Binds both overloads of an operator: `call(context)`, and `call(context, out...)` with kOutputs
/// arrays.
template <size_t kOutputs = 1, class Function>
TestCall call_of(const Function& call) {
  const auto writing = [=]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return [=](const Context& context, [[maybe_unused]] Outputs out) {
      call(context, out[kIndex]...);
    };
  };
  return {[=](const Context& context) { return results_of(call(context)); },
          writing(std::make_index_sequence<kOutputs>()), kOutputs};
}

/// The outputs of one run: NaN-filled arrays between guard bytes if the operator takes `out`, and
/// else its results.
class CallOutputs {
 public:
  /// The arrays get the shapes and types of `like`.
  CallOutputs(const TestCall& call, const Results& like, Placement placement = Placement::Dense,
              Device device = {});

  /// Makes the call, and allocates nothing besides. It may be repeated.
  CallOutputs& run(const Context& context);
  std::vector<ConstView> views() const;
  auto bytes() const { return bytes_in_each(views()); }

  std::vector<Array> arrays;

 private:
  const TestCall& call_;
  std::vector<View> views_;
  Results results_;
};

/// The element type and memory layout in which a case runs.
struct Variant {
  DType dtype = DType::Float32;
  Placement placement = Placement::Dense;
};
using Variants = std::vector<Variant>;
inline constexpr Variant kStaged{DType::Float16, Placement::Strided};
inline const Variants kBothPrecisions{{DType::Float32}, {DType::Float64}};
inline const Variants kFastLayouts{{}, {.placement = Placement::ChannelsLast}};

Variants variants_of(const std::vector<DType>& dtypes = kFloats,
                     const std::vector<Placement>& placements = kPlacements);

/// How one array differs from its case's variant.
struct Override {
  std::optional<DType> dtype{};
  std::optional<Placement> placement{};
  bool on_host = false;  ///< For small data, which a GPU call may leave there.
};
inline constexpr Override kDenseFloat32{DType::Float32, Placement::Dense};
inline constexpr Override kHostFloat32{DType::Float32, Placement::Dense, true};
inline constexpr Override kHostInt32{DType::Int32, Placement::Dense, true};

/// Makes and owns the arrays of one variant of a case.
class Inputs {
 public:
  explicit Inputs(Variant variant = {}, size_t variant_index = 0, Device target = tested_device())
      : dtype(variant.dtype), placement(variant.placement), index(variant_index), device(target) {}

  /// From values in row-major order.
  ConstView of(const Dims& shape, const Values& values, const Override& how = {});
  /// Uniform in [low, high), with a new seed for each array.
  ConstView random(const Dims& shape, double low = -1, double high = 1, const Override& how = {});

  const DType dtype;
  const Placement placement;
  const size_t index;  ///< The variant's position among the case's, to rotate options by.
  const Device device;

 private:
  std::vector<Array> arrays_;
};

/// The parity suite runs every case. A role adds the case to other suites.
enum class Role {
  Parity,
  Typical,  ///< Allocation failure and concurrent callers, which repeat it many times.
  Small,    ///< Oclgrind, a slow simulator. Without a small case, it runs the typical ones.
  Scratch,  ///< Must take scratch from its context, and fail cleanly without it.
};

using MakeCall = std::function<TestCall(Inputs&)>;

struct Case {
  std::string name;
  Role role;
  Variants variants;
  MakeCall make;
};

/// One operator's cases. It needs `fuzz` and a typical case; the rest are optional.
struct Entry {
  /// A hard case. It must give the same call each time that it is made.
  void add(const std::string& title, const Variants& variants, const MakeCall& make) {
    cases.push_back({title, Role::Parity, variants, make});
  }
  void add(const std::string& title, const MakeCall& make) { add(title, {Variant{}}, make); }
  /// A call of moderate size: in the two fast layouts, and in arrays that kernels have to stage.
  void typical(const MakeCall& make) {
    const Variants variants{{}, {.placement = Placement::ChannelsLast}, kStaged};
    cases.push_back({"typical", Role::Typical, variants, make});
  }
  /// The smallest call that reaches each GPU kernel and crosses its tiles.
  void small(const MakeCall& make, Variant variant = {}) {
    cases.push_back({"small", Role::Small, {variant}, make});
  }
  void scratch(const MakeCall& make, Variant variant = kStaged) {
    cases.push_back({"scratch", Role::Scratch, {variant}, make});
  }
  /// A call on arrays of more than 2^31 elements.
  void huge(const std::function<void(HugeBatch&)>& call) { huge_cases.push_back(call); }

  bool has(Role role) const { return std::ranges::count(cases, role, &Case::role) > 0; }
  bool is_backward() const { return name.ends_with("_backward"); }
  /// From the operator's description. Utilities that have none only move data, so they are exact.
  bool is_exact() const;

  std::string name;  ///< As in the operator's description.
  /// Makes a call from the fuzzer's bytes.
  std::function<TestCall(Arguments&)> fuzz{};
  /// The operator has no GPU kernel. The device tests fail if that is wrong either way.
  bool host_only = false;
  std::vector<Case> cases{};
  std::vector<std::function<void(HugeBatch&)>> huge_cases{};
};

/// A constant of this type adds an entry for each name, which `fill` fills on first use.
struct Register {
  Register(std::initializer_list<const char*> names, void (*fill)(Entry&));
};

/// Sorted by name.
const std::vector<Entry>& catalogue();
const Entry* find_entry(std::string_view name);

}  // namespace foveal::testing
