/* foveal's C API. It is valid C99 and C++. docs/c-api.md has an example.
 *
 * A call names an operator, and gets its arguments by name. Running it gives an object, whose
 * fields are the results. The names and defaults are those of the Python API.
 *
 * No function throws. One that fails sets what it would have given to NULL or 0. */
#ifndef FOVEAL_C_API_H_
#define FOVEAL_C_API_H_

#include <stddef.h>
#include <stdint.h>

/* Any DLPack from 0.6 on will do. For a program that has none, an install of foveal has a copy. */
#ifdef __has_include
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif
#ifndef DLPACK_DLPACK_H_
#include "foveal/third_party/dlpack.h"
#endif

#ifdef __GNUC__
#define FOVEAL_C_API __attribute__((visibility("default")))
#else
#define FOVEAL_C_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using) */

/** One of the codes below. Later versions may add more. */
typedef int32_t foveal_status;
enum {
  FOVEAL_OK = 0,
  FOVEAL_INVALID_VALUE = 1, /**< A null pointer, a shape, an option or a value in an array. */
  FOVEAL_INVALID_TYPE = 2,  /**< An element type, or an argument or field of another kind. */
  FOVEAL_OUT_OF_MEMORY = 3, /**< The library stays usable. */
  FOVEAL_UNSUPPORTED = 4,   /**< No backend has a kernel for this call. */
  FOVEAL_DEVICE_ERROR = 5,  /**< A driver call failed. */
  FOVEAL_UNKNOWN_NAME = 6,  /**< There is no such operator, parameter, output or field. */
  FOVEAL_MISSING_ARGUMENT = 7,
  FOVEAL_INTERNAL_ERROR = 8
};

/** An operator and its arguments. Several threads may run one call while none changes it. */
typedef struct foveal_call foveal_call;

/** A result: named fields, or a list, whose fields are named "0", "1" and so on. Rulebooks, packed
 *  weights, presets, letterboxes and masks are objects too. It never changes, so threads may share
 *  it. */
typedef struct foveal_object foveal_object;

/* NOLINTEND(modernize-use-using) */

/** The message of this thread's last failure, or "". It is valid until the thread's next one. */
FOVEAL_C_API const char* foveal_last_error(void);

/* ---- Calls ---- */

/** `name` is as in Python, such as "nms" or "sparse.conv". */
FOVEAL_C_API foveal_status foveal_call_create(const char* name, foveal_call** call);
/** Takes NULL too. Results outlive their call. */
FOVEAL_C_API void foveal_call_free(foveal_call* call);

/* A setter replaces any earlier argument of that name. It copies all that it is given, except a
 * tensor's elements, which must stay valid for as long as the call is run with them.
 *
 * Once a setter has failed, every function on that call fails with the same status and message. So
 * it is enough to check foveal_run. */

FOVEAL_C_API foveal_status foveal_set_bool(foveal_call* call, const char* name, int value);
/** Also for a double, and for sizes that are the same on every axis. */
FOVEAL_C_API foveal_status foveal_set_int(foveal_call* call, const char* name, int64_t value);
FOVEAL_C_API foveal_status foveal_set_double(foveal_call* call, const char* name, double value);
FOVEAL_C_API foveal_status foveal_set_string(foveal_call* call, const char* name,
                                             const char* value);
/** A list of lists, such as `input_shapes`, is given flat. */
FOVEAL_C_API foveal_status foveal_set_ints(foveal_call* call, const char* name,
                                           const int64_t* values, size_t count);
FOVEAL_C_API foveal_status foveal_set_doubles(foveal_call* call, const char* name,
                                              const double* values, size_t count);
/** Null strides mean a contiguous tensor. */
FOVEAL_C_API foveal_status foveal_set_tensor(foveal_call* call, const char* name,
                                             const DLTensor* tensor);
FOVEAL_C_API foveal_status foveal_set_tensors(foveal_call* call, const char* name,
                                              const DLTensor* tensors, size_t count);
/** A batch whose item i is rows [offsets[i], offsets[i + 1]) of `values`. */
FOVEAL_C_API foveal_status foveal_set_ragged(foveal_call* call, const char* name,
                                             const DLTensor* values, const DLTensor* offsets);
/** `shape` is (N, D, H, W) or (N, H, W). Where only the sites are needed, `values` may be NULL. */
FOVEAL_C_API foveal_status foveal_set_sparse(foveal_call* call, const char* name,
                                             const DLTensor* coords, const DLTensor* values,
                                             const int64_t* shape, size_t count);
/** A result or one of its fields. The call keeps what it needs, so the object may be freed. */
FOVEAL_C_API foveal_status foveal_set_object(foveal_call* call, const char* name,
                                             const foveal_object* object);
/** A list, such as the letterboxes of images that were prepared one by one. */
FOVEAL_C_API foveal_status foveal_set_objects(foveal_call* call, const char* name,
                                              const foveal_object* const* objects, size_t count);
/** Puts a parameter back to its default. */
FOVEAL_C_API foveal_status foveal_unset(foveal_call* call, const char* name);

/** Has the output of that name written into `tensor`, or with NULL, allocated again. */
FOVEAL_C_API foveal_status foveal_set_out(foveal_call* call, const char* name,
                                          const DLTensor* tensor);
/** A cudaStream_t or a cl_command_queue. NULL is the device's default. */
FOVEAL_C_API foveal_status foveal_set_stream(foveal_call* call, void* stream);

/** The caller frees `*result`. `result` may be NULL, as when every output has an `out`. A run that
 *  fails leaves the call usable. */
FOVEAL_C_API foveal_status foveal_run(const foveal_call* call, foveal_object** result);
/** Checks a call's arguments, but not its `out`s, without running it. The result's tensors have
 *  shapes and types but no data. An extent that depends on the data is -1. Not for operators on
 *  presets, letterboxes or masks, or those that make a handle. */
FOVEAL_C_API foveal_status foveal_plan(const foveal_call* call, foveal_object** result);

/* ---- Objects ---- */

/** Frees a result and all its fields. Takes NULL too. */
FOVEAL_C_API void foveal_object_free(foveal_object* object);

/** The number of fields or items, or 0 for NULL. An output that is absent has no field. */
FOVEAL_C_API size_t foveal_length(const foveal_object* object);

/* What a getter gives belongs to the object, and is valid until that is freed. A null `name` stands
 * for the object itself, such as an item of a list. */

/** A field by its position. `name` may be NULL, and otherwise gets the field's name. */
FOVEAL_C_API foveal_status foveal_get_item(const foveal_object* object, size_t index,
                                           const char** name, const foveal_object** item);
FOVEAL_C_API foveal_status foveal_get_object(const foveal_object* object, const char* name,
                                             const foveal_object** value);
FOVEAL_C_API foveal_status foveal_get_bool(const foveal_object* object, const char* name,
                                           int* value);
FOVEAL_C_API foveal_status foveal_get_int(const foveal_object* object, const char* name,
                                          int64_t* value);
FOVEAL_C_API foveal_status foveal_get_double(const foveal_object* object, const char* name,
                                             double* value);
FOVEAL_C_API foveal_status foveal_get_string(const foveal_object* object, const char* name,
                                             const char** value);
FOVEAL_C_API foveal_status foveal_get_ints(const foveal_object* object, const char* name,
                                           const int64_t** values, size_t* count);
FOVEAL_C_API foveal_status foveal_get_doubles(const foveal_object* object, const char* name,
                                              const double** values, size_t* count);
/** It has strides, and its `byte_offset` is 0 except on OpenCL. */
FOVEAL_C_API foveal_status foveal_get_tensor(const foveal_object* object, const char* name,
                                             const DLTensor** tensor);

/** Shares a tensor that foveal allocated, without a copy. It outlives the object, until the caller,
 *  or a library that takes it over, calls its `deleter`. */
FOVEAL_C_API foveal_status foveal_export_tensor(const foveal_object* object, const char* name,
                                                DLManagedTensor** tensor);

/* ---- The library ---- */

/** Such as "0.1.0". */
FOVEAL_C_API const char* foveal_version(void);

/** Gives a field for each operator, with its `parameters` and `outputs`: see docs/c-api.md. */
FOVEAL_C_API foveal_status foveal_operators(foveal_object** operators);
/** Gives a field for each backend, with `available`, `device_type` and `detail`. */
FOVEAL_C_API foveal_status foveal_backends(foveal_object** backends);

/** Gives a contiguous copy on `device`, as the field "out". A copy to the host is complete on
 *  return. */
FOVEAL_C_API foveal_status foveal_to(const DLTensor* source, DLDevice device, void* stream,
                                     foveal_object** result);

/* These are as in foveal/runtime.h. */

FOVEAL_C_API foveal_status foveal_set_num_threads(int count);
FOVEAL_C_API foveal_status foveal_get_num_threads(int* count);
FOVEAL_C_API foveal_status foveal_set_cache_limit(int64_t bytes);
FOVEAL_C_API foveal_status foveal_get_cache_limit(int64_t* bytes);
FOVEAL_C_API foveal_status foveal_cached_bytes(int64_t* bytes);
FOVEAL_C_API foveal_status foveal_synchronize(DLDevice device, void* stream);
FOVEAL_C_API foveal_status foveal_release_device_memory(void);

#ifdef __cplusplus
}
#endif

#endif
