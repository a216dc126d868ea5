// The sparse operators that make a handle: a rulebook or a packed weight.

#include "bindings/c/operators.h"

namespace foveal::c {
namespace {

using enum Need;
using sparse::Rulebook;

Object handle_of(const Context& context, const Rulebook& rulebook) {
  return record({{"kernel_size", object_of(rulebook.kernel_size())},
                 {"input_shape", object_of(rulebook.input_shape())},
                 {"output_shape", object_of(rulebook.output_shape())},
                 {"input_coords", coords_of(context, rulebook.input_coords())},
                 {"output_coords", coords_of(context, rulebook.output_coords())}},
                rulebook);
}

void build(const Bind& bind) {
  SparseSites x;
  sparse::RulebookOptions options;
  bind({{"x", &x, Required},
        {"kernel_size", &options.kernel_size, Required},
        {"stride", &options.stride},
        {"padding", &options.padding},
        {"dilation", &options.dilation},
        {"submanifold", &options.submanifold},
        {"transposed", &options.transposed},
        {"output_padding", &options.output_padding},
        {"allow_duplicates", &options.allow_duplicates}},
       [&](const Request& request) {
         return handle_of(request.context, sparse::rulebook(request.context, x, options));
       });
}

void from_pairs(const Bind& bind) {
  SparseSites x;
  SparseSites y;
  ConstView pairs;
  ConstView counts;
  Dims kernel_size;
  bind({{"x", &x, Required},
        {"y", &y, Required},
        {"pairs", &pairs, Required},
        {"counts", &counts, Required},
        {"kernel_size", &kernel_size, Required}},
       [&](const Request& request) {
         const Context& context = request.context;
         return handle_of(context,
                          sparse::rulebook_from_pairs(context, x, y, pairs, counts, kernel_size));
       });
}

void inverse(const Bind& bind) {
  const Rulebook* rulebook = nullptr;
  bind({{"rulebook", &rulebook, Required}},
       [&](const Request& request) { return handle_of(request.context, rulebook->inverse()); });
}

void export_pairs(const Bind& bind) {
  const Rulebook* rulebook = nullptr;
  bind({{"rulebook", &rulebook, Required}}, [&](const Request& request) {
    const sparse::RulebookPairs found = sparse::export_pairs(request.context, *rulebook);
    return record({{"pairs", object_of(found.pairs)}, {"counts", object_of(found.counts)}});
  });
}

void pack_weight(const Bind& bind) {
  ConstView weight;
  bind({{"weight", &weight, Required}}, [&](const Request& request) {
    return Object(sparse::pack_weight(request.context, weight));
  });
}

}  // namespace

Object coords_of(const Context& context, const Tensor& own) {
  return object_of(own.device().is_host() ? to(context, own, Device{}) : own);
}

std::vector<Operator> sparse_operators() {
  return {{"sparse.rulebook", build},
          {"sparse.rulebook_from_pairs", from_pairs},
          {"sparse.Rulebook.inverse", inverse},
          {"sparse.export_pairs", export_pairs, {"pairs", "counts"}},
          {"sparse.pack_weight", pack_weight}};
}

}  // namespace foveal::c
