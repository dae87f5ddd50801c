"""Times code on tiny arrays, with no tape active, on `tape.numpy` and on NumPy.

python benchmarks/tiny_arrays.py
"""

import math
import timeit

import numpy

import tape.numpy

SETUP = """
a, b, m = np.array([1.0, 2.0, 3.0]), np.array([0.5, -1.0, 2.0]), np.eye(3) + 0.1
s, u, out = a[0], b[1], np.zeros((8, 3))
"""
CALLS = [
    "a * b", "2.0 * a", "a**2", "m @ a", "a += b", "a.sum()", "a.dot(b)", "a.copy()", "m.T",
    "a.reshape(3, 1)", "a[1]", "a[1:]", "a[1] = s", "out[2] = a", "s * u", "np.sin(a)",
    "np.maximum(a, 0.0)", "np.sum(a)", "np.mean(a)", "np.dot(a, b)", "np.cross(a, b)",
    "np.outer(a, b)", "np.where(a > 1, a, b)", "np.clip(a, 0, 2)", "np.concatenate([a, b])",
    "np.diff(a)", "np.linalg.norm(a)", "np.linalg.solve(m, a)", "np.zeros(3)", "np.zeros_like(a)",
    "np.eye(3)", "np.array([1.0, 2.0])", "np.array([s, u])", "np.linspace(0, 1, 5)",
]  # fmt: skip
PROGRAMS = {
    "a step of a Kalman filter": """
mean, P = m @ a, m @ m @ m.T + np.eye(3)
gain = np.linalg.solve(P + np.eye(3), P).T
out[1] = mean + gain @ (b - mean)
np.log(np.linalg.det(P))
""",
    "a step of an orbit": """
force = -a / np.linalg.norm(a) ** 3 + np.cross(b, a)
velocity = b + 0.01 * force
out[1] = a + 0.01 * velocity
0.5 * np.sum(velocity**2)
""",
    "a small network": "np.mean((np.tanh(m @ np.tanh(m @ a + b) + b) - a) ** 2)",
    "Lotka and Volterra, by elements": """
x, y = a[0], a[1]
a[:2] + 0.01 * np.array([s * x - u * x * y, u * x * y - s * y])
""",
}


def microseconds(code):
    """On each module: the least of several times, taken in turn."""
    timers = [timeit.Timer(code, SETUP, globals={"np": np}) for np in (numpy, tape.numpy)]
    times = [[timer.timeit(200) / 200 * 1e6 for timer in timers] for _ in range(30)]
    return map(min, zip(*times))


def main():
    for title, codes in ("call", dict(zip(CALLS, CALLS))), ("program", PROGRAMS):
        print(f"\n{title:34}{'NumPy, us':>12}{'tape, us':>12}{'ratio':>8}")
        ratios = []
        for name, code in codes.items():
            theirs, ours = microseconds(code)
            ratios.append(ours / theirs)
            print(f"{name:34}{theirs:12.2f}{ours:12.2f}{ratios[-1]:8.1f}")
        print(f"{'geometric mean':58}{math.prod(ratios) ** (1 / len(ratios)):8.1f}")


if __name__ == "__main__":
    main()
