#include <kmuon/plans/inverse_root.hpp>

namespace kmuon::detail {

std::vector<Precision> precisions_to_try(const Tensor& input, const Tensor& output, int p,
                                         const InverseRoot& options) {
  validate(options, p);
  const Shape& shape = input.shape;
  require(shape.rank() >= 2 && shape[shape.rank() - 2] == shape[shape.rank() - 1], "the input is ",
          shape, "; expected a square matrix, or a stack of them");
  require(!is_complex(input.type), "the input is complex; expected a real symmetric matrix");
  require(!overlaps(input, output),
          "the output overlaps the input, which a matrix that fails would then lose");
  if (options.precision != Precision::fast) {
    require(options.precision >= Precision::fp32, "the precision is ", name_of(options.precision),
            "; expected fast, fp32 or fp64");
    return {options.precision};
  }
  if (is_wide(input.type) || options.tolerance < 1e-5) return {Precision::fp64};
  return {Precision::fp32, Precision::fp64};
}

}  // namespace kmuon::detail
