"""What kmuon is measured against: torch.optim.Muon, and the same step on stacked matrices."""

from collections.abc import Callable, Sequence

import torch

Shape = tuple[int, int, int]  # count, rows, columns
Step = Callable[[], object]

A, B, C = 3.4445, -4.7750, 2.0315


def gradients(shape: Shape) -> torch.Tensor:
    """Singular values that fall about like 1/k, as in kmuon_bench."""
    count, rows, cols = shape
    side = min(rows, cols)
    u, v = torch.rand(count, rows, side) * 2 - 1, torch.rand(count, side, cols) * 2 - 1
    return u / torch.arange(1, side + 1) @ v


def torch_muon(
    shapes: Sequence[Shape], kind: Callable[..., torch.optim.Optimizer] = torch.optim.Muon
) -> Step:
    weights = []
    for shape in shapes:
        for gradient in gradients(shape):
            weights.append(torch.rand_like(gradient))
            weights[-1].grad = gradient
    step: Step = kind(weights).step
    return step


def newton_schulz(x: torch.Tensor, runs: Sequence[int]) -> torch.Tensor:
    """On a batch of wide, normalized matrices. Runs of 1 are the standard iteration."""
    for run in runs:
        r = x @ x.mT
        z = torch.baddbmm(r, r, r, beta=B, alpha=C)
        if run == 1:
            x = torch.baddbmm(x, z, x, beta=A)
            continue
        q = z + A * torch.eye(x.shape[1], dtype=x.dtype)
        for _ in range(run - 1):
            t = torch.baddbmm(r, r, z, beta=A)
            r = torch.baddbmm(t, z, t, beta=A)
            z = torch.baddbmm(r, r, r, beta=B, alpha=C)
            q = torch.baddbmm(q, q, z, beta=A)
        x = q @ x
    return x


def stacked_muon(
    shapes: Sequence[Shape], dtype: torch.dtype, runs: Sequence[int], compiled: bool
) -> Step:
    stacks = [(torch.rand(shape), gradients(shape), torch.zeros(shape)) for shape in shapes]

    def update(weight: torch.Tensor, gradient: torch.Tensor, momentum: torch.Tensor) -> None:
        _, rows, cols = weight.shape
        momentum.lerp_(gradient, 0.05)
        x = gradient.lerp(momentum, 0.95).to(dtype)
        x /= x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
        x = newton_schulz(x.mT, runs).mT if rows > cols else newton_schulz(x, runs)
        weight.mul_(1 - 1e-4).add_(x, alpha=-1e-3 * max(1, rows / cols) ** 0.5)

    def update_all() -> None:
        for stack in stacks:
            update(*stack)

    if not compiled:
        return update_all
    torch.compiler.reset()  # or its limit on recompiling would leave later steps uncompiled
    step: Step = torch.compile(update_all, dynamic=False, fullgraph=True)
    return step
