const V = config("vocab_size")
const D = config("hidden_size")

weight table: Tensor<W, [V, D]> = "table"
state total: Tensor<i64, [1]>

# Each word's match with the query, and the sum of them all. \
fn scores(ids: Tensor<i32, [B, T]>, query: Tensor<f32, [D]>, scale: f32) -> (Tensor<f32, [B, T]>, f32) {
  var y[b, t] = scale * sum(d) table[ids[b, t], d] * query[d]
  return y, sum(b, t) y[b, t]
}

# Python's models have methods of these two names.
fn close(a: Tensor<f16, [N]>, b: Tensor<f16, [N]>, strict: bool) -> Tensor<bool, [N]> {
  var y[n] = abs(a[n] - b[n]) < if strict { 0.1 } else { 1.0 }
  return y
}

fn logits(model: Tensor<u8, [N]>) -> Tensor<f32, [N]> {
  return model / 2.0
}

fn tally(step: i64) -> i64 {
  total[0] += step
  return total[0]
}

fn ramp(count: i64) -> Tensor<i32, [count]> {
  var y[i in 0..count] = i as i32
  return y
}
