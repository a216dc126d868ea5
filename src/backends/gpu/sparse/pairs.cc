#include "backends/gpu/sparse/pairs.h"

#include "backends/gpu/common/chunks.h"
#include "core/elements.h"

namespace foveal::gpu {

#include "backends/gpu/sparse/pairs.cl"

namespace {

using backend::PairFault;

Tensor dense_copy(Executor& exec, const ConstView& view) {
  Tensor copy = exec.allocate(view.shape, view.dtype);
  exec.copy(view, copy);
  return copy;
}

/// The fault that the host's kernel would find first.
std::optional<PairFault> first_fault(const Context& context, const Executor& exec,
                                     const backend::ImportPairs& call, const PairFindings& found) {
  using Kind = PairFault::Kind;
  const int64_t pair = std::min({found.wrong_tap, found.no_such_input, found.no_such_output});
  if (pair != NO_ROW) {
    const std::vector<i64> offsets = exec.read_all(array_of<i64>(call.tap_offsets));
    const int64_t tap = std::ranges::upper_bound(offsets, pair) - offsets.begin() - 1;
    const Tensor column = to(context, call.pairs.sliced(1, pair, pair + 1), Device{});
    const auto fault = [&](Kind kind, int64_t line) {
      return PairFault{kind, tap, load_as<int64_t>(column.view(), line)};
    };
    if (pair == found.wrong_tap) return fault(Kind::WrongTap, 0);
    if (pair == found.no_such_input) return fault(Kind::NoSuchInput, column.size() - 2);
    return fault(Kind::NoSuchOutput, column.size() - 1);
  }
  const auto repeat = [](Kind kind, int64_t position, const ConstView& coords) {
    return PairFault{kind, position / coords.shape[0], position % coords.shape[0]};
  };
  if (found.repeated_input != NO_ROW) {
    return repeat(Kind::RepeatedInput, found.repeated_input, call.input_coords);
  }
  if (found.repeated_output == NO_ROW) return std::nullopt;
  return repeat(Kind::RepeatedOutput, found.repeated_output, call.output_coords);
}

}  // namespace

void allocate_tables(Executor& exec, int64_t taps, backend::RulebookTensors& rulebook) {
  const auto table_for = [&](const Tensor& coords) {
    check_table_size(taps, coords.shape()[0]);
    return exec.allocate({taps, coords.shape()[0]}, DType::Int32);
  };
  rulebook.forward.table = table_for(rulebook.output_coords);
  rulebook.backward.table = table_for(rulebook.input_coords);
}

void list_pairs(Executor& exec, int64_t capacity, backend::RulebookTensors& rulebook) {
  backend::PairList& forward = rulebook.forward;
  backend::PairList& backward = rulebook.backward;
  const int64_t taps = forward.table.shape()[0];
  forward.tap_offsets = backward.tap_offsets = exec.allocate({taps + 1}, DType::Int64);
  forward.targets = backward.sources = exec.allocate({capacity}, DType::Int32);
  forward.sources = backward.targets = exec.allocate({capacity}, DType::Int32);
  const auto offsets = array_of<i64>(forward.tap_offsets);
  const auto table = array_of<i32>(forward.table);
  if (table.size == 0) return exec.fill(offsets.buffer, 2 * offsets.size, 0);
  const Chunks chunks(table.size);
  const auto totals = exec.take<i32>(chunks.count - 1);
  exec.launch(kKernel<count_links>, Blocks{totals.size}, table, chunks.size, totals);
  exec.launch(kKernel<number_pairs>, Blocks{chunks.count}, table, taps, forward.table.shape()[1],
              chunks.size, totals, array_of<i32>(backward.table), backward.table.shape()[1],
              offsets, array_of<i32>(forward.sources), array_of<i32>(forward.targets));
}

template <>
backend::ImportPairs::Result kernel(const Context& context, const backend::ImportPairs& call) {
  Executor exec(context, call.pairs.device);
  const int64_t taps = call.tap_offsets.size() - 1;
  const int64_t count = call.pairs.shape[1];
  check_fits_int32(count, "pairs");
  backend::RulebookTensors rulebook{
      dense_copy(exec, call.input_coords), dense_copy(exec, call.output_coords), {}, {}};
  allocate_tables(exec, taps, rulebook);
  const auto input_table = array_of<u32>(rulebook.backward.table);
  const auto output_table = array_of<u32>(rulebook.forward.table);
  for (const auto& table : {input_table, output_table}) exec.fill(table.buffer, table.size, NO_ROW);
  const auto findings = exec.take_filled<PairFindings>(1, NO_ROW);
  exec.launch(kKernel<tabulate_pairs>, Threads{count}, exec.input(call.pairs),
              array_of<i64>(call.tap_offsets), taps, call.input_coords.shape[0],
              call.output_coords.shape[0], input_table, output_table, findings);
  if (const auto fault = first_fault(context, exec, call, exec.read(findings))) return {{}, fault};
  list_pairs(exec, count, rulebook);
  return {rulebook, std::nullopt};
}

template <>
void kernel(const Context& context, const backend::ExportPairs& call) {
  Executor exec(context, call.pairs.device);
  const auto table = array_of<i32>(call.backward.table);
  const auto positions = exec.take<i32>(table.size + 1);
  exec.launch(kKernel<flag_links>, Threads{table.size}, table, table.size, positions);
  exec.scan(positions);
  exec.launch(kKernel<export_pairs>, Threads{std::max(table.size, call.backward.taps())}, table,
              call.input_coords.shape[0], positions, array_of<i32>(call.backward.sources),
              call.pairs, call.counts);
}

}  // namespace foveal::gpu
