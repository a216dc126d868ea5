#pragma once

// What the other sparse operators use of pairs.cl, which describes a rulebook on a GPU.

#include "backends/gpu/executor.h"
#include "foveal/backend/sparse/rulebook.h"

namespace foveal::gpu {

inline void check_table_size(int64_t taps, int64_t rows) {
  check_fits_int32(taps * rows, "sites times taps");
}

/// Gives a rulebook that has its coordinates both its tables, not initialised.
void allocate_tables(Executor& exec, int64_t taps, backend::RulebookTensors& rulebook);

/// Completes a rulebook whose forward table holds input rows, and -1 where there is no pair, as the
/// backward table must too. There are at most `capacity` pairs.
void list_pairs(Executor& exec, int64_t capacity, backend::RulebookTensors& rulebook);

}  // namespace foveal::gpu
