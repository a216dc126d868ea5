#pragma once

// Pairs are found among sorted sites, and refer to them by their rank in that order. A tap shifts
// every site alike, so such a list is sorted by its sources as well as by its targets.

#include "backends/cpu/sparse/keys.h"

namespace foveal::cpu {

using backend::BuildRulebook;
using backend::PairList;

/// The consecutive keys that one search looks up: a row of the usual 3 x 3 x 3 kernel.
inline constexpr int kRunKeys = 3;

/// The input's grid with margins so wide that no tap reaches from one line into the next.
Site grid_with_margins(const BuildRulebook& call);

/// `sites` have keys in that grid.
PairList submanifold_pairs(const Context& context, const BuildRulebook& call,
                           const SortedSites& sites);

/// The forward pairs and the output's coordinates of a regular or transposed window. `coords` are
/// the input's, dense and aligned.
std::pair<PairList, Tensor> regular_pairs(const Context& context, const BuildRulebook& call,
                                          const ConstView& coords, const SortedSites& sites);

/// Room for the pairs, given each tap's count after a zero. It turns those into offsets.
PairList allocate_pairs(const Context& context, Tensor tap_offsets);

/// Elements that `select_rows` may write beyond its results, and read beyond `count`: one vector.
inline constexpr int64_t kSelectPadding = 16;

/// Writes each of `candidates` that is not negative to `rows`, and `first` plus its index to
/// `indices`. Returns how many there are.
int64_t select_rows(const int32_t* candidates, int64_t count, int32_t first, int32_t* indices,
                    int32_t* rows);

/// Returns the distinct keys in order, and writes the rank of each of `keys` among them.
/// The keys, fewer than 2^31, are below `limit`, and are overwritten by the result.
std::span<const int64_t> rank_keys(const Context& context, std::span<int64_t> keys, int64_t limit,
                                   int32_t* ranks);

}  // namespace foveal::cpu
