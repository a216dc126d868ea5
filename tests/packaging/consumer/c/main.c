// A user's C program: points become voxels, which a sparse convolution turns into a dense map.

#include <foveal/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(foveal_status status) {
  if (status == FOVEAL_OK) return;
  fprintf(stderr, "%s\n", foveal_last_error());
  exit(1);
}

static DLTensor floats(float* data, int ndim, int64_t* shape) {
  const DLTensor tensor = {data, {kDLCPU, 0}, ndim, {kDLFloat, 32, 1}, shape, NULL, 0};
  return tensor;
}

static foveal_call* start(const char* name) {
  foveal_call* call;
  check(foveal_call_create(name, &call));
  return call;
}

static foveal_object* finish(foveal_call* call) {
  foveal_object* result;
  check(foveal_run(call, &result));
  foveal_call_free(call);
  return result;
}

static int network_works(void) {
  // Pillars 0, 1 and 3 of a row of four, with the features (x, y, z).
  float points[] = {0.5F, 0.5F, 0.5F, 1.5F, 0.5F, 0.5F, 3.5F, 0.5F, 0.5F};
  const DLTensor sweep = floats(points, 2, (int64_t[]){3, 3});
  foveal_call* call = start("sparse.voxelize");
  foveal_set_tensor(call, "points", &sweep);
  foveal_set_doubles(call, "voxel_size", (double[]){1, 1}, 2);
  foveal_set_doubles(call, "point_range", (double[]){0, 0, 0, 4, 1, 1}, 6);
  foveal_object* voxels = finish(call);

  call = start("sparse.rulebook");
  foveal_set_object(call, "x", voxels);
  foveal_set_ints(call, "kernel_size", (int64_t[]){1, 3}, 2);
  foveal_set_bool(call, "submanifold", 1);
  foveal_object* rulebook = finish(call);

  // It adds up the x of each pillar and its two neighbours.
  float taps[] = {1, 0, 0, 1, 0, 0, 1, 0, 0};
  const DLTensor weight = floats(taps, 4, (int64_t[]){1, 3, 3, 1});
  call = start("sparse.conv");
  foveal_set_object(call, "x", voxels);
  foveal_set_object(call, "rulebook", rulebook);
  foveal_set_tensor(call, "weight", &weight);
  foveal_object* sums = finish(call);

  float map[4];
  const DLTensor out = floats(map, 4, (int64_t[]){1, 1, 1, 4});
  call = start("sparse.to_dense");
  foveal_set_object(call, "x", sums);
  foveal_set_out(call, "out", &out);
  check(foveal_run(call, NULL));

  foveal_call_free(call);
  foveal_object_free(sums);
  foveal_object_free(rulebook);
  foveal_object_free(voxels);
  return map[0] == 2 && map[1] == 2 && map[2] == 0 && map[3] == 3.5F;
}

static int exceptions_become_statuses(void) {
  return foveal_set_num_threads(0) == FOVEAL_INVALID_VALUE &&
         strstr(foveal_last_error(), "set_num_threads") != NULL;
}

int main(void) {
  const int works = network_works() && exceptions_become_statuses();
  printf("foveal %s %s from C\n", foveal_version(), works ? "works" : "FAILED");
  return works ? 0 : 1;
}
