# Llama 2 and 3, as Hugging Face checkpoints lay them out.
#
# Each function from kernels/ is also an op. Where a model lists a kernel for that op, the kernel is
# called; otherwise the function's body is compiled. Three are short for others:
#
#   norm_qkv     three matmuls of rmsnorm(x)
#   norm_swiglu  swiglu of two matmuls of rmsnorm(x)
#   linear_add   a matmul, plus the residual
#
# A new name here, or in an import, must be `final` or a `hook`: an importer may already have it.
import "kernels/attention/attention.tl"
import "kernels/embedding/embedding.tl"
import "kernels/norm_qkv/norm_qkv.tl"
import "kernels/norm_swiglu/norm_swiglu.tl"
import "layers.tl"
import "rotary.tl"
import "sampling.tl"

const V = config("vocab_size", 32000)
const L = config("num_hidden_layers", 32)
const D = config("hidden_size", 4096)
const F = config("intermediate_size", 11008)
const H = config("num_attention_heads", 32)
const G = config("num_key_value_heads", H)
const Dh = config("head_dim", D / H)
const S = context_up_to(stretched_context)
const eps = config("rms_norm_eps", 1e-6)
const tied = config("tie_word_embeddings", false)
hook const attention_bias = config("attention_bias", false)
# A file with its own `self_attention` adds these biases itself.
hook const qkv_bias = attention_bias && uses("self_attention")
hook const mlp_bias = config("mlp_bias", false)

weight embeddings: Tensor<W, [V, D]> = "model.embed_tokens.weight"
weight norm1[l in 0..L]: Tensor<f32, [D]> = "model.layers.{l}.input_layernorm.weight"
weight wq[l in 0..L]: Tensor<W, [H * Dh, D]> = "model.layers.{l}.self_attn.q_proj.weight"
weight wk[l in 0..L]: Tensor<W, [G * Dh, D]> = "model.layers.{l}.self_attn.k_proj.weight"
weight wv[l in 0..L]: Tensor<W, [G * Dh, D]> = "model.layers.{l}.self_attn.v_proj.weight"
weight wo[l in 0..L]: Tensor<W, [D, H * Dh]> = "model.layers.{l}.self_attn.o_proj.weight"
weight norm2[l in 0..L]: Tensor<f32, [D]> = "model.layers.{l}.post_attention_layernorm.weight"
weight gate[l in 0..L]: Tensor<W, [F, D]> = "model.layers.{l}.mlp.gate_proj.weight"
weight up[l in 0..L]: Tensor<W, [F, D]> = "model.layers.{l}.mlp.up_proj.weight"
weight down[l in 0..L]: Tensor<W, [D, F]> = "model.layers.{l}.mlp.down_proj.weight"
weight final_norm: Tensor<f32, [D]> = "model.norm.weight"
weight head: Tensor<W, [V, D]> = if tied { embeddings } else { "lm_head.weight" }

final weight bq[l in 0..L]: Tensor<f32, [H * Dh]> =
  if qkv_bias { "model.layers.{l}.self_attn.q_proj.bias" } else { 0 }
final weight bk[l in 0..L]: Tensor<f32, [G * Dh]> =
  if qkv_bias { "model.layers.{l}.self_attn.k_proj.bias" } else { 0 }
final weight bv[l in 0..L]: Tensor<f32, [G * Dh]> =
  if qkv_bias { "model.layers.{l}.self_attn.v_proj.bias" } else { 0 }
final weight bo[l in 0..L]: Tensor<f32, [D]> =
  if attention_bias { "model.layers.{l}.self_attn.o_proj.bias" } else { 0 }
final weight gate_bias[l in 0..L]: Tensor<f32, [F]> =
  if mlp_bias { "model.layers.{l}.mlp.gate_proj.bias" } else { 0 }
final weight up_bias[l in 0..L]: Tensor<f32, [F]> =
  if mlp_bias { "model.layers.{l}.mlp.up_proj.bias" } else { 0 }
final weight down_bias[l in 0..L]: Tensor<f32, [D]> =
  if mlp_bias { "model.layers.{l}.mlp.down_proj.bias" } else { 0 }

state key_cache: Tensor<f16, [L, G, S, Dh]>
state value_cache: Tensor<f16, [L, G, S, Dh]>

# Takes tokens that start at `position`, and returns the last one's logits.
fn forward(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]> {
  var x = embedding(tokens, embeddings)
  for l in 0..L {
    var h = linear_add(self_attention(x, l, position), wo[l], x)
    if attention_bias { add_bias(h, bo[l]) }
    x = add_feed_forward(h, l)
  }
  return matmul(rmsnorm(x[T - 1:], final_norm, eps), head)
}

fn self_attention(x: Tensor<f32, [T, D]>, l: i64, position: i64) -> Tensor<f32, [T, H * Dh]> {
  var q, k, v = project(x, l)
  var heads = attend_in_layer(
    reshape(q, [T, H, Dh]), reshape(k, [T, G, Dh]), reshape(v, [T, G, Dh]), l, position
  )
  return reshape(heads, [T, H * Dh])
}

fn project(x: Tensor<f32, [T, D]>, l: i64)
    -> (Tensor<f32, [T, H * Dh]>, Tensor<f32, [T, G * Dh]>, Tensor<f32, [T, G * Dh]>) {
  var q, k, v = norm_qkv(x, norm1[l], wq[l], wk[l], wv[l], eps)
  if qkv_bias {
    add_bias(q, bq[l])
    add_bias(k, bk[l])
    add_bias(v, bv[l])
  }
  return q, k, v
}

hook fn attend_in_layer(
    q: Tensor<f32, [T, H, Dh]>, k: Tensor<f32, [T, G, Dh]>, v: Tensor<f32, [T, G, Dh]>,
    l: i64, position: i64,
) -> Tensor<f32, [T, H, Dh]> {
  var queries = rotate_and_cache(q, k, v, key_cache[l], value_cache[l], position)
  return attention(queries, key_cache[l], value_cache[l], position)
}

hook fn add_feed_forward(x: Tensor<f32, [T, D]>, l: i64) -> Tensor<f32, [T, D]> {
  var hidden: Tensor<f32, [T, F]>
  if mlp_bias {
    var normed = rmsnorm(x, norm2[l], eps)
    hidden = swiglu(linear(normed, gate[l], gate_bias[l]), linear(normed, up[l], up_bias[l]))
  } else {
    hidden = norm_swiglu(x, norm2[l], gate[l], up[l], eps)
  }
  var y = linear_add(hidden, down[l], x)
  if mlp_bias { add_bias(y, down_bias[l]) }
  return y
}

# A checkpoint that says otherwise is refused, and so is one with a setting that is not named here.
fn supported() {
  expect("model_type", "llama")
  supported_layers()
}

fn supported_layers() {
  expect("layer_types", "full_attention")
  supported_blocks()
}

hook fn supported_blocks() {
  expect("hidden_act", "silu", "swish")
  expect("is_causal", "true")
  expect("quantization_config")
  harmless("add_cross_attention", "is_decoder", "is_encoder_decoder")
  harmless("is_llama_config", "max_sequence_length", "pretraining_tp")
  supported_rotary()
}
