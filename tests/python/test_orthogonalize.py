import os
import subprocess
import sys
import textwrap
import tracemalloc
import unittest

import numpy as np
import torch

import kmuon


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def exact(x):
    u, sigma, vt = np.linalg.svd(x / np.linalg.norm(x), full_matrices=False)
    for _ in range(5):
        sigma = 3.4445 * sigma - 4.775 * sigma**3 + 2.0315 * sigma**5
    return u * sigma @ vt


class Orthogonalize(unittest.TestCase):
    def test_any_layout_gives_the_polynomial_of_the_singular_values(self):
        x = noise(60, 140)
        frozen = np.broadcast_to(x, x.shape)
        for view in (x, x.T, x[::2, ::3], x[::-1], frozen, x.astype(">f8")):
            result = kmuon.orthogonalize(view, precision="fp64")
            np.testing.assert_allclose(result, exact(view), atol=1e-12)
        batch = noise(3, 20, 30)
        np.testing.assert_allclose(kmuon.orthogonalize(batch)[2], exact(batch[2]), atol=1e-4)
        halves = kmuon.orthogonalize(batch, fold="flatten", split=[1, 2]).reshape(3, -1)
        np.testing.assert_allclose(halves[1:], exact(batch[1:].reshape(2, -1)), atol=1e-4)
        self.assertEqual(kmuon.orthogonalize(np.zeros((0, 4))).shape, (0, 4))

    def test_tensors_keep_their_type(self):
        for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.float64):
            x = torch.tensor(noise(60, 140), dtype=dtype, requires_grad=True).T
            result = kmuon.orthogonalize(x)
            self.assertEqual(result.dtype, dtype)
            np.testing.assert_allclose(
                result.double(), exact(x.detach().double().numpy()), atol=2e-3
            )

    def test_complex_matrices_on_any_axes(self):
        z = noise(12, 3, 40).view(np.complex128)
        expected = np.stack([exact(z[:, m]) for m in range(3)], axis=1)
        for given in (z, z.astype(np.complex64), torch.tensor(z.conj()).conj()):
            result = kmuon.orthogonalize(given, output_axes=-1, input_axes=[0])
            self.assertEqual(result.dtype, given.dtype)
            np.testing.assert_allclose(np.asarray(result), expected, atol=1e-4)
        self.assertEqual(kmuon.choice(512, 2048, is_complex=True).precision, "fp32")

    def test_repeats_of_a_block_are_one_matrix(self):
        result = kmuon.orthogonalize(np.ones((6, 1)), split=(1, 2), split_repeats=2)
        np.testing.assert_allclose(result[:, 0], [0.492455, 0.348218, 0.348218] * 2, atol=1e-4)

    def test_a_lazily_negated_view_keeps_its_sign(self):
        x = (torch.eye(2) * 1j).conj().imag
        self.assertAlmostEqual(float(kmuon.orthogonalize(x)[0, 0]), -1.108111, 4)

    def test_nothing_is_copied(self):
        x = noise(300, 1200)[:, ::2]
        expected = exact(x)
        tracemalloc.start()  # which sees NumPy's allocations
        self.assertIs(kmuon.orthogonalize(x, out=x), x)
        self.assertLess(tracemalloc.get_traced_memory()[1], x.nbytes / 10)
        tracemalloc.stop()
        np.testing.assert_allclose(x, expected, atol=1e-3)

    def test_mistakes_are_named(self):
        x = noise(4, 4)
        for kind, cause, arguments, options in [
            (TypeError, "is a list", [[[1.0]]], {}),
            (TypeError, "int64", [np.eye(2, dtype=np.int64)], {}),
            (ValueError, "expected a complex type", [x * 1j, x.copy()], {}),
            (ValueError, "both axes", [x], dict(fold="stack", output_axes=0, input_axes=1)),
            (ValueError, r"input axes \[-3\]", [x], dict(output_axes=0, input_axes=-3)),
            (ValueError, "on the device meta.*built for", [torch.eye(2, device="meta")], {}),
            (ValueError, "sparse", [torch.eye(2).to_sparse()], {}),
            (ValueError, "at least 2 axes", [x[0]], {}),
            (ValueError, "overlaps", [x, x.T], {}),
            (ValueError, "read-only", [x, np.broadcast_to(x, x.shape)], {}),
            (ValueError, "repeats its elements", [x, torch.zeros(4).expand(4, 4)], {}),
            (ValueError, 'unknown setting "step"', [x], {"step": 3}),
            (ValueError, "expected one of jordan", [x], {"schedule": "best"}),
            (ValueError, "eps is nan", [x], {"eps": float("nan")}),
        ]:
            with self.assertRaisesRegex(kind, cause):
                kmuon.orthogonalize(*arguments, **options)
        with self.assertWarnsRegex(RuntimeWarning, "99 steps"):
            kmuon.orthogonalize(np.zeros((2, 2)), tolerance=1e-3)

    def test_it_shares_threads_with_pytorch_and_exits_cleanly(self):
        program = """
            import os, signal, threading
            torch.set_num_threads(3)
            x = torch.randn(300, 900)
            x @ x.T, x.exp()
            before = len(os.listdir("/proc/self/task"))
            first = kmuon.orthogonalize(x)
            assert len(os.listdir("/proc/self/task")) == before
            others = [x.clone() for _ in range(3)]
            threads = [threading.Thread(target=kmuon.orthogonalize, args=(y, y)) for y in others]
            [t.start() for t in threads], [t.join() for t in threads]
            assert all(torch.equal(y, first) for y in others)
            x.grad = first
            left_alive = kmuon.torch.Muon([x])
            left_alive.step()
            if os.fork() == 0:
                signal.alarm(30)
                left_alive.step()
                x @ x.T, x.exp()
                os._exit(0)
            assert os.wait()[1] == 0
        """
        for imports in ("import torch, kmuon", "import kmuon, torch"):
            self.assert_runs(imports + textwrap.dedent(program))

    def test_a_child_works_that_was_forked_while_another_thread_was_inside(self):
        program = """
            import multiprocessing, threading
            import kmuon, numpy as np

            def keep_busy():
                while not done.is_set():
                    kmuon.orthogonalize(x)

            x, done = np.random.rand(100, 200), threading.Event()
            expected = kmuon.orthogonalize(x)  # which gives this thread a pool of OpenMP's
            (thread := threading.Thread(target=keep_busy, daemon=True)).start()
            for _ in range(4):
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    assert (pool.apply_async(kmuon.orthogonalize, [x]).get(30) == expected).all()
            done.set()
            thread.join()
            assert (kmuon.orthogonalize(x) == expected).all()
        """
        self.assert_runs(textwrap.dedent(program), OMP_NUM_THREADS="2")

    def assert_runs(self, code, **variables):
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code]
        done = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=60
        )
        self.assertEqual((done.returncode, done.stderr), (0, ""))
