import "kernels/matmul/matmul.tl"
import "kernels/rmsnorm/rmsnorm.tl"
import "kernels/swiglu/swiglu.tl"

fn norm_swiglu(
    x: Tensor<f32, [T, K]>, gain: Tensor<f32, [K]>,
    gate: Tensor<W, [N, K]>, up: Tensor<W, [N, K]>, eps: f32,
) -> Tensor<f32, [T, N]> {
  var normed = may_round(rmsnorm(x, gain, eps))
  return swiglu(matmul(normed, gate), matmul(normed, up))
}
