// The box arithmetic of shared/box.h, to the bit.

typedef struct __attribute__((aligned(16))) {
  real x1;
  real y1;
  real x2;
  real y2;
} Box;

#define XYXY 0
#define XYWH 1
#define CXCYWH 2

FUNCTION Box box_from(i64 format, real a, real b, real c, real d) {
  Box box;
  box.x1 = format == CXCYWH ? a - 0.5F * c : a;
  box.y1 = format == CXCYWH ? b - 0.5F * d : b;
  box.x2 = format == CXCYWH ? a + 0.5F * c : format == XYWH ? a + c : c;
  box.y2 = format == CXCYWH ? b + 0.5F * d : format == XYWH ? b + d : d;
  return box;
}

FUNCTION bool boxes_meet(Box a, Box b) {
  return (a.x1 < b.x2) & (b.x1 < a.x2) & (a.y1 < b.y2) & (b.y1 < a.y2);
}

FUNCTION bool iou_exceeds(Box a, Box b, real threshold) {
  if (!boxes_meet(a, b)) return false;
  const real width = MIN(a.x2, b.x2) - MAX(a.x1, b.x1);
  const real height = MIN(a.y2, b.y2) - MAX(a.y1, b.y1);
  const real intersection = MAX(width, 0) * MAX(height, 0);
  const real areas = (a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1);
  return divide(intersection, areas - intersection) > threshold;
}
