import os
import pathlib
import re
import subprocess
import sys
import tempfile
import unittest

SCRIPT = pathlib.Path(__file__).with_name("on_ranks.py")
ON_THIS_MACHINE = "--rdzv-backend=c10d --rdzv-endpoint=localhost:0 --local-addr=localhost".split()
CLASSES = {
    3: ["Shards", "Steps", "UnevenInputs"],
    2: ["Shards", "Trainer"],
    4: ["Shards", "AnySharding"],
}


class Torchrun(unittest.TestCase):
    def test_on_three_two_and_four_ranks(self):
        with tempfile.TemporaryDirectory() as folder:
            for ranks, classes in CLASSES.items():
                torchrun = [sys.executable, "-m", "torch.distributed.run", *ON_THIS_MACHINE]
                result = subprocess.run(
                    [*torchrun, f"--nproc-per-node={ranks}", SCRIPT, *classes, folder],
                    env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
                    capture_output=True,
                    text=True,
                    timeout=600,
                )
                self.assertEqual(result.returncode, 0, result.stderr)
                # The ranks share one stderr, so a line may start in the middle of another's.
                passed = re.findall(r"Ran [1-9]\d* tests", result.stderr)
                self.assertEqual(len(passed), ranks, result.stderr)
