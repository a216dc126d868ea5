// Variants: FLOAT32 FLOAT64 FLOAT16 BFLOAT16
// The steps of voxelize that read the points. `heads` is where each voxel's run starts in `sorted`.

#include "keys.cl"

FUNCTION i64 cell_along(real position, Number origin, Number size) {
  const real cell = floor(divide(position - real_of(origin), real_of(size)));
  return cell >= 0 && cell <= 0x1p24F ? (i64)cell : -1;
}

KERNEL key_points(INPUT(element, points), GLOBAL const i64* offsets, Lattice lattice, Number left,
                  Number front, Number bottom, Number width, Number length, Number height,
                  GLOBAL u64* keys) {
  const i64 point = item_index();
  if (point >= SHAPE(points, 0)) return;
  const i64 site[4] = {item_of(offsets, lattice.extents[0], point),
                       cell_along(widen(AT2(points, point, 2)), bottom, height),
                       cell_along(widen(AT2(points, point, 1)), front, length),
                       cell_along(widen(AT2(points, point, 0)), left, width)};
  keys[point] = key_of(site, lattice);
}

#if HAS_FLOAT64
typedef f64 widest;
#else
typedef f32 widest;
#endif

KERNEL average_points(INPUT(element, points), GLOBAL const i32* sorted, GLOBAL const i32* heads,
                      GLOBAL const i32* counts, OUTPUT(element, means)) {
  const i64 voxel = item_index() / SHAPE(means, 1);
  const i64 column = item_index() - voxel * SHAPE(means, 1);
  if (voxel >= SHAPE(means, 0)) return;
  GLOBAL const i32* own = sorted + heads[voxel];
  widest sum = widen(AT2(points, own[0], column));
  for (i32 i = 1; i < counts[voxel]; ++i) sum += widen(AT2(points, own[i], column));
  AT2(means, voxel, column) = narrow((real)(sum / counts[voxel]));
}

KERNEL pad_points(INPUT(element, points), GLOBAL const i32* sorted, GLOBAL const i32* heads,
                  GLOBAL const i32* counts, OUTPUT(element, padded)) {
  const i64 column = item_index() % SHAPE(padded, 2);
  const i64 slot = item_index() / SHAPE(padded, 2) % SHAPE(padded, 1);
  const i64 voxel = item_index() / SHAPE(padded, 2) / SHAPE(padded, 1);
  if (voxel >= SHAPE(padded, 0)) return;
  padded[OFFSET3(padded, voxel, slot, column)] =
      slot < counts[voxel] ? AT2(points, sorted[heads[voxel] + slot], column) : 0;
}
