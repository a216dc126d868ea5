#include "support/catalogue.h"

#include <map>
#include <stdexcept>

#include "ops/description.h"

namespace foveal::testing {
namespace {

std::map<std::string, void (*)(Entry&)>& registrations() {
  static std::map<std::string, void (*)(Entry&)> all;
  return all;
}

}  // namespace

CallOutputs::CallOutputs(const TestCall& call, const Results& like, Placement placement,
                         Device device)
    : call_(call) {
  placement = call.out_placement.value_or(placement);
  for (const Tensor& result : std::span(like).first(call.outputs)) {
    views_.push_back(arrays.emplace_back(result.shape(), result.dtype(), placement, device));
  }
}

CallOutputs& CallOutputs::run(const Context& context) {
  if (call_.outputs > 0) call_.writing(context, views_);
  if (call_.outputs == 0) results_ = call_.allocating(context);
  return *this;
}

std::vector<ConstView> CallOutputs::views() const {
  if (call_.outputs > 0) return {views_.begin(), views_.end()};
  return {results_.begin(), results_.end()};
}

Variants variants_of(const std::vector<DType>& dtypes, const std::vector<Placement>& placements) {
  Variants all;
  for (const DType dtype : dtypes) {
    for (const Placement placement : placements) all.push_back({dtype, placement});
  }
  return all;
}

ConstView Inputs::of(const Dims& shape, const Values& values, const Override& how) {
  return arrays_.emplace_back(Array::of(shape, values, how.dtype.value_or(dtype),
                                        how.placement.value_or(placement),
                                        how.on_host ? Device{} : device));
}

ConstView Inputs::random(const Dims& shape, double low, double high, const Override& how) {
  return of(shape, random_values(View{.shape = shape}.size(), arrays_.size() + 1, low, high), how);
}

bool Entry::is_exact() const {
  for (const ops::Description& description : ops::operators()) {
    if (description.name == name) return description.is_exact;
  }
  return true;
}

Register::Register(std::initializer_list<const char*> names, void (*fill)(Entry&)) {
  for (const char* name : names) {
    if (!registrations().emplace(name, fill).second) {
      throw std::logic_error(text(name, " is in the catalogue twice"));
    }
  }
}

const std::vector<Entry>& catalogue() {
  static const std::vector<Entry> entries = [] {
    std::vector<Entry> all;
    for (const auto& [name, fill] : registrations()) fill(all.emplace_back(Entry{name}));
    return all;
  }();
  return entries;
}

const Entry* find_entry(std::string_view name) {
  for (const Entry& entry : catalogue()) {
    if (entry.name == name) return &entry;
  }
  return nullptr;
}

}  // namespace foveal::testing
