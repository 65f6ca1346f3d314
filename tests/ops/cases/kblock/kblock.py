def kblock(a, b):
    return a @ b
