#include "backends/cpu/radix_sort.h"

namespace foveal::cpu {

template std::span<Keyed<uint32_t>> radix_sort(std::span<Keyed<uint32_t>>, Keyed<uint32_t>*);
template std::span<Keyed<uint64_t>> radix_sort(std::span<Keyed<uint64_t>>, Keyed<uint64_t>*);

}  // namespace foveal::cpu
