import "kernels/attention/attention.tl"

# Token t attends to the `window` positions of the cache that end with position + t.
fn window_attention(
    q: Tensor<f32, [T, H, Dh]>,
    keys: Tensor<f16, [G, S, Dh]>, values: Tensor<f16, [G, S, Dh]>, position: i64, window: i64,
) -> Tensor<f32, [T, H, Dh]> {
  var y: Tensor<f32, [T, H, Dh]>
  for t in 0..T {
    for h in 0..H {
      var group = h / (H / G)
      var seen = position + t + 1
      var first = max(0, seen - window)
      y[t, h] = attend(q[t, h], keys[group, first:seen], values[group, first:seen])
    }
  }
  return y
}
