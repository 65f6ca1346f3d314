def steady(x, weight):
    return x @ weight.T


fickle = steady
