# Qwen2 and Qwen2.5: Llama, with a bias on the queries, keys and values.
import "llama.tl"

const V = config("vocab_size", 151936)
const F = config("intermediate_size", 22016)
const longest_text = config("max_position_embeddings", 32768)
const qkv_bias = true
const attention_bias = false

fn supported() {
  expect("model_type", "qwen2")
  expect("use_sliding_window", "false")
  expect("use_mrope", "false")
  harmless("attention_bias", "max_window_layers", "sliding_window")
  supported_layers()
}
