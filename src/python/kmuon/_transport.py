"""The core's transport, over a process group. Each operation gets the core's own bytes."""

from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist

Parcels = Sequence[tuple[int, torch.Tensor]]

# In the order of the core's NumberType and Combine.
TYPES = (torch.int32, torch.int64, torch.float32, torch.float64)
OPERATIONS = ("SUM", "MIN", "MAX")


class Transport:
    def __init__(self, group: dist.ProcessGroup, device: torch.device):
        """For parameters on that device. NCCL sends from a GPU, and Gloo from the host."""
        self.group, self.rank, self.size = group, group.rank(), group.size()
        backends = dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))
        self.reaches_devices = device.type != "cpu" and backends.get(device.type) == "nccl"
        self.device = device if self.reaches_devices else torch.device("cpu")
        if "cpu" not in backends and not self.reaches_devices:
            self.device = torch.device("cuda", torch.cuda.current_device())

    def largest(self, numbers: Sequence[int]) -> list[int]:
        """Each number's largest value on any rank."""
        found = torch.tensor(numbers, dtype=torch.int64, device=self.device)
        dist.all_reduce(found, dist.ReduceOp.MAX, self.group)
        return found.tolist()

    def all_reduce(self, data: torch.Tensor, number_type: int, combine: int) -> None:
        staged = data.to(self.device)
        operation = getattr(dist.ReduceOp, OPERATIONS[combine])
        dist.all_reduce(staged.view(TYPES[number_type]), operation, self.group)
        self._deliver([(data, staged)])

    def broadcast(self, data: torch.Tensor, root: int) -> None:
        staged = data.to(self.device)
        dist.broadcast(staged, dist.get_global_rank(self.group, root), self.group)
        self._deliver([(data, staged)])

    def all_gather(self, whole: torch.Tensor, block: int) -> None:
        staged = whole.to(self.device)
        parts = staged.view(self.size, block)
        dist.all_gather(list(parts), parts[self.rank].clone(), self.group)
        self._deliver([(whole, staged)])

    def exchange(self, sends: Parcels, receives: Parcels) -> Callable[[], None]:
        """Starts the messages, and returns what waits for them."""
        to_self = iter([data for peer, data in sends if peer == self.rank])
        deliveries = []
        messages: list[tuple[Callable[..., dist.Work | None], torch.Tensor, int]] = []
        for peer, data in receives:
            staged = next(to_self) if peer == self.rank else data.to(self.device)
            deliveries.append((data, staged))
            messages.append((dist.irecv, staged, peer))
        messages += [(dist.isend, data.to(self.device), peer) for peer, data in sends]
        operations = [
            dist.P2POp(operation, data, dist.get_global_rank(self.group, peer), self.group)
            for operation, data, peer in messages
            if peer != self.rank
        ]
        works = dist.batch_isend_irecv(operations) if operations else []

        def wait() -> None:
            for work in works:
                work.wait()
            self._deliver(deliveries)
            operations.clear()  # which have kept the staged bytes alive

        return wait

    def _deliver(self, pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> None:
        for data, staged in pairs:
            if staged is not data:
                data.copy_(staged)
        if self.device.type != "cpu":
            torch.cuda.current_stream(self.device).synchronize()
