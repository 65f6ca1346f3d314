def softmax_backward(y, d_y, temperature):
    return y * (d_y - (y * d_y).sum(axis=-1, keepdims=True)) / temperature
