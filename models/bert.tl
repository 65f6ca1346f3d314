# BERT: every token attends to its whole text, and a layer norm follows each residual.
import "kernels/affine/affine.tl"
import "kernels/packed_attention/packed_attention.tl"

const V = config("vocab_size", 30522)
const P = config("max_position_embeddings", 512)
const Y = config("type_vocab_size", 2)
const L = config("num_hidden_layers", 12)
const H = config("num_attention_heads", 12)
const Dh = config("hidden_size", 768) / H
const D = H * Dh
const F = config("intermediate_size", 3072)
const S = context_length(P)
const eps = config("layer_norm_eps", 1e-12)

weight words: Tensor<W, [V, D]> = "embeddings.word_embeddings.weight"
weight places: Tensor<W, [P, D]> = "embeddings.position_embeddings.weight"
weight kinds: Tensor<W, [Y, D]> = "embeddings.token_type_embeddings.weight"
weight gain0: Tensor<f32, [D]> = "embeddings.LayerNorm.weight"
weight bias0: Tensor<f32, [D]> = "embeddings.LayerNorm.bias"
weight wq[l in 0..L]: Tensor<W, [D, D]> = "encoder.layer.{l}.attention.self.query.weight"
weight bq[l in 0..L]: Tensor<f32, [D]> = "encoder.layer.{l}.attention.self.query.bias"
weight wk[l in 0..L]: Tensor<W, [D, D]> = "encoder.layer.{l}.attention.self.key.weight"
weight bk[l in 0..L]: Tensor<f32, [D]> = "encoder.layer.{l}.attention.self.key.bias"
weight wv[l in 0..L]: Tensor<W, [D, D]> = "encoder.layer.{l}.attention.self.value.weight"
weight bv[l in 0..L]: Tensor<f32, [D]> = "encoder.layer.{l}.attention.self.value.bias"
weight wo[l in 0..L]: Tensor<W, [D, D]> = "encoder.layer.{l}.attention.output.dense.weight"
weight bo[l in 0..L]: Tensor<f32, [D]> = "encoder.layer.{l}.attention.output.dense.bias"
weight gain1[l in 0..L]: Tensor<f32, [D]> = "encoder.layer.{l}.attention.output.LayerNorm.weight"
weight bias1[l in 0..L]: Tensor<f32, [D]> = "encoder.layer.{l}.attention.output.LayerNorm.bias"
weight up[l in 0..L]: Tensor<W, [F, D]> = "encoder.layer.{l}.intermediate.dense.weight"
weight up_bias[l in 0..L]: Tensor<f32, [F]> = "encoder.layer.{l}.intermediate.dense.bias"
weight down[l in 0..L]: Tensor<W, [D, F]> = "encoder.layer.{l}.output.dense.weight"
weight down_bias[l in 0..L]: Tensor<f32, [D]> = "encoder.layer.{l}.output.dense.bias"
weight gain2[l in 0..L]: Tensor<f32, [D]> = "encoder.layer.{l}.output.LayerNorm.weight"
weight bias2[l in 0..L]: Tensor<f32, [D]> = "encoder.layer.{l}.output.LayerNorm.bias"

# Each token's last hidden state. Texts lie end to end with no padding, and one starts at each
# position 0. A token's type is 0, or 1 in the second half of a pair.
fn encode(tokens: Tensor<i32, [T]>, types: Tensor<i32, [T]>, positions: Tensor<i32, [T]>)
    -> Tensor<f32, [T, D]> {
  var embedded = rows(words, tokens) + rows(kinds, types)
  var x = add_norm(embedded, rows(places, positions), gain0, bias0)
  for l in 0..L {
    var q = reshape(affine(x, wq[l], bq[l], false), [T, H, Dh])
    var k = reshape(affine(x, wk[l], bk[l], false), [T, H, Dh])
    var v = reshape(affine(x, wv[l], bv[l], false), [T, H, Dh])
    var heads = reshape(packed_attention(q, k, v, positions), [T, D])
    var h = add_norm(x, affine(heads, wo[l], bo[l], false), gain1[l], bias1[l])
    var hidden = affine(h, up[l], up_bias[l], true)
    x = add_norm(h, affine(hidden, down[l], down_bias[l], false), gain2[l], bias2[l])
  }
  return x
}

fn rows(table: Tensor<W, [R, N]>, ids: Tensor<i32, [T]>) -> Tensor<f32, [T, N]> {
  var y[t, n] = table[ids[t], n]
  return y
}

fn add_norm(
    x: Tensor<f32, [T, N]>, delta: Tensor<f32, [T, N]>, gain: Tensor<f32, [N]>, bias: Tensor<f32, [N]>,
) -> Tensor<f32, [T, N]> {
  return layernorm(x + delta, gain, bias, eps)
}

fn supported() {
  expect("model_type", "bert")
  alias("", "bert.")
  alias("LayerNorm.weight", "LayerNorm.gamma")
  alias("LayerNorm.bias", "LayerNorm.beta")
  # The heads of other tasks, and two tensors that only count.
  ignore("pooler.*", "cls.*", "classifier.*", "qa_outputs.*")
  ignore("embeddings.position_ids", "embeddings.token_type_ids")
  expect("add_cross_attention", "false")
  expect("hidden_act", "gelu", "gelu_python")
  expect("is_causal", "false")
  expect("is_decoder", "false")
  expect("is_encoder_decoder", "false")
  expect("position_embedding_type", "absolute")
  expect("quantization_config")
  harmless("directionality", "tie_word_embeddings")
  harmless("pooler_fc_size", "pooler_num_attention_heads", "pooler_num_fc_layers")
  harmless("pooler_size_per_head", "pooler_type")
  harmless("sbert_ce_default_activation_function", "sentence_transformers")
}
