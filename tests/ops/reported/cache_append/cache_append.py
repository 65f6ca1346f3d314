def cache_append(keys, cache, position):
    cache[position : position + len(keys)] = keys
    return cache
