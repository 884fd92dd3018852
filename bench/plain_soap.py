"""SOAP in plain PyTorch, after algorithms 3 and 4 of its paper (arXiv 2409.11321).

As in the authors' code, a refresh sorts the eigenvectors first. KL-SOAP is after arXiv 2509.03378,
with kmuon's start and damping, and needs both sides rotated.
"""

import torch


class PlainSoap:
    """For one matrix. Its first gradient only starts the bases."""

    def __init__(
        self,
        weight: torch.Tensor,
        lr: float = 3e-3,
        betas: tuple[float, float] = (0.95, 0.95),
        weight_decay: float = 0.01,
        precondition_frequency: int = 10,
        max_precond_dim: int = 10000,
        shampoo_beta: float | None = None,
        is_bounded: bool = False,  # kmuon's bound on the second moment, which the paper lacks
        kl: bool = False,
    ):
        self.weight, self.lr, self.betas, self.weight_decay = weight, lr, betas, weight_decay
        self.frequency, self.shampoo_beta = precondition_frequency, shampoo_beta or betas[1]
        self.steps, self.is_bounded = -1, is_bounded
        self.m, self.v = torch.zeros_like(weight), torch.zeros_like(weight)
        sides = {axis: n for axis, n in enumerate(weight.shape) if 1 < n <= max_precond_dim}
        self.grams = {axis: weight.new_zeros(n, n) for axis, n in sides.items()}
        self.bases: dict[int, torch.Tensor] = {}  # with an eigenvector in each column
        self.kl = kl
        self.eigenvalues: dict[int, torch.Tensor] = {}

    def rotated(self, a: torch.Tensor, back: bool = False) -> torch.Tensor:
        for axis, q in self.bases.items():
            q = q.T if back else q
            a = q.T @ a if axis == 0 else a @ q
        return a

    def whitened(self, g: torch.Tensor, squares: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """What each side adds the Gram matrix of. `squares` are those of the rotated gradient."""
        (m, n), size = g.shape, g.norm() / g.numel() ** 0.5
        if self.steps == 0:
            self.eigenvalues = {0: size.repeat(m), 1: size.repeat(n)}
            return g / (n * size).sqrt(), g.T / (m * size).sqrt()
        left, right = self.eigenvalues.values()
        damping = 1e-6 * (size / (left.mean() * right.mean()).sqrt()).clamp(min=1)
        of_left, of_right = (1 / (len(x) * (x + damping * x.mean())) for x in (left, right))
        left.lerp_(squares @ of_right, 1 - self.shampoo_beta)
        right.lerp_(of_left @ squares, 1 - self.shampoo_beta)
        return g @ self.bases[1] * of_right.sqrt(), g.T @ self.bases[0] * of_left.sqrt()

    def step(self, g: torch.Tensor) -> None:
        self.steps += 1
        (beta1, beta2), squares = self.betas, g
        if self.steps > 0:
            self.m.lerp_(g, 1 - beta1)
            squares = self.rotated(g).square()
            self.v.lerp_(squares, 1 - beta2)
            scale = (self.v / (1 - beta2**self.steps)).sqrt_().add_(1e-8)
            update = self.rotated(self.rotated(self.m) / scale, back=True)
            self.weight.mul_(1 - self.lr * self.weight_decay)
            self.weight.sub_(update, alpha=self.lr / (1 - beta1**self.steps))
        sides = self.whitened(g, squares) if self.kl else (g, g.T)
        for axis, gram in self.grams.items():
            rows = sides[axis]
            gram.addmm_(rows, rows.T, beta=self.shampoo_beta, alpha=1 - self.shampoo_beta)
            if self.steps == 0:
                self.bases[axis] = torch.linalg.eigh(gram).eigenvectors.flip(1)
            elif self.steps % self.frequency == 0:
                images = gram @ self.bases[axis]
                order = (images * self.bases[axis]).sum(0).argsort(descending=True)
                self.bases[axis] = torch.linalg.qr(images[:, order]).Q
                self.v = self.v.index_select(axis, order)
                if self.kl:
                    self.eigenvalues[axis] = self.eigenvalues[axis][order]
        if self.is_bounded and self.steps % self.frequency == 0:
            self.v = self.v.maximum(self.rotated(self.m).square() / 100)
