#include "foveal/backend/sparse/dense.h"
#include "backends/gpu/sparse/sites.h"

namespace foveal::gpu {

#include "backends/gpu/sparse/dense.cl"

template <>
void kernel(const Context& context, const backend::ScatterSites& call) {
  Executor exec(context, call.dense.device);
  const View dense = exec.output(call.dense);
  const ConstView coords = exec.input(call.sites.coords);
  const auto cell_rows = exec.take_filled<u32>(dense.size() / dense.shape[1], NO_ROW);
  exec.launch(kKernel<find_cell_rows>, Threads{coords.shape[0]}, coords, site_grid(call.sites.grid),
              cell_rows);
  // With channels last, up to a warp writes one cell, so that its stores coalesce.
  const int64_t cell_threads = dense.strides[1] == 1 ? std::min<int64_t>(dense.shape[1], 32) : 1;
  exec.launch(kKernel<scatter_rows>, Threads{cell_rows.size * cell_threads, dense.dtype},
              exec.input(call.values), cell_rows, cell_rows.size, cell_threads,
              dense.sliced(1, 0, 1), dense.shape[1], dense.strides[1]);
  exec.finish();
}

template <>
void kernel(const Context& context, const backend::GatherSites& call) {
  Executor exec(context, call.dense.device);
  const ConstView dense = exec.input(call.dense);
  exec.launch(kKernel<gather_rows>, Threads{call.values.size(), dense.dtype}, dense.sliced(1, 0, 1),
              dense.shape[1], dense.strides[1], exec.input(call.sites.coords),
              site_grid(call.sites.grid), exec.output(call.values));
  exec.finish();
}

template <>
Tensor kernel(const Context& context, const backend::FindSites& call) {
  Executor exec(context, call.dense.device);
  const ConstView dense = exec.input(call.dense);
  const Dims& shape = dense.shape;
  const int64_t cells = dense.size() / shape[1];
  check_fits_int32(cells, "cells");
  const auto positions = exec.take<i32>(cells + 1);
  exec.launch(kKernel<flag_cells>, Threads{cells, dense.dtype}, dense.sliced(1, 0, 1), shape[1],
              dense.strides[1], cells, positions);
  Tensor coords = exec.allocate({exec.scan_to_total(positions), call.columns}, DType::Int32);
  exec.launch(kKernel<list_cells>, Threads{cells}, positions, cells,
              site_grid({shape[0], shape[2], shape[3], shape[4]}), coords);
  return coords;
}

}  // namespace foveal::gpu
