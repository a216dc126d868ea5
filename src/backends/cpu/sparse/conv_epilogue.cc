#include "backends/cpu/sparse/conv_epilogue.h"

#include <limits>

#include "backends/cpu/sparse/rows.h"

#define HWY_TARGET_INCLUDE "backends/cpu/sparse/conv_epilogue.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <class Real>
void start_as(const Real* bias, const RowTile tile) {
  using D = Tag<Real>;
  const D d;
  auto* row = static_cast<Real*>(tile.data);
  for (int64_t i = 0; i < tile.rows; ++i, row += tile.width) {
    for (int64_t c = 0; c < tile.width; c += kLanes<D>) Store(Load(d, bias + c), d, row + c);
  }
}

template <class Real>
void finish_as(const Epilogue& steps, const RowTile tile) {
  using D = Tag<Real>;
  const D d;
  const Real* const scale = address_of<Real>(steps.scale);
  const Real* const shift = address_of<Real>(steps.shift);
  const int64_t channels = steps.residual ? steps.residual->shape[1] : 0;
  const Real* residual =
      steps.residual ? address_of<Real>(*steps.residual) + tile.first * channels : nullptr;
  const auto floor = Set(d, steps.relu ? Real{0} : -std::numeric_limits<Real>::infinity());
  auto* row = static_cast<Real*>(tile.data);
  for (int64_t i = 0; i < tile.rows; ++i, row += tile.width, residual += channels) {
    for (int64_t c = 0; c < tile.width; c += kLanes<D>) {
      auto value = MulAdd(Load(d, row + c), Load(d, scale + c), Load(d, shift + c));
      if (c < channels) {
        value = Add(value, load_up_to(d, residual + c, std::min(kLanes<D>, channels - c)));
      }
      // Not Max, whose result for NaN depends on the target.
      Store(IfThenElse(Lt(value, floor), floor, value), d, row + c);
    }
  }
}

}  // namespace

void start_tile(const Epilogue& steps, const RowTile& tile) {
  if (steps.bias.dtype == DType::Float64) return start_as(address_of<double>(steps.bias), tile);
  start_as(address_of<float>(steps.bias), tile);
}

void finish_tile(const Epilogue& steps, const RowTile& tile) {
  if (steps.bias.dtype == DType::Float64) return finish_as<double>(steps, tile);
  finish_as<float>(steps, tile);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(start_tile);
HWY_EXPORT(finish_tile);

Epilogue::Epilogue(const Context& context, const sparse::ConvOptions& options, const View& out,
                   Scratch& scratch)
    : relu(options.relu), has_steps(options.scale || options.shift || options.residual || relu) {
  const DType dtype = compute_type(out.dtype);
  const int64_t width = padded_channels(dtype, out.shape[1]);
  const auto row_of = [&](const std::optional<ConstView>& given, double otherwise) {
    const View row = scratch.take_array({width}, dtype);
    for (int64_t c = 0; c < width; ++c) {
      const bool is_given = given && c < out.shape[1];
      store_float(row, c, is_given ? load_as<double>(*given, offset_of(*given, c)) : otherwise);
    }
    return row;
  };
  bias = row_of(options.bias, 0);
  if (!has_steps) return;
  scale = row_of(options.scale, 1);
  shift = row_of(options.shift, 0);
  if (options.residual)
    residual = compute_matrix(context, *options.residual, RowEnd::Exact, scratch);
}

void Epilogue::start(const RowTile& tile) const { HWY_DYNAMIC_DISPATCH(start_tile)(*this, tile); }

void Epilogue::finish(const RowTile& tile) const {
  if (has_steps) HWY_DYNAMIC_DISPATCH(finish_tile)(*this, tile);
}

}  // namespace foveal::cpu
#endif
