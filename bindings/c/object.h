#pragma once

// The one type of every argument and result.

#include <string>
#include <variant>
#include <vector>

#include "bindings/c/array.h"
#include "bindings/c/status.h"
#include "foveal/sparse/conv.h"
#include "foveal/yolo.h"

namespace foveal::c {

using Object = foveal_object;
using Ints = std::vector<int64_t>;
using Doubles = std::vector<double>;
template <class T>
using Shared = std::shared_ptr<const T>;

/// The value of an object whose fields are all that it has.
struct Record {};
struct List {};

struct Field;

}  // namespace foveal::c

/// A value, and fields. A handle has both: itself, and what a caller may read of it.
struct foveal_object {
  using Value =
      std::variant<foveal::c::Record, foveal::c::List, bool, int64_t, double, std::string,
                   foveal::c::Ints, foveal::c::Doubles, foveal::c::Shared<foveal::c::Array>,
                   foveal::sparse::Rulebook, foveal::sparse::PackedWeight,
                   foveal::c::Shared<foveal::yolo::Preset>, foveal::yolo::Letterbox>;

  // Out of line, or each file would compile these for every alternative.
  foveal_object(Value its_value = {});
  foveal_object(const foveal_object&);
  foveal_object(foveal_object&&) noexcept;
  foveal_object& operator=(foveal_object&&) noexcept;
  ~foveal_object();

  /// Null if there is no such field.
  const foveal_object* find(std::string_view name) const;
  /// Adds a field, or replaces one.
  foveal_object& set(std::string_view name, foveal_object field);
  void erase(std::string_view name);
  /// Adds an item to a list.
  void append(foveal_object item);

  /// Throws unless the value is a T. `kind` is the word for that.
  template <class T>
  const T& as(std::string_view kind) const {
    const T* const held = std::get_if<T>(&value);
    if (held == nullptr) refuse(kind);
    return *held;
  }
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(value);
  }
  [[noreturn]] void refuse(std::string_view expected_kind) const;

  Value value;
  std::vector<foveal::c::Field> fields;
};

namespace foveal::c {

struct Field {
  std::string name;
  Object object;
};

Object object_of(const Tensor& tensor);
/// It does not own the elements.
Object borrowed(const ConstView& view);
Object object_of(const Dims& dims);
Object object_of(std::string_view text);

/// An object with these fields.
Object record(std::initializer_list<Field> fields, Object::Value value = Record{});

/// A list of `convert(item)`.
template <class Items, class Convert>
Object list_of(const Items& items, const Convert& convert) {
  Object list(List{});
  for (const auto& item : items) list.append(convert(item));
  return list;
}

}  // namespace foveal::c
