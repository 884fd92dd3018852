"""What may be wrong with a PyTorch parameter group."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from . import _bridge, _core, _shards
from ._rules import Group, Rule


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


def check(number: int, group: Group, rule: Rule) -> None:
    """Refuses what can never work. What a caller may still change before the step is a warning."""
    with concerning(f"group {number}"):
        on_gpu = any(p.is_cuda for p in group["params"])
        _core.check_settings(rule.role, rule.settings(group, False), on_gpu)
    for index, p in enumerate(group["params"]):
        what = subject(name_of(number, group, index))
        with concerning(what):
            form = rule.form(group, p.shape)
            doubt = rule.role != "adamw" and p.ndim >= 2 and _core.check_form(p.shape, form)
            _shards.sharding(p)
        if doubt:
            _bridge.warn(f"{what}: {doubt}")
        try:
            _bridge.check_tensor(_shards.local(p), what)
        except (TypeError, ValueError) as refusal:
            _bridge.warn(f"{refusal}. A step in which it has a gradient will be refused.")


def warn_about_keys(number: int, group: Group, rule: Rule, known: set[tuple[int, str]]) -> None:
    """Once for each key that is not yet `known`."""
    for key, advice in rule.without_effect(group).items():
        if (number, key) not in known:
            known.add((number, key))
            _bridge.warn(f"group {number}: {key!r} has no effect in {advice}")


def warn_about_overlaps(groups: Sequence[Group], first_new: int) -> None:
    by_device = defaultdict(list)
    for number, group in enumerate(groups):
        for index, p in enumerate(map(_shards.local, group["params"])):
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
