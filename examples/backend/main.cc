#include <foveal/foveal.h>

#include <algorithm>
#include <array>
#include <iostream>

#include "toy_backend.h"

int main() {
  toy::register_backend();
  const foveal::Context context;
  const std::array<float, 4> box{-3, 10, 400, 260};
  const std::array<float, 2> size{201, 301};

  const foveal::Tensor boxes = to(context, foveal::view(box.data(), {1, 4}), toy::kDevice);
  const foveal::Tensor clipped = box_clip(context, boxes, foveal::view(size.data(), {2}));
  const foveal::Tensor result = to(context, clipped, foveal::Device{});
  if (clipped.device() != toy::kDevice ||
      !std::ranges::equal(result.elements<float>(), std::array{0, 10, 300, 200})) {
    std::cerr << "The toy backend gave a wrong result.\n";
    return 1;
  }
  std::cout << "box_clip ran on the toy backend.\n";

  try {
    nms(context, boxes, to(context, foveal::view(size.data(), {1}), toy::kDevice), {});
  } catch (const foveal::Error& error) {
    std::cout << "A missing kernel is an error: " << error.what() << '\n';
    return error.kind() == foveal::ErrorKind::Unsupported ? 0 : 1;
  }
  return 1;
}
