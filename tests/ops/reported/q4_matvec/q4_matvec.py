def q4_matvec(w, x):
    return w @ x
