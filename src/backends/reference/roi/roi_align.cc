#include <list>

#include "backends/kernels.h"
#include "backends/reference/sums.h"
#include "backends/shared/roi/rotated_grid.h"
#include "foveal/backend/rotated_roi_align.h"

namespace foveal::reference {
namespace {

/// pooled[box, :, bin_y, bin_x] += weight * map[image, :, y, x]
struct Term {
  int64_t box;
  int64_t bin_y;
  int64_t bin_x;
  int64_t image;
  int64_t y;
  int64_t x;
  double weight;
};

/// Calls visit(pixel, weight) for the one or two pixels around each sample of a bin.
template <class Axis, class Visitor>
void for_each_neighbour(const Axis& axis, int64_t bin, const Visitor& visit) {
  axis.for_each_sample(bin, [&](double t) {
    const auto low = static_cast<int64_t>(t);
    const double fraction = t - static_cast<double>(low);
    visit(low, (1 - fraction) / axis.grid());
    if (fraction > 0) visit(low + 1, fraction / axis.grid());
  });
}

template <class Visitor>
void for_each_term(const RoiSelection& selection, const Dims& map, const Dims& pooled, DType dtype,
                   const Visitor& visit) {
  const backend::RoiSampling& rois = selection.rois;
  for (int64_t i = 0; i < selection.count; ++i) {
    const int64_t box = selection.row_of(i);
    const std::optional<int64_t> image = image_of(rois, box, map[0]);
    if (!image) continue;
    if (rois.corners.shape[1] == 5) {
      const RotatedGrid grid(rois, box, dtype, {pooled[2], pooled[3]}, {map[2], map[3]});
      for (int64_t bin = 0; bin < pooled[2] * pooled[3]; ++bin) {
        grid.for_each_tap(bin, [&](int64_t y, int64_t x, double weight) {
          visit(Term{box, bin / pooled[3], bin % pooled[3], *image, y, x, weight});
        });
      }
      continue;
    }
    visit_roi(rois, box, dtype, {pooled[2], pooled[3]}, {map[2], map[3]},
              [&](const auto& rows, const auto& columns) {
                for (int64_t bin_y = 0; bin_y < pooled[2]; ++bin_y) {
                  for (int64_t bin_x = 0; bin_x < pooled[3]; ++bin_x) {
                    for_each_neighbour(rows, bin_y, [&](int64_t y, double weight_y) {
                      for_each_neighbour(columns, bin_x, [&](int64_t x, double weight_x) {
                        visit(Term{box, bin_y, bin_x, *image, y, x, weight_y * weight_x});
                      });
                    });
                  }
                }
              });
  }
}

void add_samples(const RoiSelection& selection, const ConstView& x, const Dims& pooled, Sums& out) {
  for_each_term(selection, x.shape, pooled, x.dtype, [&](const Term& term) {
    for (int64_t c = 0; c < x.shape[1]; ++c) {
      out(term.box, c, term.bin_y, term.bin_x) +=
          term.weight * load_as<double>(x, offset_of(x, term.image, c, term.y, term.x));
    }
  });
}

void add_gradient(const RoiSelection& selection, const ConstView& grad, const Dims& map,
                  Sums& out) {
  for_each_term(selection, map, grad.shape, grad.dtype, [&](const Term& term) {
    for (int64_t c = 0; c < grad.shape[1]; ++c) {
      out(term.image, c, term.y, term.x) +=
          term.weight * load_as<double>(grad, offset_of(grad, term.box, c, term.bin_y, term.bin_x));
    }
  });
}

}  // namespace

template <>
void kernel(const Context& context, const backend::RoiAlign& call) {
  Sums out(context, call.out);
  add_samples(RoiSelection(call.rois), call.x, call.out.shape, out);
  out.commit();
}

template <>
void kernel(const Context& context, const backend::RoiAlignBackward& call) {
  Sums out(context, call.out);
  add_gradient(RoiSelection(call.rois), call.grad, call.out.shape, out);
  out.commit();
}

template <>
void kernel(const Context& context, const backend::RotatedRoiAlign& call) {
  kernel<backend::RoiAlign>(context, call);
}

template <>
void kernel(const Context& context, const backend::RotatedRoiAlignBackward& call) {
  kernel<backend::RoiAlignBackward>(context, call);
}

template <>
void kernel(const Context& context, const backend::MultiScaleRoiAlign& call) {
  Scratch scratch(context);
  const auto selections = split_by_level(call.rois, call.levels, scratch);
  Sums out(context, call.out);
  for (size_t level = 0; level < selections.size(); ++level) {
    add_samples(selections[level], call.maps[level], call.out.shape, out);
  }
  out.commit();
}

template <>
void kernel(const Context& context, const backend::MultiScaleRoiAlignBackward& call) {
  Scratch scratch(context);
  const auto selections = split_by_level(call.rois, call.levels, scratch);
  // All levels are summed before any is written, so running out of memory modifies nothing.
  std::list<Sums> gradients;
  for (size_t level = 0; level < selections.size(); ++level) {
    const View& out = call.out[level];
    if (out.size() == 0) continue;
    add_gradient(selections[level], call.grad, out.shape, gradients.emplace_back(context, out));
  }
  for (const Sums& gradient : gradients) gradient.commit();
}

}  // namespace foveal::reference
