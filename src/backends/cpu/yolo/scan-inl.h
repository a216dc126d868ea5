// Searches of a grid's stored scores, in their own layout and type and before any sigmoid.

#if defined(FOVEAL_YOLO_SCAN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_YOLO_SCAN_INL_H
#undef FOVEAL_YOLO_SCAN_INL_H
#else
#define FOVEAL_YOLO_SCAN_INL_H
#endif

#include "backends/cpu/simd-inl.h"
#include "backends/cpu/yolo/scores.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE::scan {

using D = Tag<float>;
using V = hn::Vec<D>;

inline constexpr int64_t kStep = kLanes<D>;

HWY_NOINLINE inline void narrow_first(const double* from, int64_t count, float* lanes) {
  for (int64_t i = 0; i < kStep; ++i) lanes[i] = i < count ? static_cast<float>(from[i]) : 0;
}

/// Up to a vector of elements, as floats. The other lanes are zero.
template <class T>
HWY_INLINE V load_floats(const T* from, int64_t count = kStep) {
  if constexpr (std::is_same_v<T, double>) {
    float lanes[kStep];
    if (count == kStep) {
      std::copy_n(from, kStep, lanes);
    } else {
      narrow_first(from, count, lanes);
    }
    return LoadU(D(), lanes);
  } else {
    return load_up_to(D(), from, count);
  }
}

/// Bit i says whether element i of `count`, at most a vector, reaches the cutoff.
template <class T>
HWY_INLINE uint64_t at_least(const T* from, int64_t count, V cutoff) {
  return bits_of(D(), Ge(load_floats(from, count), cutoff)) & low_bits(count);
}

/// Marks the cells of whole words [begin, end) that reach the cutoff in any of kRows planes.
template <int kRows, class T>
HWY_INLINE void mark_in_planes(const T* first, int64_t plane_step, int64_t begin, int64_t end,
                               V cutoff, uint64_t* marks) {
  for (int64_t word = begin; word < end; ++word) {
    uint64_t bits = 0;
    for (int64_t i = 0; i < kWordCells; i += kStep) {
      const T* const from = first + word * kWordCells + i;
      auto any = Ge(load_floats(from), cutoff);
      for (int row = 1; row < kRows; ++row) {
        any = Or(any, Ge(load_floats(from + row * plane_step), cutoff));
      }
      bits |= bits_of(D(), any) << i;
    }
    marks[word] |= bits;
  }
}

/// Fills words [begin, end) of `marks` with a bit per cell: whether a channel reaches `min_value`.
template <class T>
HWY_NOINLINE void mark_cells(const Scores<T> scores, float min_value, int64_t begin, int64_t end,
                             uint64_t* HWY_RESTRICT marks) {
  const V cutoff = Set(D(), min_value);
  std::fill(marks + begin, marks + end, 0);
  const int64_t last_cell = std::min(end * kWordCells, scores.cells);
  if (scores.is_planar()) {
    // A few planes at a time: few enough streams for the prefetcher, and one mask for all.
    constexpr int kRows = 4;
    const int64_t whole = last_cell / kWordCells;
    int64_t channel = 0;
    for (; channel + kRows <= scores.channels; channel += kRows) {
      mark_in_planes<kRows>(scores.at(channel, 0), scores.channel_step, begin, whole, cutoff,
                            marks);
    }
    for (; channel < scores.channels; ++channel) {
      mark_in_planes<1>(scores.at(channel, 0), 0, begin, whole, cutoff, marks);
    }
    for (int64_t cell = whole * kWordCells; cell < last_cell; cell += kStep) {
      const int64_t count = std::min(kStep, last_cell - cell);
      for (channel = 0; channel < scores.channels; ++channel) {
        marks[whole] |= at_least(scores.at(channel, cell), count, cutoff) << cell % kWordCells;
      }
    }
    return;
  }
  for (int64_t word = begin; word < end; ++word) {
    const int64_t first = word * kWordCells;
    const int64_t count = std::min(kWordCells, last_cell - first);
    uint64_t bits = 0;
    if (scores.channels == 1) {
      T column[kWordCells];
      for (int64_t i = 0; i < count; ++i) column[i] = *scores.at(0, first + i);
      for (int64_t i = 0; i < count; i += kStep) {
        bits |= at_least(column + i, std::min(kStep, count - i), cutoff) << i;
      }
    } else {
      for (int64_t i = 0; i < count; ++i) {
        const T* const from = scores.at(0, first + i);
        uint64_t any = 0;
        int64_t channel = 0;
        for (; channel + kStep <= scores.channels; channel += kStep) {
          any |= at_least(from + channel, kStep, cutoff);
        }
        if (channel < scores.channels)
          any |= at_least(from + channel, scores.channels - channel, cutoff);
        bits |= uint64_t{any != 0} << i;
      }
    }
    marks[word] = bits;
  }
}

/// In each lane, the largest value so far and the first channel that had it. NaN never wins.
/// Channels are held as floats, which is exact up to 2^24.
struct ArgMax {
  V value;
  V channel;

  static HWY_INLINE ArgMax none() { return {Set(D(), kLowest), Set(D(), -1)}; }

  HWY_INLINE void update(V other, V later_channel) {
    const auto wins = Gt(other, value);
    value = IfThenElse(wins, other, value);
    channel = IfThenElse(wins, later_channel, channel);
  }
};

/// The best channel of each of the first `count` cells, at most a vector, of planar scores.
HWY_INLINE ArgMax best_of_cells(const Scores<float>& scores, int64_t count) {
  const D d;
  // Several runs of channels at once, since each comparison waits for the one before.
  constexpr int kRuns = 4;
  const int64_t run = count == kStep ? scores.channels / kRuns : 0;
  const int64_t run_step = run * scores.channel_step;
  ArgMax best[kRuns];
  for (ArgMax& each : best) each = ArgMax::none();
  V index = Zero(d);
  for (int64_t i = 0; i < run; ++i) {
    for (int k = 0; k < kRuns; ++k) {
      best[k].update(load_floats(scores.data + k * run_step + i * scores.channel_step), index);
    }
    index = Add(index, Set(d, 1));
  }
  for (int k = 1; k < kRuns; ++k) {
    best[0].update(best[k].value, Add(best[k].channel, Set(d, static_cast<float>(k * run))));
  }
  for (int64_t channel = kRuns * run; channel < scores.channels; ++channel) {
    best[0].update(load_floats(scores.at(channel, 0), count), Set(d, static_cast<float>(channel)));
  }
  return best[0];
}

/// The best channel of one cell whose channels are neighbours, in every lane.
HWY_INLINE ArgMax best_of_cell(const Scores<float>& scores, int64_t cell) {
  const D d;
  ArgMax best = ArgMax::none();
  for (int64_t channel = 0; channel < scores.channels; channel += kStep) {
    const int64_t count = std::min(kStep, scores.channels - channel);
    const V values = load_floats(scores.at(channel, cell), count);
    best.update(IfThenElse(FirstN(d, count), values, Set(d, kLowest)),
                Add(Iota(d, 0), Set(d, static_cast<float>(channel))));
  }
  const V largest = MaxOfLanes(d, best.value);
  return {largest,
          MinOfLanes(d, IfThenElse(Eq(best.value, largest), best.channel, Set(d, -kLowest)))};
}

}  // namespace foveal::cpu::HWY_NAMESPACE::scan
HWY_AFTER_NAMESPACE();

#endif
