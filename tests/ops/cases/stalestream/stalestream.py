def stalestream(x):
    return x + 1
