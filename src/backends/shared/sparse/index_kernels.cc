#include <algorithm>
#include <cstring>

#include "backends/kernels.h"
#include "backends/shared/sparse/sites.h"
#include "core/buffer.h"
#include "core/strides.h"

namespace foveal::host {
namespace {

using backend::PairFault;
using backend::PairList;

PairList sorted_list(const Context& context, const Tensor& tap_offsets, std::span<Pair> pairs,
                     int32_t Pair::*target, int32_t Pair::*source) {
  const auto offsets = tap_offsets.elements<int64_t>();
  const auto before = [&](const Pair& a, const Pair& b) {
    return std::pair(a.*target, a.*source) < std::pair(b.*target, b.*source);
  };
  for (size_t tap = 0; tap + 1 < offsets.size(); ++tap) {
    const auto run = pairs.subspan(offsets[tap], offsets[tap + 1] - offsets[tap]);
    if (!std::is_sorted(run.begin(), run.end(), before)) std::sort(run.begin(), run.end(), before);
  }
  const auto column = [&](int32_t Pair::*member) {
    Tensor rows(context, {std::ssize(pairs)}, DType::Int32);
    std::transform(pairs.begin(), pairs.end(), rows.elements<int32_t>().begin(),
                   [&](const Pair& pair) { return pair.*member; });
    return rows;
  };
  return {tap_offsets, column(target), column(source)};
}

std::optional<PairFault> find_repeat(const PairList& list, PairFault::Kind kind) {
  const auto offsets = list.tap_offsets.elements<int64_t>();
  const int32_t* targets = list.targets.elements<int32_t>().data();
  for (int64_t tap = 0; tap < list.taps(); ++tap) {
    const int32_t* end = targets + offsets[tap + 1];
    const int32_t* repeat = std::adjacent_find(targets + offsets[tap], end);
    if (repeat != end) return PairFault{kind, tap, *repeat};
  }
  return std::nullopt;
}

Tensor copy_of(const Context& context, const ConstView& coords) {
  Tensor copy(context, coords.shape, coords.dtype);
  copy_elements(coords, copy);
  return copy;
}

}  // namespace

void set_pairs(const Context& context, const Tensor& tap_offsets, std::span<Pair> pairs,
               backend::RulebookTensors& rulebook) {
  rulebook.backward = sorted_list(context, tap_offsets, pairs, &Pair::input, &Pair::output);
  rulebook.forward = sorted_list(context, tap_offsets, pairs, &Pair::output, &Pair::input);
}

template <>
std::optional<int64_t> kernel(const Context& /*context*/, const backend::CompareSites& call) {
  const ConstView& coords = call.coords;
  const ConstView& expected = call.expected;
  if (coords.dtype == expected.dtype && coords.is_dense() && expected.is_dense() &&
      std::memcmp(address_of(coords), address_of(expected), bytes_of(coords.shape, coords.dtype)) ==
          0) {
    return std::nullopt;
  }
  for (int64_t row = 0; row < coords.shape[0]; ++row) {
    if (site_at(coords, row) != site_at(expected, row)) return row;
  }
  return std::nullopt;
}

template <>
void kernel(const Context& /*context*/, const backend::ExportPairs& call) {
  const auto offsets = call.backward.tap_offsets.elements<int64_t>();
  auto* lines = address_of<int32_t>(call.pairs);
  for (int32_t tap = 0; tap < call.backward.taps(); ++tap) {
    std::fill(lines + offsets[tap], lines + offsets[tap + 1], tap);
    store(call.counts, tap, static_cast<int32_t>(offsets[tap + 1] - offsets[tap]));
  }
  const int64_t count = offsets.back();
  std::copy_n(call.backward.targets.elements<int32_t>().data(), count, lines + count);
  std::copy_n(call.backward.sources.elements<int32_t>().data(), count, lines + 2 * count);
}

template <>
backend::ImportPairs::Result kernel(const Context& context, const backend::ImportPairs& call) {
  using Kind = PairFault::Kind;
  const auto offsets = call.tap_offsets.elements<int64_t>();
  const int64_t input_line = call.pairs.shape[0] - 2;
  Scratch scratch(context);
  const std::span<Pair> pairs = scratch.take_span<Pair>(offsets.back());
  for (int64_t tap = 0; tap + 1 < std::ssize(offsets); ++tap) {
    for (int64_t i = offsets[tap]; i < offsets[tap + 1]; ++i) {
      const auto field = [&](int64_t line) {
        return load_as<int64_t>(call.pairs, offset_of(call.pairs, line, i));
      };
      if (input_line == 1 && field(0) != tap) return {{}, PairFault{Kind::WrongTap, tap, field(0)}};
      const int64_t input = field(input_line);
      const int64_t output = field(input_line + 1);
      if (input < 0 || input >= call.input_coords.shape[0]) {
        return {{}, PairFault{Kind::NoSuchInput, tap, input}};
      }
      if (output < 0 || output >= call.output_coords.shape[0]) {
        return {{}, PairFault{Kind::NoSuchOutput, tap, output}};
      }
      pairs[i] = {static_cast<int32_t>(input), static_cast<int32_t>(output)};
    }
  }
  backend::RulebookTensors rulebook;
  rulebook.input_coords = copy_of(context, call.input_coords);
  rulebook.output_coords = copy_of(context, call.output_coords);
  set_pairs(context, call.tap_offsets, pairs, rulebook);
  const auto fault = find_repeat(rulebook.backward, Kind::RepeatedInput);
  return {rulebook, fault ? fault : find_repeat(rulebook.forward, Kind::RepeatedOutput)};
}

}  // namespace foveal::host
