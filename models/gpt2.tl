# GPT-2: learnt positions, layer norm, and a bias on everything.
import "kernels/attention/attention.tl"
import "kernels/embedding/embedding.tl"
import "kernels/kv_append/kv_append.tl"
import "layers.tl"
import "sampling.tl"

const V = config("vocab_size", 50257)
const P = config(either("max_position_embeddings", "n_positions"), 1024)
const L = config(either("num_hidden_layers", "n_layer"), 12)
const H = config(either("num_attention_heads", "n_head"), 12)
const Dh = config(either("hidden_size", "n_embd"), 768) / H
const D = H * Dh
const F = config("n_inner", 4 * D)
const S = context_length(P)
const eps = config("layer_norm_epsilon", 1e-5)
const tied = config("tie_word_embeddings", true)

# The checkpoints keep each layer's matrices with a row for each input.
weight embeddings: Tensor<W, [V, D]> = "wte.weight"
weight positions: Tensor<W, [P, D]> = "wpe.weight"
weight gain1[l in 0..L]: Tensor<f32, [D]> = "h.{l}.ln_1.weight"
weight bias1[l in 0..L]: Tensor<f32, [D]> = "h.{l}.ln_1.bias"
weight wqkv[l in 0..L]: Tensor<W, [3 * D, D]> = transpose("h.{l}.attn.c_attn.weight")
weight bqkv[l in 0..L]: Tensor<f32, [3 * D]> = "h.{l}.attn.c_attn.bias"
weight wo[l in 0..L]: Tensor<W, [D, D]> = transpose("h.{l}.attn.c_proj.weight")
weight bo[l in 0..L]: Tensor<f32, [D]> = "h.{l}.attn.c_proj.bias"
weight gain2[l in 0..L]: Tensor<f32, [D]> = "h.{l}.ln_2.weight"
weight bias2[l in 0..L]: Tensor<f32, [D]> = "h.{l}.ln_2.bias"
weight up[l in 0..L]: Tensor<W, [F, D]> = transpose("h.{l}.mlp.c_fc.weight")
weight up_bias[l in 0..L]: Tensor<f32, [F]> = "h.{l}.mlp.c_fc.bias"
weight down[l in 0..L]: Tensor<W, [D, F]> = transpose("h.{l}.mlp.c_proj.weight")
weight down_bias[l in 0..L]: Tensor<f32, [D]> = "h.{l}.mlp.c_proj.bias"
weight final_gain: Tensor<f32, [D]> = "ln_f.weight"
weight final_bias: Tensor<f32, [D]> = "ln_f.bias"
weight head: Tensor<W, [V, D]> = if tied { embeddings } else { "lm_head.weight" }

state key_cache: Tensor<f16, [L, H, S, Dh]>
state value_cache: Tensor<f16, [L, H, S, Dh]>

fn forward(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]> {
  var places[t in 0..T] = (position + t) as i32
  var x = embedding(tokens, embeddings) + embedding(places, positions)
  for l in 0..L {
    var heads = self_attention(layernorm(x, gain1[l], bias1[l], eps), l, position)
    var h = linear_add(heads, wo[l], x)
    add_bias(h, bo[l])
    var hidden = activation(linear(layernorm(h, gain2[l], bias2[l], eps), up[l], up_bias[l]))
    x = linear_add(hidden, down[l], h)
    add_bias(x, down_bias[l])
  }
  return matmul(layernorm(x[T - 1:], final_gain, final_bias, eps), head)
}

fn self_attention(x: Tensor<f32, [T, D]>, l: i64, position: i64) -> Tensor<f32, [T, D]> {
  var qkv = reshape(linear(x, wqkv[l], bqkv[l]), [T, 3, H, Dh])
  var damping = if config("scale_attn_by_inverse_layer_idx", false) { l + 1 } else { 1 }
  var q = qkv[:, 0] / damping
  kv_append(qkv[:, 1], qkv[:, 2], key_cache[l], value_cache[l], position)
  return reshape(attention(q, key_cache[l], value_cache[l], position), [T, D])
}

fn activation(x: Tensor<f32, [T, F]>) -> Tensor<f32, [T, F]> {
  var y: Tensor<f32, [T, F]>
  if config_is("activation_function", "gelu") { y = gelu(x) } else { y = gelu_tanh(x) }
  return y
}

fn supported() {
  expect("model_type", "gpt2")
  alias("", "transformer.")
  # Older checkpoints hold the causal mask.
  ignore("h.*.attn.bias", "h.*.attn.masked_bias")
  expect("activation_function", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu")
  expect("add_cross_attention", "false")
  expect("quantization_config")
  expect("scale_attn_weights", "true")
  harmless("intermediate_size", "n_ctx", "n_special", "predict_special_tokens")
  harmless("is_decoder", "is_encoder_decoder", "reorder_and_upcast_attn")
  harmless("summary_activation", "summary_proj_to_labels", "summary_type", "summary_use_proj")
}
