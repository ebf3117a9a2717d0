import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import PolynomialFeatures

import jclf

PLAIN = jclf.Logistic(l2=0)


def test_a_two_by_two_table_has_its_textbook_estimates():
    table = jclf.fit(jclf.Dataset([0, 0, 0, 0, 1, 1, 1, 1], [1, 0, 0, 0, 1, 1, 1, 0]), PLAIN).summary().table
    np.testing.assert_allclose(table.coefficient, [2.197225, -1.098612], atol=1e-6)
    assert table.std_error["x0"] == pytest.approx(1.632993, abs=1e-6)
    assert table.p["x0"] == pytest.approx(0.17846, abs=1e-5)
    assert table.odds_ratio["x0"] == pytest.approx(9)


def test_pima_has_the_estimates_of_glm(real_data):
    summary = jclf.fit(jclf.load(real_data("tables/pima_header.csv")), PLAIN).summary()
    estimates = summary.table[["coefficient", "std_error"]]
    np.testing.assert_allclose(estimates.loc["(intercept)"], [-8.404696, 0.716636], atol=1e-6)
    np.testing.assert_allclose(estimates.loc["Glucose"], [0.0351637, 0.0037087], atol=1e-7)
    assert summary.deviance == pytest.approx(723.44538, abs=1e-5)


def test_the_summary_is_rs_with_categories_and_weights(rscript, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"dose": rng.normal(500, 80, 300), "site": rng.choice(list("abc"), 300), "w": rng.integers(1, 4, 300)}
    )
    frame["y"] = (rng.random(300) < expit((frame.dose - 500) / 80 + (frame.site == "c"))).astype(int)
    frame.to_csv(tmp_path / "d.csv", index=False)
    theirs = rscript(f"""
        m <- glm(y ~ dose + site, binomial, read.csv("{tmp_path / "d.csv"}"), weights=w, control=list(epsilon=1e-14))
        cat(t(cbind(coef(summary(m)), confint.default(m))[c(2, 3, 4, 1), ]), m$deviance, m$null.deviance)""")
    ours = jclf.fit(jclf.Dataset(frame, "y", weights="w"), PLAIN).summary()
    np.testing.assert_allclose(
        [*ours.table.iloc[:, :6].to_numpy().ravel(), ours.deviance, ours.null_deviance], theirs, rtol=1e-6
    )


@pytest.mark.parametrize(
    ("x", "y"),
    [([1, 2, 3, 4], [0, 0, 1, 1]), ([1, 2, 3, 3, 4, 5], [0, 0, 0, 1, 1, 1]), ([0, 0, 0, 0, 1, 1], [0, 1, 0, 1, 1, 1])],
    ids=["complete", "touching", "one pure level"],
)
def test_separable_classes_are_named_and_get_no_p_values(x, y):
    with pytest.warns(RuntimeWarning, match="separable"):
        model = jclf.fit(jclf.Dataset(x, y), PLAIN)
    assert model.status == "separable"
    assert "separable" in model.summary().problem
    assert model.summary().table.empty


def test_collinear_terms_are_named():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 2)), columns=["celsius", "wind"]).eval("fahrenheit = 1.8 * celsius + 32")
    summary = jclf.fit(jclf.Dataset(frame, rng.integers(2, size=100)), PLAIN).summary()
    assert "collinear: celsius, fahrenheit." in summary.problem
    assert summary.table.empty


@pytest.mark.parametrize(("solver", "atol"), [(None, 1e-6), ("lbfgs", 0.02)])
def test_unscaled_breast_cancer_converges_in_the_users_units(solver, atol):
    x, y = load_breast_cancer(return_X_y=True)
    model = jclf.fit(jclf.Dataset(x, y), jclf.Logistic(scale="none", solver=solver, tolerance=1e-7))
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(x, y)
    assert model.status == "converged"
    np.testing.assert_allclose(model.coefficients()[1][:-1], theirs.coef_[0], atol=atol)


@pytest.mark.parametrize("rows", [1797, 50], ids=["whitened", "wide"])
def test_many_classes_reach_scikit_learns_objective(rows):
    x, y = (part[:rows] for part in load_digits(return_X_y=True))
    model = jclf.fit(jclf.Dataset(x / 16, y), jclf.Logistic(scale="none"))
    theirs = LogisticRegression(tol=1e-10, max_iter=5000).fit(x / 16, y)
    ours = log_loss(y, model.predict_proba(x / 16)) + (model.coefficients()[:-1] ** 2).sum(axis=None) / 2 / rows
    assert ours == pytest.approx(
        log_loss(y, theirs.predict_proba(x / 16)) + (theirs.coef_**2).sum() / 2 / rows, abs=2e-5
    )


def test_a_polynomial_score_comes_back_in_the_users_units():
    rng = np.random.default_rng(0)
    x = rng.normal([5, -20], [1, 4], (400, 2))
    y = rng.random(400) < expit((x[:, 0] - 5) ** 2 - 1 + (x[:, 0] - 5) * (x[:, 1] + 20) / 4)
    ours = jclf.fit(jclf.Dataset(x, y), jclf.Logistic(l2=0, degree=2)).coefficients().iloc[:, 0]
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(
        PolynomialFeatures(2, include_bias=False).fit_transform(x), y
    )
    assert ours.index.tolist() == ["x0", "x1", "x0^2", "x0 * x1", "x1^2", "(intercept)"]
    np.testing.assert_allclose(ours, [*theirs.coef_[0], *theirs.intercept_], rtol=1e-6)


def test_gradient_descent_is_the_posts_update():
    x = np.random.default_rng(0).normal(size=50)
    y, design, p = (np.arange(50) % 3 > x).astype(int), np.column_stack([x, np.ones(50)]), np.zeros(2)
    for _ in range(30):
        p -= 0.3 * design.T @ (expit(design @ p) - y) / 50
    descent = jclf.Logistic(l2=0, solver="gd", learning_rate=0.3, epochs=30, scale="none")
    np.testing.assert_allclose(jclf.fit(jclf.Dataset(x, y), descent).coefficients()[1], p, atol=1e-5)


def test_the_threshold_moves_the_decision_only(iris):
    data = jclf.Dataset([0, 0, 0, 0, 1, 1, 1, 1], [1, 0, 0, 0, 1, 1, 1, 0])
    answers = [jclf.fit(data, jclf.Logistic(l2=0, threshold=t)).predict([0, 1]).tolist() for t in (0.2, 0.5, 0.8)]
    assert answers == [[1, 1], [0, 1], [0, 0]]
    with pytest.raises(jclf.InputError, match="needs 2 classes, and there are 3"):
        jclf.fit(iris, jclf.Logistic(threshold=0.3))


def test_a_steep_fit_on_overlapping_classes_is_not_called_separable():
    x = np.r_[np.linspace(-1, 1, 200), np.full(100, 1e5), np.full(100, -1e5)]
    y = np.r_[np.random.default_rng(0).random(200) < expit(3 * x[:200]), np.ones(100), np.zeros(100)].astype(int)
    summary = jclf.fit(jclf.Dataset(x, y), PLAIN).summary()
    assert summary.problem is None
    assert summary.table.low["x0"] < 3 < summary.table.high["x0"]
