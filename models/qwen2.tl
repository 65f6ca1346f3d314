# Qwen2 and Qwen2.5: Llama, with a bias on the queries, keys and values.
import "llama.tl"

const V = config("vocab_size", 151936)
const F = config("intermediate_size", 22016)
hook const longest_text = config("max_position_embeddings", 32768)
hook const attention_bias = false

# Llama's are `final`, and an importer of this file may replace these.
weight bq[l in 0..L]: Tensor<f32, [H * Dh]> = "model.layers.{l}.self_attn.q_proj.bias"
weight bk[l in 0..L]: Tensor<f32, [G * Dh]> = "model.layers.{l}.self_attn.k_proj.bias"
weight bv[l in 0..L]: Tensor<f32, [G * Dh]> = "model.layers.{l}.self_attn.v_proj.bias"

fn project(x: Tensor<f32, [T, D]>, l: i64)
    -> (Tensor<f32, [T, H * Dh]>, Tensor<f32, [T, G * Dh]>, Tensor<f32, [T, G * Dh]>) {
  var q, k, v = norm_qkv(x, norm1[l], wq[l], wk[l], wv[l], eps)
  add_bias(q, bq[l])
  add_bias(k, bk[l])
  add_bias(v, bv[l])
  return q, k, v
}

fn supported() {
  expect("model_type", "qwen2")
  expect("use_sliding_window", "false")
  expect("use_mrope", "false")
  harmless("attention_bias", "max_window_layers", "sliding_window")
  supported_layers()
}
