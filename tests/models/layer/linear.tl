const D = config("inputs")
const O = config("outputs")

weight w: Tensor<W, [O, D]> = "w"
state total: Tensor<f32, [1]>

fn project(x: Tensor<f32, [N, D]>, scale: f32) -> (Tensor<f32, [N, O]>, f32) {
  var y[n, o] = scale * sum(d) x[n, d] * w[o, d]
  return y, sum(n, o) y[n, o]
}

fn tally(step: i64) -> Tensor<f32, [1]> {
  total[0] += step
  return total
}
