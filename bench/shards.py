"""Times a step under fully_shard on two ranks of one thread, beside one rank and PyTorch's Muon."""

import argparse
import statistics
import time
from collections.abc import Sequence

import torch
import torch.distributed as dist
from baselines import Shape, Step, gradients
from functions import WORKLOADS
from speed import parse_shapes, processor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import distribute_tensor

import kmuon.torch


def parameters(shapes: Sequence[Shape], sharded: bool) -> list[torch.Tensor]:
    torch.manual_seed(0)
    drawn = [gradient for shape in shapes for gradient in gradients(shape)]
    model = torch.nn.Sequential(*(torch.nn.Linear(g.shape[1], len(g), bias=False) for g in drawn))
    if sharded:
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        fully_shard(model, mesh=mesh)
        drawn = [distribute_tensor(g, mesh, [torch.distributed.tensor.Shard(0)]) for g in drawn]
    for p, gradient in zip(model.parameters(), drawn, strict=True):
        p.grad = gradient
    return list(model.parameters())


def seconds(step: Step) -> float:
    dist.barrier()
    start = time.perf_counter()
    step()
    dist.barrier()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench shards", description=__doc__)
    parser.add_argument("workload", nargs="?", default="gpt2", help="or shapes like 4x64x96")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    shapes = parse_shapes(WORKLOADS.get(options.workload, options.workload))
    dist.init_process_group("gloo")
    torch.set_num_threads(1)

    together = kmuon.torch.Muon(parameters(shapes, True)).step
    alone = kmuon.torch.Muon(parameters(shapes, False)).step if dist.get_rank() == 0 else list
    times = [(seconds(together), seconds(alone)) for _ in range(1 + options.rounds)][1:]
    ours = statistics.median(both for both, _ in times)
    # Without bf16 instructions its step takes minutes: time one matrix of each shape.
    theirs = 0.0
    for count, rows, cols in shapes:
        theirs += count * seconds(torch.optim.Muon(parameters([(1, rows, cols)], True)).step)

    if dist.get_rank() == 0:
        print(f"Processor: {processor()}; PyTorch {torch.__version__}")
        print(f"kmuon on {dist.get_world_size()} ranks: {1e3 * ours:.0f} ms")
        print(f"over one rank: {statistics.median(one / both for both, one in times):.2f}×")
        print(f"over torch.optim.Muon on the same shards: {theirs / ours:.1f}×")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
