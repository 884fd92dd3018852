"""Trains two language models and a physics-informed network briefly, and saves their momenta."""

import argparse
import inspect
import itertools
import math
import pathlib
from collections.abc import Callable, Iterator, Mapping

import torch
from accuracy import backward_passes
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

Tensors = dict[str, torch.Tensor]


def momenta_of(optimizer: torch.optim.Optimizer, parameters: Mapping[str, torch.Tensor]) -> Tensors:
    return {
        name: optimizer.state[weight]["momentum_buffer"].contiguous()
        for name, weight in parameters.items()
        if "momentum_buffer" in optimizer.state.get(weight, {})
    }


def language_model() -> Tensors:
    weights, gradients = backward_passes("distilbert/distilgpt2")
    chosen = {name: w for name, w in weights.items() if ".h.0." in name or ".h.5." in name}
    optimizer = torch.optim.Muon(chosen.values())
    for step in gradients:
        for name, weight in chosen.items():
            weight.grad = step[name]
        optimizer.step()
    return momenta_of(optimizer, chosen)


def small_transformer() -> Iterator[Tensors]:
    """After each step, on bytes. Its matrices are the narrowest that `fast` may deflate."""
    sizes = {"vocab_size": 256, "n_positions": 128, "n_embd": 256, "n_layer": 2, "n_head": 4}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", **sizes))
    hidden = {n: p for n, p in model.transformer.h.named_parameters() if p.ndim == 2}
    muon = torch.optim.Muon(hidden.values(), lr=0.01)
    adamw = torch.optim.AdamW(p for p in model.parameters() if p not in set(hidden.values()))
    text = torch.tensor(list(inspect.getsource(argparse).encode())).unfold(0, 128, 16)
    while True:
        batch = text[torch.randint(len(text), (8,))]
        model.zero_grad()
        model(batch, labels=batch).loss.backward()
        muon.step()
        adamw.step()
        yield momenta_of(muon, hidden)


def poisson_residual(network: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    x = torch.rand(256, 2, requires_grad=True)
    u = network(x)[:, 0] * (x * (1 - x)).prod(1)
    (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
    bends = [torch.autograd.grad(slope[:, i].sum(), x, create_graph=True)[0][:, i] for i in (0, 1)]
    return (bends[0] + bends[1] + 2 * math.pi**2 * torch.sin(math.pi * x).prod(1)).square().mean()


def physics_informed(steps: int) -> Tensors:
    layers: list[torch.nn.Module] = []
    for inputs, outputs in [(2, 128), (128, 256), (256, 128), (128, 128), (128, 1)]:
        layers += [torch.nn.Linear(inputs, outputs), torch.nn.Tanh()]
    network = torch.nn.Sequential(*layers[:-1])
    named = {f"pinn.step{steps}.{name}": p for name, p in network.named_parameters()}
    muon = torch.optim.Muon([p for p in named.values() if p.ndim == 2 and min(p.shape) > 2])
    adamw = torch.optim.AdamW([p for p in named.values() if p.ndim < 2 or min(p.shape) <= 2])
    for _ in range(steps):
        network.zero_grad()
        poisson_residual(network).backward()
        muon.step()
        adamw.step()
    return momenta_of(muon, named)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench momenta", description=__doc__)
    parser.add_argument("out", type=pathlib.Path, help="the safetensors file to write")
    parser.add_argument(
        "--consecutive",
        type=int,
        metavar="N",
        help="instead, the small transformer's steps from its 100th on, in numbered files",
    )
    options = parser.parse_args()
    torch.manual_seed(0)
    if options.consecutive:
        for step, momenta in enumerate(
            itertools.islice(small_transformer(), 99, 99 + options.consecutive), 100
        ):
            save_file(momenta, options.out.with_stem(f"{options.out.stem}{step}"))
        return
    momenta = language_model()
    for steps in (10, 200):
        small = next(itertools.islice(small_transformer(), steps - 1, None))
        momenta |= {f"small.step{steps}.{name}": own for name, own in small.items()}
        momenta |= physics_informed(steps)
    save_file(momenta, options.out)


if __name__ == "__main__":
    main()
