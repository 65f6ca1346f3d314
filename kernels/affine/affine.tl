import "kernels/matmul/matmul.tl"

fn affine(
    x: Tensor<f32, [T, K]>, weight: Tensor<W, [N, K]>, bias: Tensor<f32, [N]>, with_gelu: bool,
) -> Tensor<f32, [T, N]> {
  var z = matmul(x, weight) + bias
  var y[t, n] = if with_gelu { gelu(z[t, n]) } else { z[t, n] }
  return y
}
