"""SOAP for PyTorch."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from . import _bridge, _core, _groups
from ._groups import Group
from ._optimizer import FLATTEN, Optimizer, Session, settle

SAME_IN_CORE = ("weight_decay", "eps", "precondition_frequency", "max_precond_dim")
AS_ONE_MATRIX: _bridge.Form = ("none", False, 1, [], [], [], 1)


def _settings(group: Group) -> str:
    betas, shampoo_beta = group["betas"], group["shampoo_beta"]
    if len(betas) != 2:
        raise ValueError(f"betas has {len(betas)} numbers; expected two")
    return _bridge.as_json(
        {name: group[name] for name in SAME_IN_CORE}
        | {
            "lr": float(group["lr"]),
            "beta1": float(betas[0]),
            "beta2": float(betas[1]),
            "shampoo_beta": None if shampoo_beta == -1 else shampoo_beta,  # the authors' default
        }
    )


def _for_vectors(group: Group) -> Group:
    return group | {"max_precond_dim": 0}


class SOAP(Optimizer):
    """Adam in the eigenbases of G·Gᵀ and Gᵀ·G. The first step only finds those bases.

    shampoo_beta: the decay rate of those two matrices' running means; by default `betas[1]`.
    precondition_frequency: the steps between two refreshes of the bases.
    max_precond_dim: a longer side is not rotated. Nor is a parameter with fewer than two axes.
    fold, split, transposed, split_repeats, output_axes, input_axes: as for `Muon`.

    16-bit weights get fp32 state, and an fp32 master.
    `last_step` is the report of the latest step, or None before the first.
    """

    _rule = "SOAP"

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
        fold: str = FLATTEN,
        split: int | Sequence[int] = 1,
        transposed: bool = False,
        split_repeats: int = 1,
        output_axes: _bridge.Axes = (),
        input_axes: _bridge.Axes = (),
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
        )
        super().__init__(params, defaults)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """PyTorch rounds all state to the type of its weights, which would ruin the bases."""
        super().load_state_dict(state_dict)
        for saved, group in zip(state_dict["param_groups"], self.param_groups, strict=True):
            for number, p in zip(saved["params"], group["params"], strict=True):
                for key, value in state_dict["state"].get(number, {}).items():
                    if p.element_size() == 2 and key != "step" and torch.is_tensor(value):
                        self.state[p][key] = value.to(p.device, torch.float32)

    def _admit(self, number: int, group: Group, given: set[str]) -> None:
        _groups.check(number, group, self._rule, _settings)

    def _core_settings(self) -> list[str]:
        groups = self.param_groups
        return list(map(_settings, [*groups, *map(_for_vectors, groups)]))

    def _state_setting(self, group: Group) -> object:
        return group["max_precond_dim"]

    def _buffers(self, state: Group) -> Iterable[torch.Tensor | None]:
        return [value for value in state.values() if isinstance(value, torch.Tensor)]

    def _join(self, session: Session, number: int, name: str, p: torch.Tensor) -> None:
        group, state, matrix = self.param_groups[number], self.state[p], torch.atleast_2d(p)
        form = _groups.form(group, p.ndim)
        if p.ndim < 2:
            number, group, form = (
                number + len(self.param_groups),
                _for_vectors(group),
                AS_ONE_MATRIX,
            )
        dtype = torch.promote_types(p.real.dtype, torch.float32)
        shapes = _core.matrix_state("soap", _settings(group), matrix.shape, form, p.is_complex())
        models = {key: torch.empty(s, dtype=dtype, device="meta") for key, s in shapes.items()}
        clock = int(state.get("step", 0))
        if clock == 0:
            state.clear()
        elif models.keys() != state.keys() - {"step", "master"}:
            raise ValueError(
                f"{_groups.subject(name)} has the state {', '.join(sorted(state))}; expected "
                f"{', '.join(models)} under this max_precond_dim, fold and split"
            )
        if p.element_size() == 2:
            models["master"] = torch.empty_like(matrix, dtype=dtype, device="meta")
        else:
            state.pop("master", None)
        state["step"] = clock
        session.add(number, name, p, form, settle(state, models, name, p.device), clock)

    def _step(self, session: Session) -> tuple[str, float]:
        stepping = [p for p in session.parameters.values() if p.grad is not None]
        for p in stepping:
            if (master := self.state[p].get("master")) is not None:
                # The caller may have changed the weights.
                master.copy_(torch.where(master.to(p.dtype) == p, master, p))
        reason, norm = super()._step(session)
        for p in () if reason else stepping:
            self.state[p]["step"] += 1
        return reason, norm
