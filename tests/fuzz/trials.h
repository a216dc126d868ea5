#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace foveal::testing {

/// The byte of a trial that chooses an entry of the catalogue, or the C API.
inline constexpr size_t kSubjectByte = 1;
size_t subjects();

/// Makes the call that `bytes` describe in several contexts, and aborts if it breaks a promise of
/// docs/operators.md.
void run_trial(std::span<const uint8_t> bytes);

/// Prints how each subject's trials ended. False if one never gave a result.
bool print_counts();

}  // namespace foveal::testing
