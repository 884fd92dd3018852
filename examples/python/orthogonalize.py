"""Newton–Schulz and inverse roots on NumPy arrays. Tensors work alike."""

import numpy as np

import kmuon

g = np.random.default_rng(0).standard_normal((256, 1024))
update = kmuon.orthogonalize(g)  # five steps, as Muon takes them
polar = kmuon.orthogonalize(g, tolerance=1e-12)  # the polar factor, in fp64
kmuon.orthogonalize(g, out=g, schedule="polar-express", precision="fp32")  # in place
print(kmuon.choice(256, 1024))  # the engine, precision and runs on this machine

assert 0.6 < np.linalg.norm(update, -2) <= np.linalg.norm(update, 2) < 1.3
assert np.allclose(polar @ polar.T, np.eye(256), atol=1e-11)

low, a = g[:, :3] @ g[:3], np.cov(g)
polar, rank = kmuon.orthogonalize(low, tolerance=1e-6, rcond=1e-4, return_rank=True)
root = kmuon.inverse_root(a, 4, tolerance=1e-6)  # A^(−1/4)
roots, reports = kmuon.inverse_root(np.stack([a, -a]), 2, return_reports=True)

assert rank == 3 and np.isclose(np.linalg.norm(polar) ** 2, 3)
assert np.allclose(np.linalg.matrix_power(root, 4) @ a, np.eye(256), atol=1e-5)
assert [report.status for report in reports] == ["converged", "not positive definite"]
