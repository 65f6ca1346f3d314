# Qwen2 and Qwen2.5: Llama, with a bias on the queries, keys and values.
import "llama.tl"

weight bq[l in 0..L]: Tensor<f32, [H * Dh]> = "model.layers.{l}.self_attn.q_proj.bias"
weight bk[l in 0..L]: Tensor<f32, [G * Dh]> = "model.layers.{l}.self_attn.k_proj.bias"
weight bv[l in 0..L]: Tensor<f32, [G * Dh]> = "model.layers.{l}.self_attn.v_proj.bias"

fn project(x: Tensor<f32, [T, D]>, l: i64)
    -> (Tensor<f32, [T, H * Dh]>, Tensor<f32, [T, G * Dh]>, Tensor<f32, [T, G * Dh]>) {
  var q, k, v = norm_qkv(x, norm1[l], wq[l], wk[l], wv[l], eps)
  q += bq[l]
  k += bk[l]
  v += bv[l]
  return q, k, v
}

fn supported() {
  expect("model_type", "qwen2")
  expect("use_sliding_window", "false")
  harmless("sliding_window", "max_window_layers")
  expect("use_mrope", "false")
  supported_layers()
}
