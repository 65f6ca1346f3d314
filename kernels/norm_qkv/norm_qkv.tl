import "kernels/matmul/matmul.tl"
import "kernels/rmsnorm/rmsnorm.tl"

fn norm_qkv(
    x: Tensor<f32, [T, K]>, gain: Tensor<f32, [K]>,
    wq: Tensor<W, [N, K]>, wk: Tensor<W, [M, K]>, wv: Tensor<W, [M, K]>, eps: f32,
) -> (Tensor<f32, [T, N]>, Tensor<f32, [T, M]>, Tensor<f32, [T, M]>) {
  var normed = may_round(rmsnorm(x, gain, eps))
  return matmul(normed, wq), matmul(normed, wk), matmul(normed, wv)
}
