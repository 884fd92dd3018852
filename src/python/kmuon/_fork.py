"""Lets a forked child use kmuon, although it has none of its parent's other threads."""

import ctypes
import functools
import os

from . import _core, _openmp

OMP_PAUSE_SOFT = 1

may_use_threads = True


def _keep_to_one_thread() -> None:
    global may_use_threads
    may_use_threads = False


os.register_at_fork(
    before=_core.before_fork, after_in_parent=_core.after_fork, after_in_child=_core.after_fork
)

# A child's libgomp would wait for the threads of its parent's pool. After a pause, each of the two
# starts a new pool when it needs one.
for runtime in _openmp.runtimes or [ctypes.CDLL(_core.__file__)]:
    if pause := getattr(runtime, "omp_pause_resource_all", None):
        os.register_at_fork(before=functools.partial(pause, OMP_PAUSE_SOFT))
    else:  # it is older than OpenMP 5
        os.register_at_fork(after_in_child=_keep_to_one_thread)
