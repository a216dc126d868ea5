#include <algorithm>
#include <locale>
#include <sstream>

#include "bindings/onnxruntime/node.h"

namespace foveal::onnx {
namespace {

std::optional<std::vector<double>> reals_in(const std::string& text) {
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  std::vector<double> reals;
  for (char separator = ','; separator == ',' && stream >> reals.emplace_back();) {
    if (!(stream >> separator)) return reals;
  }
  return std::nullopt;
}

}  // namespace

Attribute::Attribute(std::string name, std::vector<int64_t> integers)
    : name_(std::move(name)),
      integers_(std::move(integers)),
      reals_(std::in_place, integers_->begin(), integers_->end()) {}

Attribute::Attribute(std::string name, const std::vector<float>& reals)
    : name_(std::move(name)), reals_(std::in_place, reals.begin(), reals.end()) {}

Attribute::Attribute(std::string name, std::string text)
    : name_(std::move(name)), reals_(reals_in(text)), text_(std::move(text)) {}

void Attribute::check_list(bool has_type, size_t length, std::initializer_list<size_t> lengths,
                           const char* noun) const {
  if (has_type && (std::empty(lengths) || std::ranges::count(lengths, length) > 0)) return;
  std::string counts;
  for (const size_t count : lengths)
    counts += (counts.empty() ? "" : "or ") + std::to_string(count) + " ";
  refuse("the attribute " + name_ + " must be " + counts + noun + (counts == "1 " ? "" : "s"));
}

bool Attribute::flag() const {
  const int64_t value = integer();
  if (value != 0 && value != 1) refuse("the attribute " + name_ + " must be 0 or 1");
  return value == 1;
}

std::span<const int64_t> Attribute::integers(std::initializer_list<size_t> lengths) const {
  check_list(integers_.has_value(), integers_ ? integers_->size() : 0, lengths, "integer");
  return integers_.value();
}

std::span<const double> Attribute::reals(std::initializer_list<size_t> lengths) const {
  check_list(reals_.has_value(), reals_ ? reals_->size() : 0, lengths, "number");
  return reals_.value();
}

const std::string& Attribute::text() const {
  if (!text_) refuse("the attribute " + name_ + " must be a string");
  return *text_;
}

size_t Attribute::choice(std::span<const std::string_view> words) const {
  const auto found = std::ranges::find(words, text());
  if (found != words.end()) return found - words.begin();
  std::string list;
  for (const std::string_view word : words) list.append(list.empty() ? "" : ", ").append(word);
  refuse("the attribute " + name_ + " must be one of " + list);
}

}  // namespace foveal::onnx
