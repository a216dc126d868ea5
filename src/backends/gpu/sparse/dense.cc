#include "foveal/backend/sparse/dense.h"
#include "backends/kernels.h"

#include "backends/gpu/primitives.h"
#include "backends/gpu/sparse/links.h"

namespace foveal::gpu {
namespace {

Array<u64> keys_of(Job& job, const backend::SiteList& sites) {
  const auto keys = job.take<u64>(sites.coords.shape[0]);
  job.launch("key_sites", keys.size, job.input(sites.coords), lattice_of(sites.grid), keys,
             job.take_filled<u32>(1, ~0U));
  return keys;
}

int64_t cells_of(const ConstView& dense) { return dense.size() / dense.shape[1]; }

void scatter_sites(const Context& context, const backend::ScatterSites& call) {
  Job job(context, call.dense.device);
  const View dense = job.output(call.dense);
  const Array<u64> keys = keys_of(job, call.sites);
  const auto owners = job.take_filled<u32>(cells_of(dense), ~0U);
  job.launch("claim_cells", keys.size, keys, keys.size, owners);
  const int64_t lanes = dense.strides[1] == 1 ? std::min<int64_t>(dense.shape[1], 32) : 1;
  job.launch({"scatter_sites", dense.dtype}, owners.size * lanes, job.input(call.values), owners,
             owners.size, lanes, job.walk(dense.sliced(1, 0, 1)), dense.shape[1], dense.strides[1]);
  job.finish();
}

void gather_sites(const Context& context, const backend::GatherSites& call) {
  Job job(context, call.dense.device);
  const ConstView dense = job.input(call.dense);
  job.launch({"gather_sites", dense.dtype}, call.values.size(), job.walk(dense.sliced(1, 0, 1)),
             dense.shape[1], dense.strides[1], keys_of(job, call.sites), job.output(call.values));
  job.finish();
}

Tensor find_sites(const Context& context, const backend::FindSites& call) {
  Job job(context, call.dense.device);
  const ConstView dense = job.input(call.dense);
  const Dims& shape = dense.shape;
  const int64_t cells = cells_of(dense);
  check_countable(cells, "cells");
  const auto places = job.take<i32>(cells + 1);
  job.launch({"flag_cells", dense.dtype}, cells, job.walk(dense.sliced(1, 0, 1)), shape[1],
             dense.strides[1], cells, places);
  scan(job, places);
  Tensor coords = job.allocate({job.read(places, cells), call.columns}, DType::Int32);
  job.launch("list_cells", cells, places, cells,
             lattice_of({shape[0], shape[2], shape[3], shape[4]}), coords);
  return coords;
}

}  // namespace

template <>
backend::Kernel<backend::ScatterSites> kernel() {
  return {scatter_sites};
}

template <>
backend::Kernel<backend::GatherSites> kernel() {
  return {gather_sites};
}

template <>
backend::Kernel<backend::FindSites> kernel() {
  return {find_sites};
}

}  // namespace foveal::gpu
