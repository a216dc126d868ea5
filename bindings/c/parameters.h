#pragma once

// Objects, to and from the fields that hold an operator's arguments.

#include "bindings/c/object.h"
#include "ops/description.h"

namespace foveal::c {

/// One image or a stack of them, or else a list.
using Images = std::variant<ConstView, std::vector<ConstView>>;

template <class... More, class... Types>
std::variant<Types..., More...> extended(const std::variant<Types...>&);

enum class Need {
  Optional,
  Required,
  Inherited,  ///< Optional, with a default that depends on another argument.
};

/// An ops::Parameter, which may also have the types of the operators that are bound by hand.
struct Parameter {
  using Target =
      decltype(extended<std::string*, Ints*, std::optional<Ints>*, std::optional<Size2d>*, Images*,
                        MasksView*, const yolo::Preset**, yolo::Letterbox*,
                        std::optional<yolo::Letterbox>*, std::vector<yolo::Letterbox>*>(
          std::declval<ops::Parameter::Field>()));

  const char* name;
  Target target;
  Need need = Need::Optional;
  int length = 0;  ///< Of a shape. With 0, it may have any.
};
using Parameters = std::vector<Parameter>;

Parameter parameter_of(const ops::Parameter& parameter);

/// The target may then point into `argument`.
void read(const Parameter& parameter, const Object& argument);
/// Reads the fields of `arguments` that have these names. Throws if a required one is missing.
void read_all(const Parameters& parameters, const Object& arguments);

/// A handle, whose fields are the parameters' present values.
Object handle_of(Object::Value value, const Parameters& parameters);

/// What foveal_operators says of a parameter whose target is at its default.
Object description_of(const Parameter& parameter);

}  // namespace foveal::c
