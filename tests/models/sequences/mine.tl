const V = config("vocab_size")
const S = context_length()

weight table: Tensor<W, [V, V]> = "table"
weight zeros: Tensor<W, [V, V]> = "zeros"
state history: Tensor<f32, [S, V]>

fn forward(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]> {
  var x[t, v in 0..V] = ((tokens[t] + v) % 7) as f32
  remember(x, history, position)
  var y = steady(x, table)
  # What holds for these two calls does not hold for those below.
  y += fickle(y, zeros, 3)
  y = fickle(y, table, 9)
  y = signed(y, table, (position - 4) as f32 * 0.0)
  if position % 3 == 0 {
    y = fickle(y, table, 3)
  }
  return fickle(centred(y, table)[T - 1:], table, 3)
}

fn remember(x: Tensor<f32, [T, V]>, past: Tensor<f32, [S, V]>, position: i64) {
  for t in 0..T {
    past[position + t] = x[t]
    x[t] += past[(position + t) / 2]
  }
}

# Its rows are not independent, though made-up ones would never show that.
fn centred(x: Tensor<f32, [T, K]>, weight: Tensor<W, [K, K]>) -> Tensor<f32, [T, K]> {
  var y[t, k] = x[t, k] + weight[k, k] - (if x[t, k] > 9 { sum(u) x[u, k] } else { 0.0 })
  return y
}

# The two zeros are equal, but not the same.
fn signed(x: Tensor<f32, [T, K]>, weight: Tensor<W, [K, K]>, zero: f32) -> Tensor<f32, [T, K]> {
  var y[t, k] = x[t, k] + (if 1.0 / zero > 0 { weight[k, k] } else { 0.0 })
  return y
}

fn steady(x: Tensor<f32, [T, K]>, weight: Tensor<W, [N, K]>) -> Tensor<f32, [T, N]> {
  var y[t, n] = sum(k) x[t, k] * weight[n, k]
  return y
}

fn fickle(x: Tensor<f32, [T, K]>, weight: Tensor<W, [N, K]>, most: i64) -> Tensor<f32, [T, N]> {
  var y[t, n] = sum(k) x[t, k] * weight[n, k]
  return y
}

fn greedy(logits: Tensor<f32, [1, V]>) -> Tensor<i32, [1]> {
  var token[r] = argmax(logits[r]) as i32
  return token
}

fn probabilities(logits: Tensor<f32, [1, V]>, temperature: f32) -> Tensor<f32, [1, V]> {
  return logits
}
