// What the host and the kernels both read: C that is also C++, included by ../job.h.
// NOLINTBEGIN(modernize-use-using)

#define GROUP_SIZE 256

/// A view of up to four axes. Offsets are in elements.
typedef struct {
  i64 first;
  i64 dtype;
  i64 shape[4];
  i64 strides[4];
} Axes;

/// A view of any rank, to be read in row-major order. The innermost axis comes first.
typedef struct {
  i64 first;
  i64 dtype;
  i64 rank;
  i64 shape[8];
  i64 strides[8];
} Walk;

/// One number in both widths, because a device without float64 cannot even declare a double.
typedef struct {
  u64 wide_bits;
  f32 narrow;
  f32 unused;
} Number;

/// Host data that travels as an argument. OpenCL promises room for 1024 bytes of those.
#define PARCEL_WORDS 240
typedef struct {
  u32 words[PARCEL_WORDS];
} Parcel;

#define SORT_TILE 1024
#define MERGE_WAYS 8
#define SCAN_TILE 2048

// NOLINTEND(modernize-use-using)
