"""Summaries of logistic regression on untidy data, against R's glm."""

import numpy as np
import pandas as pd
import pytest

import jclf

GLM = 'd <- read.csv("{}", na.strings=""); {}; m <- glm({}, binomial, d, epsilon=1e-13); cat(coef(summary(m))[, 1:2])'


def summary(table, target="y", class_weight=None, **options):
    return jclf.fit(jclf.load(table, target, **options), jclf.Logistic(l2=0, class_weight=class_weight)).summary()


def assert_as_glm(ours, theirs):
    intercept_first = np.roll(ours.table[["coefficient", "std_error"]].to_numpy(), 1, axis=0)
    np.testing.assert_allclose(intercept_first.T.ravel(), theirs, rtol=1e-5)


def test_p_values_are_valid_with_class_weights():
    rng, y = np.random.default_rng(0), np.arange(400) < 20
    summaries = [
        summary(pd.DataFrame(rng.normal(size=(400, 3))).assign(y=y), class_weight="balanced") for _ in range(300)
    ]
    assert np.mean([each.table.p[:3] < 0.05 for each in summaries]) == pytest.approx(0.05, abs=0.025)
    assert "sandwich" in repr(summaries[0])


def test_sandwich_errors_are_hc3(rscript, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(5, 2, 200), "y": (rng.random(200) < 0.2).astype(int)})
    table.to_csv(tmp_path / "t.csv", index=False)
    theirs = rscript(
        f'd <- read.csv("{tmp_path}/t.csv"); m <- glm(y ~ a, binomial, d, weights=1 + 3 * y, epsilon=1e-13)\n'
        'g <- model.matrix(m) * weights(m) * residuals(m, "response") / (1 - hatvalues(m))\n'
        "cat(coef(m), sqrt(diag(vcov(m) %*% crossprod(g) %*% vcov(m))))"
    )
    assert_as_glm(summary(table, class_weight={1: 4}), theirs)


@pytest.mark.parametrize("seed", range(3))
def test_rows_with_blanks_are_left_out(rscript, tmp_path, seed):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=1000)
    table = pd.DataFrame({"a": np.where(np.arange(1000) < 300, np.nan, a), "useless": a + rng.normal(0, 0.5, 1000)})
    table.assign(y=(rng.logistic(size=1000) < 2 * a).astype(int)).to_csv(tmp_path / "t.csv", index=False)
    ours = summary(tmp_path / "t.csv")
    assert_as_glm(ours, rscript(GLM.format(tmp_path / "t.csv", "invisible()", "y ~ a + useless")))
    assert "Fitted on 700 rows; left out 300 with blanks." in repr(ours)


@pytest.mark.parametrize("seed", range(3))
def test_a_declared_order_is_kept(rscript, tmp_path, seed):
    rng = np.random.default_rng(seed)
    dose, sex = rng.integers(3, size=300), rng.integers(2, size=300)
    columns = {
        "dose": (dose, ["low", "mid", "high"]),
        "sex": (sex, ["m", "f"]),
        "y": ((rng.logistic(size=300) < dose - 1).astype(int), ["control", "case"]),
    }
    table = pd.DataFrame({name: pd.Categorical.from_codes(*spec, ordered=True) for name, spec in columns.items()})
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet")
    factors = "; ".join(f"d${name} <- factor(d${name}, c{tuple(levels)})" for name, (_, levels) in columns.items())
    theirs = rscript(GLM.format(tmp_path / "t.csv", factors, "y ~ dose + sex"))
    for source in (table, tmp_path / "t.parquet"):
        assert_as_glm(ours := summary(source), theirs)
        assert "'case' against 'control'" in repr(ours)
        assert "dose=low, sex=m" in repr(ours)
    assert jclf.Dataset(dose, table.y).classes.tolist() == ["control", "case"]


def test_titanic(rscript, real_data):
    path = real_data("tables/titanic.csv")
    formula = "Survived ~ Pclass + Sex + Age + SibSp + Parch + Fare + Embarked"
    assert_as_glm(summary(path, "Survived"), rscript(GLM.format(path, "invisible()", formula)))


@pytest.mark.parametrize("level", "pqrs")
def test_separation_names_its_column_and_level(level):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=200), "site": rng.choice(list("pqrs"), 200)})
    with pytest.warns(RuntimeWarning, match="separable"):
        problem = summary(table.assign(y=(table.site == level) | (rng.random(200) < 0.5))).problem
    assert f"by 'site={level}'." in problem


def test_several_classes_match_multinom(rscript, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(3, 2, 400), "site": rng.choice(list("pq"), 400)})
    scores = np.outer(table.a - 3, [0, 0.5, -0.4]) + rng.gumbel(size=(400, 3))
    table.assign(y=np.array(list("uvw"))[scores.argmax(axis=1)]).to_csv(tmp_path / "t.csv", index=False)
    deviance, *theirs = rscript(
        f'm <- nnet::multinom(y ~ a + site, read.csv("{tmp_path}/t.csv"), trace=FALSE, reltol=1e-15, Hess=TRUE)\n'
        "cat(deviance(m), t(coef(m)[, c(2, 3, 1)]), t(summary(m)$standard.errors[, c(2, 3, 1)]))"
    )
    ours = summary(tmp_path / "t.csv")
    np.testing.assert_allclose(
        [ours.deviance, *ours.table.coefficient, *ours.table.std_error], [deviance, *theirs], atol=1e-5
    )
    assert ours.table.index[0] == ("v", "a")
