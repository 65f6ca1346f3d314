# Rotary positions, and the ways to stretch them over a longer context than a model first learnt.
import "kernels/rope_append/rope_append.tl"

# `transformers` 4 writes the first, and 5 the second.
hook const rope_settings = either("rope_scaling", "rope_parameters")
final const rope_type = either("{rope_settings}.rope_type", "{rope_settings}.type")
const theta = config(either("{rope_settings}.rope_theta", "rope_theta"), default_theta)
hook const default_theta = 10000.0
hook const longest_text = config("max_position_embeddings", 2048)

final const is_stretched = config_has(rope_type) && !config_is(rope_type, "default")
final const stretch = config("{rope_settings}.factor", 1.0)
final const first_context = config("{rope_settings}.original_max_position_embeddings", longest_text)
# Qwen has its users turn YaRN on, and leave max_position_embeddings as it was.
final const stretched_context =
  max(longest_text, if is_yarn { min(stretch * first_context, 2e9) as i64 } else { 0 })

# Caches the rotated keys and the values, and returns the rotated queries.
hook fn rotate_and_cache(
    q: Tensor<f32, [T, H, Dh]>, k: Tensor<f32, [T, G, Dh]>, v: Tensor<f32, [T, G, Dh]>,
    keys: Tensor<f16, [G, S, Dh]>, values: Tensor<f16, [G, S, Dh]>, position: i64,
) -> Tensor<f32, [T, H, Dh]> {
  var queries: Tensor<f32, [T, H, Dh]>
  if is_stretched {
    queries = stretched_rope_append(q, k, v, keys, values, position)
  } else {
    queries = rope_append(q, k, v, keys, values, position, theta)
  }
  return queries
}

final fn stretched_rope_append(
    q: Tensor<f32, [T, H, Dh]>, k: Tensor<f32, [T, G, Dh]>, v: Tensor<f32, [T, G, Dh]>,
    keys: Tensor<f16, [G, S, Dh]>, values: Tensor<f16, [G, S, Dh]>, position: i64,
) -> Tensor<f32, [T, H, Dh]> {
  var frequency[i in 0..Dh / 2] = stretched_frequency(i, Dh)
  var c[t in 0..T, i] = yarn_magnitude * cos((position + t) * frequency[i])
  var s[t in 0..T, i] = yarn_magnitude * sin((position + t) * frequency[i])
  kv_append(turn_pairs(k, c, s), v, keys, values, position)
  return turn_pairs(q, c, s)
}

# Turns column i with column i + N, by the angle of that cosine and sine.
final fn turn_pairs(x: Tensor<f32, [T, H, Dh]>, c: Tensor<f32, [T, N]>, s: Tensor<f32, [T, N]>)
    -> Tensor<f32, [T, H, Dh]> {
  var y: Tensor<f32, [T, H, Dh]>
  y[t, h, i in 0..N] = x[t, h, i] * c[t, i] - x[t, h, i + N] * s[t, i]
  y[t, h, i in N..2 * N] = x[t, h, i - N] * s[t, i - N] + x[t, h, i] * c[t, i - N]
  return y
}

# Linear scaling slows every pair down. The others spare those that turned many times within the
# first context.
hook fn stretched_frequency(i: i64, Dh: i64) -> f32 {
  var frequency = pow(theta, -2.0 * i / Dh)
  var spared = if config_is(rope_type, "llama3") {
    llama3_spared(first_context * frequency / (2 * pi))
  } else if is_yarn { yarn_spared(i, Dh) } else { 0.0 }
  return frequency * (spared + (1 - spared) / stretch)
}

final fn llama3_spared(turns: f32) -> f32 {
  var few = config("{rope_settings}.low_freq_factor", 1.0)
  var many = config("{rope_settings}.high_freq_factor", 4.0)
  return clamp((turns - few) / (many - few), 0.0, 1.0)
}

# YaRN's ramp runs over the pairs' numbers, and it also sharpens attention.
final const is_yarn = config_is(rope_type, "yarn")
final const yarn_magnitude = if is_yarn {
  config("{rope_settings}.attention_factor", yarn_usual_magnitude())
} else { 1.0 }

final fn yarn_spared(i: i64, Dh: i64) -> f32 {
  var fast = pair_that_turns(config("{rope_settings}.beta_fast", 32.0), Dh)
  var slow = pair_that_turns(config("{rope_settings}.beta_slow", 1.0), Dh)
  var whole = config("{rope_settings}.truncate", true)
  var first = max(if whole { floor(fast) } else { fast }, 0.0)
  var last = min(if whole { ceil(slow) } else { slow }, Dh - 1.0)
  return 1 - clamp((i - first) / (if last == first { 0.001 } else { last - first }), 0.0, 1.0)
}

final fn pair_that_turns(turns: f32, Dh: i64) -> f32 {
  return Dh * log(first_context / (2 * pi * turns)) / (2 * log(theta))
}

final fn yarn_usual_magnitude() -> f32 {
  var growth = 0.1 * log(max(stretch, 1.0))
  var up = config("{rope_settings}.mscale", 0.0)
  var down = config("{rope_settings}.mscale_all_dim", 0.0)
  return if up != 0 && down != 0 { (1 + up * growth) / (1 + down * growth) } else { 1 + growth }
}

hook fn supported_rotary() {
  expect(rope_type, "default", "linear", "llama3", "yarn")
  expect(either("{rope_settings}.partial_rotary_factor", "partial_rotary_factor"), "1")
  expect("rope_interleaved", "false")
  harmless("{rope_settings}.finetuned")
  require(is_stretched || stretch == 1, "RoPE has a factor, but no rope_type that uses it")
  require(
    !is_stretched || config("{rope_settings}.factor", 0.0) > 0,
    "RoPE's scaling needs a positive factor"
  )
  require(
    !is_stretched || uses("rotate_and_cache", "rope_append", "rope"),
    "RoPE is scaled, but this model has its own; if that scales, replace `supported_rotary` too"
  )
}
