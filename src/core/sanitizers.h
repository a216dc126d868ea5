#pragma once

// gcc and clang announce a sanitizer in different ways.
#if defined(__has_feature)
#define FOVEAL_HAS_FEATURE(name) __has_feature(name)
#else
#define FOVEAL_HAS_FEATURE(name) 0
#endif

namespace foveal {

#if defined(__SANITIZE_ADDRESS__) || FOVEAL_HAS_FEATURE(address_sanitizer)
inline constexpr bool kAddressSanitizer = true;
#else
inline constexpr bool kAddressSanitizer = false;
#endif

#if defined(__SANITIZE_THREAD__) || FOVEAL_HAS_FEATURE(thread_sanitizer)
inline constexpr bool kThreadSanitizer = true;
#else
inline constexpr bool kThreadSanitizer = false;
#endif

}  // namespace foveal
