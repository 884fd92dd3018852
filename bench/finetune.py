"""Fine-tunes distilgpt2's hidden matrices with torch.optim.Muon and with kmuon's.

The text is Python's reference manual.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pydoc_data.topics import topics

import numpy as np
import torch
from matplotlib import rcParams
from matplotlib.figure import Figure
from transformers import AutoModelForCausalLM, AutoTokenizer

import kmuon.torch

MODEL = "distilbert/distilgpt2"
LENGTH, BATCH, HELD_OUT, EVERY = 128, 2, 8, 5
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "torch.optim.Muon": torch.optim.Muon,
    "kmuon.torch.Muon": kmuon.torch.Muon,
}


@dataclass
class Record:
    curves: list[list[float]] = field(default_factory=list)  # of held-out losses, by seed
    optimizer_seconds: list[float] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)


def passages() -> torch.Tensor:
    text = "\n".join(dict.fromkeys(topics.values()))
    tokens = AutoTokenizer.from_pretrained(MODEL)(
        text, return_tensors="pt", verbose=False
    ).input_ids
    cut: torch.Tensor = tokens[0, : tokens.numel() // LENGTH * LENGTH].view(-1, LENGTH)
    return cut[torch.randperm(len(cut), generator=torch.Generator().manual_seed(0))]


def finetune(name: str, data: torch.Tensor, seed: int, steps: int, record: Record) -> None:
    """The seed draws the batches and the dropout."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    hidden = [
        p.requires_grad_() for p in model.get_submodule("transformer.h").parameters() if p.ndim == 2
    ]
    optimizer = OPTIMIZERS[name](hidden, lr=2e-4, adjust_lr_fn="match_rms_adamw")
    torch.manual_seed(seed)
    held_out, training = data[:HELD_OUT], data[HELD_OUT:]
    curve = []
    for step in range(steps + 1):
        if step % EVERY == 0:
            with torch.no_grad():
                curve.append(float(model.eval()(held_out, labels=held_out).loss))
        if step == steps:
            break
        batch = training[torch.randint(len(training), (BATCH,))]
        start = time.perf_counter()
        optimizer.zero_grad()
        model.train()(batch, labels=batch).loss.backward()
        middle = time.perf_counter()
        optimizer.step()
        record.optimizer_seconds.append(time.perf_counter() - middle)
        record.step_seconds.append(time.perf_counter() - start)
    record.curves.append(curve)


def plot(records: dict[str, Record], path: str) -> None:
    rcParams["svg.fonttype"] = "none"
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="held-out loss")
    styles = [{"color": "#93c5fd", "linewidth": 4}, {"color": "#c2410c", "linewidth": 1}]
    for (name, record), style in zip(records.items(), styles, strict=True):
        curves = np.array(record.curves).T
        axes.plot(EVERY * np.arange(len(curves)), curves, **style)[0].set_label(name)  # type: ignore[arg-type]
    axes.legend(frameon=False, title="one line for each seed")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench finetune", description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 100), metavar="N")
    parser.add_argument("--steps", type=int, default=30, choices=range(5, 10**5, 5), metavar="5N")
    parser.add_argument("--plot", help="an SVG file for the curves")
    options = parser.parse_args()
    data, records = passages(), {name: Record() for name in OPTIMIZERS}
    for seed in range(options.seeds):
        for name, record in records.items():
            finetune(name, data, seed, options.steps, record)
            print(
                f"seed {seed}, {name}:", *(f"{loss:.4f}" for loss in record.curves[-1]), flush=True
            )

    print("\n| optimizer | last loss: mean (range) | its step, ms | a whole step, ms |")
    print("|---" * 4 + "|")
    for name, record in records.items():
        last = [curve[-1] for curve in record.curves]
        own, whole = map(statistics.median, (record.optimizer_seconds, record.step_seconds))
        losses = f"{statistics.fmean(last):.4f} ({min(last):.4f} to {max(last):.4f})"
        print(f"| {name} | {losses} | {1e3 * own:.0f} | {1e3 * whole:.0f} |")
    theirs, ours = (np.array(record.curves)[:, 1:] for record in records.values())
    print(f"\nLargest gap for one seed: {np.abs(ours - theirs).max():.4f}")
    print(f"Least range between seeds: {np.ptp(theirs, axis=0).min():.4f}")
    if options.plot:
        plot(records, options.plot)


if __name__ == "__main__":
    main()
