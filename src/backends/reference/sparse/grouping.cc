// The operators that merge the rows of a site: coalesce and voxelize.

#include <algorithm>
#include <cmath>

#include "backends/kernels.h"
#include "backends/reference/sparse/sites.h"
#include "foveal/backend/sparse/coalesce.h"
#include "foveal/backend/sparse/voxelize.h"

namespace foveal::reference {
namespace {

using sparse::Reduce;
using RowsBySite = std::map<Site, std::vector<int64_t>>;
using Groups = std::vector<std::pair<Site, std::vector<int64_t>>>;

double reduced(const ConstView& values, const std::vector<int64_t>& rows, int64_t channel,
               Reduce reduce) {
  double result = value_at(values, rows[0], channel);
  for (size_t i = 1; i < rows.size(); ++i) {
    const double value = value_at(values, rows[i], channel);
    if (reduce != Reduce::Max) {
      result += value;
    } else if (value > result || std::isnan(value)) {
      result = value;
    }
  }
  return reduce == Reduce::Mean ? result / static_cast<double>(rows.size()) : result;
}

/// A tensor, without its shape, with one row per group.
SparseTensor merge(const Context& context, const Groups& groups, const ConstView& values,
                   Reduce reduce, int64_t columns, DType index_type) {
  SparseTensor merged{Tensor(context, {std::ssize(groups), columns}, index_type),
                      Tensor(context, {std::ssize(groups), values.shape[1]}, values.dtype),
                      {}};
  const View out = merged.values;
  int64_t row = 0;
  for (const auto& [site, rows] : groups) {
    host::store_site(merged.coords, row, site);
    for (int64_t channel = 0; channel < values.shape[1]; ++channel) {
      store_float(out, offset_of(out, row, channel), reduced(values, rows, channel, reduce));
    }
    ++row;
  }
  return merged;
}

template <class Real>
std::optional<Site> voxel_of(const backend::Voxelize& call, int64_t sweep, int64_t point) {
  Site site{sweep};
  for (int axis = 0; axis < 3; ++axis) {
    const auto position = static_cast<Real>(value_at(call.points, point, axis));
    const Real cell = std::floor((position - static_cast<Real>(call.origin[axis])) /
                                 static_cast<Real>(call.voxel_size[axis]));
    if (!(cell >= 0 && cell < static_cast<Real>(call.grid[3 - axis]))) return std::nullopt;
    site[3 - axis] = static_cast<int64_t>(cell);
  }
  return site;
}

Groups kept_points(const backend::Voxelize& call) {
  const auto locate = call.points.dtype == DType::Float64 ? voxel_of<double> : voxel_of<float>;
  RowsBySite groups;
  for (int64_t sweep = 0; sweep < call.grid[0]; ++sweep) {
    int64_t voxels = 0;
    for (int64_t point = call.offsets[sweep]; point < call.offsets[sweep + 1]; ++point) {
      const auto site = locate(call, sweep, point);
      if (!site || (!groups.contains(*site) && voxels++ >= call.max_voxels)) continue;
      std::vector<int64_t>& points = groups[*site];
      if (!call.max_points || std::ssize(points) < *call.max_points) points.push_back(point);
    }
  }
  Groups listed(groups.begin(), groups.end());
  if (!call.sorted)
    std::ranges::sort(listed, {}, [](const auto& voxel) { return voxel.second[0]; });
  return listed;
}

Tensor padded_points(const Context& context, const Groups& groups, const ConstView& points,
                     int64_t max_points) {
  Tensor padded(context, {std::ssize(groups), max_points, points.shape[1]}, points.dtype);
  int64_t at = 0;
  for (const auto& [site, kept] : groups) {
    for (int64_t slot = 0; slot < max_points; ++slot) {
      for (int64_t column = 0; column < points.shape[1]; ++column) {
        store_float(padded, at++,
                    slot < std::ssize(kept) ? value_at(points, kept[slot], column) : 0);
      }
    }
  }
  return padded;
}

}  // namespace

template <>
backend::Coalesce::Result kernel(const Context& context, const backend::Coalesce& call) {
  const ConstView& coords = call.sites.coords;
  RowsBySite groups;
  std::optional<backend::SiteFault> fault;
  for (int64_t row = 0; row < coords.shape[0]; ++row) {
    const Site site = host::site_at(coords, row);
    if (host::is_inside(site, call.sites.grid)) {
      groups[site].push_back(row);
    } else if (!fault) {
      fault = {row, std::nullopt};
    }
  }
  const SparseTensor merged = merge(context, {groups.begin(), groups.end()}, call.values,
                                    call.reduce, coords.shape[1], coords.dtype);
  return {merged.coords, merged.values, fault};
}

template <>
sparse::Voxels kernel(const Context& context, const backend::Voxelize& call) {
  const Groups groups = kept_points(call);
  sparse::Voxels voxels{
      merge(context, groups, call.points, Reduce::Mean, call.columns, DType::Int32),
      Tensor(context, {std::ssize(groups)}, DType::Int32),
      Tensor(context, {call.points.shape[0]}, DType::Int32), std::nullopt};
  const auto point_voxel = voxels.point_voxel.elements<int32_t>();
  std::fill(point_voxel.begin(), point_voxel.end(), -1);
  int32_t row = 0;
  for (const auto& [site, points] : groups) {
    for (const int64_t point : points) point_voxel[point] = row;
    voxels.counts.elements<int32_t>()[row++] = static_cast<int32_t>(points.size());
  }
  if (call.max_points)
    voxels.points = padded_points(context, groups, call.points, *call.max_points);
  return voxels;
}

}  // namespace foveal::reference
