#include <cmath>
#include <limits>

#include "core/elements.h"
#include "foveal/backend/points.h"
#include "ops/integer_geometry.h"
#include "ops/points/row_batch.h"

namespace foveal {
namespace ops {
namespace {

constexpr int64_t kMaxClouds = 1 << 24;
constexpr int64_t kMaxColumns = 1 << 16;

/// The values may still be integers.
backend::Clouds checked_clouds(Call& call, std::string_view name, const MaybeRagged& clouds) {
  const ConstView& values = clouds.values();
  call.check_input(name, values, geometry_types_on(values.device));
  if (clouds.ragged()) call.check_shape(name, values, {kAnySize, kAnySize}, "[R, D]");
  if (values.rank() != 2 && values.rank() != 3) {
    call.refuse(name, " must have shape [N, D] or [B, N, D], got ", values.shape);
  }
  const bool is_batch = values.rank() == 3;
  const int64_t rows = saturating_product(values.shape[0], is_batch ? values.shape[1] : 1);
  if (rows > kMaxExtent)
    call.refuse("the number of ", name, " must be at most ", kMaxExtent, ", got ", rows);
  if (!is_batch) return {values, call.offsets_of(name, clouds)};
  call.check_range("the number of clouds", values.shape[0], 0, kMaxClouds);
  return {values, even_offsets(call, values.shape[0], values.shape[1])};
}

void check_columns(const Call& call, const backend::Clouds& points) {
  call.check_range("the number of columns of points", points.columns(), 1, kMaxColumns);
}

backend::PointSearch checked_search(Call& call, const MaybeRagged& points,
                                    const MaybeRagged& queries, int64_t k) {
  backend::PointSearch search{checked_clouds(call, "points", points),
                              checked_clouds(call, "queries", queries), k};
  check_columns(call, search.points);
  if (search.queries.columns() != search.points.columns()) {
    call.refuse("queries must have the ", search.points.columns(), " columns of points, got shape ",
                queries.values().shape);
  }
  if (search.queries.count() != search.points.count()) {
    call.refuse("queries must have as many clouds as points, ", search.points.count(), ", got ",
                search.queries.count());
  }
  call.check_range("k", k, 0, kMaxExtent);
  search.points.values = as_floats(call, search.points.values);
  search.queries.values = as_floats(call, search.queries.values);
  return search;
}

Dims shape_per_query(const backend::PointSearch& search) {
  Dims shape = search.queries.values.shape;
  shape[shape.size() - 1] = search.k;
  return shape;
}

/// Never 0 for a positive radius, which holds the points at distance 0 however small it is.
template <class T>
double squared_radius(double radius) {
  using Limits = std::numeric_limits<T>;
  if (radius == 0) return 0;
  const T rounded = radius > Limits::max() ? Limits::infinity() : static_cast<T>(radius);
  return std::max(rounded * rounded, Limits::denorm_min());
}

struct BallArguments {
  MaybeRagged points;
  MaybeRagged queries;
  points::BallQueryOptions options;

  void parameters(const Bind& bind) { bind_with(bind, {"k", &options.k}); }

  void bind_with(const Bind& bind, const Parameter& k) {
    bind({{"points", &points, 3},
          {"queries", &queries, 3},
          required({"radius", &options.radius}),
          k,
          {"min_radius", &options.min_radius}});
  }

  backend::BallSearch checked(Call& call) const {
    if (!(options.radius >= 0)) call.refuse("radius must be at least 0, got ", options.radius);
    if (!(options.min_radius >= 0 && options.min_radius <= options.radius)) {
      call.refuse("min_radius must be from 0 to the radius, ", options.radius, ", got ",
                  options.min_radius);
    }
    const backend::PointSearch search =
        checked_search(call, points, queries, options.k.value_or(kMaxExtent));
    const auto square = search.is_float64() ? squared_radius<double> : squared_radius<float>;
    return {search, square(options.min_radius), square(options.radius)};
  }
};

}  // namespace

struct PointsFarthest {
  static constexpr Traits kTraits{
      .name = "points.farthest", .outputs = 2, .is_exact = true, .output_names = "indices offsets"};

  MaybeRagged points;
  points::FarthestOptions options;

  void parameters(const Bind& bind) {
    bind({{"points", &points, 3},
          required({"count", &options.count}),
          {"start", &options.start},
          {"counts", Indices{&options.counts}},
          {"precomputed", &options.precomputed}});
  }

  backend::FarthestPoints plan(Call& call) const {
    backend::Clouds clouds = checked_clouds(call, "points", points);
    const Dims& shape = clouds.values.shape;
    if (!options.precomputed) {
      check_columns(call, clouds);
    } else if (points.ragged() || shape[shape.size() - 2] != clouds.columns()) {
      call.refuse("precomputed points must be an array [N, N] or [B, N, N], got ",
                  points.ragged() ? "a ragged batch " : "", shape);
    }
    const std::span<const int64_t> samples = sample_offsets(call, clouds.count());
    call.check_range("start", options.start, 0, kHuge);
    for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
      if (clouds.rows(cloud) > 0 && samples[cloud + 1] > samples[cloud])
        call.check_range("start", options.start, 0, clouds.rows(cloud) - 1);
    }
    const View out = call.output(
        {shape.size() == 3 ? Dims{shape[0], options.count} : Dims{samples.back()}, DType::Int64});
    points.ragged() ? call.offsets_output(samples) : call.absent_output();
    clouds.values = as_floats(call, clouds.values);
    return {clouds, options.precomputed, options.start, samples, out};
  }

  std::span<const int64_t> sample_offsets(Call& call, int64_t clouds) const {
    call.check_range("count", options.count, 0, kMaxExtent);
    if (!options.counts) return even_offsets(call, clouds, options.count);
    if (!points.ragged()) call.refuse("a count per cloud needs a ragged batch of points");
    call.check_small_input("counts", *options.counts, kIndexTypes);
    call.check_shape("counts", *options.counts, {clouds}, "[B]");
    const ConstView counts = call.on_host(*options.counts);
    const std::span<int64_t> offsets = call.take<int64_t>(clouds + 1);
    offsets[0] = 0;
    for (int64_t cloud = 0; cloud < clouds; ++cloud) {
      const auto count = load_as<int64_t>(counts, offset_of(counts, cloud));
      call.check_range("each count", count, 0, kMaxExtent);
      offsets[cloud + 1] = offsets[cloud] + count;
    }
    return offsets;
  }
};
template Description describe<PointsFarthest>();

struct PointsNearest {
  static constexpr Traits kTraits{.name = "points.nearest",
                                  .outputs = 2,
                                  .out_arrays = 2,
                                  .is_exact = true,
                                  .output_names = "indices distances"};

  MaybeRagged points;
  MaybeRagged queries;
  points::NearestOptions options;

  void parameters(const Bind& bind) {
    bind({{"points", &points, 3},
          {"queries", &queries, 3},
          required({"k", &options.k}),
          {"squared", &options.squared}});
  }

  backend::NearestPoints plan(Call& call) const {
    const backend::PointSearch search = checked_search(call, points, queries, options.k);
    const Dims shape = shape_per_query(search);
    const DType type = search.is_float64() ? DType::Float64 : DType::Float32;
    return {search, options.squared,
            call.output({.shape = shape, .dtype = DType::Int64, .name = "out[0]"}),
            call.output({.shape = shape, .dtype = type, .name = "out[1]"})};
  }
};
template Description describe<PointsNearest>();

struct PointsNearestBackward {
  static constexpr Traits kTraits{.name = "points.nearest_backward",
                                  .outputs = 2,
                                  .out_arrays = 2,
                                  .is_exact = true,
                                  .output_names = "points queries"};

  ConstView grad;
  MaybeRagged points;
  MaybeRagged queries;
  ConstView indices;
  points::NearestBackwardOptions options;

  /// Bindings read `grad` and `indices` after the queries, whose offsets they may have.
  void parameters(const Bind& bind) {
    bind({{"points", &points, 3},
          {"queries", &queries, 3},
          {"grad", &grad},
          {"indices", &indices},
          {"squared", &options.squared}});
  }

  backend::NearestPointsBackward plan(Call& call) const {
    backend::PointSearch search = checked_search(call, points, queries, 0);
    call.check_input("indices", indices, kIndexTypes);
    search.k = indices.rank() > 0 ? indices.shape.back() : 0;
    const Dims shape = shape_per_query(search);
    const std::string_view pattern = shape.size() == 3 ? "[B, Q, k]" : "[Q, k]";
    call.check_shape("indices", indices, shape, pattern);
    checked_count(call, "indices", shape);
    call.check_input("grad", grad, kFloatTypes);
    call.check_shape("grad", grad, shape, pattern);
    const auto gradient = [&](const ConstView& values, std::string_view name) {
      return call.output({.shape = values.shape, .dtype = values.dtype, .name = name});
    };
    return {search,
            options.squared,
            grad,
            {},
            gradient(search.points.values, "out[0]"),
            gradient(search.queries.values, "out[1]")};
  }

  void run(Call& call, backend::NearestPointsBackward plan) const {
    const std::span<int64_t> offsets = call.take<int64_t>(plan.queries.count() + 1);
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = plan.queries.offsets[i] * plan.k;
    plan.rows = BatchIndices{"indices", indices, offsets, plan.points.offsets}.resolve(call);
    call.run(plan);
  }
};
template Description describe<PointsNearestBackward>();

struct PointsBallQuery : BallArguments {
  static constexpr Traits kTraits{.name = "points.ball_query",
                                  .outputs = 2,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "indices offsets"};

  backend::BallQuery plan(Call& call) const {
    const backend::BallSearch search = checked(call);
    call.deferred_output({kAnySize}, DType::Int64);
    call.deferred_output({search.queries.rows() + 1}, DType::Int64, Output::Kind::Offsets);
    return {search};
  }

  static void run(Call& call, const backend::BallQuery& plan) {
    const RaggedTensor found = call.run(plan);
    call.set_output(0, found.values);
    call.set_output(1, found.offsets);
  }
};
template Description describe<PointsBallQuery>();

struct PointsBallQueryPadded : BallArguments {
  static constexpr Traits kTraits{.name = "points.ball_query_padded", .is_exact = true};

  void parameters(const Bind& bind) { bind_with(bind, required({"k", &options.k})); }

  backend::BallQueryPadded plan(Call& call) const {
    if (!options.k) call.refuse("k must be given");
    const backend::BallSearch search = checked(call);
    return {search, call.output({shape_per_query(search), DType::Int64})};
  }
};
template Description describe<PointsBallQueryPadded>();

}  // namespace ops

namespace points {

Tensor farthest(const Context& context, const ConstView& points, const FarthestOptions& options) {
  return ops::run(context, ops::PointsFarthest{points, options}).take();
}

RaggedTensor farthest(const Context& context, const RaggedView& points,
                      const FarthestOptions& options) {
  return ops::run(context, ops::PointsFarthest{points, options}).take_pair<RaggedTensor>();
}

void farthest(const Context& context, const MaybeRagged& points, const FarthestOptions& options,
              const View& out) {
  ops::run(context, ops::PointsFarthest{points, options}, {out});
}

Neighbors nearest(const Context& context, const MaybeRagged& points, const MaybeRagged& queries,
                  const NearestOptions& options) {
  return ops::run(context, ops::PointsNearest{points, queries, options}).take_pair<Neighbors>();
}

void nearest(const Context& context, const MaybeRagged& points, const MaybeRagged& queries,
             const NearestOptions& options, const View& indices, const View& distances) {
  ops::run(context, ops::PointsNearest{points, queries, options}, {indices, distances});
}

NearestGradients nearest_backward(const Context& context, const ConstView& grad,
                                  const MaybeRagged& points, const MaybeRagged& queries,
                                  const ConstView& indices, const NearestBackwardOptions& options) {
  return ops::run(context, ops::PointsNearestBackward{grad, points, queries, indices, options})
      .take_pair<NearestGradients>();
}

void nearest_backward(const Context& context, const ConstView& grad, const MaybeRagged& points,
                      const MaybeRagged& queries, const ConstView& indices,
                      const NearestBackwardOptions& options, const View& points_grad,
                      const View& queries_grad) {
  ops::run(context, ops::PointsNearestBackward{grad, points, queries, indices, options},
           {points_grad, queries_grad});
}

RaggedTensor ball_query(const Context& context, const MaybeRagged& points,
                        const MaybeRagged& queries, const BallQueryOptions& options) {
  return ops::run(context, ops::PointsBallQuery{{points, queries, options}})
      .take_pair<RaggedTensor>();
}

Tensor ball_query_padded(const Context& context, const MaybeRagged& points,
                         const MaybeRagged& queries, const BallQueryOptions& options) {
  return ops::run(context, ops::PointsBallQueryPadded{{points, queries, options}}).take();
}

void ball_query_padded(const Context& context, const MaybeRagged& points,
                       const MaybeRagged& queries, const BallQueryOptions& options,
                       const View& out) {
  ops::run(context, ops::PointsBallQueryPadded{{points, queries, options}}, {out});
}

}  // namespace points
}  // namespace foveal
