"""Times inverse roots and SOAP beside PyTorch, in turns, from Python and on the same threads."""

import argparse
import itertools
import statistics
from collections.abc import Sequence

import torch
from baselines import Shape, Step, gradients
from plain_soap import PlainSoap
from speed import parse_shapes, processor, seconds

import kmuon.torch

WORKLOADS = {
    "pinn": "8x128x128",
    "gpt2": "12x2304x768+12x768x768+12x3072x768+12x768x3072",
}
STEPS = 10  # between two refreshes, by both sides' default


def print_turns(name: str, ours: Step, theirs: Step, turns: int, steps: int = 1) -> None:
    times = [(seconds(ours) / steps, seconds(theirs) / steps) for _ in range(turns)]
    our_ms, their_ms = (1e3 * statistics.median(side) for side in zip(*times, strict=True))
    ratio = statistics.median(b / a for a, b in times)
    print(f"| {name} | {our_ms:.5g} | {their_ms:.5g} | {ratio:.2f}× |", flush=True)


def inverse_roots(turns: int) -> None:
    q = torch.linalg.qr(torch.randn(64, 256, 256, dtype=torch.float64)).Q
    values = torch.logspace(0, -3, 256, dtype=torch.float64)
    a, exact = (q * values @ q.mT).float(), q * values**-0.25 @ q.mT

    def ours() -> torch.Tensor:
        roots: torch.Tensor = kmuon.inverse_root(a, 4, tolerance=1e-4)
        return roots

    def theirs() -> object:
        return torch.linalg.eigh(a)

    theirs()
    error = ((ours() - exact).norm(dim=(1, 2)) / exact.norm(dim=(1, 2))).max()
    name = f"64 inverse fourth roots of 256 × 256 (error {error:.1e}), beside `eigh` alone"
    print_turns(name, ours, theirs, turns)


def soap(name: str, shapes: Sequence[Shape], turns: int, frequency: int, kl: bool) -> None:
    """A time is the mean over the steps from one refresh to the next."""
    # Enough different gradients that the long side's Gram matrix gets full rank.
    draws = [[g for shape in shapes for g in gradients(shape)] for _ in range(STEPS // 2)]
    weights = [torch.rand_like(g) for g in draws[0]]
    optimizer = kmuon.torch.SOAP(weights, precondition_frequency=frequency, kl=kl)
    plain = [PlainSoap(w.clone(), precondition_frequency=frequency, kl=kl) for w in weights]
    our_draws, their_draws = itertools.cycle(draws), itertools.cycle(draws)

    def ours(steps: int = frequency) -> None:
        for draw in itertools.islice(our_draws, steps):
            for weight, gradient in zip(weights, draw, strict=True):
                weight.grad = gradient
            optimizer.step()

    def theirs(steps: int = frequency) -> None:
        for draw in itertools.islice(their_draws, steps):
            for one, gradient in zip(plain, draw, strict=True):
                one.step(gradient)

    first = seconds(lambda: ours(1), 0), seconds(lambda: theirs(1), 0)
    cells = f"{1e3 * first[0]:.5g} | {1e3 * first[1]:.5g} | {first[1] / first[0]:.2f}×"
    rule = "KL-SOAP" if kl else "SOAP"
    print(f"| {rule}'s first step on `{name}`, once | {cells} |", flush=True)
    print_turns(
        f"a {rule} step on `{name}`", ours, theirs, turns if first[1] < 10 else 1, frequency
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench functions", description=__doc__)
    parser.add_argument("workloads", nargs="*", help="roots, pinn, gpt2, or shapes like 4x64x96")
    parser.add_argument("--rounds", type=int, default=5, help="turns, but one for a long workload")
    parser.add_argument("--frequency", type=int, default=STEPS, help="of SOAP's refresh, in steps")
    parser.add_argument("--kl", action="store_true", help="time KL-SOAP")
    options = parser.parse_args()
    names = options.workloads or ["roots", *WORKLOADS]
    try:
        shapes = {
            name: parse_shapes(WORKLOADS.get(name, name)) for name in names if name != "roots"
        }
    except ValueError:
        parser.error("a workload is roots, pinn, gpt2, or shapes like 12x768x3072+4x64x64")

    torch.manual_seed(0)
    threads = torch.get_num_threads()
    print(f"Processor: {processor()}; {threads} threads; PyTorch {torch.__version__}\n")
    print("| work | kmuon, ms | PyTorch, ms | ratio |\n|---|---|---|---|")
    if "roots" in names:
        inverse_roots(options.rounds)
    for name, own in shapes.items():
        soap(name, own, options.rounds, options.frequency, options.kl)


if __name__ == "__main__":
    main()
