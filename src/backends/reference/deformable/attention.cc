#include "backends/kernels.h"
#include "backends/reference/sums.h"
#include "foveal/backend/deformable_attention.h"
#include "math/deformable.h"

namespace foveal::reference {
namespace {

template <class Real>
struct Sample {
  int64_t image;
  int64_t query;
  int64_t head;
  int64_t position;  ///< In the weights, in row-major order.
  const backend::AttentionLevel& level;
  SampleCell<Real> cell;
  Real weight;

  /// Calls visit(corner, pixel, the corner's weight) for each corner on the map.
  template <class Visitor>
  void for_each_corner(const Visitor& visit) const {
    for (int corner = 0; corner < 4; ++corner) {
      if ((cell.corners >> corner & 1) == 0) continue;
      const int64_t pixel = (cell.row + corner / 2) * level.width + cell.column + corner % 2;
      visit(corner, level.first_pixel + pixel,
            double{corner_weight(weight, cell.down, cell.right, corner)});
    }
  }
};

template <class Real, class Visitor>
void for_each_sample_in(const backend::AttentionSampling& sampling, const Visitor& visit) {
  const auto read = [](const ConstView& view, int64_t position) {
    return load_as<Real>(view, offset_of_position(view, position));
  };
  const int64_t queries = sampling.weights.shape[1];
  const int64_t heads = sampling.weights.shape[2];
  for (int64_t position = 0; position < sampling.weights.size(); ++position) {
    const int64_t row = position / sampling.points();
    const backend::AttentionLevel& level = *std::ranges::upper_bound(
        sampling.levels, position % sampling.points(), {}, &backend::AttentionLevel::end_point);
    const SampleCell<Real> cell = sample_cell(
        read(sampling.locations, 2 * position), read(sampling.locations, 2 * position + 1),
        static_cast<int32_t>(level.height), static_cast<int32_t>(level.width), sampling.discrete);
    visit(Sample<Real>{row / heads / queries, row / heads % queries, row % heads, position, level,
                       cell, read(sampling.weights, position)});
  }
}

template <class Visitor>
void for_each_sample(const backend::AttentionSampling& sampling, DType dtype,
                     const Visitor& visit) {
  if (dtype == DType::Float64) return for_each_sample_in<double>(sampling, visit);
  for_each_sample_in<float>(sampling, visit);
}

}  // namespace

template <>
void kernel(const Context& context, const backend::DeformableAttention& call) {
  Sums out(context, call.out);
  for_each_sample(call.sampling, call.value.dtype, [&](const auto& at) {
    at.for_each_corner([&](int /*corner*/, int64_t pixel, double weight) {
      for (int64_t c = 0; c < call.value.shape[3]; ++c) {
        out(at.image, at.query, at.head, c) +=
            weight *
            load_as<double>(call.value, offset_of(call.value, at.image, pixel, at.head, c));
      }
    });
  });
  out.commit();
}

template <>
void kernel(const Context& context, const backend::DeformableAttentionBackward& call) {
  const auto write = [](const View& view, int64_t position, double gradient) {
    store_float(view, offset_of_position(view, position), gradient);
  };
  Sums value_grad(context, call.out.value);
  for_each_sample(call.sampling, call.value.dtype, [&](const auto& at) {
    double dots[4]{};
    at.for_each_corner([&](int corner, int64_t pixel, double weight) {
      for (int64_t c = 0; c < call.value.shape[3]; ++c) {
        const auto grad =
            load_as<double>(call.grad, offset_of(call.grad, at.image, at.query, at.head, c));
        value_grad(at.image, pixel, at.head, c) += weight * grad;
        dots[corner] +=
            grad * load_as<double>(call.value, offset_of(call.value, at.image, pixel, at.head, c));
      }
    });
    const auto slopes = sample_slopes<double>(dots, at.cell.down, at.cell.right);
    const bool moves = at.cell.corners != 0 && !call.sampling.discrete;
    const auto scaled = [&](double slope, int64_t side) {
      return moves ? at.weight * (slope * static_cast<double>(side)) : 0;
    };
    write(call.out.locations, 2 * at.position, scaled(slopes.along_x, at.level.width));
    write(call.out.locations, 2 * at.position + 1, scaled(slopes.along_y, at.level.height));
    write(call.out.weights, at.position, slopes.value);
  });
  value_grad.commit();
}

}  // namespace foveal::reference
