# Qwen3: Llama, with an RMS norm on each head of the queries and keys.
import "llama.tl"

const V = config("vocab_size", 151936)
const F = config("intermediate_size", 22016)
const Dh = config("head_dim", 128)
hook const longest_text = config("max_position_embeddings", 32768)

weight q_norm[l in 0..L]: Tensor<f32, [Dh]> = "model.layers.{l}.self_attn.q_norm.weight"
weight k_norm[l in 0..L]: Tensor<f32, [Dh]> = "model.layers.{l}.self_attn.k_norm.weight"

hook fn attend_in_layer(
    q: Tensor<f32, [T, H, Dh]>, k: Tensor<f32, [T, G, Dh]>, v: Tensor<f32, [T, G, Dh]>,
    l: i64, position: i64,
) -> Tensor<f32, [T, H, Dh]> {
  var queries = rotate_and_cache(
    norm_heads(q, q_norm[l], eps), norm_heads(k, k_norm[l], eps), v,
    key_cache[l], value_cache[l], position
  )
  return attention(queries, key_cache[l], value_cache[l], position)
}

fn supported() {
  expect("model_type", "qwen3")
  supported_qwen3()
}

fn supported_qwen3() {
  expect("use_sliding_window", "false")
  harmless("max_window_layers", "sliding_window")
  supported_layers()
}
