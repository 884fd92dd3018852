"""Steps on gradients from real backward passes, with kmuon and with torch.optim.Muon.

Prints each one's error: the distance of the weights' change from the same steps in fp64.
"""

import argparse
import inspect
import pathlib
import statistics
import subprocess
import tempfile
from collections import defaultdict

import torch
from baselines import newton_schulz
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

Tensors = dict[str, torch.Tensor]

LR = 0.02
STEPS = 3
TOKENS = 1024


def backward_passes(name: str) -> tuple[Tensors, list[Tensors]]:
    """The hidden matrices, and their gradients on successive stretches of Python's source."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    text = inspect.getsource(argparse)
    tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", verbose=False).input_ids
    hidden = {
        key: weight
        for key, weight in model.named_parameters()
        if weight.ndim == 2 and any(part.isdigit() for part in key.split("."))
    }
    gradients = []
    for batch in tokens.split(TOKENS, dim=1)[:STEPS]:
        loss = model(batch, labels=batch).loss
        found = torch.autograd.grad(loss, list(hidden.values()))
        gradients.append({key: g.contiguous() for key, g in zip(hidden, found, strict=True)})
    return {key: weight.detach() for key, weight in hidden.items()}, gradients


def in_fp64(weight: torch.Tensor, gradients: list[torch.Tensor]) -> torch.Tensor:
    rows, cols = weight.shape
    weight, momentum = weight.double(), torch.zeros(rows, cols, dtype=torch.float64)
    for gradient in gradients:
        momentum.lerp_(gradient.double(), 0.05)
        x = gradient.double().lerp(momentum, 0.95)[None]
        x /= x.norm()
        x = newton_schulz(x.mT, [1] * 5).mT if rows > cols else newton_schulz(x, [1] * 5)
        weight = weight * (1 - LR * 0.1) - LR * max(1, rows / cols) ** 0.5 * x[0]
    return weight


def with_pytorch(weight: torch.Tensor, gradients: list[torch.Tensor]) -> torch.Tensor:
    weight = weight.clone()
    optimizer = torch.optim.Muon([weight], lr=LR)
    for gradient in gradients:
        weight.grad = gradient
        optimizer.step()
    return weight


def with_kmuon(program: str, weights: Tensors, gradients: list[Tensors]) -> Tensors:
    with tempfile.TemporaryDirectory() as folder:
        paths = [pathlib.Path(folder, f"{i}.safetensors") for i in range(1 + len(gradients))]
        for tensors, path in zip([weights, *gradients], paths, strict=True):
            save_file(tensors, path)
        files = ["--params", paths[0], "--grads", *paths[1:], "--out", paths[0]]
        subprocess.run([program, "step", "--lr", str(LR), *map(str, files)], check=True)
        result: Tensors = load_file(paths[0])
        return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench accuracy", description=__doc__)
    parser.add_argument("program", help=argparse.SUPPRESS)
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    options = parser.parse_args()

    weights, gradients = backward_passes(options.model)
    ours = with_kmuon(options.program, weights, gradients)
    errors = defaultdict(list)
    for key, start in weights.items():
        own = [step[key] for step in gradients]
        exact = in_fp64(start, own)
        change = (exact - start.double() * (1 - LR * 0.1) ** STEPS).norm()
        pair = [
            float((end - exact).norm() / change) for end in (ours[key], with_pytorch(start, own))
        ]
        errors[".".join(key.split(".")[-3:-1])].append(pair)

    print("\n| matrices | kmuon: median, worst | PyTorch: median, worst | least ratio |")
    print("|---" * 4 + "|")
    for kind, pairs in errors.items():
        cells = [f"{statistics.median(e):.5f}, {max(e):.5f}" for e in zip(*pairs, strict=True)]
        least = min(theirs / mine for mine, theirs in pairs)
        print(f"| {len(pairs)} × {kind} | {' | '.join(cells)} | {least:.0f}× |")


if __name__ == "__main__":
    main()
