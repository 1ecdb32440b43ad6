"""A few steps of training, through a Triton matmul with its own backward pass.

tiletwin run train_step.py
"""

import torch
import triton
import triton.language as tl


@triton.autotune(
    configs=[triton.Config({"TILE": 64}, num_warps=4), triton.Config({"TILE": 32}, num_warps=2)],
    key=["m", "n", "k"],
)
@triton.jit
def matmul_kernel(a, b, c, m, n, k, a_row, a_column, b_row, b_column, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, 32):
        depths = start + tl.arange(0, 32)
        across, down = depths[None, :], depths[:, None]
        left = tl.load(a + rows * a_row + across * a_column, (rows < m) & (across < k), 0.0)
        right = tl.load(b + down * b_row + columns * b_column, (down < k) & (columns < n), 0.0)
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * n + columns, sums.to(tl.bfloat16), (rows < m) & (columns < n))


def matmul(a, b):
    assert a.is_cuda and b.is_cuda
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, dtype=torch.bfloat16, device=a.device)

    def grid(config):
        return triton.cdiv(m, config["TILE"]), triton.cdiv(n, config["TILE"])

    matmul_kernel[grid](a, b, c, m, n, k, *a.stride(), *b.stride())
    return c


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x)
        return matmul(x, weight)

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        return None, matmul(x.T, gradient)


# The CPU's random integers are the same everywhere, and a GPU's generator gives others.
torch.manual_seed(0)
x, target = (torch.randint(-99, 100, (96, size)).bfloat16().cuda() / 64 for size in (64, 80))
weight = torch.zeros(64, 80, dtype=torch.bfloat16, device="cuda", requires_grad=True)
for step in range(3):
    output = Linear.apply(x, weight)
    error = output.detach() - target
    output.backward(error)
    with torch.no_grad():
        weight -= weight.grad / 256
    weight.grad = None
    print(f"step {step}: loss {error.cpu().double().square().mean():.12f}")
