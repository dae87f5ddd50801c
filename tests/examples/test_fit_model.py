import fit_model
import numpy as np
import scipy.stats


def test_the_fit_agrees_with_one_without_tape(capsys):
    fit_model.main()
    assert "The two fits agree" in capsys.readouterr().out


def test_the_likelihood_is_the_gamma_distributions():
    x, y = fit_model.load()
    coefficients, shape = np.linspace(4, -0.5, x.shape[1]), 2.5
    expected = -scipy.stats.gamma.logpdf(y, shape, scale=np.exp(x @ coefficients) / shape).sum()
    actual = fit_model.negative_log_likelihood(np.append(coefficients, shape), x, y)
    np.testing.assert_allclose(actual, expected)
