"""What a PyTorch parameter group means to each of the core's update rules."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from . import _bridge, _core, choice

Group = dict[str, Any]

JORDAN = (3.4445, -4.7750, 2.0315)
AS_ONE_MATRIX: _bridge.Form = ("none", False, 1, [], [], [], 1)


class UnsetSteps(int):
    """An `ns_steps` that nobody has set. It knows the settings under which it came about."""

    settings: Group

    def __reduce__(self) -> Any:
        return int, (int(self),)


class Rule:
    role: str
    state_keys: Mapping[str, str] = {}  # PyTorch's names, where the core has others
    own_defaults: Group = {}  # of the keys that PyTorch's optimizer of this kind lacks
    layout_keys: Sequence[str]  # which decide the buffers that a parameter has
    counts_steps = True
    fills_in_state = True  # a buffer that is missing after the first step may start as zeros

    def settings(self, group: Group, for_vectors: bool) -> str:
        raise NotImplementedError

    def form(self, group: Group, shape: Sequence[int]) -> _bridge.Form:
        return _bridge.form(group, "flatten", len(shape)) if len(shape) >= 2 else AS_ONE_MATRIX

    def without_effect(self, group: Group) -> dict[str, str]:
        """Keys that mean something elsewhere, and where they do not."""
        return {}

    def leave_steps_open(self, group: Group) -> None:
        """The group's default number of steps will follow its settings, until someone sets it."""

    def update_steps(self, group: Group) -> None:
        pass


def _betas(betas: Sequence[Any]) -> Group:
    if len(betas) != 2:
        raise ValueError(f"betas has {len(betas)} numbers; expected two")
    return {"beta1": float(betas[0]), "beta2": float(betas[1])}


class MuonRule(Rule):
    role = "muon"
    state_keys = {"momentum": "momentum_buffer"}
    layout_keys = ("normuon", "hyperball", "master_weights", "blocks")
    counts_steps = False
    own_defaults = dict(
        use_muon=True,
        fold="flatten",
        split=1,
        transposed=False,
        split_repeats=1,
        output_axes=(),
        input_axes=(),
        schedule=None,
        precision="fast",
        cautious_decay=False,
        normuon=False,
        normuon_beta2=0.95,
        tolerance=None,
        scaling="frobenius",
        algorithm="auto",
        runs=(),
        engine="auto",
        deflation="auto",
        rcond=None,
        master_weights=False,
        hyperball=False,
        blocks=(),
    )
    _of_steps: Group = dict(
        schedule=None,
        tolerance=None,
        rcond=None,
        scaling="frobenius",
        runs=(),
        ns_coefficients=JORDAN,
    )
    _adjustments = {None: "original", "spectral_unclamped": "sqrt_aspect"}
    _same_in_core = {*own_defaults, "weight_decay", "momentum", "nesterov", "eps"} & {
        *_core.setting_names()
    }
    # Keys of the C++ settings or of the program, and what takes their place here.
    _renamed = {
        "steps": "'ns_steps'",
        "adjust_lr": "'adjust_lr_fn'",
        "coefficients": "'ns_coefficients'",
        "split_sizes": "'split'",
        "clip": "the optimizer's argument",
    }
    _foreign = {
        *_core.setting_names(),
        *_renamed,
        *"ns variant safety loss_scale loss_scaling role adamw betas kl orthogonalize".split(),
        *"partition shard strategy bucket_bytes bf16_wire".split(),
    } - {*_same_in_core, "lr"}

    def settings(self, group: Group, for_vectors: bool) -> str:
        return _bridge.as_json(
            {name: group[name] for name in self._same_in_core}
            | {
                "lr": float(group["lr"]),
                "adjust_lr": self._adjustments.get(group["adjust_lr_fn"], group["adjust_lr_fn"]),
                "schedule": self._schedule(group),
                # Some trainers name the optimizer under this key.
                "algorithm": "auto" if group["algorithm"] == "muon" else group["algorithm"],
                "steps": group["ns_steps"],
            }
        )

    def form(self, group: Group, shape: Sequence[int]) -> _bridge.Form:
        if len(shape) < 2:
            raise ValueError(
                f"Muon needs parameters of two or more axes, but this has size {shape}; "
                "give biases and norms to AdamW, in a group with use_muon=False, and give the "
                "group of a flat weight its blocks"
            )
        return super().form(group, shape)

    def without_effect(self, group: Group) -> dict[str, str]:
        return {
            key: "kmuon.torch.Muon"
            + (f"; use {self._renamed[key]}" if key in self._renamed else "")
            for key in sorted(self._foreign.intersection(group))
        }

    def step_setters(self, group: Group) -> set[str]:
        """The keys that call for another default number of steps than PyTorch's five."""
        keys = {"schedule", "tolerance", "rcond", "scaling"}
        keys = {key for key in keys if _bridge.plain(group[key]) != self.own_defaults[key]}
        return keys | {"runs"} if len(group["runs"]) > 0 else keys

    def own_steps(self, group: Group) -> int:
        if len(group["runs"]) > 0:
            return int(sum(group["runs"]))
        options = {key: group[key] for key in ("tolerance", "rcond", "scaling")}
        return choice(1, 1, schedule=self._schedule(group), **options).steps

    def leave_steps_open(self, group: Group) -> None:
        steps = group["ns_steps"] = UnsetSteps(group.get("ns_steps", 5))
        steps.settings = {key: group.get(key, default) for key, default in self._of_steps.items()}

    def update_steps(self, group: Group) -> None:
        steps = group["ns_steps"]
        if type(steps) is not UnsetSteps:
            return
        if all(map(operator.is_, map(group.get, steps.settings), steps.settings.values())):
            return
        if steps == self._default_steps(steps.settings):
            group["ns_steps"] = self._default_steps(group)
            self.leave_steps_open(group)
        else:  # it was set before it was saved
            group["ns_steps"] = int(steps)

    def _default_steps(self, group: Group) -> int:
        return self.own_steps(group) if self.step_setters(group) else 5

    def _schedule(self, group: Group) -> object:
        coefficients = list(group["ns_coefficients"])
        if coefficients == list(JORDAN):
            return group["schedule"]  # None leaves the choice to the tolerance and the scaling
        if group["schedule"] is not None:
            raise ValueError("both schedule and ns_coefficients are set; expected one of them")
        return [coefficients]


class AdamWRule(Rule):
    role = "adamw"
    state_keys = {
        "momentum": "exp_avg",
        "second_moment": "exp_avg_sq",
        "max_second_moment": "max_exp_avg_sq",
    }
    layout_keys = ("amsgrad", "master_weights", "maximize")
    defaults: Group = dict(
        lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=1e-2, amsgrad=False, maximize=False
    )
    own_defaults = dict(master_weights=False)
    _foreign = {
        *MuonRule.own_defaults,
        *"kl orthogonalize".split(),
        *"momentum nesterov ns_steps ns_coefficients adjust_lr_fn clip".split(),
    } - {"use_muon", "master_weights", "algorithm"}

    def settings(self, group: Group, for_vectors: bool) -> str:
        betas = _betas(group["betas"])
        if self._is_cycled(group):
            betas["beta1"] = float(group["momentum"])
        same = {key: group[key] for key in ("weight_decay", "eps", "amsgrad", "master_weights")}
        return _bridge.as_json(same | betas | {"lr": float(group["lr"])})

    def form(self, group: Group, shape: Sequence[int]) -> _bridge.Form:
        return AS_ONE_MATRIX

    def without_effect(self, group: Group) -> dict[str, str]:
        keys = self._foreign.intersection(group) - (
            {"momentum"} if self._is_cycled(group) else set()
        )
        return dict.fromkeys(sorted(keys), "a group with use_muon=False")

    def _is_cycled(self, group: Group) -> bool:
        """A scheduler that cycles Muon's momentum sets that key in every group."""
        return "momentum" in group and "max_momentum" in group


class SoapRule(Rule):
    role = "soap"
    layout_keys = ("max_precond_dim", "kl", "blocks")
    own_defaults = dict(kl=False, orthogonalize=False, schedule=None, precision="fast", blocks=())
    _same_in_core = (
        "weight_decay eps precondition_frequency kl orthogonalize schedule precision".split()
    )
    fills_in_state = False

    def settings(self, group: Group, for_vectors: bool) -> str:
        # The authors' code has -1 for none.
        shampoo_beta = None if group["shampoo_beta"] == -1 else group["shampoo_beta"]
        return _bridge.as_json(
            {key: group[key] for key in self._same_in_core}
            | _betas(group["betas"])
            | {
                "lr": float(group["lr"]),
                "max_precond_dim": 0 if for_vectors else group["max_precond_dim"],
                "shampoo_beta": shampoo_beta,
            }
        )

    def without_effect(self, group: Group) -> dict[str, str]:
        keys = {"hyperball", "normuon", "cautious_decay"}.intersection(group)
        return dict.fromkeys(sorted(keys), "kmuon.torch.SOAP")


MUON, ADAMW = MuonRule(), AdamWRule()
