#include "fuzz/trials.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <map>

#include "core/strides.h"
#include "fuzz/c_api.h"
#include "support/catalogue.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

/// The reference is skipped beyond this much work: a rough limit that keeps each trial short.
constexpr double kMaxReferenceSteps = 1 << 18;

/// The C API is drawn as often as this many entries.
constexpr size_t kCApiShares = 4;

struct Trial {
  const Entry& entry;
  TestCall call{};
};

struct Count {
  int64_t results = 0;
  int64_t refusals = 0;
};
std::map<std::string_view, Count> counts;

/// Has the work split for several threads, but runs it on one, so that a finding can be replayed.
struct SplittingExecutor final : EagerExecutor {
  using EagerExecutor::EagerExecutor;
  void run(int count, const std::function<void(int)>& task) override {
    while (count > 0) task(--count);
  }
};

void require(bool holds, const Trial& trial, std::string_view promise) {
  if (holds) return;
  std::cerr << trial.entry.name << " broke a promise: " << promise << '\n';
  std::abort();
}

/// Nothing where the call succeeds. Any exception but an Error ends the process.
std::optional<ErrorKind> failure_of(const Trial& trial, const std::function<void()>& call) {
  try {
    call();
    return std::nullopt;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    require(message.find(": ") < message.find(' '), trial,
            "an error starts with its operator's name: " + std::string(message));
    return error.kind();
  }
}

bool has_same_bits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && bytes_in(a) == bytes_in(b);
}

bool agrees(const ConstView& a, const ConstView& b, bool exact) {
  if (a.shape != b.shape || a.dtype != b.dtype) return false;
  if (a.size() == 0 || (!exact && kFloatTypes.contains(a.dtype))) return true;
  return is_close(a, values_of(b), 0);
}

/// Runs the trial again, which may run out of memory but not otherwise fail.
std::optional<Results> repeat(const Trial& trial, const Context& context) {
  std::optional<Results> results;
  const auto failure = failure_of(trial, [&] { results = trial.call.allocating(context); });
  require(!failure || failure == ErrorKind::OutOfMemory, trial, "every context takes a valid call");
  return results;
}

void check_writing(Arguments& make, const Trial& trial, Context context, const Results& results) {
  std::vector<View> outputs;
  for (const Tensor& result : std::span(results).first(trial.call.outputs))
    outputs.push_back(make.output(result.shape(), result.dtype()));
  if (make.between(0, 3) == 0) {
    for (const View& input : make.inputs) {
      if (input.shape != results[0].shape()) continue;
      outputs[0] = input;
      if (make.flag()) break;
    }
  }
  std::vector<std::vector<std::byte>> before;
  for (const View& output : outputs) {
    const auto buffer = make.buffer_of(output);
    before.emplace_back(buffer.begin(), buffer.end());
  }

  MeteredAllocator scratch(make.flag() ? INT64_MAX : make.between(0, 15), Device{}, 0x7F);
  context.scratch = &scratch;
  const bool written = !failure_of(trial, [&] { trial.call.writing(context, outputs); });
  if (written && trial.entry.is_exact() && context.check_values) {
    require(agrees(outputs[0], results[0], true), trial, "out gets what is otherwise returned");
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto buffer = make.buffer_of(outputs[i]);
    if (buffer.empty()) continue;
    if (written && has_elements(outputs[i])) {
      View earlier = outputs[i];
      earlier.buffer = before[i].data();
      copy_elements(outputs[i], earlier);
    }
    require(
        std::memcmp(buffer.data(), before[i].data(), buffer.size()) == 0, trial,
        written ? "nothing is written between the elements of out" : "a refusal writes nothing");
  }
}

void run(Arguments& make, const Trial& trial) {
  SplittingExecutor one(1);
  SplittingExecutor several(make.one_of({2, 3, 16}));
  MeteredAllocator ones;
  MeteredAllocator zeros(INT64_MAX, Device{}, 0);
  const bool checked = make.between(0, 3) != 0;
  const Context serial{"cpu", &one, &ones, nullptr, checked};
  const Context split{"cpu", &several, &zeros, nullptr, checked};
  const Context reference{"reference", &one, &ones, nullptr, checked};

  Results results;
  Count& count = counts[trial.entry.name];
  if (failure_of(trial, [&] { results = trial.call.allocating(serial); })) {
    ++count.refusals;
    return;
  }
  double elements = 0;
  for (const Tensor& result : results) elements += static_cast<double>(result.size());
  count.results += !results.empty() && results[0].size() > 0 ? 1 : 0;
  const bool is_small = std::max(elements, 1.0) * make.reference_steps <= kMaxReferenceSteps;

  const int64_t second = make.between(0, 2);
  if (second == 0 && trial.call.outputs > 0) {
    check_writing(make, trial, is_small && make.between(0, 3) == 0 ? reference : split, results);
  } else if (second == 1 && is_small) {
    const auto expected = repeat(trial, reference);
    const auto agree = [&](const Tensor& a, const Tensor& b) {
      return agrees(a, b, trial.entry.is_exact());
    };
    require(!expected || !checked || std::ranges::equal(results, *expected, agree), trial,
            "cpu equals reference");
  } else {
    const auto again = repeat(trial, split);
    require(!again || std::ranges::equal(results, *again, has_same_bits), trial,
            "the bits depend on neither the threads nor what scratch held");
  }
}

bool print_count(std::string_view name) {
  const Count count = counts[name];
  std::cerr << name << ": " << count.results << " results, " << count.refusals << " refusals"
            << (count.results == 0 ? ": it never gave a result\n" : "\n");
  return count.results > 0;
}

}  // namespace

size_t subjects() { return catalogue().size() + kCApiShares; }

void run_trial(std::span<const uint8_t> bytes) {
  Arguments make(bytes);
  const size_t subject = make.between(0, static_cast<int64_t>(subjects()) - 1);
  try {
    if (subject >= catalogue().size()) {
      Count& count = counts["the C API"];
      ++(fuzz_c_api(make) ? count.results : count.refusals);
      return;
    }
    const Entry& entry = catalogue()[subject];
    // An argument that another operator makes, such as a rulebook, may be refused.
    Trial trial{entry};
    if (!failure_of(trial, [&] { trial.call = entry.fuzz(make); })) run(make, trial);
  } catch (const TooLarge&) {
    return;
  }
}

bool print_counts() {
  bool all = true;
  for (const Entry& entry : catalogue()) all = print_count(entry.name) && all;
  return print_count("the C API") && all;
}

}  // namespace foveal::testing

extern "C" {

// foveal's buffers come from posix_memalign, which the linker routes through here. So a call that
// is valid but vast runs out of memory at once, where it would otherwise run for minutes.
int __real_posix_memalign(void** buffer, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void** buffer, size_t alignment, size_t bytes) {
  return bytes > (1 << 20) ? ENOMEM : __real_posix_memalign(buffer, alignment, bytes);
}
}
