"""A setting takes effect or is refused, and records say what happened."""

import threading
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jclf
from jclf import report
from jclf.fast import steering
from jclf.training.workers import in_parallel, stop_if_cancelled


def layers(x, train):
    x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(nn.Dense(8)(x))
    return nn.Dense(3)(nn.Dropout(0.5, deterministic=not train)(x))


class ByArgument(nn.Module):
    @nn.compact
    def __call__(self, x, is_training=False):
        return layers(x, is_training)


class ByField(nn.Module):
    train: bool = False

    @nn.compact
    def __call__(self, x):
        return layers(x, self.train)


class ByKeywords(nn.Module):
    @nn.compact
    def __call__(self, x, **kwargs):
        return layers(x, kwargs.get("train", False))


class ByAnotherName(nn.Module):
    learning: bool = False

    @nn.compact
    def __call__(self, x):
        return layers(x, self.learning)


class FrozenBackbone(nn.Module):
    """Honest code that looks like the fault."""

    @nn.compact
    def __call__(self, x, train=False):
        return nn.Dense(3)(nn.Dropout(0.5, deterministic=not train)(ByArgument()(x, is_training=False)))


class Forgetful(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        return ByArgument()(x)


class Attending(nn.Module):
    @nn.compact
    def __call__(self, x):
        attention = nn.MultiHeadDotProductAttention(1, dropout_rate=0.5, deterministic=False)
        return nn.Dense(3)(attention(x[:, :, None])[:, :, 0])


def plateau(learning_rate, patience=10):
    return optax.chain(optax.adam(learning_rate), optax.contrib.reduce_on_plateau(patience=patience))


def long_warm_up(steps):
    return optax.adam(optax.warmup_cosine_decay_schedule(0, 0.1, 12, steps))


class Sowing(nn.Module):
    @nn.compact
    def __call__(self, x):
        self.sow("aux_loss", "size", (x**2).mean())
        return nn.Dense(3)(x)


class NoKernel(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x @ self.param("w", nn.initializers.zeros, (x.shape[1], 3))


def twice(apply, params, batch, key):
    first, second = apply(params, batch.x), apply(params, batch.x)
    loss = batch.weights @ optax.softmax_cross_entropy_with_integer_labels(first, batch.y)
    return loss, {"dropout": jnp.abs(first - second).mean()}


@pytest.mark.parametrize(
    ("module", "statistics_move"),
    [
        (ByArgument(), True),
        (ByField(), True),
        (ByField(train=True), True),
        (nn.Sequential([ByArgument()]), True),
        (nn.Sequential([nn.Dense(8), nn.BatchNorm(momentum=0.5), nn.Dropout(0.5), nn.Dense(3)]), True),
        (FrozenBackbone(), False),
    ],
)
def test_dropout_and_batch_statistics_are_on_in_training_and_off_after_it(iris, module, statistics_move):
    model = jclf.fit(iris, jclf.Network(module, objective=twice, epochs=2, learning_rate=0.05))
    assert model.loss_curve.dropout.min() > 0.1
    _, variances = jax.tree.leaves(model.flax()[1]["batch_stats"])
    assert (variances != 1).all() == statistics_move
    np.testing.assert_allclose(
        model.predict_proba(iris.x[[7, 7, 99]])[:2], model.predict_proba(iris)[[7, 7]], atol=1e-6
    )


def test_batch_statistics_move_when_the_objective_applies_the_module_only_inside_a_gradient(iris):
    def objective(apply, params, batch, key):
        return jax.value_and_grad(lambda x: (apply(params, x) ** 2).mean())(batch.x)[0]

    variables = jclf.fit(iris, jclf.Network(ByArgument(), objective=objective, epochs=1)).flax()[1]
    assert (variables["batch_stats"]["BatchNorm_0"]["var"] != 1).all()


DENSE = nn.Dense(3)
REFUSED = [
    (lambda: jclf.Network(ByKeywords()), r"\*\*kwargs.*train=False"),
    (lambda: jclf.Network(ByAnotherName()), "BatchNorm is off in training.*train=False"),
    (lambda: jclf.Network(nn.Sequential([nn.Dropout(0.1, deterministic=False), DENSE])), "Dropout is on when it"),
    (lambda: jclf.Network(Forgetful()), "off in training. Give ByArgument its `is_training`"),
    (lambda: jclf.Network(Attending()), "Attention is on when it predicts"),
    (lambda: jclf.grid(jclf.Network(ByField()), train=[True, False]), "train would have no effect"),
    (lambda: jclf.Network(DENSE, plateau, learning_rate=0.1, patience=3), "patience is a setting of both"),
    (lambda: jclf.Network(DENSE, long_warm_up, epochs=5), "for the 10 steps of a split"),
    (lambda: jclf.Network(DENSE, optax.chain(optax.clip(1), optax.lookahead(optax.sgd(1), 2, 0.5))), "outermost"),
    (lambda: jclf.Network(Sowing()), 'aux_loss.*Sow into "losses"'),
    (lambda: jclf.Network(NoKernel(), l2=1), "kernel, and it has none"),
    (lambda: jclf.Network(DENSE, optax.adam(0.1), learning_rate=0.2), "learning_rate.*already built"),
    (lambda: jclf.Network(DENSE, optax.adam, learning_rate=0.1, weight_decay=0.1), "weight_decay"),
    (lambda: jclf.Network(DENSE, epoch=3), "epoch"),
    (lambda: jclf.grid(jclf.Network(DENSE), rate=[1, 2]), "no setting 'rate'.*features.*learning_rate"),
    (lambda: jclf.Network(DENSE, start={"kernel": np.zeros((5, 3))}), r"kernel of shape \(5, 3\).*\(4, 3\)"),
    (lambda: jclf.Network(DENSE, start={"weights": np.zeros(3)}), "no such variable"),
    (lambda: jclf.Network(DENSE, objective=lambda apply, p, batch, _: apply(p, batch.x)[:, 0]), "one number"),
    (lambda: jclf.Network(DENSE, objective=lambda *_: (0.0, {"epoch": 1.0})), "another name"),
    (lambda: jclf.Network(DENSE, objective=twice, loss=optax.hinge_loss), "loss=hinge_loss would have no effect"),
    (lambda: jclf.Network(DENSE, evaluate_with=lambda _, state: state), "shaped like the parameters"),
    (lambda: jclf.Network(DENSE, tolerance=0.1), "tolerance=0.1 would have no effect"),
    (lambda: jclf.MLP(solver="adam", momentum=0.9), "momentum=0.9 would have no effect"),
    (lambda: jclf.MLP(solver="adam", reduction="sum"), "reduction=sum would have no effect"),
    (lambda: jclf.MLP(reduction="sum"), "reduction=sum would have no effect"),
    (lambda: jclf.MLP(solver="lbfgs", learning_rate=0.1), "learning_rate=0.1 would have no effect"),
    (lambda: jclf.MLP(validation_fraction=0.3), "early_stopping"),
    (lambda: jclf.Logistic(learning_rate=0.1), "learning_rate=0.1 would have no effect"),
    (lambda: jclf.Logistic(solver="newton", tolerance=0.1), "tolerance=0.1 would have no effect"),
    (lambda: jclf.Perceptron(tolerance=0.1), "tolerance=0.1 would have no effect"),
]


@pytest.mark.parametrize(("candidate", "message"), REFUSED)
def test_what_would_be_ignored_is_refused_before_training(iris, trained, candidate, message):
    with pytest.raises(jclf.InputError, match=message):
        jclf.sweep(iris, [jclf.KNN(), candidate()])
    assert trained == []


@pytest.mark.parametrize("keyword", ["modle", "module"])
def test_load_model_refuses_code_that_the_model_does_not_take(keyword):
    with pytest.raises(jclf.InputError, match=f"{keyword}= would have no effect.*takes no code"):
        jclf.load_model(Path(__file__).parents[1] / "format2" / "mlp.npz", **{keyword: DENSE})


def test_an_optimiser_has_its_true_name_or_is_custom(iris):
    for function in (optax.adamw, optax.lamb, optax.contrib.muon, optax.contrib.prodigy):
        assert f"optimizer={function.__name__}," in repr(jclf.Network(DENSE, function, learning_rate=0.1))
        assert "solver=custom" in repr(jclf.MLP(solver=function(0.1)))
    results = jclf.sweep(iris, jclf.Network(DENSE, optax.lamb, learning_rate=0.1, epochs=1), cv=jclf.Holdout())
    assert "optimiser lamb, learning rate 0.1" in report.methods(results)


def test_a_patience_of_20_means_20(iris):
    networks = jclf.grid(jclf.MLP(3, solver=optax.adam(1e-9), epochs=60), patience=[19, 20, 21, "auto"])
    assert jclf.sweep(iris, networks, cv=jclf.Holdout()).runs.epochs_run.tolist() == [20, 21, 22, 60]


@pytest.mark.parametrize(("is_fast", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_records_have_the_precision_and_the_defaults_that_were_used(tmp_path, monkeypatch, is_fast, expected):
    monkeypatch.setattr(steering, "has_fast_bfloat16", lambda: is_fast)
    x = np.random.default_rng(0).normal(size=(2_100, 60))
    runs = jclf.sweep(jclf.Dataset(x, x[:, 0] > 0), jclf.MLP(100, epochs=1), cv=jclf.Holdout(), out=tmp_path).runs
    for table in (runs, jclf.read_runs(tmp_path)):
        assert table[["model", "precision", "solver", "batch_size"]].values.tolist() == [
            ["MLP(hidden=100, activation=logistic, epochs=1)", expected, "adam", 200]
        ]


def test_annealed_networks_finish_and_have_a_table_and_a_committee_has_no_spread(iris):
    networks = jclf.grid(jclf.AnnealedMLP, hidden=4, cycles=[3, 4], epochs=15)
    results = jclf.sweep(iris, [*networks, jclf.Committee(networks[1], size=2)], seeds=2, cv=2)
    assert set(results.runs.status) == {"finished"}
    assert results.summary().seed_sd.isna().to_dict() == {
        label: "Committee" in label for label in results.labels.values()
    }
    by_cycles = results.runs.groupby("cycles").error.mean()
    assert results.error_table().arctan.to_dict() == pytest.approx({(4, n): by_cycles[n] for n in (3, 4)})
    assert float(jclf.core.annealing.annealing(1.0)) == pytest.approx(0, abs=1e-6)
    assert not {"board", "plan", "store"} & set(dir(results))


def test_old_records_get_their_labels():
    folder = Path(__file__).parents[1] / "format1"
    assert set(jclf.read_runs(folder / "sweep").model) == {
        "Logistic()",
        "KNN(k=3)",
        "MLP(hidden=2, activation=logistic)",
    }


def test_without_jit_a_module_gets_real_arrays_in_the_callers_thread_and_the_same_results(iris):
    seen = set()

    class Watched(nn.Module):
        @nn.compact
        def __call__(self, x):
            seen.add((threading.current_thread(), isinstance(x, jax.core.Tracer), len(x)))
            return nn.Dense(3)(x)

    candidates = [jclf.Network(Watched(), epochs=2, batch_size=40), *jclf.grid(jclf.MLP, hidden=[2, 3], epochs=2)]
    expected = jclf.sweep(iris, candidates, seeds=2, cv=2).runs
    seen.clear()
    with jax.disable_jit():
        runs = jclf.sweep(iris, candidates, seeds=2, cv=2).runs
    assert (threading.current_thread(), False, 40) in seen
    assert {thread for thread, *_ in seen} == {threading.current_thread()}
    np.testing.assert_allclose(runs.log_loss, expected.log_loss, rtol=1e-4)


@pytest.mark.parametrize("healthy", [jclf.Network(DENSE, epochs=2), jclf.MLP(3, epochs=3)], ids=["own", "l-bfgs"])
def test_debug_nans_is_quiet_until_the_users_code_makes_one(iris, healthy):
    with jax.debug_nans():
        assert jclf.sweep(iris, healthy, cv=2).loss_curves().validation_loss.isna().all()
        with pytest.raises(FloatingPointError):
            jclf.fit(iris, jclf.Network(nn.Sequential([DENSE, jnp.log]), epochs=1))


def test_the_pool_runs_side_by_side_nests_and_has_a_serial_mode():
    meeting = threading.Barrier(2, timeout=60)
    assert sorted(in_parallel(lambda _: meeting.wait(), range(2), at_once=2)) == [0, 1]
    nested = in_parallel(lambda a: in_parallel(lambda b: a * b, range(9), at_once=9), range(9), at_once=9)
    np.testing.assert_array_equal(nested, np.outer(range(9), range(9)))
    with jclf.serial():
        assert set(in_parallel(lambda _: threading.current_thread(), range(99), 9)) == {threading.current_thread()}


def test_an_error_in_one_worker_stops_the_others_and_is_the_one_raised():
    meeting, started = threading.Barrier(2, timeout=60), []

    def work(item):
        started.append(item)
        meeting.wait()
        while item == 0:
            in_parallel(lambda _: stop_if_cancelled(), range(2))
        raise KeyError(item)

    with pytest.raises(KeyError, match="1"):
        in_parallel(work, range(9), at_once=2)
    assert sorted(started) == [0, 1]
