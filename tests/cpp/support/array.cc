#include "support/array.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <random>
#include <stdexcept>

#include "core/elements.h"
#include "core/registry.h"
#include "core/strides.h"

namespace foveal::testing {
namespace {

constexpr int64_t kGuardBytes = 256;
constexpr std::byte kGuard{0xFF};

template <class Visitor>
void for_each_offset(const ConstView& view, const Visitor& visit) {
  if (view.size() == 0) return;
  Odometer<1> at(view.shape, {view.strides});
  for (int64_t i = 0, size = view.size(); i < size; ++i, at.advance()) visit(i, at.offset(0));
}

Dims strides_for(const Dims& shape, Placement placement) {
  if (placement == Placement::ChannelsLast && shape.size() == 4) {
    return strides_of(shape, Layout::ChannelsLast);
  }
  Dims padded = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (placement == Placement::Padded && axis + 2 >= shape.size()) padded[axis] += 3;
  }
  Dims strides = strides_of(padded);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (placement == Placement::Strided) strides[axis] *= 2;
    if (placement == Placement::Reversed) strides[axis] *= -1;
  }
  return strides;
}

}  // namespace

std::string name_of(Placement placement) {
  constexpr std::array kNames{"dense",  "channels-last", "shifted", "misaligned",
                              "padded", "strided",       "reversed"};
  return kNames.at(static_cast<size_t>(placement));
}

struct Array::Storage {
  Storage(const Dims& shape, DType dtype, Placement placement, Device device)
      : view{nullptr, 0, dtype, shape, strides_for(shape, placement), Device{}} {
    const ByteRange range = *byte_range_of(view);
    host.assign(range.end - range.begin + 3 * kGuardBytes, kGuard);
    view.buffer = host.data();
    // Placements count from the start of a cache line, as a device's buffer does by itself.
    const auto to_line = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(view.buffer) % 64);
    view.byte_offset = kGuardBytes + (device.is_host() ? to_line : 0) - range.begin;
    if (placement == Placement::Shifted) view.byte_offset += size_of(dtype);
    if (placement == Placement::Misaligned) view.byte_offset += 1;
  }

  ~Storage() {
    if (view.device.is_host()) return;
    EXPECT_TRUE(is_output ? guards_are_intact() : bytes() == host)
        << "a kernel wrote outside its outputs";
  }

  void move_to(Device device) {
    if (device.is_host()) return;
    on_device = to({}, ConstView{host.data(), 0, DType::UInt8, {std::ssize(host)}, {1}}, device);
    view.buffer = on_device.view().buffer;
    view.device = device;
  }

  /// The whole buffer, guards included.
  std::vector<std::byte> bytes() const {
    std::vector<std::byte> copy = host;
    if (!view.device.is_host()) {
      backend::Registry::instance().memory_of(view.device).download({}, on_device, copy.data());
    }
    return copy;
  }

  bool guards_are_intact() const {
    std::vector<std::byte> copy = bytes();
    const int64_t size = size_of(view.dtype);
    for_each_offset(view, [&](int64_t /*i*/, int64_t offset) {
      std::fill_n(&copy[view.byte_offset + offset * size], size, kGuard);
    });
    return std::ranges::count(copy, kGuard) == std::ssize(copy);
  }

  View view;
  std::vector<std::byte> host;  // For an array on a GPU: what was uploaded.
  Tensor on_device;
  std::atomic<bool> is_output = false;
};

Array::Array(const Dims& shape, DType dtype, Placement placement, Device device)
    : Array(std::make_shared<Storage>(shape, dtype, placement, device)) {
  storage_->move_to(device);
}

Array Array::of(const Dims& shape, const Values& values, DType dtype, Placement placement,
                Device device) {
  auto storage = std::make_shared<Storage>(shape, dtype, placement, device);
  if (std::ssize(values) != storage->view.size()) throw std::logic_error("values do not fit shape");
  visit_any(dtype, [&](auto tag) {
    for_each_offset(storage->view, [&](int64_t i, int64_t offset) {
      store(storage->view, offset, convert<decltype(tag)>(values[i]));
    });
  });
  storage->move_to(device);
  return Array(std::move(storage));
}

Array Array::random(const Dims& shape, DType dtype, Placement placement, unsigned seed, double low,
                    double high) {
  return of(shape, random_values(View{.shape = shape}.size(), seed, low, high), dtype, placement);
}

const View& Array::view() const {
  storage_->is_output = true;
  return storage_->view;
}

Array::operator ConstView() const { return storage_->view; }

bool Array::guards_are_intact() const { return storage_->guards_are_intact(); }

Values values_of(const ConstView& view) {
  if (!view.device.is_host()) return values_of(to({}, view, Device{}));
  Values values(view.size());
  for_each_offset(view,
                  [&](int64_t i, int64_t offset) { values[i] = load_as<double>(view, offset); });
  return values;
}

std::vector<std::byte> bytes_in(const ConstView& view) {
  if (!view.device.is_host()) return bytes_in(to({}, view, Device{}));
  std::vector<std::byte> bytes(view.size() * size_of(view.dtype));
  copy_elements(view, {bytes.data(), 0, view.dtype, view.shape, strides_of(view.shape), Device{}});
  return bytes;
}

Values random_values(int64_t count, unsigned seed, double low, double high) {
  std::mt19937 generator(seed);
  Values values(count);
  for (double& value : values)
    value = low + (high - low) * 0x1p-32 * static_cast<double>(generator());
  return values;
}

double dot(const ConstView& a, const ConstView& b) {
  const Values first = values_of(a);
  const Values second = values_of(b);
  if (first.size() != second.size()) throw std::logic_error("dot: sizes differ");
  return std::inner_product(first.begin(), first.end(), second.begin(), 0.0);
}

}  // namespace foveal::testing
