# One query's average of `values`, weighted by how well it matches each of `keys`.
fn attend(
    query: Tensor<f32, [Dh]>, keys: Tensor<f16, [P, Dh]>, values: Tensor<f16, [P, Dh]>,
) -> Tensor<f32, [Dh]> {
  var scores[p] = sum(i) query[i] * keys[p, i]
  var weights = exp((scores - max(p) scores[p]) / sqrt(Dh))
  var y[i] = (sum(p) weights[p] * values[p, i]) / sum(p) weights[p]
  return y
}

# Token t attends to the cache up to position + t. Neighbouring heads share a group.
fn attention(
    q: Tensor<f32, [T, H, Dh]>,
    keys: Tensor<f16, [G, S, Dh]>, values: Tensor<f16, [G, S, Dh]>, position: i64,
) -> Tensor<f32, [T, H, Dh]> {
  var y: Tensor<f32, [T, H, Dh]>
  for t in 0..T {
    for h in 0..H {
      var group = h / (H / G)
      var seen = position + t + 1
      y[t, h] = attend(q[t, h], keys[group, :seen], values[group, :seen])
    }
  }
  return y
}
