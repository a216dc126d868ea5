#pragma once

// The SIMD inner loop of gather.h: a weighted sum of bins with many adjacent channels.

#include <span>
#include <tuple>
#include <utility>

#include "core/elements.h"

namespace foveal::cpu {

template <class T>
struct Term {
  const T* bin;
  Wide<T> weight;
};

/// The sum of the terms, and of `earlier` unless that is null.
template <class T>
struct Sum {
  std::span<const Term<T>> terms;
  const Wide<T>* earlier;
  int64_t channels;
  Wide<T>* temporary;  ///< For `channels` values, if there are terms.
};

template <class T>
struct GatherLoops {
  /// `to` may be `earlier`. There must be terms.
  void (*add_up)(const Sum<T>& sum, Wide<T>* to, bool streaming);
  /// Rounds the sum to T. Without terms, there is no `earlier` either.
  void (*write)(const Sum<T>& sum, T* to, bool streaming);
};

using AllGatherLoops = std::tuple<GatherLoops<float>, GatherLoops<double>, GatherLoops<Float16>,
                                  GatherLoops<BFloat16>>;

/// Those of the current SIMD target.
const AllGatherLoops& all_gather_loops();

}  // namespace foveal::cpu
