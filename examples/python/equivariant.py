"""Trains a small e3nn model to give the dipole of a cloud of points, with Muon and with SOAP."""

import torch
from e3nn import o3
from e3nn.nn import FullyConnectedNet, Gate
from torch import Tensor, nn

import kmuon.torch


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.harmonics, hidden = o3.Irreps("0e + 1o"), o3.Irreps("16x0e + 8x1o")
        self.radial = FullyConnectedNet([8, 32, 8], nn.functional.silu)
        self.edges = o3.FullyConnectedTensorProduct("8x0e", self.harmonics, hidden)
        self.gate = Gate("16x0e", [nn.functional.silu], "8x0e", [torch.sigmoid], "8x1o")
        self.mix = o3.Linear(hidden, self.gate.irreps_in)
        self.pairs = o3.FullyConnectedTensorProduct(hidden, hidden, hidden)
        self.head = o3.Linear(hidden, "1o")

    def forward(self, points: Tensor) -> Tensor:
        """From [clouds, points, 3] to a vector for each cloud."""
        basis = (-((points.norm(dim=-1, keepdim=True) - torch.linspace(0, 3, 8)) ** 2)).exp()
        directions = o3.spherical_harmonics(self.harmonics, points, True, "component")
        features = self.edges(self.radial(basis), directions).mean(1)
        gated = self.gate(self.mix(features))
        vectors: Tensor = self.head(features + self.pairs(features, gated))
        return vectors


def dipole(points: Tensor) -> Tensor:
    """Of charges that depend on their distances, screened by the cloud's size."""
    distances: Tensor = points.norm(dim=-1, keepdim=True)
    return (points * distances.cos()).sum(1) / (1 + distances.square().mean(1))


def train(model: nn.Module, optimizer: torch.optim.Optimizer, steps: int) -> float:
    """Returns the relative error on new clouds."""
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        points = torch.randn(64, 6, 3)
        optimizer.zero_grad()
        (model(points) - dipole(points)).square().mean().backward()
        optimizer.step()
        scheduler.step()
    points = torch.randn(512, 6, 3)
    return float((model(points) - dipole(points)).detach().norm() / dipole(points).norm())


def main() -> None:
    for name in ("AdamW", "Muon", "SOAP"):
        torch.manual_seed(0)
        model = Model()
        groups = kmuon.torch.param_groups(model, adamw={"lr": 0.03})
        optimizer: torch.optim.Optimizer
        if name == "AdamW":
            print(groups)
            optimizer = torch.optim.AdamW(model.parameters(), lr=0.03)
        elif name == "Muon":
            optimizer = kmuon.torch.Muon(groups, lr=0.03, adjust_lr_fn="match_rms_adamw")
        else:
            optimizer = kmuon.torch.SOAP(groups, lr=0.03)
        print(f"{name}: relative error {train(model, optimizer, 500):.4f}")


if __name__ == "__main__":
    main()
