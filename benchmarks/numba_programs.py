"""The programs that are loops over scalars, as a practised Numba user writes them.

That means explicit loops, no allocation in a step, and a derivative worked out by hand.
"""

import functools
import math

import numba
import numpy as np


@numba.njit(inline="always")
def field(k, prey, predators):
    return k[0] * prey - k[1] * prey * predators, k[2] * prey * predators - k[3] * predators


@numba.njit(inline="always")
def pull_back_field(k, prey, predators, d_prey, d_predators, gradient):
    """The cotangent of the state, given the field's. That of `k` is added to `gradient`."""
    gradient[0] += d_prey * prey
    gradient[1] -= d_prey * prey * predators
    gradient[2] += d_predators * prey * predators
    gradient[3] -= d_predators * predators
    return (
        d_prey * (k[0] - k[1] * predators) + d_predators * k[2] * predators,
        d_predators * (k[2] * prey - k[3]) - d_prey * k[1] * prey,
    )


@numba.njit(fastmath={"contract"})
def ode_gradient(steps, k, start):
    h = 10.0 / steps
    path = np.empty((steps + 1, 2))
    u, v = start[0], start[1]
    path[0, 0], path[0, 1] = u, v
    for step in range(1, steps + 1):
        au, av = field(k, u, v)
        bu, bv = field(k, u + h / 2 * au, v + h / 2 * av)
        cu, cv = field(k, u + h / 2 * bu, v + h / 2 * bv)
        du, dv = field(k, u + h * cu, v + h * cv)
        u, v = u + h / 6 * (au + 2 * bu + 2 * cu + du), v + h / 6 * (av + 2 * bv + 2 * cv + dv)
        path[step, 0], path[step, 1] = u, v

    gradient = np.zeros(4)
    gu = gv = 0.0
    for step in range(steps, 0, -1):
        gu, gv = gu + path[step, 0] / steps, gv + path[step, 1] / steps
        u, v = path[step - 1, 0], path[step - 1, 1]
        au, av = field(k, u, v)
        u2, v2 = u + h / 2 * au, v + h / 2 * av
        bu, bv = field(k, u2, v2)
        u3, v3 = u + h / 2 * bu, v + h / 2 * bv
        cu, cv = field(k, u3, v3)
        u4, v4 = u + h * cu, v + h * cv
        gu4, gv4 = pull_back_field(k, u4, v4, h / 6 * gu, h / 6 * gv, gradient)
        gu3, gv3 = pull_back_field(k, u3, v3, h / 3 * gu + h * gu4, h / 3 * gv + h * gv4, gradient)
        gu2, gv2 = pull_back_field(
            k, u2, v2, h / 3 * gu + h / 2 * gu3, h / 3 * gv + h / 2 * gv3, gradient
        )
        gu1, gv1 = pull_back_field(
            k, u, v, h / 6 * gu + h / 2 * gu2, h / 6 * gv + h / 2 * gv2, gradient
        )
        gu, gv = gu + gu1 + gu2 + gu3 + gu4, gv + gv1 + gv2 + gv3 + gv4
    return gradient


@numba.njit(inline="always")
def multiply(left, right, product, rows, inner, columns):
    for row in range(rows):
        for column in range(columns):
            total = 0.0
            for index in range(inner):
                total += left[row, index] * right[index, column]
            product[row, column] = total


@numba.njit(fastmath={"contract"})
def kalman_likelihood(a, h, observations):
    a_transposed, h_transposed = a.T.copy(), h.T.copy()
    mean, predicted, cov = np.zeros((4, 1)), np.empty((4, 1)), np.eye(4)
    a_cov, h_cov, s, seen = np.empty((4, 4)), np.empty((2, 4)), np.empty((2, 2)), np.empty((2, 1))
    total = 0.0
    for step in range(len(observations)):
        multiply(a, mean, predicted, 4, 4, 1)
        multiply(a, cov, a_cov, 4, 4, 4)
        multiply(a_cov, a_transposed, cov, 4, 4, 4)
        for index in range(4):
            cov[index, index] += 0.1
        multiply(h, cov, h_cov, 2, 4, 4)
        multiply(h_cov, h_transposed, s, 2, 4, 2)
        multiply(h, predicted, seen, 2, 4, 1)
        miss0, miss1 = observations[step, 0] - seen[0, 0], observations[step, 1] - seen[1, 0]

        s00, s01, s10, s11 = s[0, 0] + 1, s[0, 1], s[1, 0], s[1, 1] + 1
        determinant = s00 * s11 - s01 * s10
        i00, i01 = s11 / determinant, -s01 / determinant
        i10, i11 = -s10 / determinant, s00 / determinant
        total += miss0 * (i00 * miss0 + i01 * miss1) + miss1 * (i10 * miss0 + i11 * miss1)
        total += math.log(abs(determinant))
        for row in range(4):
            gain0 = i00 * h_cov[0, row] + i01 * h_cov[1, row]
            gain1 = i10 * h_cov[0, row] + i11 * h_cov[1, row]
            mean[row, 0] = predicted[row, 0] + gain0 * miss0 + gain1 * miss1
            for column in range(4):
                cov[row, column] -= gain0 * h_cov[0, column] + gain1 * h_cov[1, column]
    return total


def diffuse(start):
    now, after = start.copy(), start.copy()
    rows, columns = start.shape
    for _ in range(50):
        for row in numba.prange(rows - 2):
            above, here, below, result = now[row], now[row + 1], now[row + 2], after[row + 1]
            # Counting from 0 lets Numba drop its test for negative indices, and so vectorise.
            for left in range(columns - 2):
                around = below[left + 1] + above[left + 1] + here[left + 2] + here[left]
                result[left + 1] = np.float32(0.25) * around
        now, after = after, now
    return now


def time_warping(a, b):
    above = np.full(len(b) + 1, np.inf)
    above[0] = 0
    for x in a:
        corner, left, above[0] = above[0], np.inf, np.inf
        for column in range(len(b)):
            up = above[column + 1]
            left = abs(x - b[column]) + min(left, min(up, corner))
            corner, above[column + 1] = up, left
    return above[-1]


def tridiagonal(off, diagonal, b):
    d, x = diagonal.copy(), b.copy()
    for i in range(1, len(x)):
        w = off[i - 1] / d[i - 1]
        d[i] -= w * off[i - 1]
        x[i] -= w * x[i - 1]
    x[-1] /= d[-1]
    for i in range(len(x) - 2, -1, -1):
        x[i] = (x[i] - off[i] * x[i + 1]) / d[i]
    return x


def mandelbrot(xs, ys):
    total = 0
    for row in numba.prange(len(ys)):
        for x in xs:
            a, b, steps = x, ys[row], 0
            while a * a + b * b < 4 and steps < 50:
                a, b, steps = a * a - b * b + x, (a + a) * b + ys[row], steps + 1
            total += steps
    return total / (len(xs) * len(ys))


def smooth_rows(x):
    smooth = np.empty_like(x)
    for row in numba.prange(len(x)):
        state = x[row, 0]
        for column in range(x.shape[1]):
            state = smooth[row, column] = np.float32(0.9) * state + np.float32(0.1) * x[row, column]
    return smooth


def pendulums(states):
    after = np.empty_like(states)
    for row in numba.prange(len(states)):
        angle, speed = states[row, 0], states[row, 1]
        for _ in range(200):
            speed -= 0.01 * math.sin(angle)
            angle += 0.01 * speed
        after[row, 0], after[row, 1] = angle, speed
    return after


def histogram(x):
    counts = np.zeros(256, x.dtype)
    for value in x:
        counts[min(max(int(value * np.float32(30) + np.float32(128)), 0), 255)] += np.float32(1)
    return counts


def serial(function):
    compiled = numba.njit(function, fastmath={"contract"}, error_model="numpy")
    return lambda large: compiled


def threaded_if_large(function):
    return lambda large: numba.njit(function, fastmath={"contract"}, parallel=large)


# Each entry takes `large` and gives a function of the same arguments as the workload's.
PROGRAMS = {
    "ode_grad_f64": lambda large: functools.partial(ode_gradient, 20_000 if large else 200),
    "kalman_f64": lambda large: kalman_likelihood,
    "heat_stencil": threaded_if_large(diffuse),
    "time_warping_f64": serial(time_warping),
    "tridiagonal_f64": serial(tridiagonal),
    "mandelbrot": threaded_if_large(mandelbrot),
    "smooth_rows": threaded_if_large(smooth_rows),
    "pendulums_f64": threaded_if_large(pendulums),
    "histogram": serial(histogram),
}
