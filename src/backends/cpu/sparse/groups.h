#pragma once

#include <array>
#include <span>

#include "foveal/sparse/coalesce.h"

namespace foveal::cpu {

/// A range of a list of rows that is sorted by site.
struct Group {
  int32_t start;
  int32_t size;
};

/// The most groups that `for_each_member` takes. A vector of sums for each is 8 KiB, in L1 cache.
inline constexpr int64_t kGroupsAtOnce = 256;

/// Calls first(group, index) for each group's first member, and then later(group, index, slot) for
/// each second, each third and so on. A loop over one group's members would mostly be mispredicted.
template <class First, class Later>
[[gnu::always_inline]] inline void for_each_member(std::span<const Group> groups,
                                                   const First& first, const Later& later) {
  std::array<int32_t, kGroupsAtOnce> unfinished;
  size_t count = 0;
  for (int32_t group = 0; group < std::ssize(groups); ++group) {
    first(group, groups[group].start);
    unfinished[count] = group;
    count += groups[group].size > 1;
  }
  for (int32_t slot = 1; count > 0; ++slot) {
    const size_t end = count;
    count = 0;
    for (size_t i = 0; i < end; ++i) {
      const int32_t group = unfinished[i];
      later(group, groups[group].start + slot, slot);
      unfinished[count] = group;
      count += groups[group].size > slot + 1;
    }
  }
}

/// Finds the runs among `size` sorted keys, counting indices from `first_index`, and returns how
/// many there are. `keys` gets the key of each, and may be what `key_at` reads.
template <class KeyAt>
int64_t find_groups(int64_t size, const KeyAt& key_at, int64_t first_index, int64_t* keys,
                    Group* groups) {
  // Each key is written as if it ended its run, so that nothing branches.
  int64_t count = 0;
  for (int64_t i = 0; i < size; ++i) {
    const auto key = static_cast<int64_t>(key_at(i));
    keys[count] = key;
    groups[count].size = static_cast<int32_t>(first_index + i + 1);
    count += i + 1 == size || key != static_cast<int64_t>(key_at(i + 1));
  }
  auto start = static_cast<int32_t>(first_index);
  for (Group& group : std::span(groups, count)) {
    const int32_t end = group.size;
    group = {start, end - start};
    start = end;
  }
  return count;
}

/// Writes one row for each group of `rows`. `values` and `out` are dense and aligned.
void reduce_groups(const ConstView& values, const int32_t* rows, std::span<const Group> groups,
                   sparse::Reduce reduce, const View& out);

}  // namespace foveal::cpu
