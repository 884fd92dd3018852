"""The model of examples/potential in eager PyTorch, on the batch that kmuon_potential prints."""

import json
import pathlib
import subprocess
from typing import Any

import torch

CUTOFF, SHARPNESS, ATOMS_PER_CLUSTER = 1.8, 20, 27


def as_tensor(array: dict[str, Any]) -> torch.Tensor:
    is_index = isinstance(array["values"][0], int)
    dtype = torch.int64 if is_index else torch.float64
    return torch.tensor(array["values"], dtype=dtype).reshape(array["shape"])


class Potential:
    def __init__(self, program: pathlib.Path, seconds: float) -> None:
        printed = subprocess.run([program, str(seconds)], check=True, capture_output=True).stdout
        self.kmuon = json.loads(printed[printed.index(b"{") :])
        self.inputs = {name: as_tensor(array) for name, array in self.kmuon["inputs"].items()}
        self.weights = {
            name: as_tensor(pair[0]).requires_grad_()
            for name, pair in self.kmuon["weights"].items()
        }
        species = self.inputs["species"]
        self.neighbour_species = species[self.inputs["neighbour"]]
        self.atoms_by_species = [torch.nonzero(species == s)[:, 0] for s in species.unique()]

    def atom_energies(self, positions: torch.Tensor) -> torch.Tensor:
        given, w = self.inputs, self.weights
        center = given["center"]
        offsets = positions.index_select(0, given["neighbour"]) - positions.index_select(0, center)
        r = offsets.square().sum(1, keepdim=True).sqrt()
        envelope = (1 - (r / CUTOFF).square()).square()
        radial = (-SHARPNESS * (r - given["radii"]).square()).exp()
        terms = envelope * radial * w["embedding"].index_select(0, self.neighbour_species)
        density = terms.new_zeros(len(positions), terms.shape[1]).index_add(0, center, terms)
        energies = positions.new_zeros(len(positions))
        for s, atoms in enumerate(self.atoms_by_species):
            x = density.index_select(0, atoms)
            for layer in "01":
                x = torch.nn.functional.linear(
                    x, w["weight" + layer][s], w["bias" + layer][s]
                ).tanh()
            energies = energies.index_copy(0, atoms, x @ w["readout"][s])
        return energies

    def loss_and_gradients(self) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        given = self.inputs
        positions = given["positions"].detach().requires_grad_()
        each = self.atom_energies(positions)
        (slopes,) = torch.autograd.grad(each.sum(), positions, create_graph=True)
        energies = torch.zeros_like(given["energies"]).index_add(0, given["cluster"], each)
        loss = ((energies - given["energies"]) / ATOMS_PER_CLUSTER).square().mean()
        loss = loss + (slopes + given["forces"]).square().mean()
        gradients = torch.autograd.grad(loss, list(self.weights.values()))
        return loss.detach(), dict(zip(self.weights, gradients, strict=True))
