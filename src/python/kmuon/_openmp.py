"""Loads PyTorch's OpenMP runtime, so that the core binds to it and shares its threads.

Some PyTorch wheels rename their libgomp. A second copy would keep a second pool of threads, which
spin while the first one works.
"""

import ctypes
import importlib.machinery
import pathlib

runtimes: list[ctypes.CDLL] = []

if spec := importlib.machinery.PathFinder.find_spec("torch"):
    for folder in map(pathlib.Path, spec.submodule_search_locations or ()):
        for library in [*folder.glob("lib/libgomp*"), *folder.parent.glob("torch.libs/libgomp*")]:
            runtimes.append(ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL))
