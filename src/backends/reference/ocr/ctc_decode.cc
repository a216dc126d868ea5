#include <cmath>

#include "backends/kernels.h"
#include "core/elements.h"
#include "foveal/backend/ocr.h"

namespace foveal::reference {

template <>
void kernel(const Context& /*context*/, const backend::CtcBestPath& call) {
  const ConstView& scores = call.scores;
  for (int64_t n = 0; n < scores.shape[0]; ++n) {
    for (int64_t t = 0; t < call.lengths[n]; ++t) {
      const auto score = [&](int64_t c) {
        return load_as<double>(scores, offset_of(scores, n, t, c));
      };
      int64_t best = call.blank;
      double top = -HUGE_VAL;
      for (int64_t c = 0; c < scores.shape[2] && top <= call.winning_score; ++c) {
        if (score(c) > top) top = score(best = c);
      }
      double sum = 0;
      for (int64_t c = 0; call.logits && c < scores.shape[2]; ++c) {
        if (!std::isnan(score(c))) sum += score(c) == top ? 1 : std::exp(score(c) - top);
      }
      call.steps[n * scores.shape[1] + t] = {best, call.logits ? 1 / sum : top};
    }
  }
}

}  // namespace foveal::reference
