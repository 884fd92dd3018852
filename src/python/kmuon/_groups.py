"""What a PyTorch parameter group means to the core, and what may be wrong with one."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import _bridge, _core, choice

Group = dict[str, Any]

JORDAN = (3.4445, -4.7750, 2.0315)
ADJUSTMENTS = {None: "original", "spectral_unclamped": "sqrt_aspect"}
# State dicts of earlier releases lack these.
NEWER_OPTIONS = dict(
    tolerance=None,
    scaling="frobenius",
    algorithm="auto",
    runs=(),
    engine="auto",
    deflation="auto",
    rcond=None,
)
NEWER_DEFAULTS: Group = dict(NEWER_OPTIONS, output_axes=(), input_axes=(), split_repeats=1)
SAME_IN_CORE = [
    *"weight_decay momentum nesterov eps precision cautious_decay normuon normuon_beta2".split(),
    *NEWER_OPTIONS,
]

# Keys of the C++ settings or of the program, and what takes their place here.
RENAMED = {
    "steps": "ns_steps",
    "adjust_lr": "adjust_lr_fn",
    "coefficients": "ns_coefficients",
    "split_sizes": "split",
}
WITHOUT_EFFECT = {
    *_core.setting_names(),
    *RENAMED,
    *"ns variant safety clip loss_scale loss_scaling role adamw use_muon betas".split(),
    *"partition shard strategy bucket_bytes bf16_wire".split(),
} - {*SAME_IN_CORE, "lr", "schedule"}


def step_setters(group: Group) -> set[str]:
    """The keys that call for another default number of steps than PyTorch's five."""
    unset = {"schedule": None, "tolerance": None, "rcond": None, "scaling": "frobenius"}
    keys = {key for key, value in unset.items() if _bridge.plain(group[key]) != value}
    return keys | {"runs"} if len(group["runs"]) > 0 else keys


def own_steps(group: Group) -> int:
    if len(group["runs"]) > 0:
        return int(sum(group["runs"]))
    options = {key: group[key] for key in ("tolerance", "rcond", "scaling")}
    return choice(1, 1, schedule=_schedule(group), **options).steps


def _schedule(group: Group) -> object:
    coefficients = list(group["ns_coefficients"])
    if coefficients == list(JORDAN):
        return group["schedule"]  # None leaves the choice to the tolerance and the scaling
    if group["schedule"] is not None:
        raise ValueError("both schedule and ns_coefficients are set; expected one of them")
    return [coefficients]


def settings(group: Group) -> str:
    return _bridge.as_json(
        {name: group[name] for name in SAME_IN_CORE}
        | {
            "lr": float(group["lr"]),
            "adjust_lr": ADJUSTMENTS.get(group["adjust_lr_fn"], group["adjust_lr_fn"]),
            "schedule": _schedule(group),
            # Some trainers name the optimizer under this key.
            "algorithm": "auto" if group["algorithm"] == "muon" else group["algorithm"],
            "steps": group["ns_steps"],
            "master_weights": False,  # PyTorch keeps state in the parameter's type
        }
    )


def form(group: Group, ndim: int) -> _bridge.Form:
    return _bridge.form(group, "flatten", ndim)


def name_of(number: int, group: Group, index: int) -> str:
    names = group.get("param_names", ())
    if index < len(names):
        return str(names[index])
    return f"group {number}, index {index}, shape {tuple(group['params'][index].shape)}"


def subject(name: str) -> str:
    """In quotes as the core writes them, with Python's escapes."""
    return f'parameter "{repr(name)[1:-1]}"'


@contextlib.contextmanager
def concerning(what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{what}: {error}") from None


def check(number: int, group: Group, rule: str, settings: Callable[[Group], str]) -> None:
    """Refuses what can never work. What a caller may still change before the step is a warning."""
    with concerning(f"group {number}"):
        on_gpu = any(p.is_cuda for p in group["params"])
        _core.check_settings(rule.lower(), settings(group), on_gpu)
    for index, p in enumerate(group["params"]):
        what = subject(name_of(number, group, index))
        with concerning(what):
            if p.ndim < 2 and rule == "Muon":
                raise ValueError(
                    f"Muon needs parameters of two or more axes, but this has size {p.size()}; "
                    "give biases and norms to AdamW"
                )
            doubt = p.ndim >= 2 and _core.check_form(p.shape, form(group, p.ndim))
        if doubt:
            _bridge.warn(f"{what}: {doubt}")
        try:
            _bridge.check_tensor(p, what)
        except (TypeError, ValueError) as refusal:
            _bridge.warn(f"{refusal}. A step in which it has a gradient will be refused.")


def warn_about_keys(number: int, group: Group, known: set[tuple[int, str]]) -> None:
    """Once for each key that is not yet `known`."""
    for key in sorted(WITHOUT_EFFECT.intersection(group)):
        if (number, key) in known or (key, group[key]) in [
            ("use_muon", True),
            ("master_weights", False),
        ]:
            continue
        known.add((number, key))
        advice = f"; use {RENAMED[key]!r}" if key in RENAMED else ""
        _bridge.warn(f"group {number}: {key!r} has no effect in kmuon.torch.Muon{advice}")


def warn_about_overlaps(groups: Sequence[Group], first_new: int) -> None:
    by_device = defaultdict(list)
    for number, group in enumerate(groups):
        for index, p in enumerate(group["params"]):
            with contextlib.suppress(TypeError, ValueError):  # `check` has warned of those
                _bridge.check_tensor(p, "")
                by_device[p.device].append((p, number, index))
    for found in by_device.values():
        places = [(p.data_ptr(), p.element_size(), p.shape, p.stride()) for p, _, _ in found]
        for pair in _core.overlapping(places):
            if found[pair[0]][1] >= first_new:
                later, earlier = (
                    subject(name_of(number, groups[number], index))
                    for _, number, index in (found[i] for i in pair)
                )
                _bridge.warn(
                    f"{later} shares memory with {earlier}. A step in which both have gradients "
                    "will be refused; add tied weights once."
                )
