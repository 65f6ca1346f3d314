# Layers that several families have. The language's library adds `layernorm` and `gelu`.
import "kernels/linear_add/linear_add.tl"
import "kernels/rmsnorm/rmsnorm.tl"

final fn add_bias(x: Tensor<f32, [T, N]>, bias: Tensor<f32, [N]>) {
  x += bias
}

# These two go through `linear_add`, whose kernels may round `x` and so outrun those of `matmul`.
final fn linear(x: Tensor<f32, [T, K]>, weight: Tensor<W, [N, K]>) -> Tensor<f32, [T, N]> {
  return linear_add(x, weight, zeros(T, N))
}

final fn linear(x: Tensor<f32, [T, K]>, weight: Tensor<W, [N, K]>, bias: Tensor<f32, [N]>)
    -> Tensor<f32, [T, N]> {
  return linear_add(x, weight, repeat_row(bias, T))
}

final fn repeat_row(row: Tensor<f32, [N]>, times: i64) -> Tensor<f32, [times, N]> {
  var y[t in 0..times, n] = row[n]
  return y
}

# RMS norm of each head on its own.
final fn norm_heads(x: Tensor<f32, [T, H, Dh]>, gain: Tensor<f32, [Dh]>, eps: f32)
    -> Tensor<f32, [T, H, Dh]> {
  return reshape(rmsnorm(reshape(x, [T * H, Dh]), gain, eps), [T, H, Dh])
}

# GELU as GPT-2 approximates it: (1 + tanh(u)) / 2 is sigmoid(2u).
final fn gelu_tanh(x: f32) -> f32 {
  return x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x * x * x))
}
