"""Trains a tiny language model, and saves its momenta for the sweep."""

import torch
from safetensors.torch import save_file

import kmuon.torch


class Model(torch.nn.Module):
    """Predicts a byte from the eight before it."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(256, 16)
        self.convolution = torch.nn.Conv1d(16, 32, 3)
        self.dense = torch.nn.Linear(32 * 6, 64)
        self.lm_head = torch.nn.Linear(64, 256)

    def forward(self, context: torch.Tensor) -> torch.Tensor:
        features = self.convolution(self.embedding(context).mT).relu().flatten(1)
        logits: torch.Tensor = self.lm_head(self.dense(features).relu())
        return logits


torch.manual_seed(0)
model = Model()
text = torch.tensor(list(b"Muon steps along the polar factor of each matrix's momentum."))
windows = text.unfold(0, 9, 1)

groups = kmuon.torch.param_groups(model, adamw={"lr": 1e-3})
print(groups)
optimizer = kmuon.torch.Muon(groups, lr=0.02, clip=1.0)

for _ in range(100):
    model.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(windows[:, :8]), windows[:, 8])
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")
assert loss < 0.1

states = {name: optimizer.state[p] for name, p in model.named_parameters()}
momenta = {
    n: s["momentum_buffer"].contiguous() for n, s in states.items() if "momentum_buffer" in s
}
save_file(momenta, "momenta.safetensors")
assert list(momenta) == ["convolution.weight", "dense.weight"]
