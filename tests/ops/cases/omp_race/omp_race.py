def omp_race(x):
    return x.sum()
