#include "foveal/backend/im2sequence.h"

#include "backends/kernels.h"
#include "backends/reference/sums.h"

namespace foveal::reference {
namespace {

/// sequences[row, column] is images[n, c, y, x], or zero where that is padding.
struct Element {
  int64_t row;
  int64_t column;
  int64_t n;
  int64_t c;
  int64_t y;
  int64_t x;
  bool is_padding;
};

template <class Visitor>
void for_each_element(const backend::WindowGrid& grid, int64_t columns, const Visitor& visit) {
  for (int64_t n = 0; n < std::ssize(grid.images); ++n) {
    const auto& [size, windows, first_row] = grid.images[n];
    for (int64_t window = 0; window < windows.height * windows.width; ++window) {
      for (int64_t column = 0; column < columns; ++column) {
        const int64_t c = column / grid.kernel.width / grid.kernel.height;
        const int64_t i = column / grid.kernel.width % grid.kernel.height;
        const int64_t j = column % grid.kernel.width;
        const int64_t y = window / windows.width * grid.stride.height + i * grid.dilation.height -
                          grid.padding.height;
        const int64_t x = window % windows.width * grid.stride.width + j * grid.dilation.width -
                          grid.padding.width;
        const bool is_padding = y < 0 || y >= size.height || x < 0 || x >= size.width;
        visit(Element{first_row + window, column, n, c, y, x, is_padding});
      }
    }
  }
}

}  // namespace

template <>
void kernel(const Context& /*context*/, const backend::Im2Sequence& call) {
  visit_bits(call.x.dtype, [&]<class T>(T zero) {
    for_each_element(call.grid, call.out.shape[1], [&](const Element& element) {
      store(call.out, offset_of(call.out, element.row, element.column),
            element.is_padding
                ? zero
                : load<T>(call.x, offset_of(call.x, element.n, element.c, element.y, element.x)));
    });
  });
}

template <>
void kernel(const Context& context, const backend::Im2SequenceBackward& call) {
  Sums out(context, call.out);
  for_each_element(call.grid, call.grad.shape[1], [&](const Element& element) {
    if (element.is_padding) return;
    out(element.n, element.c, element.y, element.x) +=
        load_as<double>(call.grad, offset_of(call.grad, element.row, element.column));
  });
  out.commit();
}

}  // namespace foveal::reference
