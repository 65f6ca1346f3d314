# Mistral: Llama, in which a token may attend only to a window of the latest positions.
import "kernels/window_attention/window_attention.tl"
import "llama.tl"

const F = config("intermediate_size", 14336)
const G = config("num_key_value_heads", 8)
hook const longest_text = config("max_position_embeddings", 131072)
const window = if config_is("sliding_window", "null") { S } else { config("sliding_window", 4096) }

hook fn attend_in_layer(
    q: Tensor<f32, [T, H, Dh]>, k: Tensor<f32, [T, G, Dh]>, v: Tensor<f32, [T, G, Dh]>,
    l: i64, position: i64,
) -> Tensor<f32, [T, H, Dh]> {
  var queries = rotate_and_cache(q, k, v, key_cache[l], value_cache[l], position)
  # In Ministral, some layers see everything.
  var is_global = config_has("layer_types") && config_is("layer_types", "full_attention", l)
  var seen = if is_global { S } else { window }
  return window_attention(queries, key_cache[l], value_cache[l], position, seen)
}

fn supported() {
  expect("model_type", "mistral", "ministral")
  expect("layer_types", "full_attention", "sliding_attention")
  supported_blocks()
}
