# Llama, as Hugging Face checkpoints lay it out.
#
# Each imported function is also an op under //kernels. Where a model lists a kernel for that op,
# the kernel is called; otherwise the function's body is compiled. Four are short for others:
#
#   norm_qkv     three matmuls of rmsnorm(x)
#   rope_append  rope of the queries and keys, then kv_append
#   norm_swiglu  swiglu of two matmuls of rmsnorm(x)
#   linear_add   a matmul, plus the residual
import "kernels/argmax/argmax.tl"
import "kernels/attention/attention.tl"
import "kernels/embedding/embedding.tl"
import "kernels/linear_add/linear_add.tl"
import "kernels/norm_qkv/norm_qkv.tl"
import "kernels/norm_swiglu/norm_swiglu.tl"
import "kernels/rope_append/rope_append.tl"
import "kernels/softmax/softmax.tl"

const V = config("vocab_size")
const L = config("num_hidden_layers")
const D = config("hidden_size")
const F = config("intermediate_size")
const H = config("num_attention_heads")
const G = config("num_key_value_heads", H)
const Dh = config("head_dim", D / H)
const S = context_length()
const eps = config("rms_norm_eps", 1e-6)
const theta = config("rope_parameters.rope_theta", config("rope_theta", 10000.0))
const tied = config("tie_word_embeddings", false)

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

state key_cache: Tensor<f16, [L, G, S, Dh]>
state value_cache: Tensor<f16, [L, G, S, Dh]>

# Takes tokens that start at `position`, and returns the last one's logits.
fn forward(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]> {
  var x = embedding(tokens, embeddings)
  for l in 0..L {
    var heads = self_attention(x, l, position)
    var h = linear_add(heads, wo[l], x)
    var hidden = norm_swiglu(h, norm2[l], gate[l], up[l], eps)
    x = linear_add(hidden, down[l], h)
  }
  return matmul(rmsnorm(x[T - 1:], final_norm, eps), head)
}

fn self_attention(x: Tensor<f32, [T, D]>, l: i64, position: i64) -> Tensor<f32, [T, H * Dh]> {
  var q, k, v = project(x, l)
  var queries = rope_append(
    reshape(q, [T, H, Dh]), reshape(k, [T, G, Dh]), reshape(v, [T, G, Dh]),
    key_cache[l], value_cache[l], position, theta
  )
  return reshape(attention(queries, key_cache[l], value_cache[l], position), [T, H * Dh])
}

fn project(x: Tensor<f32, [T, D]>, l: i64)
    -> (Tensor<f32, [T, H * Dh]>, Tensor<f32, [T, G * Dh]>, Tensor<f32, [T, G * Dh]>) {
  var q, k, v = norm_qkv(x, norm1[l], wq[l], wk[l], wv[l], eps)
  return q, k, v
}

# The token to take at temperature 0.
fn greedy(logits: Tensor<f32, [1, V]>) -> Tensor<i32, [1]> {
  return argmax(logits)
}

# The distribution to draw from at a higher temperature.
fn probabilities(logits: Tensor<f32, [1, V]>, temperature: f32) -> Tensor<f32, [1, V]> {
  return softmax(logits, temperature)
}

# A checkpoint that says otherwise is refused, and so is one with a setting that is not named here.
fn supported() {
  expect("model_type", "llama")
  expect("attention_bias", "false")
  supported_layers()
}

fn supported_layers() {
  expect("hidden_act", "silu", "swish")
  expect("is_causal", "true")
  expect("layer_types", "full_attention")
  expect("quantization_config")
  expect("mlp_bias", "false")
  expect("rope_interleaved", "false")
  expect("rope_scaling.rope_type", "default")
  expect("rope_scaling.type", "default")
  expect("rope_parameters.rope_type", "default")
  expect("rope_parameters.type", "default")
  harmless("is_llama_config", "max_sequence_length", "pretraining_tp")
}
