# Texts lie end to end, and one starts at each position 0. A token attends to all of its own.
fn packed_attention(
    q: Tensor<f32, [T, H, Dh]>, k: Tensor<f32, [T, H, Dh]>, v: Tensor<f32, [T, H, Dh]>,
    positions: Tensor<i32, [T]>,
) -> Tensor<f32, [T, H, Dh]> {
  var text[t in 0..T] = sum(s in 0..T) if 0 < s && s <= t && positions[s] == 0 { 1 } else { 0 }
  var y: Tensor<f32, [T, H, Dh]>
  for t in 0..T {
    for h in 0..H {
      var scores[p] = if text[p] == text[t] {
        (sum(i) q[t, h, i] * k[p, h, i]) / sqrt(Dh)
      } else { -inf }
      var weights = exp(scores - max(p) scores[p])
      var total = sum(p) weights[p]
      y[t, h, i] = (sum(p) if text[p] == text[t] { weights[p] * v[p, h, i] } else { 0.0 }) / total
    }
  }
  return y
}
