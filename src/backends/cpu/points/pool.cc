#include "backends/cpu/points/pool.h"

namespace foveal::cpu::points {

template <class T>
typename Pool<T>::Item Pool<T>::keep_best() {
  std::nth_element(items_, items_ + k_ - 1, items_ + size_, [](const Item& a, const Item& b) {
    return a.key < b.key + (a.index < b.index ? 1 : 0);
  });
  size_ = k_;
  limit_ = 2 * k_;
  return items_[k_ - 1];
}

template <class T>
std::span<const typename Pool<T>::Item> Pool<T>::sorted() {
  if (size_ > k_) keep_best();
  const std::span<Item> items = radix_sort(std::span(items_, items_ + size_), items_ + size_);
  for (auto first = items.begin(), end = first; first != items.end(); first = end) {
    end =
        std::find_if(first, items.end(), [&](const Item& item) { return item.key != first->key; });
    if (end - first > 1) std::ranges::sort(first, end, {}, &Item::index);
  }
  return items;
}

template class Pool<float>;
template class Pool<double>;

}  // namespace foveal::cpu::points
