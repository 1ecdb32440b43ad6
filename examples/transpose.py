"""The launch of transpose.cu, for `tiletwin check` and `tiletwin profile`."""

import numpy as np

n = 1024
x = np.random.default_rng(0).standard_normal((n, n), np.float32)
grid, block = (n // 32, n // 32), (32, 8)
args = [x, np.zeros_like(x), np.int32(n)]
