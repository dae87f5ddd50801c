"""Fits a gamma regression by maximum likelihood, and gives standard errors.

The data are scikit-learn's 442 diabetes patients, and the response is how far the disease had
progressed after a year. The likelihood is plain NumPy and SciPy. Its gradient drives L-BFGS-B, and
the inverse of its Hessian is the covariance of the estimates.
"""

import sys

import numpy as np
from scipy import optimize, special
from sklearn import datasets, linear_model

import tape

PREDICTORS = ["age", "sex", "bmi", "bp", "s3", "s5"]


def load():
    """A column of ones and the standardised predictors, and the response."""
    data = datasets.load_diabetes()
    columns = data.data[:, [data.feature_names.index(name) for name in PREDICTORS]]
    return np.column_stack([np.ones(len(columns)), columns / columns.std(0)]), data.target


def negative_log_likelihood(parameters, x, y):
    """Each response has a gamma distribution of one shape, with the mean exp(x @ coefficients)."""
    coefficients, shape = parameters[:-1], parameters[-1]
    scaled = shape * y / np.exp(x @ coefficients)
    return -np.sum(shape * np.log(scaled) - scaled - np.log(y) - special.gammaln(shape))


def fit(x, y):
    """The estimates and their standard errors."""
    start = np.array([np.log(y.mean()), *np.zeros(len(PREDICTORS)), 1.0])
    result = optimize.minimize(
        tape.value_and_grad(negative_log_likelihood),
        start,
        args=(x, y),
        jac=True,
        bounds=[(None, None)] * x.shape[1] + [(1e-3, None)],  # the shape is positive
        options={"ftol": 1e-13},
    )
    if not result.success:
        sys.exit(f"error: the fit did not converge: {result.message}")
    information = tape.hessian(negative_log_likelihood)(result.x, x, y)
    return result.x, np.sqrt(np.diag(np.linalg.inv(information)))


def fit_without_tape(x, y):
    """The same, from scikit-learn's solver and the closed form of the information."""
    model = linear_model.GammaRegressor(alpha=0, fit_intercept=False, solver="newton-cholesky")
    model.set_params(tol=1e-12).fit(x, y)
    ratio = y / model.predict(x)
    deviance = np.mean(ratio - 1 - np.log(ratio))
    shape = optimize.brentq(lambda k: np.log(k) - special.digamma(k) - deviance, 1e-3, 1e6)
    # At the optimum, the information between the shape and the coefficients is zero.
    variances = np.diag(np.linalg.inv(shape * (x.T * ratio) @ x))
    shape_variance = 1 / (len(y) * (special.polygamma(1, shape) - 1 / shape))
    return np.append(model.coef_, shape), np.sqrt(np.append(variances, shape_variance))


def main():
    x, y = load()
    ours, reference = fit(x, y), fit_without_tape(x, y)
    print(f"{'':10}{'estimate':>12}{'std. error':>12}{'without tape':>24}")
    for name, *numbers in zip(["intercept", *PREDICTORS, "shape"], *ours, *reference):
        print(f"{name:10}" + "".join(f"{number:12.5f}" for number in numbers))
    if not np.allclose(ours, reference, rtol=1e-4, atol=1e-6):
        sys.exit("error: the two fits differ")
    print("The two fits agree.")


if __name__ == "__main__":
    main()
