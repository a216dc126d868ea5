// The ways into and out of a sparse tensor.

#include "bindings/python/sparse/module.h"
#include "foveal/sparse.h"

namespace foveal::python {
namespace {

/// (coords, values, shape)
nb::object parts_of(const Invocation& call, const SparseTensor& tensor) {
  return nb::make_tuple(call.result(tensor.coords), call.result(tensor.values),
                        tuple_of(tensor.shape));
}

nb::object to_dense(nb::handle x, nb::handle channels_last, nb::handle out, nb::handle backend) {
  Invocation call("sparse.to_dense", backend);
  const SparseView input = tensor_argument(call, "x", x);
  const sparse::ToDenseOptions options{call.layout(channels_last)};
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return sparse::to_dense(context, input, options, view...);
  });
}

nb::object to_dense_backward(nb::handle grad, nb::handle x, nb::handle out, nb::handle backend) {
  Invocation call("sparse.to_dense_backward", backend);
  const ConstView upstream = call.input("grad", grad);
  const SparseSites sites = sites_argument(call, "x", x);
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return sparse::to_dense_backward(context, upstream, sites, view...);
  });
}

nb::object from_dense(nb::handle dense, nb::handle backend) {
  Invocation call("sparse.from_dense", backend);
  const ConstView input = call.input("dense", dense);
  return parts_of(
      call, call.run([&](const Context& context) { return sparse::from_dense(context, input); }));
}

nb::object from_dense_backward(nb::handle grad, nb::handle y, nb::handle channels_last,
                               nb::handle out, nb::handle backend) {
  Invocation call("sparse.from_dense_backward", backend);
  const ConstView upstream = call.input("grad", grad);
  const SparseSites sites = sites_argument(call, "y", y);
  const sparse::ToDenseOptions options{call.layout(channels_last)};
  return call.run_into(out, [&](const Context& context, const auto&... view) {
    return sparse::from_dense_backward(context, upstream, sites, options, view...);
  });
}

nb::object coalesce(nb::handle x, nb::handle reduce, nb::handle backend) {
  Invocation call("sparse.coalesce", backend);
  const SparseView input = tensor_argument(call, "x", x);
  const sparse::CoalesceOptions options{
      static_cast<sparse::Reduce>(call.choice("reduce", reduce, {"sum", "mean", "max"}))};
  return parts_of(call, call.run([&](const Context& context) {
    return sparse::coalesce(context, input, options);
  }));
}

std::vector<double> reals(const Invocation& call, const char* name, nb::handle value,
                          Py_ssize_t fewest, Py_ssize_t most, const char* pattern) {
  const Py_ssize_t length = PySequence_Size(value.ptr());
  PyErr_Clear();
  if (length < fewest || length > most) {
    call.fail(
        length < 0 ? ErrorKind::InvalidType : ErrorKind::InvalidValue, name,
        std::string(" must be ") + pattern + ", got " +
            (length < 0 ? Py_TYPE(value.ptr())->tp_name : std::to_string(length) + " numbers"));
  }
  std::vector<double> numbers;
  for (const nb::handle item : call.items(name, value, static_cast<int>(length)))
    numbers.push_back(call.real(name, item));
  return numbers;
}

/// (the tensor's parts, counts, point_voxel, points)
nb::object voxelize(nb::handle points, nb::handle offsets, nb::handle voxel_size,
                    nb::handle point_range, nb::handle max_points, nb::handle max_voxels,
                    nb::handle backend) {
  Invocation call("sparse.voxelize", backend);
  sparse::VoxelizeOptions options{
      .voxel_size = reals(call, "voxel_size", voxel_size, 2, 3, "(x, y, z), or (x, y) for pillars"),
      .max_points = call.optional_integer("max_points", max_points),
      .max_voxels = call.optional_integer("max_voxels", max_voxels)};
  const std::vector<double> range =
      reals(call, "point_range", point_range, 6, 6, "the least x, y and z and then the greatest");
  std::copy(range.begin(), range.end(), options.point_range.begin());
  const auto run = [&](const auto& given) {
    const sparse::Voxels voxels =
        call.run([&](const Context& context) { return sparse::voxelize(context, given, options); });
    return nb::make_tuple(parts_of(call, voxels.tensor), call.result(voxels.counts),
                          call.result(voxels.point_voxel), optional_result(call, voxels.points));
  };
  return offsets.is_none() ? run(as_rows(call.input("points", points), 3))
                           : run(call.ragged("points", points, offsets, 3));
}

}  // namespace

void bind_sparse_conversions(nb::module_& module) {
  define(module, "to_dense", to_dense);
  define(module, "to_dense_backward", to_dense_backward);
  define(module, "from_dense", from_dense);
  define(module, "from_dense_backward", from_dense_backward);
  define(module, "coalesce", coalesce);
  define(module, "voxelize", voxelize);
}

}  // namespace foveal::python
