#include "fuzz/trial.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <map>

#include "core/buffer_cache.h"
#include "core/elements.h"
#include "core/strides.h"

namespace foveal::fuzz {
namespace {

constexpr double kMostReferenceSteps = 1 << 18;

struct Count {
  int64_t results = 0;
  int64_t refusals = 0;
};
std::map<std::string_view, Count> counts;

/// Has work cut up for several threads, but stays on one, so that a finding can be replayed.
class SplittingExecutor final : public Executor {
 public:
  explicit SplittingExecutor(int threads) : threads_(threads) {}

  int concurrency() const override { return threads_; }
  int64_t grain_bytes() const override { return 1; }
  void run(int count, const std::function<void(int)>& task) override {
    while (count > 0) task(--count);
  }

 private:
  int threads_;
};

/// Scratch that holds `filling`, and fails after so many allocations.
class DirtyAllocator final : public Allocator {
 public:
  explicit DirtyAllocator(int filling, int64_t allowed = INT64_MAX)
      : filling_(filling), allowed_(allowed) {}

  void* allocate(size_t bytes, Device device, void* stream) override {
    void* buffer = allowed_-- > 0 ? host_allocator().allocate(bytes, device, stream) : nullptr;
    return buffer != nullptr ? std::memset(buffer, filling_, bytes) : nullptr;
  }
  void deallocate(void* buffer, size_t bytes, Device device, void* stream) noexcept override {
    host_allocator().deallocate(buffer, bytes, device, stream);
  }

 private:
  int filling_;
  int64_t allowed_;
};

void require(bool holds, const Trial& trial, std::string_view promise) {
  if (holds) return;
  std::cerr << trial.name << " broke a promise: " << promise << '\n';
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
  return a.shape() == b.shape() &&
         (a.size() == 0 || std::memcmp(address_of(a.view()), address_of(b.view()),
                                       bytes_of(a.shape(), a.dtype())) == 0);
}

bool agrees(const ConstView& a, const ConstView& b, bool exact) {
  if (a.shape != b.shape || a.dtype != b.dtype) return false;
  if (a.size() == 0 || (!exact && kFloatTypes.contains(a.dtype))) return true;
  Odometer<2> place(a.shape, {a.strides, b.strides});
  for (int64_t left = a.size(); left > 0; --left, place.advance()) {
    const auto first = load_as<double>(a, place.offset(0));
    const auto second = load_as<double>(b, place.offset(1));
    if (first != second && !(std::isnan(first) && std::isnan(second))) return false;
  }
  return true;
}

/// Runs the trial again, which may run out of memory but not otherwise fail.
std::optional<Results> repeat(const Trial& trial, const Context& context) {
  std::optional<Results> results;
  const auto failure = failure_of(trial, [&] { results = trial.allocating(context); });
  require(!failure || failure == ErrorKind::OutOfMemory, trial, "every context takes a valid call");
  return results;
}

void check_writing(Arguments& make, const Trial& trial, Context context, const Results& results) {
  std::vector<View> outputs;
  for (const Tensor& result : results)
    outputs.push_back(make.output(result.shape(), result.dtype()));
  if (trial.input && make.between(0, 3) == 0) outputs[0] = *trial.input;
  std::vector<std::vector<std::byte>> before;
  for (const View& output : outputs) {
    const auto buffer = make.buffer_of(output);
    before.emplace_back(buffer.begin(), buffer.end());
  }

  DirtyAllocator scratch(0x7F, make.flag() ? INT64_MAX : make.between(0, 15));
  context.scratch = &scratch;
  const bool written = !failure_of(trial, [&] { trial.writing(context, outputs); });
  if (written && trial.exact && context.check_values && !results.empty()) {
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

}  // namespace

void run(Arguments& make, const Trial& trial) {
  SplittingExecutor one(1);
  SplittingExecutor several(make.one_of({2, 3, 16}));
  DirtyAllocator ones(0xFF);
  DirtyAllocator zeros(0);
  const bool checked = make.between(0, 3) != 0;
  const Context serial{"cpu", &one, &ones, nullptr, checked};
  const Context split{"cpu", &several, &zeros, nullptr, checked};
  const Context reference{"reference", &one, &ones, nullptr, checked};

  Results results;
  Count& count = counts[trial.name];
  if (failure_of(trial, [&] { results = trial.allocating(serial); })) {
    ++count.refusals;
    return;
  }
  double elements = 0;
  for (const Tensor& result : results) elements += static_cast<double>(result.size());
  count.results += !results.empty() && results[0].size() > 0 ? 1 : 0;
  const bool is_small = std::max(elements, 1.0) * trial.reference_steps <= kMostReferenceSteps;

  const int64_t second = make.between(0, 2);
  if (second == 0 && trial.writing) {
    check_writing(make, trial, is_small && make.between(0, 3) == 0 ? reference : split, results);
  } else if (second == 1 && is_small) {
    const auto expected = repeat(trial, reference);
    const auto agree = [&](const Tensor& a, const Tensor& b) { return agrees(a, b, trial.exact); };
    require(!expected || !checked || std::ranges::equal(results, *expected, agree), trial,
            "cpu equals reference");
  } else {
    const auto again = repeat(trial, split);
    require(!again || std::ranges::equal(results, *again, has_same_bits), trial,
            "the bits depend on neither the threads nor what scratch held");
  }
}

void print_counts() {
  for (const auto& [name, count] : counts) {
    std::cerr << name << ": " << count.results << " results, " << count.refusals << " refusals"
              << (count.results == 0 ? ": it never gave a result\n" : "\n");
  }
}

}  // namespace foveal::fuzz
