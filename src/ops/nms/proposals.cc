#include "foveal/backend/proposals.h"

#include <algorithm>

#include "core/elements.h"
#include "ops/integer_geometry.h"
#include "ops/operator.h"

namespace foveal {
namespace ops {

struct GenerateProposals {
  static constexpr Traits kTraits{.name = "generate_proposals",
                                  .outputs = 3,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "rois scores rois_num"};
  static constexpr int64_t kMaxImages = 1 << 20;

  ConstView scores;
  ConstView bbox_deltas;
  ConstView img_size;
  ConstView anchors;
  ConstView variances;
  ProposalOptions options;

  void parameters(const Bind& bind) {
    bind({{"scores", &scores},
          {"bbox_deltas", &bbox_deltas},
          {"img_size", &img_size},
          {"anchors", &anchors, 4},
          {"variances", &variances, 4},
          {"pre_nms_top_n", &options.pre_nms_top_n},
          {"post_nms_top_n", &options.post_nms_top_n},
          {"nms_thresh", &options.nms_thresh},
          {"min_size", &options.min_size},
          {"eta", &options.eta},
          {"pixel_offset", &options.pixel_offset}});
  }

  backend::GenerateProposals plan(Call& call) const {
    const DTypeSet types = geometry_types_on(scores.device);
    call.check_input("scores", scores, types);
    call.check_shape("scores", scores, {kAnySize, kAnySize, kAnySize, kAnySize}, "[N, A, H, W]");
    const Dims& shape = scores.shape;
    call.check_image_shape("scores", shape);
    call.check_range("the number of images", shape[0], 0, kMaxImages);
    const int64_t count = saturating_product(shape[1], shape[2] * shape[3]);
    call.check_range("the number of scores per image", count, 0, kMaxExtent);
    call.check_input("bbox_deltas", bbox_deltas, types);
    call.check_shape("bbox_deltas", bbox_deltas, {shape[0], 4 * shape[1], shape[2], shape[3]},
                     "[N, 4A, H, W]");
    call.check_input("img_size", img_size, types);
    call.check_shape("img_size", img_size, {shape[0], 2}, "[N, 2]");
    const auto check_rows = [&](std::string_view name, const ConstView& rows) {
      call.check_input(name, rows, types);
      if (rows.rank() == 0 || rows.shape.back() != 4 || rows.size() != 4 * count) {
        call.refuse(name, " must have shape [H, W, A, 4] or [", count, ", 4], for scores ", shape,
                    ", got ", rows.shape);
      }
    };
    check_rows("anchors", anchors);
    check_rows("variances", variances);
    const ProposalOptions checked = checked_options(call);
    const backend::GenerateProposals plan{as_floats(call, scores),    as_floats(call, bbox_deltas),
                                          as_floats(call, img_size),  as_floats(call, anchors),
                                          as_floats(call, variances), checked};
    const DType dtype = plan.is_float64() ? DType::Float64 : DType::Float32;
    call.deferred_output({kAnySize, 4}, dtype);
    call.deferred_output({kAnySize, 1}, dtype);
    call.deferred_output({shape[0]}, DType::Int64);
    return plan;
  }

  static void run(Call& call, const backend::GenerateProposals& plan) {
    const Proposals kept = call.run(plan);
    call.set_output(0, kept.rois);
    call.set_output(1, kept.scores);
    call.set_output(2, kept.rois_num);
  }

  ProposalOptions checked_options(const Call& call) const {
    call.check_finite("nms_thresh", options.nms_thresh);
    call.check_finite("min_size", options.min_size);
    call.check_positive("eta", options.eta);
    const auto cap = [](int64_t n) { return n > 0 ? std::min(n, kMaxExtent) : kMaxExtent; };
    const auto rounded = [](double value, double low, double high) {
      return static_cast<float>(std::clamp(value, low, high));
    };
    return {cap(options.pre_nms_top_n),           cap(options.post_nms_top_n),
            rounded(options.nms_thresh, 0, 1e38), rounded(options.min_size, 1, 1e38),
            rounded(options.eta, 0, 1),           options.pixel_offset};
  }
};
template Description describe<GenerateProposals>();

struct DistributeFpnProposals {
  using Plan = backend::DistributeFpnProposals;
  static constexpr Traits kTraits{.name = "distribute_fpn_proposals",
                                  .outputs = 3,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "rois restore_index rois_num"};

  ConstView fpn_rois;
  FpnLevelOptions options;

  void parameters(const Bind& bind) {
    bind({{"fpn_rois", &fpn_rois, 4},
          required({"min_level", &options.min_level}),
          required({"max_level", &options.max_level}),
          required({"refer_level", &options.refer_level}),
          required({"refer_scale", &options.refer_scale}),
          {"pixel_offset", &options.pixel_offset},
          {"rois_num", Indices{&options.rois_num}}});
  }

  Plan plan(Call& call) const {
    call.check_input("fpn_rois", fpn_rois, geometry_types_on(fpn_rois.device));
    call.check_shape("fpn_rois", fpn_rois, {kAnySize, 4}, "[R, 4]");
    const int64_t count = fpn_rois.shape[0];
    call.check_range("the number of boxes", count, 0, kMaxExtent);
    call.check_range("min_level", options.min_level, -Plan::kMaxLevel, Plan::kMaxLevel);
    call.check_range("max_level", options.max_level, options.min_level,
                     std::min(options.min_level + Plan::kMaxLevels - 1, Plan::kMaxLevel));
    call.check_range("refer_level", options.refer_level, -Plan::kMaxLevel, Plan::kMaxLevel);
    call.check_positive("refer_scale", options.refer_scale);
    const std::span<const int64_t> lengths = checked_lengths(call, count);
    const ConstView rois = as_floats(call, fpn_rois);
    const int64_t levels = options.max_level - options.min_level + 1;
    return {rois,
            lengths,
            options,
            call.output({.shape = rois.shape, .dtype = rois.dtype}),
            call.output({.shape = {count, 1}, .dtype = DType::Int64}),
            call.output({.shape = {levels, std::ssize(lengths)}, .dtype = DType::Int64})};
  }

  std::span<const int64_t> checked_lengths(Call& call, int64_t count) const {
    if (!options.rois_num) {
      const std::span<int64_t> whole = call.take<int64_t>(1);
      whole[0] = count;
      return whole;
    }
    call.check_small_input("rois_num", *options.rois_num, kIndexTypes);
    call.check_shape("rois_num", *options.rois_num, {kAnySize}, "[N]");
    call.check_range("the number of images", options.rois_num->shape[0], 0,
                     GenerateProposals::kMaxImages);
    const std::span<int64_t> lengths = call.take<int64_t>(options.rois_num->shape[0]);
    if (!call.has_values()) return lengths;
    const ConstView given = call.on_host(*options.rois_num);
    int64_t total = 0;
    for (int64_t image = 0; image < given.shape[0]; ++image) {
      lengths[image] = load_as<int64_t>(given, offset_of(given, image));
      call.check_range("rois_num", lengths[image], 0, count);
      total += lengths[image];
    }
    if (total != count) call.refuse("rois_num must add up to ", count, " boxes, got ", total);
    return lengths;
  }
};
template Description describe<DistributeFpnProposals>();

}  // namespace ops

Proposals generate_proposals(const Context& context, const ConstView& scores,
                             const ConstView& bbox_deltas, const ConstView& img_size,
                             const ConstView& anchors, const ConstView& variances,
                             const ProposalOptions& options) {
  ops::Outputs outputs = ops::run(
      context, ops::GenerateProposals{scores, bbox_deltas, img_size, anchors, variances, options});
  return {outputs.take(0), outputs.take(1), outputs.take(2)};
}

RoisByLevel distribute_fpn_proposals(const Context& context, const ConstView& fpn_rois,
                                     const FpnLevelOptions& options) {
  ops::Outputs outputs = ops::run(context, ops::DistributeFpnProposals{fpn_rois, options});
  return {outputs.take(0), outputs.take(1), outputs.take(2)};
}

}  // namespace foveal
