#include <cmath>

#include "backends/kernels.h"
#include "backends/reference/sums.h"
#include "foveal/backend/deform_conv.h"
#include "math/deformable.h"

namespace foveal::reference {
namespace {

double at(const ConstView& view, int64_t n, int64_t c, int64_t y, int64_t x) {
  return load_as<double>(view, offset_of(view, n, c, y, x));
}

/// What one tap (i, j) of the window of output pixel (y, x) reads from one channel.
struct Sample {
  int64_t image, channel, y, x, i, j;
  int64_t index = 0;  ///< Its channel of the mask. Those of the offset are 2 * index, and the next.
  double mask = 1;
  int64_t row = -2;  ///< Of the upper left of the four pixels around it. By default, off the map.
  int64_t column = -2;
  double down = 0;
  double right = 0;
  SampleSlopes<double> bilinear{};

  /// Calls visit(corner, row, column) for each of the four that is on the map.
  template <class Visitor>
  void for_each_corner(const ConstView& map, const Visitor& visit) const {
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t r = row + corner / 2;
      const int64_t c = column + corner % 2;
      if (r >= 0 && r < map.shape[2] && c >= 0 && c < map.shape[3]) visit(corner, r, c);
    }
  }
};

Sample located(const backend::DeformConvInputs& in, Sample s) {
  const int64_t offset_group = s.channel / (in.x.shape[1] / in.offset_groups());
  s.index = offset_group * in.taps() + s.i * in.weight.shape[3] + s.j;
  if (in.mask) s.mask = at(*in.mask, s.image, s.index, s.y, s.x);
  // The offset's gradient jumps at the edge of a cell, so positions round as in the other backends.
  const auto moved = [&](int64_t start, int64_t axis) -> double {
    const double offset = at(in.offset, s.image, 2 * s.index + axis, s.y, s.x);
    if (in.x.dtype == DType::Float64) return static_cast<double>(start) + offset;
    return static_cast<float>(start) + static_cast<float>(offset);
  };
  const double y = moved(s.y * in.stride.height - in.padding.height + s.i * in.dilation.height, 0);
  const double x = moved(s.x * in.stride.width - in.padding.width + s.j * in.dilation.width, 1);
  if (y >= -1 && y < static_cast<double>(in.x.shape[2]) && x >= -1 &&
      x < static_cast<double>(in.x.shape[3])) {
    s.row = static_cast<int64_t>(std::floor(y));
    s.column = static_cast<int64_t>(std::floor(x));
    s.down = y - std::floor(y);
    s.right = x - std::floor(x);
  }
  double corners[4]{};
  s.for_each_corner(in.x, [&](int corner, int64_t row, int64_t column) {
    corners[corner] = at(in.x, s.image, s.channel, row, column);
  });
  s.bilinear = sample_slopes<double>(corners, s.down, s.right);
  return s;
}

/// Calls visit(sample, its channel within its group, the group's output channels [first, end)).
template <class Visitor>
void for_each_sample(const backend::DeformConvInputs& in, const Visitor& visit) {
  const int64_t inputs = in.weight.shape[1];
  const int64_t outputs = in.weight.shape[0] / in.groups();
  for (int64_t image = 0; image < in.x.shape[0]; ++image) {
    for (int64_t c = 0; c < in.x.shape[1]; ++c) {
      for (int64_t pixel = 0; pixel < in.offset.shape[2] * in.offset.shape[3]; ++pixel) {
        for (int64_t tap = 0; tap < in.taps(); ++tap) {
          const Sample sample{image,
                              c,
                              pixel / in.offset.shape[3],
                              pixel % in.offset.shape[3],
                              tap / in.weight.shape[3],
                              tap % in.weight.shape[3]};
          visit(located(in, sample), c % inputs, c / inputs * outputs, (c / inputs + 1) * outputs);
        }
      }
    }
  }
}

int64_t channel_at(const ConstView& maps, int64_t position) {
  return position / (maps.shape[2] * maps.shape[3]) % maps.shape[1];
}

}  // namespace

template <>
void kernel(const Context& context, const backend::DeformConv& call) {
  Sums out(context, call.out);
  for (int64_t i = 0; call.bias && i < call.out.size(); ++i) {
    out(0, 0, 0, i) = load_as<double>(*call.bias, offset_of(*call.bias, channel_at(call.out, i)));
  }
  for_each_sample(call.in, [&](const Sample& s, int64_t c, int64_t first, int64_t end) {
    for (int64_t o = first; o < end; ++o)
      out(s.image, o, s.y, s.x) += at(call.in.weight, o, c, s.i, s.j) * s.mask * s.bilinear.value;
  });
  out.commit();
}

template <>
void kernel(const Context& context, const backend::DeformConvBackward& call) {
  const auto sums_for = [&](const std::optional<View>& out) {
    return Sums(context, out.value_or(View{.shape = {0}, .strides = {1}}));
  };
  const DeformConvGradients<View>& wanted = call.out;
  Sums input = sums_for(wanted.input);
  Sums offset = sums_for(wanted.offset);
  Sums weight = sums_for(wanted.weight);
  Sums bias = sums_for(wanted.bias);
  Sums mask = sums_for(wanted.mask);
  for_each_sample(call.in, [&](const Sample& s, int64_t c, int64_t first, int64_t end) {
    if (first == end) return;
    double sample_grad = 0;
    for (int64_t o = first; o < end; ++o) {
      const double grad = at(call.grad, s.image, o, s.y, s.x);
      sample_grad += grad * at(call.in.weight, o, c, s.i, s.j);
      if (wanted.weight) weight(o, c, s.i, s.j) += grad * s.mask * s.bilinear.value;
    }
    if (wanted.input) {
      s.for_each_corner(call.in.x, [&](int corner, int64_t row, int64_t column) {
        input(s.image, s.channel, row, column) +=
            sample_grad * corner_weight(s.mask, s.down, s.right, corner);
      });
    }
    if (wanted.offset) {
      offset(s.image, 2 * s.index, s.y, s.x) += sample_grad * s.mask * s.bilinear.along_y;
      offset(s.image, 2 * s.index + 1, s.y, s.x) += sample_grad * s.mask * s.bilinear.along_x;
    }
    if (wanted.mask) mask(s.image, s.index, s.y, s.x) += sample_grad * s.bilinear.value;
  });
  for (int64_t i = 0; wanted.bias && i < call.grad.size(); ++i) {
    bias(0, 0, 0, channel_at(call.grad, i)) +=
        load_as<double>(call.grad, offset_of_position(call.grad, i));
  }
  for (const Sums* sums : {&input, &offset, &weight, &bias, &mask}) sums->commit();
}

}  // namespace foveal::reference
