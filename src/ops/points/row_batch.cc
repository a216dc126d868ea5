#include "ops/points/row_batch.h"

#include "core/elements.h"

namespace foveal::ops {

ConstView BatchIndices::resolve(Call& call) const {
  const View rows = call.take_array({view.size()}, DType::Int32);
  const auto bad = call.run(backend::ResolveIndices{view, offsets, row_offsets, rows});
  if (!bad || !call.context().check_values) return rows;
  const auto item = std::ranges::upper_bound(offsets, *bad) - offsets.begin() - 1;
  call.refuse(name, " must be from -1 to ", row_offsets[item + 1] - row_offsets[item] - 1,
              offsets.size() > 2 ? text(" in item ", item) : "", ", got ",
              load_as<int64_t>(call.on_host(view), offset_of_position(view, *bad)), " at position ",
              *bad - offsets[item]);
}

RowBatch check_rows(Call& call, std::string_view name, const MaybeRagged& batch, DTypeSet dtypes,
                    std::string_view pattern) {
  constexpr int64_t kMaxItems = int64_t{1} << 24;
  const ConstView& view = batch.values();
  call.check_input(name, view, dtypes);
  const bool is_stacked = view.rank() == 3 && !batch.ragged();
  if (view.rank() != 2 && !is_stacked) {
    call.refuse(name, " must have shape [", pattern, "]",
                batch.ragged() ? "" : text(" or [B, ", pattern, "]"), ", got ", view.shape);
  }
  if (view.shape.back() > kMaxExtent) {
    call.refuse(name, " must have at most ", kMaxExtent, " columns, got ", view.shape);
  }
  checked_count(call, name, without_last(view.shape));
  if (!is_stacked) return {view, call.offsets_of(name, batch), batch.ragged().has_value()};
  if (view.shape[0] > kMaxItems) {
    call.refuse(name, " must have at most ", kMaxItems, " items, got ", view.shape);
  }
  return {view, even_offsets(call, view.shape[0], view.shape[1]), true};
}

std::span<const int64_t> even_offsets(Call& call, int64_t items, int64_t step) {
  const std::span<int64_t> offsets = call.take<int64_t>(items + 1);
  for (int64_t item = 0; item <= items; ++item) offsets[item] = item * step;
  return offsets;
}

int64_t checked_count(const Call& call, std::string_view what, const Dims& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count = saturating_product(count, extent);
  if (count > kMaxExtent) call.refuse(what, " must number at most ", kMaxExtent, ", got ", shape);
  return count;
}

Dims without_last(const Dims& shape) { return Dims(std::span(shape.begin(), shape.end() - 1)); }

Dims joined(const Call& call, Dims first, const Dims& second) {
  for (const int64_t extent : second) call.annotate_errors([&] { first.push_back(extent); });
  return first;
}

View values_gradient(Call& call, const ConstView& grad, const Dims& result_shape,
                     const ConstView& values) {
  call.check_input("grad", grad, {values.dtype});
  if (grad.shape != result_shape) {
    call.refuse("grad must have the result's shape ", result_shape, ", got ", grad.shape);
  }
  return call.output({values.shape, values.dtype});
}

}  // namespace foveal::ops
