#include "foveal/sparse/coalesce.h"

#include "foveal/backend/sparse/coalesce.h"
#include "ops/sparse/checks.h"

namespace foveal {
namespace ops {

using namespace sparse;

struct SparseCoalesce {
  static constexpr Traits kTraits{.name = "sparse.coalesce",
                                  .outputs = 3,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "coords values shape"};
  static constexpr std::array<std::string_view, 3> kReductions{"sum", "mean", "max"};

  SparseView x;
  CoalesceOptions options;

  void parameters(const Bind& bind) {
    bind({{"x", &x}, {"reduce", Choice(&options.reduce, kReductions)}});
  }

  backend::Coalesce plan(Call& call) const {
    const backend::SiteList sites = checked_tensor(call, kX, x);
    call.check_enum("reduce", options.reduce, Reduce::Max);
    sparse_output(call, x.shape, x.coords.dtype, x.values.shape[1], x.values.dtype);
    return {sites, x.values, options.reduce};
  }

  void run(Call& call, const backend::Coalesce& plan) const {
    const backend::Coalesce::Result merged = call.run(plan);
    report(call, kX, x, merged.fault);
    call.set_output(0, merged.coords);
    call.set_output(1, merged.values);
  }
};
template Description describe<SparseCoalesce>();

}  // namespace ops

SparseTensor sparse::coalesce(const Context& context, const SparseView& x,
                              const CoalesceOptions& options) {
  return sparse_result(ops::run(context, ops::SparseCoalesce{x, options}));
}

}  // namespace foveal
