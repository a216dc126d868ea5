#include "bindings/c/object.h"

using namespace foveal::c;

namespace {

/// In the order of Object::Value.
constexpr std::string_view kKinds[]{"object",        "list",   "bool",     "int",    "double",
                                    "string",        "ints",   "doubles",  "tensor", "rulebook",
                                    "packed weight", "preset", "letterbox"};
static_assert(std::size(kKinds) == std::variant_size_v<Object::Value>);

std::string names_in(const Object& object) {
  std::string names;
  for (const Field& field : object.fields) add_to_list(names, field.name);
  return names.empty() ? "no fields" : names;
}

const Object& field_of(const Object* object, const char* name) {
  not_null(object, "the object");
  const Object* const field = name == nullptr ? object : object->find(name);
  if (field == nullptr) {
    fail(FOVEAL_UNKNOWN_NAME,
         "there is no field '" + std::string(name) + "'. The object has " + names_in(*object));
  }
  return *field;
}

template <class T>
const T& value_of(const Object* object, const char* name, std::string_view kind) {
  const Object& field = field_of(object, name);
  return within(name == nullptr ? "the object" : name,
                [&]() -> const T& { return field.as<T>(kind); });
}

/// The body of a getter.
template <class T, class Get>
foveal_status give(T* destination, const Get& get) {
  return guarded([&] {
    T& result = cleared(destination);
    result = get();
  });
}

template <class T>
foveal_status give_numbers(const Object* object, const char* name, std::string_view kind,
                           const T** values, size_t* count) {
  if (count != nullptr) *count = 0;
  return give(values, [&] {
    const auto& numbers = value_of<std::vector<T>>(object, name, kind);
    cleared(count) = numbers.size();
    return numbers.data();
  });
}

}  // namespace

foveal_object::foveal_object(Value its_value) : value(std::move(its_value)) {}
foveal_object::foveal_object(const foveal_object&) = default;
foveal_object::foveal_object(foveal_object&&) noexcept = default;
foveal_object& foveal_object::operator=(foveal_object&&) noexcept = default;
foveal_object::~foveal_object() = default;

const Object* foveal_object::find(std::string_view name) const {
  for (const Field& field : fields) {
    if (field.name == name) return &field.object;
  }
  return nullptr;
}

Object& foveal_object::set(std::string_view name, Object field) {
  erase(name);
  fields.push_back({std::string(name), std::move(field)});
  return *this;
}

void foveal_object::erase(std::string_view name) {
  std::erase_if(fields, [&](const Field& field) { return field.name == name; });
}

void foveal_object::append(Object item) {
  fields.push_back({std::to_string(fields.size()), std::move(item)});
}

void foveal_object::refuse(std::string_view expected_kind) const {
  std::string message = "expected ";
  message.append(expected_kind).append(", got ").append(kKinds[value.index()]);
  fail(FOVEAL_INVALID_TYPE, is<Record>() ? message + " with " + names_in(*this) : message);
}

namespace foveal::c {

Object object_of(const Tensor& tensor) {
  return {std::make_shared<const Array>(tensor.view(), tensor.owner())};
}

Object borrowed(const ConstView& view) { return {std::make_shared<const Array>(view)}; }
Object object_of(const Dims& dims) { return {Ints(dims.begin(), dims.end())}; }
Object object_of(std::string_view text) { return {std::string(text)}; }

Object record(std::initializer_list<Field> fields, Object::Value value) {
  Object object(std::move(value));
  object.fields = std::vector<Field>(fields);
  return object;
}

}  // namespace foveal::c

void foveal_object_free(foveal_object* object) { delete object; }

size_t foveal_length(const foveal_object* object) {
  return object == nullptr ? 0 : object->fields.size();
}

foveal_status foveal_get_item(const foveal_object* object, size_t index, const char** name,
                              const foveal_object** item) {
  if (name != nullptr) *name = nullptr;
  return give(item, [&] {
    const std::vector<Field>& fields = not_null(object, "the object")->fields;
    if (index >= fields.size()) {
      fail(FOVEAL_INVALID_VALUE, "index must be less than " + std::to_string(fields.size()) +
                                     ", got " + std::to_string(index));
    }
    if (name != nullptr) *name = fields[index].name.c_str();
    return &fields[index].object;
  });
}

foveal_status foveal_get_object(const foveal_object* object, const char* name,
                                const foveal_object** value) {
  return give(value, [&] { return &field_of(object, name); });
}

foveal_status foveal_get_bool(const foveal_object* object, const char* name, int* value) {
  return give(value, [&] { return value_of<bool>(object, name, "bool"); });
}

foveal_status foveal_get_int(const foveal_object* object, const char* name, int64_t* value) {
  return give(value, [&] { return value_of<int64_t>(object, name, "int"); });
}

foveal_status foveal_get_double(const foveal_object* object, const char* name, double* value) {
  return give(value, [&] { return value_of<double>(object, name, "double"); });
}

foveal_status foveal_get_string(const foveal_object* object, const char* name, const char** value) {
  return give(value, [&] { return value_of<std::string>(object, name, "string").c_str(); });
}

foveal_status foveal_get_ints(const foveal_object* object, const char* name, const int64_t** values,
                              size_t* count) {
  return give_numbers(object, name, "ints", values, count);
}

foveal_status foveal_get_doubles(const foveal_object* object, const char* name,
                                 const double** values, size_t* count) {
  return give_numbers(object, name, "doubles", values, count);
}

foveal_status foveal_get_tensor(const foveal_object* object, const char* name,
                                const DLTensor** tensor) {
  return give(tensor,
              [&] { return &value_of<Shared<Array>>(object, name, "tensor")->described(); });
}

foveal_status foveal_export_tensor(const foveal_object* object, const char* name,
                                   DLManagedTensor** tensor) {
  return give(tensor, [&] { return value_of<Shared<Array>>(object, name, "tensor")->exported(); });
}
