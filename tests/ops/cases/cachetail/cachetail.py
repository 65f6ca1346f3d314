def cachetail(p, v, used):
    return p[:used] @ v[:used]
