"""What a DTensor's mesh and placements mean to the core. A plain tensor is replicated."""

import math
import operator
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, Shard


class Sharding(NamedTuple):
    """A mesh's axes cut a tensor one after another. Shards are numbered in that order."""

    cuts: tuple[tuple[int, int], ...] = ()  # the axis of the tensor as a matrix, and its parts
    shard: int = 0  # this rank's
    ranks: object = None  # equal for tensors of which each rank holds the same shard

    @property
    def shards(self) -> int:
        return math.prod(parts for _, parts in self.cuts)


def sharding(p: torch.Tensor) -> Sharding:
    if not isinstance(p, DTensor):
        return Sharding()
    mesh, coordinate = p.device_mesh, p.device_mesh.get_coordinate()
    if coordinate is None:
        raise ValueError(f"its mesh is {mesh}; expected this rank in it")
    order, shard = _cuts_in_order(p), 0
    for mesh_axis, _ in order:
        shard = shard * mesh.size(mesh_axis) + coordinate[mesh_axis]
    cuts = tuple((axis + (p.ndim < 2), mesh.size(mesh_axis)) for mesh_axis, axis in order)
    return Sharding(cuts, shard, (mesh, tuple(mesh_axis for mesh_axis, _ in order)))


def _cuts_in_order(p: DTensor) -> list[tuple[int, int]]:
    """Each one's mesh axis and tensor axis. FSDP2's mesh axis comes first, but it cuts what tensor
    parallelism has cut already. Its placement has the number of those parts as `split_factor`."""
    order: list[tuple[int, int]] = []
    for mesh_axis, placement in reversed(list(enumerate(p.placements))):
        if placement.is_replicate() or p.device_mesh.size(mesh_axis) == 1:
            continue
        axis, earlier = getattr(placement, "dim", None), getattr(placement, "split_factor", 1)
        parts = (p.device_mesh.size(i) if other == axis else 1 for i, other in order)
        so_far = list(accumulate(parts, operator.mul, initial=1))
        if axis is None or earlier not in so_far:
            raise ValueError(
                f"its placements are {p.placements}; expected Replicate and Shard, so that each "
                "rank holds one block"
            )
        order.insert(so_far.index(earlier), (mesh_axis, axis % p.ndim))
    return order


def common_group(
    params: Iterable[torch.Tensor], given: dist.ProcessGroup | None
) -> dist.ProcessGroup | None:
    """The ranks that step these parameters together. A smaller mesh has replicas among them."""
    meshes = list({p.device_mesh: None for p in params if isinstance(p, DTensor)})
    meshes.sort(key=lambda mesh: -mesh.size())
    ranks = [set(mesh.mesh.flatten().tolist()) for mesh in meshes]
    if given is not None:
        ranks.insert(0, set(dist.get_process_group_ranks(given)))
    if outside := [own for own in ranks if not own <= ranks[0]]:
        raise ValueError(
            f"a mesh has the ranks {sorted(outside[0])}; expected some of {sorted(ranks[0])}, "
            f"which the {'largest mesh' if given is None else 'process_group'} has. Give each set "
            "an optimizer of its own, or pass a process_group that has them all"
        )
    if not ranks or len(ranks[0]) == 1:
        return None
    if given is not None:
        return given
    if meshes[0].size() == dist.get_world_size():
        return dist.group.WORLD
    return (meshes[0] if meshes[0].ndim == 1 else meshes[0]._flatten()).get_group()


def local(tensor: torch.Tensor) -> torch.Tensor:
    if not isinstance(tensor, DTensor):
        return tensor
    with torch.no_grad():
        own: Any = tensor.to_local()
    if hasattr(own, "wait"):  # the result of a collective that is under way
        own = own.wait()
    shard: torch.Tensor = own
    return shard


def placed_as(p: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """A tensor of p's shape with p's placements. A gradient may still be a partial sum."""
    if not isinstance(p, DTensor):
        return whole(tensor)
    if not isinstance(tensor, DTensor):
        tensor = DTensor.from_local(tensor, p.device_mesh, [Replicate()] * p.device_mesh.ndim)
    return tensor if tensor.placements == p.placements else tensor.redistribute(None, p.placements)


def placements(tensor: object) -> object:
    return tensor.placements if isinstance(tensor, DTensor) else None


def whole(tensor: torch.Tensor) -> torch.Tensor:
    return local(tensor.full_tensor() if isinstance(tensor, DTensor) else tensor)


def spread_as(p: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    """A matrix that every rank has, by rows over the ranks that shard p."""
    if not isinstance(p, DTensor):
        return matrix
    everywhere = DTensor.from_local(matrix, p.device_mesh, [Replicate()] * p.device_mesh.ndim)
    return everywhere.redistribute(
        None, [x if x.is_replicate() else Shard(0) for x in p.placements]
    )
