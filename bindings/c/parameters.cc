#include "bindings/c/parameters.h"

namespace foveal::c {
namespace {

/// The word for what a parameter takes: the end of its setter's name, or the kind of a handle.
struct Kind {
  using Word = std::string_view;
  Word operator()(bool*) const { return "bool"; }
  Word operator()(Layout*) const { return "bool"; }
  Word operator()(int64_t*) const { return "int"; }
  Word operator()(double*) const { return "double"; }
  Word operator()(std::string*) const { return "string"; }
  Word operator()(const ops::Choice&) const { return "string"; }
  Word operator()(Ints*) const { return "ints"; }
  Word operator()(Size2d*) const { return "ints"; }
  Word operator()(Padding2d*) const { return "ints"; }
  Word operator()(Dims*) const { return "ints"; }
  Word operator()(std::vector<Dims>*) const { return "ints"; }
  Word operator()(Doubles*) const { return "doubles"; }
  Word operator()(std::span<double>) const { return "doubles"; }
  Word operator()(ConstView*) const { return "tensor"; }
  Word operator()(ops::Indices) const { return "tensor"; }
  Word operator()(std::vector<ConstView>*) const { return "tensors"; }
  Word operator()(Images*) const { return "tensors"; }
  Word operator()(MaybeRagged*) const { return "tensor or ragged"; }
  Word operator()(ops::Weight*) const { return "tensor or packed weight"; }
  Word operator()(SparseSites*) const { return "sparse"; }
  Word operator()(SparseView*) const { return "sparse"; }
  Word operator()(const sparse::Rulebook**) const { return "rulebook"; }
  Word operator()(MasksView*) const { return "masks"; }
  Word operator()(const yolo::Preset**) const { return "preset"; }
  Word operator()(yolo::Letterbox*) const { return "letterbox"; }
  Word operator()(std::vector<yolo::Letterbox>*) const { return "letterboxes"; }

  template <class T>
  Word operator()(std::optional<T>*) const {
    return (*this)(static_cast<T*>(nullptr));
  }
};

[[noreturn]] void refuse_count(const std::string& expected, size_t count) {
  fail(FOVEAL_INVALID_VALUE, "expected " + expected + " numbers, got " + std::to_string(count));
}

/// Every target is assigned, so reading twice is like reading once.
struct Reader {
  const Object& argument;
  std::string_view kind;
  size_t length;

  void operator()(bool* to) const { *to = argument.as<bool>(kind); }
  void operator()(int64_t* to) const { *to = argument.as<int64_t>(kind); }
  void operator()(std::string* to) const { *to = argument.as<std::string>(kind); }
  void operator()(Ints* to) const { *to = Ints(ints().begin(), ints().end()); }
  void operator()(ops::Indices to) const { (*this)(to.target); }
  void operator()(const sparse::Rulebook** to) const { *to = &argument.as<sparse::Rulebook>(kind); }

  void operator()(const yolo::Preset** to) const {
    *to = argument.as<Shared<yolo::Preset>>(kind).get();
  }

  void operator()(Layout* to) const {
    *to = argument.as<bool>(kind) ? Layout::ChannelsLast : Layout::Contiguous;
  }

  void operator()(double* to) const {
    *to = argument.is<int64_t>() ? static_cast<double>(ints()[0]) : argument.as<double>(kind);
  }

  void operator()(const ops::Choice& to) const {
    const auto& word = argument.as<std::string>(kind);
    const auto found = std::ranges::find(to.names, word);
    if (found != to.names.end()) return to.set(to.target, found - to.names.begin());
    std::string names;
    for (const std::string_view name : to.names) add_to_list(names, name);
    fail(FOVEAL_INVALID_VALUE, "expected one of " + names + ", got '" + word + "'");
  }

  void operator()(Size2d* to) const {
    const auto sides = ints();
    if (sides.size() != 1 && sides.size() != 2) refuse_count("1 or 2", sides.size());
    *to = {sides.front(), sides.back()};
  }

  void operator()(Padding2d* to) const {
    const auto sides = ints();
    const size_t count = sides.size();
    if (count != 1 && count != 2 && count != 4) refuse_count("1, 2 or 4", count);
    *to = {sides[0], sides[1 % count], sides[2 % count], sides[3 % count]};
  }

  void operator()(Dims* to) const {
    if (length > 0 && argument.is<int64_t>()) {
      *to = Dims(Ints(length, ints()[0]));
      return;
    }
    const auto extents = ints();
    if (length > 0 && extents.size() != length)
      refuse_count(std::to_string(length), extents.size());
    if (extents.size() > kMaxRank) refuse_count("at most 8", extents.size());
    *to = Dims(extents);
  }

  void operator()(std::vector<Dims>* to) const {
    auto rest = ints();
    if (rest.size() % length != 0) refuse_count("rows of " + std::to_string(length), rest.size());
    for (to->clear(); !rest.empty(); rest = rest.subspan(length)) {
      to->emplace_back(rest.first(length));
    }
  }

  void operator()(Doubles* to) const {
    if (argument.is<Doubles>()) {
      *to = argument.as<Doubles>(kind);
    } else if (argument.is<double>()) {
      to->assign(1, argument.as<double>(kind));
    } else {
      to->assign(ints().begin(), ints().end());
    }
  }

  /// One number stands for all.
  void operator()(std::span<double> to) const {
    Doubles numbers;
    (*this)(&numbers);
    if (numbers.size() == 1) numbers = Doubles(to.size(), numbers[0]);
    if (numbers.size() != to.size()) refuse_count(std::to_string(to.size()), numbers.size());
    std::ranges::copy(numbers, to.begin());
  }

  /// A result with one output stands for that output.
  void operator()(ConstView* to) const {
    const bool is_result = argument.is<Record>() && argument.fields.size() == 1;
    *to = (is_result ? argument.fields[0].object : argument).as<Shared<Array>>(kind)->view();
  }

  void operator()(MaybeRagged* to) const {
    if (argument.find("offsets") == nullptr) {
      *to = get<ConstView>(argument);
    } else {
      *to = {get<ConstView>(argument.fields[0].object), field<ConstView>("offsets")};
    }
  }

  void operator()(Images* to) const {
    if (argument.is<List>()) return (*this)(&to->emplace<std::vector<ConstView>>());
    *to = get<ConstView>(argument);
  }

  void operator()(SparseSites* to) const {
    *to = {field<ConstView>("coords"), field<Dims>("shape")};
  }

  void operator()(SparseView* to) const {
    *to = {field<ConstView>("coords"), field<ConstView>("values"), field<Dims>("shape")};
  }

  void operator()(MasksView* to) const {
    *to = {field<Size2d>("image_size"), field<ConstView>("windows"), field<ConstView>("pixels")};
  }

  void operator()(ops::Weight* to) const {
    to->packed = std::get_if<sparse::PackedWeight>(&argument.value);
    to->view = to->packed != nullptr ? to->packed->weight().view() : get<ConstView>(argument);
  }

  /// The list of one image's letterbox stands for it.
  void operator()(yolo::Letterbox* to) const {
    const bool is_listed = argument.is<List>() && argument.fields.size() == 1;
    *to = (is_listed ? argument.fields[0].object : argument).as<yolo::Letterbox>(kind);
  }

  /// One item stands for a list of it.
  template <class T>
  void operator()(std::vector<T>* to) const {
    to->clear();
    if (!argument.is<List>()) return to->push_back(get<T>(argument));
    for (const Field& item : argument.fields) to->push_back(get<T>(item.object));
  }

  template <class T>
  void operator()(std::optional<T>* to) const {
    (*this)(&to->emplace());
  }

  std::span<const int64_t> ints() const {
    if (const auto* const one = std::get_if<int64_t>(&argument.value)) return {one, 1};
    return argument.as<Ints>(kind);
  }

  template <class T>
  T get(const Object& part) const {
    T value;
    Reader{part, kind, 0}(&value);
    return value;
  }

  template <class T>
  T field(std::string_view name) const {
    const Object* const part = argument.find(name);
    if (part == nullptr) argument.refuse(std::string(kind).append(" with ").append(name));
    return get<T>(*part);
  }
};

/// Gives an option's value. It gives nothing for one that is unset, or for any other parameter.
struct Writer {
  using Result = std::optional<Object>;
  Result operator()(bool* from) const { return Object(*from); }
  Result operator()(Layout* from) const { return Object(*from == Layout::ChannelsLast); }
  Result operator()(int64_t* from) const { return Object(*from); }
  Result operator()(double* from) const { return Object(*from); }
  Result operator()(std::string* from) const { return object_of(*from); }
  Result operator()(ops::Choice from) const { return object_of(from.names[from.get(from.target)]); }
  Result operator()(Ints* from) const { return Object(*from); }
  Result operator()(Size2d* from) const { return object_of(Dims{from->height, from->width}); }
  Result operator()(Dims* from) const { return object_of(*from); }
  Result operator()(Doubles* from) const { return Object(*from); }
  Result operator()(std::span<double> from) const {
    return Object(Doubles(from.begin(), from.end()));
  }

  Result operator()(Padding2d* from) const {
    return object_of(Dims{from->top, from->left, from->bottom, from->right});
  }

  template <class T>
  Result operator()(std::optional<T>* from) const {
    return *from ? (*this)(&**from) : std::nullopt;
  }

  template <class Other>
  Result operator()(Other) const {
    return std::nullopt;
  }
};

/// Whether a description's field starts without a value that could be a default.
template <class Target>
bool starts_empty(const Target& target) {
  if constexpr (requires { target->empty(); }) return target->empty();
  return std::is_same_v<Target, ConstView*> || std::is_same_v<Target, MaybeRagged*> ||
         std::is_same_v<Target, SparseView*> || std::is_same_v<Target, SparseSites*> ||
         std::is_same_v<Target, ops::Weight*> || std::is_same_v<Target, const sparse::Rulebook**>;
}

}  // namespace

Parameter parameter_of(const ops::Parameter& parameter) {
  const auto convert = [&](const auto& target) {
    const bool is_required = parameter.is_required || starts_empty(target);
    return Parameter{parameter.name, target, is_required ? Need::Required : Need::Optional,
                     parameter.length};
  };
  return std::visit(convert, parameter.field);
}

void read(const Parameter& parameter, const Object& argument) {
  const std::string_view kind = std::visit(Kind{}, parameter.target);
  std::visit(Reader{argument, kind, static_cast<size_t>(parameter.length)}, parameter.target);
}

void read_all(const Parameters& parameters, const Object& arguments) {
  for (const Parameter& parameter : parameters) {
    if (const Object* const argument = arguments.find(parameter.name)) {
      read(parameter, *argument);
    } else if (parameter.need == Need::Required) {
      fail(FOVEAL_MISSING_ARGUMENT, std::string(parameter.name) + " must be given");
    }
  }
}

Object handle_of(Object::Value value, const Parameters& parameters) {
  Object handle(std::move(value));
  for (const Parameter& parameter : parameters) {
    if (auto field = std::visit(Writer{}, parameter.target)) {
      handle.set(parameter.name, std::move(*field));
    }
  }
  return handle;
}

Object description_of(const Parameter& parameter) {
  Object description = record({{"kind", object_of(std::visit(Kind{}, parameter.target))},
                               {"required", Object(parameter.need == Need::Required)}});
  if (parameter.need == Need::Optional) {
    if (auto value = std::visit(Writer{}, parameter.target)) {
      description.set("default", std::move(*value));
    }
  }
  if (const auto* const choice = std::get_if<ops::Choice>(&parameter.target)) {
    description.set("choices",
                    list_of(choice->names, [](std::string_view name) { return object_of(name); }));
  }
  return description;
}

}  // namespace foveal::c
