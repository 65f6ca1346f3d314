# Qwen3's mixture of experts: a router sends each token through A of a layer's E networks.
import "qwen3.tl"

const L = config("num_hidden_layers", 24)
const D = config("hidden_size", 2048)
const F = config("moe_intermediate_size", 768)
const G = config("num_key_value_heads", 4)
const Dh = config("head_dim", D / H)
const E = config(either("num_experts", "num_local_experts"), 128)
const A = config("num_experts_per_tok", 8)

weight router[l in 0..L]: Tensor<W, [E, D]> = "model.layers.{l}.mlp.gate.weight"
weight gate[l in 0..L, e in 0..E]: Tensor<W, [F, D]> =
  "model.layers.{l}.mlp.experts.{e}.gate_proj.weight"
weight up[l in 0..L, e in 0..E]: Tensor<W, [F, D]> =
  "model.layers.{l}.mlp.experts.{e}.up_proj.weight"
weight down[l in 0..L, e in 0..E]: Tensor<W, [D, F]> =
  "model.layers.{l}.mlp.experts.{e}.down_proj.weight"

hook fn add_feed_forward(x: Tensor<f32, [T, D]>, l: i64) -> Tensor<f32, [T, D]> {
  var normed = rmsnorm(x, norm2[l], eps)
  var chosen, shares = route(softmax(matmul(normed, router[l]), 1.0))
  var inputs[t, a in 0..A, d] = normed[t, d]
  var hidden = silu(by_expert(inputs, gate[l], chosen)) * by_expert(inputs, up[l], chosen)
  var outputs = by_expert(hidden, down[l], chosen)
  var y[t, d] = x[t, d] + sum(a) shares[t, a] * outputs[t, a, d]
  return y
}

# Each token's A likeliest experts, and how much each counts.
fn route(p: Tensor<f32, [T, E]>) -> (Tensor<i32, [T, A]>, Tensor<f32, [T, A]>) {
  var rank[t, e] = sum(o) if p[t, o] > p[t, e] || (p[t, o] == p[t, e] && o < e) { 1 } else { 0 }
  var chosen[t, a in 0..A] = (sum(e) if rank[t, e] == a { e } else { 0 }) as i32
  var shares[t, a in 0..A] = sum(e) if rank[t, e] == a { p[t, e] } else { 0.0 }
  var total[t] = sum(a) shares[t, a]
  shares[t, a] /= if config("norm_topk_prob", false) { total[t] } else { 1.0 }
  return chosen, shares
}

# `clamp` spares the check of a subscript, for which a GPU would have to wait.
fn by_expert(x: Tensor<f32, [T, A, K]>, w: Tensor<W, [E, N, K]>, chosen: Tensor<i32, [T, A]>)
    -> Tensor<f32, [T, A, N]> {
  var y[t, a, n] = sum(k) x[t, a, k] * w[clamp(chosen[t, a] as i64, 0, E - 1), n, k]
  return y
}

fn supported() {
  expect("model_type", "qwen3_moe")
  expect("decoder_sparse_step", "1")
  expect("mlp_only_layers")
  expect("qkv_bias", "false")
  expect("shared_expert_intermediate_size", "0")
  expect("use_qk_norm", "true")
  harmless("intermediate_size", "output_router_logits", "router_aux_loss_coef")
  require(A <= E, "num_experts_per_tok is more than there are experts")
  supported_qwen3()
}
