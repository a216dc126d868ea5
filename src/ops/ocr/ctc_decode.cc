#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "foveal/backend/ocr.h"
#include "foveal/ocr.h"
#include "ops/operator.h"

namespace foveal {
namespace ops {

struct OcrCtcDecode {
  static constexpr Traits kTraits{.name = "ocr.ctc_decode",
                                  .outputs = 3,
                                  .out_arrays = 0,
                                  .output_names = "tokens offsets confidences"};

  ConstView scores;
  ocr::CtcDecodeOptions options;

  void parameters(const Bind& bind) {
    bind({{"scores", &scores},
          {"lengths", Indices{&options.lengths}},
          {"blank", &options.blank},
          {"logits", &options.logits},
          {"sums_to_one", &options.sums_to_one}});
  }

  struct Plan {
    backend::CtcBestPath path;
    View confidences;
  };

  std::span<const int64_t> checked_lengths(Call& call) const {
    const std::span<int64_t> lengths = call.take<int64_t>(scores.shape[0]);
    std::ranges::fill(lengths, scores.shape[1]);
    if (!options.lengths) return lengths;
    call.check_small_input("lengths", *options.lengths, kIndexTypes);
    call.check_shape("lengths", *options.lengths, {scores.shape[0]}, "[N]");
    if (!call.has_values()) return lengths;
    const ConstView given = call.on_host(*options.lengths);
    for (int64_t n = 0; n < std::ssize(lengths); ++n) {
      lengths[n] = load_as<int64_t>(given, offset_of(given, n));
      call.check_range("lengths", lengths[n], 0, scores.shape[1]);
    }
    return lengths;
  }

  Plan plan(Call& call) const {
    call.check_input("scores", scores, kFloatTypes);
    call.check_shape("scores", scores, {kAnySize, kAnySize, kAnySize}, "[N, T, C]");
    const int64_t items = scores.shape[0];
    const int64_t classes = scores.shape[2];
    call.check_range("the number of steps in scores", items * std::max<int64_t>(scores.shape[1], 1),
                     0, kMaxExtent);
    call.check_range("the number of classes in scores", classes, 1, kMaxExtent);
    call.check_range("blank", options.blank, -classes, classes - 1);
    if (options.logits && options.sums_to_one) {
      call.refuse("sums_to_one is for probabilities, so it cannot go with logits");
    }
    const backend::CtcBestPath path{
        .scores = scores,
        .lengths = checked_lengths(call),
        .blank = (options.blank + classes) % classes,
        .logits = options.logits,
        .winning_score = options.sums_to_one ? 0.5F : HUGE_VALF,
        .steps = call.take<backend::CtcBestPath::Step>(items * scores.shape[1])};
    call.deferred_output({kAnySize}, DType::Int64);
    call.deferred_output({items + 1}, DType::Int64, Output::Kind::Offsets);
    return {path, call.output({{items}, scores.dtype})};
  }

  static void run(Call& call, const Plan& plan) {
    const backend::CtcBestPath& path = plan.path;
    constexpr double kMaxProbability = backend::FindLines::kMaxProbability;
    const bool checks_range = !path.logits && call.context().check_values;
    call.run(path);
    Tensor offsets = call.allocate({std::ssize(path.lengths) + 1}, DType::Int64);
    const std::span<int64_t> ends = offsets.elements<int64_t>();
    // The steps that start a token move to the front.
    int64_t count = ends[0] = 0;
    for (int64_t n = 0; n < std::ssize(path.lengths); ++n) {
      int64_t previous = path.blank;
      double sum = 0;
      for (const auto step : path.steps.subspan(n * path.scores.shape[1], path.lengths[n])) {
        if (std::exchange(previous, step.best) == step.best || step.best == path.blank) continue;
        if (checks_range && !(step.probability >= 0 && step.probability <= kMaxProbability)) {
          call.refuse("scores must be probabilities from 0 to 1, got ", step.probability,
                      ". Logits and log-probabilities need logits=True");
        }
        path.steps[count++] = step;
        sum += step.probability;
      }
      ends[n + 1] = count;
      store_float(plan.confidences, n,
                  sum / static_cast<double>(std::max<int64_t>(count - ends[n], 1)));
    }
    Tensor tokens = call.allocate({count}, DType::Int64);
    std::ranges::transform(path.steps.first(count), tokens.elements<int64_t>().begin(),
                           &backend::CtcBestPath::Step::best);
    call.set_output(0, std::move(tokens));
    call.set_output(1, std::move(offsets));
  }
};
template Description describe<OcrCtcDecode>();

}  // namespace ops

ocr::Decoded ocr::ctc_decode(const Context& context, const ConstView& scores,
                             const CtcDecodeOptions& options) {
  ops::Outputs outputs = ops::run(context, ops::OcrCtcDecode{scores, options});
  return {outputs.take_pair<RaggedTensor>(), outputs.take(2)};
}

}  // namespace foveal
