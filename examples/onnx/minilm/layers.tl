fn layer_norm(x: Tensor<f32, [T, D]>, weight: Tensor<f32, [D]>, bias: Tensor<f32, [D]>, eps: f32)
    -> Tensor<f32, [T, D]> {
  var mean[t] = (sum(d) x[t, d]) / D
  var scale[t] = rsqrt((sum(d) (x[t, d] - mean[t]) * (x[t, d] - mean[t])) / D + eps)
  var y[t, d] = (x[t, d] - mean[t]) * scale[t] * weight[d] + bias[d]
  return y
}

fn gelu(x: Tensor<f32, [N]>) -> Tensor<f32, [N]> {
  var y[n] = 0.5 * x[n] * (1 + erf(x[n] * 0.70710678))
  return y
}
