#pragma once

// Stream compaction with an unpredictable condition. A branch per item would be mispredicted, and
// a store whose address depends on each test delays the loads behind it.

#include <algorithm>
#include <bit>
#include <cstdint>

namespace foveal::cpu {

/// Calls visit(i), in order, for each i below `count` of which test(i) is true. Tests run up to 64
/// items ahead of the visits.
template <class Test, class Visit>
[[gnu::always_inline]] inline void for_each_where(int64_t count, const Test& test,
                                                  const Visit& visit) {
  for (int64_t first = 0; first < count; first += 64) {
    uint64_t bits = 0;
    for (int64_t i = std::min(first + 64, count) - 1; i >= first; --i) bits = 2 * bits + test(i);
    for (; bits != 0; bits &= bits - 1) visit(first + std::countr_zero(bits));
  }
}

/// Elements that `select_rows` may write beyond its results, and read beyond `count`: one vector.
inline constexpr int64_t kSelectPadding = 16;

/// Writes each of `candidates` that is not negative to `rows`, and `first` plus its index to
/// `indices`. Returns how many there are.
int64_t select_rows(const int32_t* candidates, int64_t count, int32_t first, int32_t* indices,
                    int32_t* rows);

}  // namespace foveal::cpu
