// NOLINTBEGIN(modernize-use-using)

/// A grid's extents (n, z, y, x). A site's key is its position in row-major order.
typedef struct {
  i64 extents[4];
} Lattice;

/// How the cells of two grids are linked. Each triple is (z, y, x).
typedef struct {
  i64 size[3];
  i64 stride[3];
  i64 padding[3];
  i64 dilation[3];
  Lattice input;
  Lattice output;
} Stencil;

// NOLINTEND(modernize-use-using)
