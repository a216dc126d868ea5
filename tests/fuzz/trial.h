#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "fuzz/arguments.h"

namespace foveal::fuzz {

using Results = std::vector<Tensor>;
using Outputs = std::span<const View>;

/// One operator on one set of arguments.
struct Trial {
  std::string_view name;
  /// Whether floats too must be the same on both backends, as integers must.
  bool exact = false;
  std::function<Results(const Context&)> allocating;
  /// The overload that writes the first results into the caller's arrays, if there is one.
  std::function<void(const Context&, Outputs)> writing{};
  /// An input to pass, at times, as the first output.
  std::optional<View> input{};
  /// The reference backend's steps for each element of the result, where options can make it vast.
  double reference_steps = 1;
};

/// Runs the trial in several contexts, and aborts if it breaks a promise of docs/operators.md.
void run(Arguments& make, const Trial& trial);

/// How often each operator gave a result with elements, and how often it refused.
void print_counts();

/// Each makes arguments, and runs a trial of one of its family's operators.
void fuzz_dense(Arguments& make);
void fuzz_detection(Arguments& make);
void fuzz_sparse(Arguments& make);

}  // namespace foveal::fuzz
