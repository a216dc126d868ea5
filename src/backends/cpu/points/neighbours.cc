// The neighbour searches of a batch, a run of queries per task. neighbours-inl.h has the method.

#include <atomic>
#include <deque>

#include "backends/cpu/points/loops.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/machine.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace points {
namespace {

constexpr int64_t kTaskQueries = 64;
/// The cost of a query and of each neighbour, in bytes of memory traffic, for workers_for().
constexpr int64_t kQueryCostBytes = 2048;
constexpr int64_t kNeighbourCostBytes = 128;

int64_t largest_cloud(const backend::Clouds& clouds) {
  int64_t rows = 0;
  for (int64_t cloud = 0; cloud < clouds.count(); ++cloud)
    rows = std::max(rows, clouds.rows(cloud));
  return rows;
}

/// Few queries do not repay a deep tree. Measured on LiDAR sweeps.
int64_t leaf_size_for(const backend::PointSearch& call) {
  return round_up(4 * call.points.rows() / std::max<int64_t>(call.queries.rows(), 1) + 1, kBlock);
}

/// The trees, and each worker's scratch.
template <class T>
class Searcher {
 public:
  Searcher(const Context& context, const backend::PointSearch& call, int64_t leaf_size)
      : forest(context, call.points, leaf_size), context_(context), call_(call), scratch_(context) {
    const int64_t rows = call.queries.rows();
    const int64_t max_size = largest_cloud(call.points);
    const int64_t cost = kQueryCostBytes + std::min(call.k, max_size) * kNeighbourCostBytes;
    workers = workers_for(context, ceil_div(rows, kTaskQueries), saturating_product(rows, cost));
    point_pitch_ = round_up(forest.columns(), Allocator::kAlignment);
    points_ = scratch_.take<T>(workers * point_pitch_);
    pool_pitch_ = Pool<T>::capacity(call.k, max_size);
    pools_ = scratch_.take<typename Pool<T>::Item>(workers * pool_pitch_);
  }

  /// Calls search(query, row, worker) for the rows of all clouds, on a copy of `search` for each
  /// task. `query.k` is 0 if there is nothing to find, and `query.indices` is left to set.
  template <class Search>
  void run(const Search& search) const {
    const backend::Clouds& queries = call_.queries;
    const int64_t tasks = ceil_div(queries.rows(), kTaskQueries);
    parallel_for(context_, workers, tasks, [&](int64_t task, int worker) {
      Search own_search = search;
      T* const point = points_ + worker * point_pitch_;
      Pool<T> pool(pools_ + worker * pool_pitch_);
      const int64_t first = task * kTaskQueries;
      int64_t cloud =
          std::ranges::upper_bound(queries.offsets, first) - queries.offsets.begin() - 1;
      for (int64_t row = first; row < std::min(first + kTaskQueries, queries.rows()); ++row) {
        while (row >= queries.offsets[cloud + 1]) ++cloud;
        const bool is_finite = read_point(queries, cloud, row - queries.offsets[cloud], point);
        const int64_t k = is_finite ? std::min(call_.k, forest.size(cloud)) : 0;
        Query<T> query{&forest, cloud, point, k, pool, nullptr};
        own_search(query, row, worker);
      }
    });
  }

  const Forest<T> forest;
  int workers;

 private:
  const Context& context_;
  const backend::PointSearch& call_;
  Scratch scratch_;
  int64_t point_pitch_;
  T* points_;
  int64_t pool_pitch_;
  typename Pool<T>::Item* pools_;
};

template <class T>
void find_nearest(const Context& context, const backend::NearestPoints& call) {
  Scratch scratch(context);
  const DenseOutput indices(call.indices, scratch);
  const DenseOutput distances(call.distances, scratch);
  const Loops<T>& vector = loops<T>();
  const Searcher<T> searcher(context, call, leaf_size_for(call));
  searcher.run([&](Query<T>& query, int64_t row, int /*worker*/) {
    query.indices = address_of<int64_t>(indices.view()) + row * call.k;
    T* const own_distances = address_of<T>(distances.view()) + row * call.k;
    if (query.k > 0) vector.nearest(query, call.squared, own_distances);
    std::fill(query.indices + query.k, query.indices + call.k, -1);
    std::fill(own_distances + query.k, own_distances + call.k, kInfinity<T>);
  });
  indices.commit(context);
  distances.commit(context);
}

/// Brute force finds points in the order wanted, and stops at the k-th. So it beats the tree in a
/// small cloud, and where a ball holds much of a large one, as the query before suggests.
template <class T>
class BallSearcher {
 public:
  BallSearcher(const Context& context, const backend::BallSearch& call)
      : call_(call),
        max_scanned_(kScannedPoints + kScannedPerMatch * std::min(call.k, kMaxUsualMatches)),
        in_order_(context, call, kNoId) {
    if (largest_cloud(call.points) > max_scanned_)
      trees_.emplace(context, call.points, leaf_size_for(call));
  }

  int workers() const { return in_order_.workers; }

  /// The matches of a row go to place(row, k, worker), and then found(row, count, worker) is
  /// called.
  template <class Place, class Found>
  void run(const Place& place, const Found& found) const {
    in_order_.run([&, ends_early = false](Query<T>& query, int64_t row, int worker) mutable {
      query.indices = place(row, query.k, worker);
      const int64_t count = query.k > 0 ? search(query, ends_early) : 0;
      ends_early = count == call_.k && count > 0 && query.indices[count - 1] < max_scanned_ / 2;
      found(row, count, worker);
    });
  }

 private:
  // Measured: a search of the tree takes as long as a scan of these many points.
  static constexpr int64_t kScannedPoints = 1536;
  static constexpr int64_t kScannedPerMatch = 32;
  static constexpr int64_t kMaxUsualMatches = 128;

  int64_t search(Query<T>& query, bool ends_early) const {
    const auto inner = static_cast<T>(call_.inner);
    const auto outer = static_cast<T>(call_.outer);
    const int64_t size = in_order_.forest.size(query.cloud);
    if (ends_early || size <= max_scanned_) {
      const int64_t count = vector_.scan_ball(query, std::min(size, max_scanned_), inner, outer);
      if (count == query.k || size <= max_scanned_) return count;
    }
    query.forest = &trees_.value();
    return vector_.ball(query, inner, outer);
  }

  const Loops<T>& vector_ = loops<T>();
  const backend::BallSearch& call_;
  const int64_t max_scanned_;
  const Searcher<T> in_order_;
  std::optional<Forest<T>> trees_;
};

template <class T>
void find_padded(const Context& context, const backend::BallQueryPadded& call) {
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  const auto place = [&](int64_t row, auto...) {
    return address_of<int64_t>(out.view()) + row * call.k;
  };
  BallSearcher<T>(context, call).run(place, [&](int64_t row, int64_t count, int /*worker*/) {
    std::fill(place(row) + count, place(row + 1), -1);
  });
  out.commit(context);
}

/// A worker's matches so far, in chunks of growing size.
class Matches {
 public:
  /// `total` counts the elements that all workers have taken.
  Matches(const Context& context, std::atomic<int64_t>& total) : scratch_(context), total_(total) {}

  int64_t* reserve(int64_t count) {
    if (std::ssize(free_) >= count) return free_.data();
    const int64_t size = std::max(taken_ / 2, kMinChunk) + count;
    // Each chunk alone would be granted, until the system killed the process.
    static const int64_t max_total = usable_memory_bytes() / int64_t{2 * sizeof(int64_t)};
    if ((total_ += size) > max_total)
      throw Error(ErrorKind::OutOfMemory, "the result is too large: lower k or the radius");
    free_ = scratch_.take_span<int64_t>(size);
    taken_ += size;
    return free_.data();
  }

  void keep(int64_t count) { free_ = free_.subspan(count); }

 private:
  static constexpr int64_t kMinChunk = 1 << 15;

  Scratch scratch_;
  std::atomic<int64_t>& total_;
  std::span<int64_t> free_;
  int64_t taken_ = 0;
};

template <class T>
RaggedTensor find_ragged(const Context& context, const backend::BallQuery& call) {
  const int64_t rows = call.queries.rows();
  RaggedTensor result{{}, Tensor(context, {rows + 1}, DType::Int64)};
  const std::span<int64_t> offsets = result.offsets.elements<int64_t>();
  Scratch scratch(context);
  auto** const firsts = scratch.take<int64_t*>(rows);
  const BallSearcher<T> searcher(context, call);
  std::atomic<int64_t> total = 0;
  std::deque<Matches> matches;
  for (int i = 0; i < searcher.workers(); ++i) matches.emplace_back(context, total);
  searcher.run(
      [&](int64_t row, int64_t k, int worker) { return firsts[row] = matches[worker].reserve(k); },
      [&](int64_t row, int64_t count, int worker) {
        offsets[row + 1] = count;
        matches[worker].keep(count);
      });

  offsets[0] = 0;
  for (int64_t row = 0; row < rows; ++row) offsets[row + 1] += offsets[row];
  result.values = Tensor(context, {offsets.back()}, DType::Int64);
  int64_t* const values = result.values.elements<int64_t>().data();
  parallel_for_ranges(context, rows, kTaskQueries, offsets.back() * int64_t{2 * sizeof(int64_t)},
                      [&](int64_t first, int64_t count) {
                        for (int64_t i = first; i < first + count; ++i)
                          std::copy_n(firsts[i], offsets[i + 1] - offsets[i], values + offsets[i]);
                      });
  return result;
}

}  // namespace
}  // namespace points

template <>
void kernel(const Context& context, const backend::NearestPoints& call) {
  call.is_float64() ? points::find_nearest<double>(context, call)
                    : points::find_nearest<float>(context, call);
}

template <>
RaggedTensor kernel(const Context& context, const backend::BallQuery& call) {
  return call.is_float64() ? points::find_ragged<double>(context, call)
                           : points::find_ragged<float>(context, call);
}

template <>
void kernel(const Context& context, const backend::BallQueryPadded& call) {
  call.is_float64() ? points::find_padded<double>(context, call)
                    : points::find_padded<float>(context, call);
}

}  // namespace foveal::cpu
