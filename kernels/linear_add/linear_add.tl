import "kernels/matmul/matmul.tl"
import "kernels/residual_add/residual_add.tl"

# `may_round` allows what the oracle's alternative does.
fn linear_add(x: Tensor<f32, [T, K]>, weight: Tensor<W, [N, K]>, residual: Tensor<f32, [T, N]>)
    -> Tensor<f32, [T, N]> {
  return residual_add(residual, matmul(may_round(x), weight))
}
