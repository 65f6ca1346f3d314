# Gemma 3's text model. It has Llama's weights, but normalises after each block as well as before,
# and most of its layers are local: they attend to a window, with a RoPE of their own.
import "kernels/window_attention/window_attention.tl"
import "llama.tl"

const V = config("vocab_size", 262208)
const L = config("num_hidden_layers", 26)
const D = config("hidden_size", 2304)
const F = config("intermediate_size", 9216)
const H = config("num_attention_heads", 8)
const G = config("num_key_value_heads", 4)
const Dh = config("head_dim", 256)
hook const longest_text = config("max_position_embeddings", 131072)
const tied = config("tie_word_embeddings", true)
const window = config("sliding_window", 4096)
const period = config("sliding_window_pattern", 6)
const query_size = config("query_pre_attn_scalar", 256.0)
const cap = config("final_logit_softcapping", 0.0)

hook const rope_settings = either("rope_scaling", "rope_parameters.full_attention")
hook const default_theta = 1e6
const local_rope = "rope_parameters.sliding_attention"
const local_theta = config(either("{local_rope}.rope_theta", "rope_local_base_freq"), 1e4)

weight norm1[l in 0..L]: Tensor<f32, [D]> = 1 + "model.layers.{l}.input_layernorm.weight"
weight q_norm[l in 0..L]: Tensor<f32, [Dh]> = 1 + "model.layers.{l}.self_attn.q_norm.weight"
weight k_norm[l in 0..L]: Tensor<f32, [Dh]> = 1 + "model.layers.{l}.self_attn.k_norm.weight"
weight norm2[l in 0..L]: Tensor<f32, [D]> = 1 + "model.layers.{l}.post_attention_layernorm.weight"
weight norm3[l in 0..L]: Tensor<f32, [D]> = 1 + "model.layers.{l}.pre_feedforward_layernorm.weight"
weight norm4[l in 0..L]: Tensor<f32, [D]> = 1 + "model.layers.{l}.post_feedforward_layernorm.weight"
weight final_norm: Tensor<f32, [D]> = 1 + "model.norm.weight"

fn forward(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]> {
  var x = embedding(tokens, embeddings)
  x *= sqrt(D)
  for l in 0..L {
    var attended = linear(self_attention(x, l, position), wo[l], bo[l])
    x += rmsnorm(attended, norm2[l], eps)
    var normed = rmsnorm(x, norm3[l], eps)
    var hidden = gelu_tanh(linear(normed, gate[l])) * linear(normed, up[l])
    x += rmsnorm(linear(hidden, down[l]), norm4[l], eps)
  }
  var logits = matmul(rmsnorm(x[T - 1:], final_norm, eps), head)
  if cap != 0 { logits = cap * tanh(logits / cap) }
  return logits
}

hook fn attend_in_layer(
    q: Tensor<f32, [T, H, Dh]>, k: Tensor<f32, [T, G, Dh]>, v: Tensor<f32, [T, G, Dh]>,
    l: i64, position: i64,
) -> Tensor<f32, [T, H, Dh]> {
  var is_local = if config_has("layer_types") {
    config_is("layer_types", "sliding_attention", l)
  } else { (l + 1) % period != 0 }
  var normed_q = norm_heads(q, q_norm[l], eps)
  var normed_k = norm_heads(k, k_norm[l], eps)
  # Scores are divided by the root of `query_size`, where attention takes that of Dh.
  normed_q *= sqrt(Dh / query_size)
  var queries: Tensor<f32, [T, H, Dh]>
  if is_local {
    queries = rope_append(
      normed_q, normed_k, v, key_cache[l], value_cache[l], position, local_theta
    )
  } else {
    queries = rotate_and_cache(normed_q, normed_k, v, key_cache[l], value_cache[l], position)
  }
  var seen = if is_local { window } else { S }
  return window_attention(queries, key_cache[l], value_cache[l], position, seen)
}

fn supported() {
  expect("model_type", "gemma3_text", "gemma3")
  # The larger models are published with a vision tower around them.
  section("text_config")
  alias("model.", "language_model.model.", "model.language_model.", "language_model.")
  alias("lm_head.", "language_model.lm_head.")
  ignore("*vision_tower.*", "*multi_modal_projector.*")
  harmless("vision_config", "mm_tokens_per_image")
  harmless("boi_token_index", "eoi_token_index", "image_token_index")
  harmless("boi_token_id", "eoi_token_id", "image_token_id")
  harmless("add_cross_attention", "is_decoder", "is_encoder_decoder")

  expect(either("hidden_activation", "hidden_act"), "gelu_pytorch_tanh", "gelu_new")
  expect("layer_types", "full_attention", "sliding_attention")
  expect("{local_rope}.rope_type", "default")
  expect("attn_logit_softcapping")
  expect("quantization_config")
  expect("use_bidirectional_attention", "false")
  supported_rotary()
}
