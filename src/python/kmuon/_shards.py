"""What a DTensor's mesh and placements mean to the core. A plain tensor is replicated."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, Shard


class Sharding(NamedTuple):
    axis: int | None = None  # of the tensor as a matrix
    ranks: dist.ProcessGroup | None = None  # which hold one copy together


def sharding(p: torch.Tensor) -> Sharding:
    if not isinstance(p, DTensor):
        return Sharding()
    mesh = p.device_mesh
    cuts = [(i, one) for i, one in enumerate(p.placements) if not one.is_replicate()]
    cuts = [(i, one) for i, one in cuts if mesh.size(i) > 1]
    if not cuts:
        return Sharding()
    mesh_axis, cut = cuts[0]
    if len(cuts) > 1 or type(cut) is not Shard or cut.dim not in (0, p.ndim - 1):
        raise ValueError(
            f"its placements are {p.placements}; expected Replicate, and on at most one mesh axis "
            "a Shard of the first or the last axis"
        )
    coordinate, ranks = mesh.get_coordinate(), mesh.get_group(mesh_axis)
    if coordinate is None or coordinate[mesh_axis] != ranks.rank():
        raise ValueError(f"its mesh is {mesh}; expected this rank in it, and ranks in rising order")
    return Sharding(cut.dim + (p.ndim < 2), ranks)


def common_group(
    params: Iterable[torch.Tensor], given: dist.ProcessGroup | None
) -> dist.ProcessGroup | None:
    """The ranks that step these parameters together."""
    meshes = list({p.device_mesh: None for p in params if isinstance(p, DTensor)})
    ranks = {tuple(sorted(mesh.mesh.flatten().tolist())) for mesh in meshes}
    if given is not None:
        ranks.add(tuple(sorted(dist.get_process_group_ranks(given))))
    if len(ranks) > 1:
        raise ValueError(
            f"the meshes and the process_group have the ranks {' and '.join(map(str, ranks))}; "
            "expected the same ones, so give each set an optimizer of its own"
        )
    if not ranks or len(ranks.pop()) == 1:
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
