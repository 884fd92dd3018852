"""SOAP for PyTorch."""

from collections.abc import Sequence

import torch
from torch.distributed import ProcessGroup
from torch.optim.optimizer import ParamsT

from . import _bridge
from ._optimizer import FLATTEN, Optimizer
from ._rules import SoapRule


class SOAP(Optimizer):
    """Adam in the eigenbases of G·Gᵀ and Gᵀ·G. The first step only finds those bases.

    shampoo_beta: the decay rate of those two matrices' running means; by default `betas[1]`.
    precondition_frequency: the steps between two refreshes of the bases.
    max_precond_dim: a longer side is not rotated. Nor is a parameter with fewer than two axes.
    kl: KL-SOAP, which whitens the other side of G in each of those means.
    orthogonalize: SOAP-Muon, which takes the update through Newton–Schulz, and scales it to a root
        mean square of 1. `schedule` and `precision` are those of that iteration.
    fold, split, transposed, blocks, split_repeats, output_axes, input_axes, clip, process_group,
        workspace_cap: as for `Muon`. So is a group with `use_muon=False`.

    16-bit weights get fp32 state, and an fp32 master. On several ranks, call `state_dict` on all of
    them, or `consolidate_state_dict` on all before one alone calls it. Until then, a matrix's state
    stands as None in `optimizer.state`.
    `last_step` is the report of the latest step, or None before the first.
    """

    _rule = SoapRule()

    def __init__(
        self,
        params: ParamsT,
        lr: float | torch.Tensor = 3e-3,
        betas: tuple[float, float] = (0.95, 0.95),
        shampoo_beta: float | None = None,
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        precondition_frequency: int = 10,
        max_precond_dim: int = 10000,
        *,
        kl: bool = False,
        orthogonalize: bool = False,
        schedule: str | Sequence[Sequence[float]] | None = None,
        precision: str = "fast",
        blocks: _bridge.Blocks = (),
        fold: str = FLATTEN,
        split: int | Sequence[int] = 1,
        transposed: bool = False,
        split_repeats: int = 1,
        output_axes: _bridge.Axes = (),
        input_axes: _bridge.Axes = (),
        clip: float | None = None,
        process_group: ProcessGroup | None = None,
        workspace_cap: int | None = None,
    ) -> None:
        defaults = dict(
            lr=lr,
            betas=betas,
            shampoo_beta=shampoo_beta,
            eps=eps,
            weight_decay=weight_decay,
            precondition_frequency=precondition_frequency,
            max_precond_dim=max_precond_dim,
            fold=fold,
            split=split,
            transposed=transposed,
            split_repeats=split_repeats,
            output_axes=output_axes,
            input_axes=input_axes,
            kl=kl,
            orthogonalize=orthogonalize,
            schedule=schedule,
            precision=precision,
            blocks=blocks,
        )
        super().__init__(params, defaults, clip, process_group, workspace_cap)
