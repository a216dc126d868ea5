#pragma once

// The sparse arguments that the entries of sparse.cc and sparse_layers.cc share.

#include "cases/sparse.h"
#include "support/catalogue.h"

namespace foveal::testing {

/// Sites in the far corner of a grid that may be vast. They are distinct unless `repeats`.
SparseSites fuzzed_sites(Arguments& make, bool repeats);
SparseView with_values(Arguments& make, const SparseSites& x);
sparse::Rulebook fuzzed_rulebook(Arguments& make);

/// 171 sites in descending order, so that every operator has to sort them.
SparseSites typical_sites(Inputs& make);
Layer typical_layer(Inputs& make);
inline const SparseCase kSmallSparseCase{"", {1, 6, 6, 6}, 80, {{3}, {2}}};

/// Eight sites in a line for each item, with 1,024 channels.
inline const Dims kHugeRows{8, 1024};
SparseView huge_sites(HugeBatch& b, const ConstView& values);

}  // namespace foveal::testing
