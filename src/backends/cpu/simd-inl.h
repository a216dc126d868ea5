// Loads, stores and compression of vectors, the same on Highway 1.0.3 and later.
// Like every -inl.h file, it is included once per target, after hwy/foreach_target.h.

#if defined(FOVEAL_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_SIMD_INL_H
#undef FOVEAL_SIMD_INL_H
#else
#define FOVEAL_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cpu/cache.h"
#include "core/elements.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The widest vector of T. The build leaves out targets whose width is unknown until run time.
template <class T>
using Tag = hn::ScalableTag<T>;

template <class D>
inline constexpr int64_t kLanes = hn::MaxLanes(D());

inline constexpr bool kHasHalfInstructions = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

/// Whether this target is for x86 CPUs without AVX2. Few machines run it, so kernels may leave out
/// their special cases to save compile time.
inline constexpr bool kIsFallbackTarget = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2;

// Conversions between float and the 16-bit floats, which round as foveal/half.h does. Highway 1.0.3
// truncates when it narrows, and without F16C it loses infinities.

template <class T, class D, class Bits>
HWY_INLINE hn::Vec<D> widen(D d, Bits narrow) {
  const hn::RebindToSigned<D> di;
  if constexpr (std::is_same_v<T, BFloat16>) {
    return BitCast(d, hn::ShiftLeft<16>(PromoteTo(di, narrow)));
  } else if constexpr (kHasHalfInstructions) {
    return PromoteTo(d, BitCast(hn::Rebind<hwy::float16_t, D>(), narrow));
  } else {
    const auto bits = PromoteTo(di, narrow);
    const auto magnitude = And(bits, Set(di, 0x7FFF));
    auto wide = Add(hn::ShiftLeft<13>(magnitude), Set(di, 0x38000000));
    wide = IfThenElse(Gt(magnitude, Set(di, 0x7BFF)), Or(wide, Set(di, 0x7F800000)), wide);
    const auto subnormal = BitCast(di, Mul(ConvertTo(d, magnitude), Set(d, 0x1p-24F)));
    wide = IfThenElse(Lt(magnitude, Set(di, 0x400)), subnormal, wide);
    return BitCast(d, Or(wide, hn::ShiftLeft<16>(Xor(bits, magnitude))));
  }
}

template <class T, class D>
HWY_INLINE auto narrow(D d, hn::Vec<D> value) {
  const hn::RebindToSigned<D> di;
  const hn::Rebind<uint16_t, D> d16;
  if constexpr (std::is_same_v<T, Float16> && kHasHalfInstructions) {
    return BitCast(d16, DemoteTo(hn::Rebind<hwy::float16_t, D>(), value));
  } else {
    const auto magnitude = And(BitCast(di, value), Set(di, 0x7FFFFFFF));
    const auto finite_or_infinite = Min(magnitude, Set(di, 0x7F800000));
    auto bits = Zero(di);
    if constexpr (std::is_same_v<T, BFloat16>) {
      const auto odd = And(hn::ShiftRight<16>(magnitude), Set(di, 1));
      bits = hn::ShiftRight<16>(Add(finite_or_infinite, Add(odd, Set(di, 0x7FFF))));
    } else {
      const auto odd = And(hn::ShiftRight<13>(magnitude), Set(di, 1));
      bits = hn::ShiftRight<13>(Add(finite_or_infinite, Add(odd, Set(di, 0xFFF - 0x38000000))));
      const auto rounded = BitCast(di, Add(BitCast(d, magnitude), Set(d, 0.5F)));
      bits = IfThenElse(Lt(magnitude, Set(di, 0x38800000)), Sub(rounded, Set(di, 0x3F000000)),
                        Min(bits, Set(di, 0x7C00)));
    }
    const auto quiet_nan = Set(di, std::is_same_v<T, BFloat16> ? 0x7FC0 : 0x7E00);
    bits = IfThenElse(Gt(magnitude, finite_or_infinite), quiet_nan, bits);
    return DemoteTo(d16, Or(bits, And(hn::ShiftRight<16>(BitCast(di, value)), Set(di, 0x8000))));
  }
}

/// Loads a vector from elements of its lane type, or from narrow floats into float lanes.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_lanes(D d, const T* from) {
  if constexpr (kIsNarrowFloat<T>) {
    return widen<T>(d, LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from)));
  } else {
    return LoadU(d, from);
  }
}

template <class D, class T>
HWY_INLINE void store_lanes(hn::Vec<D> value, D d, T* to) {
  if constexpr (kIsNarrowFloat<T>) {
    StoreU(narrow<T>(d, value), hn::Rebind<uint16_t, D>(), reinterpret_cast<uint16_t*>(to));
  } else {
    StoreU(value, d, to);
  }
}

// Where masked loads and stores may fault, a partial vector is moved as a half, a quarter and so
// on. A copy through the stack would stall: small stores cannot be forwarded to one wide load.

template <class D, class T>
HWY_INLINE hn::Vec<D> load_in_halves(D d, const T* from, int64_t count) {
  if constexpr (kLanes<D> == 1) {
    return Zero(d);
  } else {
    const hn::Half<D> half;
    const int64_t taken = count & kLanes<D> / 2;
    const auto rest = load_in_halves(half, from + taken, count);
    return taken != 0 ? Combine(d, rest, LoadU(half, from)) : ZeroExtendVector(d, rest);
  }
}

template <class D, class T>
HWY_INLINE void store_in_halves(hn::Vec<D> value, D /*d*/, T* to, int64_t count) {
  if constexpr (kLanes<D> != 1) {
    const hn::Half<D> half;
    auto rest = LowerHalf(half, value);
    if ((count & kLanes<D> / 2) != 0) {
      StoreU(rest, half, to);
      rest = UpperHalf(half, value);
      to += kLanes<D> / 2;
    }
    store_in_halves(rest, half, to, count);
  }
}

/// Loads `count` lanes, from none to a vector, and zeroes the rest. Reads nothing beyond them.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_first(D d, const T* from, int64_t count) {
  if constexpr (kIsNarrowFloat<T>) {
    const hn::Rebind<uint16_t, D> d16;
    return widen<T>(d, load_first(d16, reinterpret_cast<const uint16_t*>(from), count));
  } else if constexpr (!HWY_MEM_OPS_MIGHT_FAULT) {
    return MaskedLoad(FirstN(d, count), d, from);
  } else {
    return count == kLanes<D> ? LoadU(d, from) : load_in_halves(d, from, count);
  }
}

/// Stores the first `count` lanes, from none to a vector, and touches nothing beyond them.
template <class D, class T>
HWY_INLINE void store_first(hn::Vec<D> value, D d, T* to, int64_t count) {
  if constexpr (kIsNarrowFloat<T>) {
    store_first(narrow<T>(d, value), hn::Rebind<uint16_t, D>(), reinterpret_cast<uint16_t*>(to),
                count);
  } else if constexpr (!HWY_MEM_OPS_MIGHT_FAULT) {
    BlendedStore(value, FirstN(d, count), d, to);
  } else {
    count == kLanes<D> ? StoreU(value, d, to) : store_in_halves(value, d, to, count);
  }
}

/// Writes `count` elements. make(i, n) returns elements i to i + n - 1, where n is at most a
/// vector. With `streaming`, whole lines bypass the cache; end the task with finish_streaming().
template <class D, class T, class Make>
HWY_INLINE void write_run(D d, T* to, int64_t count, bool streaming, const Make& make) {
  constexpr int64_t kStep = kLanes<D>;
  int64_t i = 0;
  if constexpr (std::is_same_v<T, hn::TFromD<D>> && kStep * sizeof(T) >= 16) {
    constexpr int64_t kLine = kCacheLine / sizeof(T);
    const auto head =
        static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLine / sizeof(T));
    if (streaming && count >= head + kLine) {
      for (; i < head; i += kStep) {
        const int64_t part = std::min(kStep, head - i);
        store_first(make(i, part), d, to + i, part);
      }
      const int64_t end = head + (count - head) / kLine * kLine;
      for (i = head; i < end; i += kStep) Stream(make(i, kStep), d, to + i);
    }
  }
  for (; i + kStep <= count; i += kStep) store_lanes(make(i, kStep), d, to + i);
  if (i < count) store_first(make(i, count - i), d, to + i, count - i);
}

/// load_first, for a count that is often a whole vector and known at compile time.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_up_to(D d, const T* from, int64_t count) {
  return count == kLanes<D> ? load_lanes(d, from) : load_first(d, from, count);
}

/// Copies elements of one type, or converts between narrow floats and float. The two ranges must be
/// identical or disjoint.
template <class From, class To>
HWY_INLINE void copy_run(const From* from, To* to, int64_t count, bool streaming = false) {
  const Tag<std::conditional_t<kIsNarrowFloat<From>, float, From>> d;
  const int64_t last = count - kLanes<decltype(d)>;
  if (!streaming && last >= 0) {
    // The last vector overlaps the one before it. A masked one would fetch the next cache line.
    for (int64_t i = 0; i < last; i += kLanes<decltype(d)>)
      store_lanes(load_lanes(d, from + i), d, to + i);
    return store_lanes(load_lanes(d, from + last), d, to + last);
  }
  write_run(d, to, count, streaming,
            [&](int64_t i, int64_t n) HWY_ATTR { return load_up_to(d, from + i, n); });
}

template <class T>
HWY_INLINE void zero_run(T* to, int64_t count, bool streaming = false) {
  const Tag<hwy::UnsignedFromSize<sizeof(T)>> d;
  write_run(d, reinterpret_cast<hwy::UnsignedFromSize<sizeof(T)>*>(to), count, streaming,
            [&](int64_t /*i*/, int64_t /*n*/) HWY_ATTR { return Zero(d); });
}

/// copy_run() of `count` rows.
template <class From, class To>
HWY_NOINLINE void copy_rows(const From* from, int64_t from_stride, To* to, int64_t to_stride,
                            int64_t count, int64_t length, bool streaming) {
  for (int64_t i = 0; i < count; ++i)
    copy_run(from + i * from_stride, to + i * to_stride, length, streaming);
}

/// Zeroes `count` rows of `length` elements.
template <class T>
HWY_NOINLINE void zero_rows(T* to, int64_t stride, int64_t count, int64_t length, bool streaming) {
  for (int64_t i = 0; i < count; ++i) zero_run(to + i * stride, length, streaming);
}

constexpr uint64_t low_bits(int64_t count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

/// Bit i is lane i of the mask.
template <class D>
HWY_INLINE uint64_t bits_of(D d, hn::Mask<D> mask) {
  static_assert(std::endian::native == std::endian::little);
  uint64_t bits = 0;
  StoreMaskBits(d, mask, reinterpret_cast<uint8_t*>(&bits));
  return bits;
}

/// For each mask, the indices of its set bits, and then of the others.
template <class Index, int kCount>
alignas(kCacheLine) inline constexpr auto kPartitions = [] {
  std::array<Index, kCount << kCount> lanes{};
  for (int mask = 0, next = 0; mask < 1 << kCount; ++mask) {
    for (const int bit : {1, 0}) {
      for (int lane = 0; lane < kCount; ++lane) {
        if ((mask >> lane & 1) == bit) lanes[next++] = lane;
      }
    }
  }
  return lanes;
}();

/// Indices for TableLookupLanes: the lanes set in `chosen`, then the others. Up to eight lanes.
template <class D>
HWY_INLINE auto partition_order(D d, uint64_t chosen) {
  // Highway 1.0.3 has such a table too, but GCC copies that one to the stack on every use.
  const auto& table = kPartitions<hwy::MakeSigned<hn::TFromD<D>>, kLanes<D>>;
  return SetTableIndices(d, table.data() + chosen * kLanes<D>);
}

/// Moves the chosen 32-bit lanes to the front. The lanes after them are unspecified.
template <class D>
HWY_INLINE hn::Vec<D> compress(D d, hn::Vec<D> value, hn::Mask<D> chosen) {
  if constexpr (kLanes<D> == 1 || kLanes<D> >= 16) {
    return Compress(value, chosen);
  } else {
    return TableLookupLanes(value, partition_order(d, bits_of(d, chosen)));
  }
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
