# How every family chooses a token.
import "kernels/argmax/argmax.tl"
import "kernels/softmax/softmax.tl"

# The token to take at temperature 0.
fn greedy(logits: Tensor<f32, [1, V]>) -> Tensor<i32, [1]> {
  return argmax(logits)
}

# The distribution to draw from at a higher temperature.
fn probabilities(logits: Tensor<f32, [1, V]>, temperature: f32) -> Tensor<f32, [1, V]> {
  return softmax(logits, temperature)
}
