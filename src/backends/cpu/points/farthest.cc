// Farthest-point sampling of a batch, one cloud per task. farthest-inl.h has the method.

#include "backends/cpu/points/loops.h"
#include "backends/cpu/staging.h"
#include "backends/kernels.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace points {
namespace {

/// The cost of a sample and of a coordinate, in bytes of memory traffic, for workers_for().
constexpr int64_t kSampleCostBytes = 2048;
constexpr int64_t kValueCostBytes = 32;

/// What sampling from points and from matrices share.
template <class T>
class Batch {
 public:
  Batch(const Context& context, const backend::FarthestPoints& call, int64_t cost_bytes)
      : workers(workers_for(context, call.points.count(), cost_bytes)),
        scratch(context),
        context_(context),
        call_(call),
        out_(call.out, scratch),
        nearest_(scratch.take<T>(call.points.rows() + call.points.count() * kBlock)) {}

  /// sample(cloud, picks, nearest, worker) returns the number of picks that it made before all
  /// points left were at distance 0. Those then follow by index, and mark(cloud, flags) sets to 1
  /// the rows that may be picked at all. `nearest` starts infinite, for each row and a block more.
  template <class Sample, class Mark>
  void run(const Sample& sample, const Mark& mark) const {
    int64_t* const out = address_of<int64_t>(out_.view());
    parallel_for(context_, workers, call_.points.count(), [&](int64_t cloud, int worker) {
      const std::span picks(out + call_.sample_offsets[cloud],
                            out + call_.sample_offsets[cloud + 1]);
      const int64_t rows = call_.points.rows(cloud);
      T* const nearest = nearest_ + call_.points.offsets[cloud] + cloud * kBlock;
      std::fill_n(nearest, rows + kBlock, kInfinity<T>);
      size_t count = picks.empty() || rows == 0 ? 0 : sample(cloud, picks, nearest, worker);
      if (count == picks.size()) return;
      mark(cloud, nearest);
      for (const int64_t pick : picks.first(count)) nearest[pick] = 0;
      for (int64_t row = 0; row < rows && count < picks.size(); ++row) {
        if (nearest[row] == 1) picks[count++] = row;
      }
      std::ranges::fill(picks.subspan(count), -1);
    });
    out_.commit(context_);
  }

  const int workers;
  Scratch scratch;

 private:
  const Context& context_;
  const backend::FarthestPoints& call_;
  const DenseOutput out_;
  T* const nearest_;
};

/// Small leaves take longer to build, and large ones longer per sample. Measured on LiDAR sweeps.
int64_t leaf_size_for(const backend::FarthestPoints& call) {
  return std::max<int64_t>(8 * call.points.rows() / call.sample_offsets.back(), 128);
}

template <class T>
void sample_points(const Context& context, const backend::FarthestPoints& call) {
  const backend::Clouds& clouds = call.points;
  const Forest<T> forest(context, clouds, leaf_size_for(call));
  const int64_t max_samples = std::min(call.sample_offsets.back(), clouds.rows());
  Batch<T> batch(
      context, call,
      max_samples * kSampleCostBytes + clouds.rows() * forest.columns() * kValueCostBytes);
  const int64_t pitch = round_up(forest.columns(), Allocator::kAlignment);
  T* const samples = batch.scratch.template take<T>(batch.workers * pitch);
  auto* const farthest = batch.scratch.template take<Farthest<T>>(std::ssize(forest.nodes()));
  for (size_t i = 0; i < forest.nodes().size(); ++i) {
    for (int child = 0; child < kFanOut; ++child)
      farthest[i].distance[child] = forest.nodes()[i].min_id[child] == kNoId ? -1 : kInfinity<T>;
  }
  const Loops<T>& vector = loops<T>();
  batch.run(
      [&](int64_t cloud, std::span<int64_t> picks, T* nearest, int worker) -> int64_t {
        if (forest.size(cloud) == 0) return 0;
        T* const sample = samples + worker * pitch;
        picks[0] = call.start;
        if (!read_point(clouds, cloud, picks[0], sample)) {
          picks[0] = std::ranges::min(forest.nodes()[cloud].min_id);
          read_point(clouds, cloud, picks[0], sample);
        }
        return vector.sample({forest, cloud, farthest, nearest - clouds.offsets[cloud], sample},
                             picks);
      },
      [&](int64_t cloud, T* marks) {
        const Id<T>* const ids = forest.planes().ids() + clouds.offsets[cloud];
        std::fill_n(marks, clouds.rows(cloud), 0);
        for (int64_t i = 0; i < forest.size(cloud); ++i) marks[ids[i]] = 1;
      });
}

/// It reads only the rows of the samples.
template <class T>
void sample_matrices(const Context& context, const backend::FarthestPoints& call) {
  const backend::Clouds& clouds = call.points;
  const int64_t size = clouds.columns();
  Batch<T> batch(context, call, saturating_product(call.sample_offsets.back(), size * sizeof(T)));
  T* const buffers = batch.scratch.template take<T>(batch.workers * (size + kBlock));
  const bool is_readable = clouds.values.dtype == dtype_of<T>() && clouds.column_stride() == 1 &&
                           is_aligned(clouds.values);
  const Loops<T>& vector = loops<T>();
  batch.run(
      [&](int64_t cloud, std::span<int64_t> picks, T* nearest, int worker) {
        T* const buffer = buffers + worker * (size + kBlock);
        size_t count = 0;
        for (int64_t pick = call.start; pick >= 0 && count < picks.size();) {
          picks[count++] = pick;
          nearest[pick] = 0;
          if (!is_readable) read_point(clouds, cloud, pick, buffer);
          const T* const row =
              is_readable ? address_of<T>(clouds.values) + clouds.offset_of(cloud, pick) : buffer;
          pick = vector.lower_to_row(row, {nearest, nearest + size});
        }
        return count;
      },
      [&](int64_t /*cloud*/, T* marks) { std::fill_n(marks, size, 1); });
}

template <class T>
void sample(const Context& context, const backend::FarthestPoints& call) {
  call.precomputed ? sample_matrices<T>(context, call) : sample_points<T>(context, call);
}

}  // namespace
}  // namespace points

template <>
void kernel(const Context& context, const backend::FarthestPoints& call) {
  call.subject().dtype == DType::Float64 ? points::sample<double>(context, call)
                                         : points::sample<float>(context, call);
}

}  // namespace foveal::cpu
