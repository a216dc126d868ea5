#include "bindings/python/parameters.h"

namespace foveal::python {
namespace {

/// A private slot of one of foveal.sparse's classes.
nb::handle slot_of(Invocation& call, const char* name, nb::handle object, nb::handle slot,
                   const char* class_name) {
  nb::object value = attribute_or_none(object, slot);
  if (value.is_none()) {
    call.fail(ErrorKind::InvalidType, name,
              std::string(" must be a foveal.sparse.") + class_name + ", got " +
                  name_of_type(object.type()));
  }
  return call.hold(std::move(value));
}

struct Reader {
  Invocation& call;
  const ops::Parameter& parameter;
  nb::handle value;
  const char* name = parameter.name;

  void operator()(bool* to) const { *to = call.flag(name, value); }
  void operator()(int64_t* to) const { *to = call.integer(name, value); }
  void operator()(double* to) const { *to = call.real(name, value); }
  void operator()(Size2d* to) const { *to = call.pair(name, value); }
  void operator()(Dims* to) const { *to = call.integers(name, value, {parameter.length}); }
  void operator()(ConstView* to) const { call.read(name, value, parameter.length, *to); }
  void operator()(SparseSites* to) const { *to = sites_argument(call, name, value); }
  void operator()(const sparse::Rulebook** to) const { *to = &rulebook_argument(call, value); }
  void operator()(ops::Choice to) const { to.set(to.target, call.choice(name, value, to.names)); }

  void operator()(Layout* to) const {
    *to = call.flag(name, value) ? Layout::ChannelsLast : Layout::Contiguous;
  }

  void operator()(Padding2d* to) const {
    const Dims sides = call.integers(name, value, {1, 2, 4});
    const auto side = [&](int i) { return sides[i % sides.size()]; };
    *to = {side(0), side(1), side(2), side(3)};
  }

  void operator()(ops::Indices to) const {
    if (!value.is_none()) *to.target = call.indices(name, value);
  }

  void operator()(MaybeRagged* to) const {
    // Constructed in place: assignment would copy three views.
    new (to) MaybeRagged(call.batch(name, value, parameter.length, parameter.has_image_column));
  }

  void operator()(SparseView* to) const {
    static const nb::handle slot = interned("_features");
    const nb::handle values = slot_of(call, name, value, slot, "Tensor");
    call.read((std::string(name) + ".values").c_str(), values, 0, to->values);
    const SparseSites sites = sites_argument(call, name, value);
    to->coords = sites.coords;
    to->shape = sites.shape;
  }

  void operator()(ops::Weight* to) const {
    static const nb::handle slot = interned("_native_weight");
    nb::object native = attribute_or_none(value, slot);
    if (native.is_none()) return (*this)(&to->view);
    to->packed = &nb::cast<const sparse::PackedWeight&>(call.hold(std::move(native)));
    to->view = to->packed->weight();
  }

  void operator()(std::span<double> to) const {
    const nb::tuple items = call.items(name, value, static_cast<int>(to.size()));
    for (size_t i = 0; i < to.size(); ++i) to[i] = call.real(name, items[i]);
  }

  /// Flat, or in rows if the parameter has a length.
  void operator()(std::vector<double>* to) const {
    for (const nb::handle item : call.items(name, value)) {
      const bool is_row = parameter.length > 0 && PySequence_Size(item.ptr()) >= 0;
      PyErr_Clear();
      if (!is_row) {
        to->push_back(call.real(name, item));
        continue;
      }
      const std::string row = std::string("each of ") + name;
      for (const nb::handle number : call.items(row.c_str(), item, parameter.length)) {
        to->push_back(call.real(name, number));
      }
    }
  }

  template <class T>
  void operator()(std::vector<T>* to) const {
    const auto items = nb::borrow<nb::tuple>(call.hold(call.items(name, value)));
    to->reserve(items.size());
    for (const nb::handle item : items) Reader{call, parameter, item}(&to->emplace_back());
  }

  template <class T>
  void operator()(std::optional<T>* to) const {
    if (!value.is_none()) (*this)(&to->emplace());
  }
};

struct Annotator {
  const ops::Parameter& parameter;
  const std::string& array;

  using Text = std::string;
  Text operator()(bool*) const { return "bool"; }
  Text operator()(int64_t*) const { return "int"; }
  Text operator()(double*) const { return "float"; }
  Text operator()(Size2d*) const { return "Sizes"; }
  Text operator()(Padding2d*) const { return "Sizes"; }
  Text operator()(Dims*) const { return "Sequence[int]"; }
  Text operator()(Layout*) const { return "bool"; }
  Text operator()(ConstView*) const { return array; }
  Text operator()(ops::Indices) const { return parameter.is_required ? array : array + " | None"; }
  Text operator()(MaybeRagged*) const { return "Ragged[" + array + "] | " + array; }
  Text operator()(SparseSites*) const { return "Tensor[" + array + "]"; }
  Text operator()(SparseView*) const { return "Tensor[" + array + "]"; }
  Text operator()(const sparse::Rulebook**) const { return "Rulebook"; }
  Text operator()(ops::Weight*) const { return array + " | PackedWeight"; }
  Text operator()(std::span<double>) const { return "Sequence[float]"; }

  Text operator()(std::vector<double>*) const {
    return parameter.length > 0 ? "Sequence[float] | Sequence[Sequence[float]]" : "Sequence[float]";
  }

  Text operator()(ops::Choice choice) const { return "Literal[" + quoted(choice.names) + "]"; }

  template <class T>
  Text operator()(std::vector<T>*) const {
    return "Sequence[" + (*this)(static_cast<T*>(nullptr)) + "]";
  }

  template <class T>
  Text operator()(std::optional<T>*) const {
    return (*this)(static_cast<T*>(nullptr)) + " | None";
  }
};

}  // namespace

void read_argument(Invocation& call, const ops::Parameter& parameter, nb::handle value) {
  std::visit(Reader{call, parameter, value}, parameter.field);
}

std::string annotation_of(const ops::Parameter& parameter, const std::string& array) {
  return std::visit(Annotator{parameter, array}, parameter.field);
}

SparseSites sites_argument(Invocation& call, const char* name, nb::handle tensor) {
  static const nb::handle coords = interned("_coords");
  static const nb::handle shape = interned("_shape");
  return {call.indices((std::string(name) + ".coords").c_str(),
                       slot_of(call, name, tensor, coords, "Tensor")),
          call.integers(name, slot_of(call, name, tensor, shape, "Tensor"), {3, 4})};
}

const sparse::Rulebook& rulebook_argument(Invocation& call, nb::handle rulebook) {
  static const nb::handle slot = interned("_native_rulebook");
  return nb::cast<const sparse::Rulebook&>(slot_of(call, "rulebook", rulebook, slot, "Rulebook"));
}

yolo::Letterbox letterbox_of(const Invocation& call, nb::handle fields) {
  const nb::tuple items = call.items("letterbox", fields, 7);
  return {
      call.pair("letterbox.image_size", items[0]), call.pair("letterbox.resized_size", items[1]),
      call.pair("letterbox.input_size", items[2]), call.real("letterbox.scale_x", items[3]),
      call.real("letterbox.scale_y", items[4]),    call.integer("letterbox.left", items[5]),
      call.integer("letterbox.top", items[6])};
}

}  // namespace foveal::python
