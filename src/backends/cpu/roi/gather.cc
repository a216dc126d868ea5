#include "backends/cpu/roi/gather.h"

#include "backends/cpu/cache.h"
#include "backends/cpu/roi/gather_loops.h"
#include "backends/cpu/roi/plan.h"
#include "backends/shared/roi/rotated_grid.h"
#include "core/parallel.h"

namespace foveal::cpu {
namespace {

/// A task owns a tile of the gradient. The boxes that cross it put their terms in a bucket for each
/// pixel, and a bucket that is full is added to the pixel's partial sums.
template <class T>
class GradientGatherer final : public Pass {
  using W = Wide<T>;

 public:
  GradientGatherer(const Context& context, const RoiSelection& selection, const ConstView& grad,
                   const View& out)
      : context_(context),
        scratch_(context),
        planner_(context, selection, out, grad),
        grad_(address_of<T>(grad)),
        out_(address_of<T>(out)),
        images_(out.shape[0]),
        channels_(out.shape[1]),
        map_(out.shape[2], out.shape[3]),
        bins_(grad.shape[2], grad.shape[3]),
        pitch_(round_up(channels_, kCacheLine / sizeof(W))),
        streaming_(should_stream(out.size() * size_of(out.dtype))),
        loops_(std::get<GatherLoops<T>>(all_gather_loops())) {
    const int64_t fitting = kMaxSumsBytes / (kTileRows * pitch_ * int64_t{sizeof(W)});
    const int64_t strips = ceil_div(map_.width, std::clamp<int64_t>(fitting, 1, kTileColumns));
    tile_ = {std::min(kTileRows, map_.height), ceil_div(map_.width, strips)};
    tiles_ = {ceil_div(map_.height, tile_.height), ceil_div(map_.width, tile_.width)};
    workers_ = workers_for(context, images_ * tiles_.height * tiles_.width,
                           saturating_sum(planner_.cost(), out.size() * size_of(out.dtype)));
  }

  /// Allocates the scratch, unless the search for each tile's boxes would dominate.
  bool prepare() {
    const int64_t boxes = planner_.box_count();
    const int64_t visits =
        saturating_product(boxes, (planner_.max_rows() / tile_.height + 2) * tiles_.width);
    const int64_t pixels = boxes * bins_.height * bins_.width + images_ * map_.height * map_.width;
    if (visits / kVisitsPerPixel > pixels || !planner_.can_cache_all()) return false;
    planner_.prepare(Traversal::Gathering, workers_);
    buckets_ = scratch_.take<Bucket>(workers_ * tile_.height * tile_.width);
    sums_ = scratch_.take<W>(workers_ * tile_.height * tile_.width * pitch_);
    temporaries_ = scratch_.take<W>(workers_ * pitch_);
    return true;
  }

  void run() const override {
    const int64_t per_image = tiles_.height * tiles_.width;
    parallel_for(context_, workers_, images_ * per_image, [&](int64_t task, int worker) {
      const int64_t top = task % per_image / tiles_.width * tile_.height;
      const int64_t left = task % tiles_.width * tile_.width;
      const Tile tile{task / per_image,
                      top,
                      std::min(top + tile_.height, map_.height),
                      left,
                      std::min(left + tile_.width, map_.width),
                      buckets_ + worker * tile_.height * tile_.width,
                      sums_ + worker * tile_.height * tile_.width * pitch_,
                      temporaries_ + worker * pitch_};
      for (int64_t i = 0; i < tile_.height * tile_.width; ++i) tile.buckets[i].clear();
      const BoxRange boxes = planner_.boxes_near(tile.image, tile.top, tile.bottom);
      for (int64_t box = boxes.first; box < boxes.end; ++box) {
        const Footprint& area = planner_.footprint(box);
        if (area.bottom > tile.top && area.left < tile.right && area.right > tile.left)
          list_terms(tile, box, worker);
      }
      write(tile);
      finish_streaming(streaming_);
    });
  }

 private:
  /// The bins that a tile of this size reads stay in L2 from one of its rows to the next.
  static constexpr int64_t kTileRows = 4;
  static constexpr int64_t kTileColumns = 64;
  /// Bounds the scratch: tiles with very many channels are narrower.
  static constexpr int64_t kMaxSumsBytes = 4 << 20;
  /// Rejecting this many boxes takes about as long as the least work on a pixel or a bin.
  static constexpr int64_t kVisitsPerPixel = 16;

  /// Few pixels have more terms, unless bins are much smaller than pixels.
  static constexpr int kBucketTerms = 32;

  struct Bucket {
    void clear() {
      count = 0;
      has_sums = false;
    }

    uint32_t count;
    bool has_sums;
    std::array<Term<T>, kBucketTerms> terms;
  };

  struct Tile {
    int64_t image;
    int64_t top;
    int64_t bottom;
    int64_t left;
    int64_t right;
    Bucket* buckets;
    W* sums;
    W* temporary;
  };

  Sum<T> sum_of(const Tile& tile, int64_t pixel) const {
    const Bucket& bucket = tile.buckets[pixel];
    return {{bucket.terms.data(), bucket.count},
            bucket.has_sums ? tile.sums + pixel * pitch_ : nullptr,
            channels_,
            tile.temporary};
  }

  void list_terms(const Tile& tile, int64_t box, int worker) const {
    const BoxPlan<W> plan = planner_.plan(box, worker);
    const T* grad = grad_ + planner_.row_of(box) * bins_.height * bins_.width * channels_;
    const int64_t first_column = plan.columns.slot_from(tile.left);
    const int64_t end_column = plan.columns.slot_from(tile.right);
    const int64_t end_row = plan.rows.slot_from(tile.bottom);
    for (int64_t row = plan.rows.slot_from(tile.top); row < end_row; ++row) {
      const int64_t origin = (plan.rows.pixels[row] - tile.top) * tile_.width - tile.left;
      for (const Tap<W> down : plan.rows[row]) {
        const T* bins = grad + down.index * bins_.width * channels_;
        for (int64_t column = first_column; column < end_column; ++column) {
          const int64_t pixel = origin + plan.columns.pixels[column];
          Bucket& bucket = tile.buckets[pixel];
          for (const Tap<W> across : plan.columns[column]) {
            if (bucket.count == bucket.terms.size()) {
              loops_.add_up(sum_of(tile, pixel), tile.sums + pixel * pitch_, false);
              bucket.count = 0;
              bucket.has_sums = true;
            }
            bucket.terms[bucket.count++] = {bins + across.index * channels_,
                                            std::max(down.weight * across.weight, kLeastWeight<W>)};
          }
        }
      }
    }
  }

  void write(const Tile& tile) const {
    const int64_t width = tile.right - tile.left;
    for (int64_t y = tile.top; y < tile.bottom; ++y) {
      T* out = out_ + ((tile.image * map_.height + y) * map_.width + tile.left) * channels_;
      const int64_t first = (y - tile.top) * tile_.width;
      for (int64_t x = 0; x < width;) {
        T* to = out + x * channels_;
        Sum<T> sum = sum_of(tile, first + x++);
        // Pixels without terms are zeroed as one long pixel.
        for (; sum.terms.empty() && x < width && tile.buckets[first + x].count == 0; ++x)
          sum.channels += channels_;
        loops_.write(sum, to, streaming_);
      }
    }
  }

  const Context& context_;
  Scratch scratch_;
  RoiPlanner<W> planner_;
  const T* grad_;
  T* out_;
  int64_t images_;
  int64_t channels_;
  Size2d map_;
  Size2d bins_;
  int64_t pitch_;  // Each pixel's elements of `sums_`.
  bool streaming_;
  const GatherLoops<T>& loops_;
  Size2d tile_;
  Size2d tiles_;  // Per image.
  int workers_;
  Bucket* buckets_ = nullptr;
  W* sums_ = nullptr;
  W* temporaries_ = nullptr;
};

}  // namespace

std::unique_ptr<Pass> gather_gradient(const Context& context, const RoiSelection& selection,
                                      const ConstView& grad, const View& out) {
  std::unique_ptr<Pass> pass;
  visit_float(grad.dtype, [&]<class T>(T) {
    auto gatherer = std::make_unique<GradientGatherer<T>>(context, selection, grad, out);
    if (gatherer->prepare()) pass = std::move(gatherer);
  });
  return pass;
}

}  // namespace foveal::cpu
