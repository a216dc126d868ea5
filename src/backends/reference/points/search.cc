#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/kernels.h"
#include "core/buffer.h"
#include "core/elements.h"
#include "foveal/backend/points.h"

namespace foveal::reference {
namespace {

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

/// A copy of all clouds, row after row.
template <class T>
class Rows {
 public:
  Rows(const backend::Clouds& clouds, Scratch& scratch)
      : clouds_(clouds), values_(scratch.take_span<T>(clouds.values.size())) {
    for (int64_t i = 0; i < clouds.values.size(); ++i)
      values_[i] = load_as<T>(clouds.values, offset_of_position(clouds.values, i));
  }

  std::span<const T> operator()(int64_t cloud, int64_t row) const {
    return values_.subspan((clouds_.offsets[cloud] + row) * clouds_.columns(), clouds_.columns());
  }

 private:
  const backend::Clouds& clouds_;
  std::span<T> values_;
};

template <class T>
bool is_finite(std::span<const T> point) {
  return std::ranges::all_of(point, [](T value) { return std::isfinite(value); });
}

template <class T>
T squared_distance(std::span<const T> point, std::span<const T> query) {
  T sum = 0;
  for (size_t i = 0; i < point.size(); ++i) sum += (point[i] - query[i]) * (point[i] - query[i]);
  return sum;
}

template <class T>
void sample_farthest(const Context& context, const backend::FarthestPoints& call) {
  constexpr T kUnavailable = -1;
  Scratch scratch(context);
  const Rows<T> points(call.points, scratch);
  T* const nearest = scratch.take<T>(call.points.rows());
  for (int64_t cloud = 0; cloud < call.points.count(); ++cloud) {
    const int64_t size = call.points.rows(cloud);
    for (int64_t i = 0; i < size; ++i)
      nearest[i] = call.precomputed || is_finite(points(cloud, i)) ? kInfinity<T> : kUnavailable;
    const int64_t first = call.sample_offsets[cloud];
    for (int64_t sample = first; sample < call.sample_offsets[cloud + 1]; ++sample) {
      int64_t pick = std::max_element(nearest, nearest + size) - nearest;
      if (size == 0 || nearest[pick] == kUnavailable) {
        pick = -1;
      } else {
        if (sample == first && nearest[call.start] != kUnavailable) pick = call.start;
        nearest[pick] = kUnavailable;
        for (int64_t i = 0; i < size; ++i) {
          const T distance = call.precomputed
                                 ? std::max(points(cloud, pick)[i], T{0})
                                 : squared_distance(points(cloud, i), points(cloud, pick));
          if (distance < nearest[i]) nearest[i] = distance;
        }
      }
      store(call.out, offset_of_position(call.out, sample), pick);
    }
  }
}

template <class T>
struct Neighbour {
  T distance;  // Squared.
  int64_t index;
};

/// Calls visit(query, neighbours) for each query of all clouds, with every finite point of its
/// cloud in the order of their indices.
template <class T, class Visit>
void for_each_query(const Context& context, const backend::PointSearch& call, const Visit& visit) {
  Scratch scratch(context);
  const Rows<T> points(call.points, scratch);
  const Rows<T> queries(call.queries, scratch);
  const auto neighbours = scratch.take_span<Neighbour<T>>(call.points.rows());
  for (int64_t cloud = 0; cloud < call.queries.count(); ++cloud) {
    for (int64_t row = 0; row < call.queries.rows(cloud); ++row) {
      const std::span<const T> query = queries(cloud, row);
      const int64_t size = is_finite(query) ? call.points.rows(cloud) : 0;
      size_t count = 0;
      for (int64_t i = 0; i < size; ++i) {
        if (is_finite(points(cloud, i)))
          neighbours[count++] = {squared_distance(points(cloud, i), query), i};
      }
      visit(call.queries.offsets[cloud] + row, neighbours.first(count));
    }
  }
}

template <class T>
void find_nearest(const Context& context, const backend::NearestPoints& call) {
  for_each_query<T>(context, call, [&](int64_t query, std::span<Neighbour<T>> all) {
    const int64_t found = std::min(call.k, std::ssize(all));
    std::partial_sort(all.begin(), all.begin() + found, all.end(), [](auto a, auto b) {
      return a.distance != b.distance ? a.distance < b.distance : a.index < b.index;
    });
    for (int64_t i = 0; i < call.k; ++i) {
      const auto [distance, index] = i < found ? all[i] : Neighbour<T>{kInfinity<T>, -1};
      store(call.indices, offset_of_position(call.indices, query * call.k + i), index);
      store(call.distances, offset_of_position(call.distances, query * call.k + i),
            call.squared ? distance : std::sqrt(distance));
    }
  });
}

/// Calls visit(query, matches) for each query, with its first k matches.
template <class Visit>
void for_each_ball(const Context& context, const backend::BallSearch& call, const Visit& visit) {
  const auto filter = [&](int64_t query, auto all) {
    const auto end = std::remove_if(all.begin(), all.end(), [&](auto point) {
      return point.distance >= call.outer || (point.distance < call.inner && point.distance != 0);
    });
    visit(query, all.first(std::min<int64_t>(call.k, end - all.begin())));
  };
  call.is_float64() ? for_each_query<double>(context, call, filter)
                    : for_each_query<float>(context, call, filter);
}

}  // namespace

template <>
void kernel(const Context& context, const backend::FarthestPoints& call) {
  call.subject().dtype == DType::Float64 ? sample_farthest<double>(context, call)
                                         : sample_farthest<float>(context, call);
}

template <>
void kernel(const Context& context, const backend::NearestPoints& call) {
  call.is_float64() ? find_nearest<double>(context, call) : find_nearest<float>(context, call);
}

template <>
RaggedTensor kernel(const Context& context, const backend::BallQuery& call) {
  RaggedTensor result{{}, Tensor(context, {call.queries.rows() + 1}, DType::Int64)};
  const std::span<int64_t> offsets = result.offsets.elements<int64_t>();
  offsets[0] = 0;
  for_each_ball(context, call, [&](int64_t query, auto matches) {
    offsets[query + 1] = offsets[query] + std::ssize(matches);
  });
  result.values = Tensor(context, {offsets.back()}, DType::Int64);
  auto next = result.values.elements<int64_t>().begin();
  for_each_ball(context, call, [&](int64_t /*query*/, auto matches) {
    for (const auto match : matches) *next++ = match.index;
  });
  return result;
}

template <>
void kernel(const Context& context, const backend::BallQueryPadded& call) {
  for_each_ball(context, call, [&](int64_t query, auto matches) {
    for (int64_t i = 0; i < call.k; ++i) {
      store<int64_t>(call.out, offset_of_position(call.out, query * call.k + i),
                     i < std::ssize(matches) ? matches[i].index : -1);
    }
  });
}

}  // namespace foveal::reference
