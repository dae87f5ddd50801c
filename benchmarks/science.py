"""Time the solvers' gradients beside diffrax, SciPy and PyTorch. Each time is the least of many.

python benchmarks/science.py
python benchmarks/science.py --only products
"""

import argparse
import time
import warnings

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import tape
from tape.scipy import sparse
from tape.scipy.integrate import solve_ivp
from tape.scipy.sparse.linalg import spsolve


def least_time(run, *args, seconds=0.4):
    """In milliseconds, after a call to warm up and a pause in which other threads go to sleep."""
    run(*args)
    time.sleep(0.1)
    times = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run(*args)
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def show(name, ours, peer, theirs):
    print(f"{name:46} tape {ours:8.2f} ms  {peer:8} {theirs:8.2f} ms  {theirs / ours:6.2f}x")


def ode():
    """The gradient of a fit of Lotka-Volterra to 50 times, by Dormand and Prince's method."""
    import diffrax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    times, y0, start = np.linspace(0, 10, 50), np.ones(2), np.array([1.2, 0.8, 2.5, 0.8])

    def rates(t, y, p):
        return [p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]]

    data = solve_ivp(rates, (0, 10), y0, t_eval=times, args=([1.5, 1, 3, 1],)).y.numpy()

    def our_loss(p, tolerance):
        options = {"rtol": tolerance, "atol": tolerance}
        return (
            (solve_ivp(rates, (0, 10), y0, t_eval=times, args=(p,), **options).y - data) ** 2
        ).sum()

    def their_loss(p, tolerance, adjoint):
        term = diffrax.ODETerm(lambda *args: jnp.stack(rates(*args)))
        options = {"saveat": diffrax.SaveAt(ts=times), "adjoint": adjoint}
        options["stepsize_controller"] = diffrax.PIDController(tolerance, tolerance)
        solution = diffrax.diffeqsolve(term, diffrax.Dopri5(), 0, 10, None, y0, p, **options)
        return ((solution.ys.T - data) ** 2).sum()

    ours, at = tape.function(tape.grad(our_loss)), jnp.asarray(start)
    # By default diffrax computes steps again. With a checkpoint for each, it need not.
    adjoints = [diffrax.RecursiveCheckpointAdjoint(count) for count in (None, 512)]
    peers = [jax.jit(jax.grad(lambda p, tol, a=a: their_loss(p, tol, a))) for a in adjoints]
    for tol in 1e-6, 1e-9:
        np.testing.assert_allclose(ours(start, tol), peers[0](at, tol), rtol=1e4 * tol)
        best = min(least_time(lambda f, tol: f(at, tol).block_until_ready(), f, tol) for f in peers)
        name = f"Lotka-Volterra gradient, tolerance {tol}"
        show(name, least_time(ours, start, tol), "diffrax", best)


def grid(side):
    """The Laplacian of a square."""
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, "csr")


def solve():
    """The value and the gradient, by the matrix and the load, against one solve of SciPy's."""
    a = grid(317).tocsc()
    b = np.ones(a.shape[0])

    def energy(data, b):
        return (spsolve(sparse.csc_array((data, a.indices, a.indptr), a.shape), b) ** 2).sum()

    ours = least_time(lambda: tape.value_and_grad(energy, (0, 1))(a.data, b))
    theirs = least_time(lambda: scipy.sparse.linalg.spsolve(a, b))
    show(f"spsolve with gradient, {len(b):,} unknowns", ours, "a solve", theirs)
    print(f"  which is {ours / theirs:.2f} solves")


def products():
    """CSR times dense, and then with the gradients of both."""
    import torch

    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    rng = np.random.default_rng(0)
    matrices = {
        "grid": grid(317),
        "random": scipy.sparse.random_array((20_000,) * 2, density=1e-3, rng=0),
    }
    for name, matrix in matrices.items():
        for width, dtype in (1, "float64"), (16, "float64"), (64, "float32"):
            a = matrix.tocsr().astype(dtype)
            x, weights = rng.standard_normal((2, a.shape[0], width)).astype(dtype)
            compare_products(torch, f"{name} @ {width} columns of {dtype}", a, x, weights)


def compare_products(torch, name, a, x, weights):
    ours = sparse.csr_array(a), tape.asarray(x), tape.asarray(weights)
    parts = map(torch.tensor, (a.indptr, a.indices, a.data))
    theirs = torch.sparse_csr_tensor(*parts, a.shape, check_invariants=True), torch.tensor(x)
    leaves, seed = [each.clone().requires_grad_() for each in theirs], torch.tensor(weights)

    def our_gradients():
        return tape.vjp(lambda a, x: a @ x, *ours[:2])[1](ours[2])

    def their_gradients():
        return torch.autograd.grad(torch.sparse.mm(*leaves), leaves, seed)

    (for_a, for_x), expected = our_gradients(), their_gradients()
    np.testing.assert_allclose(for_a.data, expected[0].values(), atol=1e-3)
    np.testing.assert_allclose(for_x, expected[1], atol=1e-3)
    show(
        name,
        least_time(lambda: ours[0] @ ours[1]),
        "PyTorch",
        least_time(lambda: theirs[0] @ theirs[1]),
    )
    show("  with gradients", least_time(our_gradients), "PyTorch", least_time(their_gradients))


def jacobian():
    """With its pattern found and coloured on each call."""

    def bratu(u):
        padded = np.concatenate([[0.0], u, [0.0]])
        return padded[2:] - 2 * u + padded[:-2] + 1e-3 * np.exp(u)

    u, find = np.linspace(0, 1, 200_000), tape.jacobian(bratu, sparse=True)
    np.testing.assert_allclose(find(u).diagonal(), 1e-3 * np.exp(u) - 2)
    print(
        f"{'tridiagonal Jacobian, 200,000 columns':46} tape {least_time(lambda: find(u)):8.2f} ms"
    )


def main():
    parts = {f.__name__: f for f in (jacobian, solve, products, ode)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
