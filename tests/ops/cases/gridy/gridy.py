def gridy(x):
    return 2 * x
