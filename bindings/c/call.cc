// foveal_call: arguments are checked as they are set, and read into the operator when it runs.

#include <charconv>

#include "bindings/c/operators.h"

using namespace foveal;
using namespace foveal::c;

struct foveal_call {
  const Operator& op;
  Object arguments{};
  std::vector<std::optional<View>> out{};
  void* stream = nullptr;
  std::exception_ptr failure{};  ///< Of the setter that failed.
};

namespace {

/// More than any operator has maps. It bounds what a wrong name can make a call allocate.
constexpr size_t kMaxListedOutputs = 1024;

/// What every operator takes.
Parameters settings(Context& context) {
  return {{"backend", &context.backend},
          {"check_values", &context.check_values},
          {"defer_checks", &context.defer_checks}};
}

/// Finds the parameter, and checks that it takes the argument, if there is one.
void check_argument(const Operator& op, std::string_view name, const Object* argument) {
  const auto is_among = [&](const Parameters& parameters) {
    const auto found = std::ranges::find(parameters, name, &Parameter::name);
    if (found == parameters.end()) return false;
    if (argument != nullptr) within(name, [&] { read(*found, *argument); });
    return true;
  };
  op.bind([&](const Parameters& parameters, const Run& /*run*/) {
    Context context;
    if (is_among(parameters) || is_among(settings(context))) return;
    std::string names;
    for (const Parameter& parameter : parameters) add_to_list(names, parameter.name);
    fail(FOVEAL_UNKNOWN_NAME,
         "there is no parameter '" + std::string(name) + "'. The parameters are " + names);
  });
}

size_t position_of_out(const Operator& op, std::string_view name) {
  std::string names;
  if (op.out_arrays == ops::kOnePerMap) {
    size_t position = 0;
    const char* const end = name.data() + name.size();
    const auto [last, error] = std::from_chars(name.data(), end, position);
    if (error == std::errc() && last == end && position < kMaxListedOutputs) return position;
    names = "0, 1 and so on";
  }
  for (int position = 0; position < std::min<int>(op.out_arrays, op.outputs.size()); ++position) {
    if (op.outputs[position] == name) return position;
    add_to_list(names, op.outputs[position]);
  }
  fail(FOVEAL_UNKNOWN_NAME, "there is no out '" + std::string(name) + "'. The operator takes " +
                                (names.empty() ? "none" : names));
}

const foveal_call& usable(const foveal_call* call) {
  if (not_null(call, "the call")->failure) std::rethrow_exception(call->failure);
  return *call;
}

/// The body of a setter.
foveal_status change(foveal_call* call, const std::function<void()>& step) {
  return guarded([&] {
    usable(call);
    try {
      within(call->op.name, step);
    } catch (...) {
      call->failure = std::current_exception();
      throw;
    }
  });
}

template <class Make>
foveal_status set(foveal_call* call, const char* name, const Make& make) {
  const auto step = [&] {
    Object argument = within(not_null(name, "the name"), make);
    check_argument(call->op, name, &argument);
    call->arguments.set(name, std::move(argument));
  };
  return change(call, std::cref(step));  // By reference, which cannot allocate.
}

template <class T>
std::span<const T> items(const T* first, size_t count) {
  // A negative count from C would arrive as a vast one.
  if (count > INT32_MAX) {
    fail(FOVEAL_INVALID_VALUE, "count must be less than 2^31, got " + std::to_string(count));
  }
  return {count == 0 ? first : not_null(first, "the list"), count};
}

template <class T>
Object numbers(const T* first, size_t count) {
  const std::span<const T> given = items(first, count);
  return {std::vector<T>(given.begin(), given.end())};
}

Field tensor_field(const char* name, const DLTensor* tensor) {
  return {name, within(name, [&] { return borrowed(view_of(tensor)); })};
}

void check_every_out(const foveal_call& call) {
  const auto& names = call.op.outputs;
  // A list's length is for the operator to check.
  for (size_t i = 0; i < std::max(call.out.size(), names.size()); ++i) {
    if (i < call.out.size() && call.out[i]) continue;
    const std::string name = names.empty() ? std::to_string(i) : std::string(names[i]);
    fail(FOVEAL_MISSING_ARGUMENT, "give every out or none, but '" + name + "' is missing");
  }
}

std::unique_ptr<Object> evaluate(const foveal_call& call, bool shapes_only) {
  auto result = std::make_unique<Object>();
  call.op.bind([&](const Parameters& parameters, const Run& run) {
    Context context{.stream = call.stream};
    within(call.op.name, [&] {
      if (shapes_only && !call.op.has_plan) fail(FOVEAL_UNSUPPORTED, "it cannot be planned");
      if (call.op.needs_every_out && !call.out.empty()) check_every_out(call);
      read_all(parameters, call.arguments);
      read_all(settings(context), call.arguments);
    });
    *result = run({context, call.arguments, call.out, shapes_only});
  });
  return result;
}

}  // namespace

foveal_status foveal_call_create(const char* name, foveal_call** call) {
  return guarded([&] {
    foveal_call*& made = cleared(call);
    const std::string_view wanted = not_null(name, "the name");
    const auto op = std::ranges::find(operators(), wanted, &Operator::name);
    if (op == operators().end()) {
      fail(FOVEAL_UNKNOWN_NAME, "there is no operator '" + std::string(wanted) + "'");
    }
    made = new foveal_call{*op};
  });
}

void foveal_call_free(foveal_call* call) { delete call; }

foveal_status foveal_set_bool(foveal_call* call, const char* name, int value) {
  return set(call, name, [&] { return Object(value != 0); });
}

foveal_status foveal_set_int(foveal_call* call, const char* name, int64_t value) {
  return set(call, name, [&] { return Object(value); });
}

foveal_status foveal_set_double(foveal_call* call, const char* name, double value) {
  return set(call, name, [&] { return Object(value); });
}

foveal_status foveal_set_string(foveal_call* call, const char* name, const char* value) {
  return set(call, name, [&] { return Object(std::string(not_null(value, "the string"))); });
}

foveal_status foveal_set_ints(foveal_call* call, const char* name, const int64_t* values,
                              size_t count) {
  return set(call, name, [&] { return numbers(values, count); });
}

foveal_status foveal_set_doubles(foveal_call* call, const char* name, const double* values,
                                 size_t count) {
  return set(call, name, [&] { return numbers(values, count); });
}

foveal_status foveal_set_tensor(foveal_call* call, const char* name, const DLTensor* tensor) {
  return set(call, name, [&] { return borrowed(view_of(tensor)); });
}

foveal_status foveal_set_tensors(foveal_call* call, const char* name, const DLTensor* tensors,
                                 size_t count) {
  return set(call, name, [&] {
    return list_of(items(tensors, count),
                   [](const DLTensor& tensor) { return borrowed(view_of(&tensor)); });
  });
}

foveal_status foveal_set_ragged(foveal_call* call, const char* name, const DLTensor* values,
                                const DLTensor* offsets) {
  return set(call, name, [&] {
    return record({tensor_field("values", values), tensor_field("offsets", offsets)});
  });
}

foveal_status foveal_set_sparse(foveal_call* call, const char* name, const DLTensor* coords,
                                const DLTensor* values, const int64_t* shape, size_t count) {
  return set(call, name, [&] {
    Object sparse = record({tensor_field("coords", coords)});
    if (values != nullptr) sparse.fields.push_back(tensor_field("values", values));
    sparse.set("shape", within("shape", [&] { return numbers(shape, count); }));
    return sparse;
  });
}

foveal_status foveal_set_object(foveal_call* call, const char* name, const foveal_object* object) {
  return set(call, name, [&] { return *not_null(object, "the object"); });
}

foveal_status foveal_set_objects(foveal_call* call, const char* name,
                                 const foveal_object* const* objects, size_t count) {
  return set(call, name, [&] {
    return list_of(items(objects, count),
                   [](const Object* object) { return *not_null(object, "each object"); });
  });
}

foveal_status foveal_unset(foveal_call* call, const char* name) {
  const auto step = [&] {
    check_argument(call->op, not_null(name, "the name"), nullptr);
    call->arguments.erase(name);
  };
  return change(call, std::cref(step));
}

foveal_status foveal_set_out(foveal_call* call, const char* name, const DLTensor* tensor) {
  const auto step = [&] {
    auto& out = call->out;
    const size_t position = position_of_out(call->op, not_null(name, "the name"));
    out.resize(std::max(out.size(), position + 1));
    out[position].reset();
    if (tensor != nullptr) out[position] = within(name, [&] { return view_of(tensor); });
    while (!out.empty() && !out.back()) out.pop_back();
  };
  return change(call, std::cref(step));
}

foveal_status foveal_set_stream(foveal_call* call, void* stream) {
  return guarded([&] {
    usable(call);
    call->stream = stream;
  });
}

foveal_status foveal_run(const foveal_call* call, foveal_object** result) {
  if (result != nullptr) *result = nullptr;
  return guarded([&] {
    std::unique_ptr<Object> made = evaluate(usable(call), false);
    if (result != nullptr) *result = made.release();
  });
}

foveal_status foveal_plan(const foveal_call* call, foveal_object** result) {
  return guarded([&] {
    foveal_object*& made = cleared(result);
    made = evaluate(usable(call), true).release();
  });
}
