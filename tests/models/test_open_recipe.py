"""Optimisers with named settings, objectives, starts and evaluation weights, each against a loop written by hand."""

import re
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jclf
from jclf import report
from jclf.core import Batch
from jclf.training.shuffle import shuffled

MANUAL = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/own-code.md").read_text("utf-8"), re.S)
cross_entropy = optax.softmax_cross_entropy_with_integer_labels
assert_same = partial(jax.tree.map, partial(np.testing.assert_allclose, atol=2e-5))


class Dense(nn.Module):
    units: int = 4

    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(nn.tanh(nn.Dense(self.units)(x)))


def apply(params, x):
    return Dense().apply({"params": params}, x)


def mean_loss(params, batch, key=None):
    return batch.weights @ cross_entropy(apply(params, batch.x), batch.y)


def from_the_manual(name):
    (example,) = (example for example in MANUAL if f"def {name}(" in example)
    assert len(example.strip().splitlines()) <= 10
    names = {"jax": jax, "jnp": jnp, "optax": optax, "plain": jclf.Network(Dense())}
    exec(example, names)
    return names


def batches(model, data, epochs, size=50):
    """The batches and keys that seed 0 gets."""
    x, key = model.scaled(data), jax.random.key(0)
    for epoch in range(epochs):
        for index, rows in enumerate(np.split(np.asarray(shuffled(key, jnp.int32(epoch), len(x))), len(x) // size)):
            yield Batch.of(x[rows], data.y[rows]), jax.random.fold_in(jax.random.fold_in(key, epoch), index)


def by_hand(model, data, optimizer, loss=mean_loss, epochs=3, **extras):
    """The parameters after each step, and the optimiser's last state."""
    steps = [Dense().init(jax.random.key(0), data.x[:1])["params"]]
    state, gradient = optimizer.init(steps[0]), jax.jit(jax.grad(loss))
    for batch, key in batches(model, data, epochs):
        named = {name: partial(function, batch=batch) for name, function in extras.items()}
        updates, state = optimizer.update(gradient(steps[-1], batch, key), state, steps[-1], **named)
        steps.append(optax.apply_updates(steps[-1], updates))
    return steps, state


def fitted(data, *settings, **named):
    model = jclf.fit(data, jclf.Network(Dense(), *settings, epochs=3, batch_size=50, **named))
    return model, model.flax()[1]["params"]


def test_the_manuals_mixup_is_a_hand_written_loop(iris):
    def mixed(params, batch, key):
        share, targets = jax.random.beta(key, 0.4, 0.4), jax.nn.one_hot(batch.y, 3)
        x, targets = (share * part + (1 - share) * jnp.flip(part, 0) for part in (batch.x, targets))
        return optax.softmax_cross_entropy(apply(params, x), targets).mean()

    model, params = fitted(iris, learning_rate=0.05, objective=from_the_manual("mixup")["mixup"])
    assert_same(params, by_hand(model, iris, optax.adam(0.05), mixed)[0][-1])


def test_the_manuals_gradient_penalty_is_a_hand_written_loop_and_logs_its_mean_by_epoch(iris):
    def slopes(params, batch):
        slope = jax.grad(lambda row, label: cross_entropy(apply(params, row[None]), label[None])[0])
        return jnp.linalg.norm(jax.vmap(slope)(batch.x, batch.y), axis=1)

    def penalised(params, batch, key):
        return mean_loss(params, batch) + 0.1 * jnp.mean(slopes(params, batch) ** 2)

    model, params = fitted(iris, learning_rate=0.05, objective=from_the_manual("gradient_penalty")["gradient_penalty"])
    steps, _ = by_hand(model, iris, optax.adam(0.05), penalised)
    assert_same(params, steps[-1])
    logged = [slopes(before, batch).mean() for before, (batch, _) in zip(steps, batches(model, iris, 3), strict=False)]
    np.testing.assert_allclose(model.loss_curve.slope, np.reshape(logged, (3, 3)).mean(axis=1), rtol=1e-4)


def test_the_manuals_averaged_weights_are_a_hand_written_loop(iris):
    model = jclf.fit(iris, from_the_manual("with_average")["averaged"].with_settings(epochs=3, batch_size=50))
    (average, *later), _ = by_hand(model, iris, optax.adam(0.01))
    for params in later:
        average = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, average, params)
    assert_same(model.flax()[1]["params"], average)


def cosine(learning_rate, steps):
    return optax.adam(optax.cosine_decay_schedule(learning_rate, steps))


def warm_up(learning_rate, steps):
    """This schedule needs the value of its rate."""
    return optax.adam(optax.warmup_cosine_decay_schedule(0, learning_rate, 2, steps))


@pytest.mark.parametrize("schedule", [cosine, warm_up])
def test_a_schedule_gets_the_updates_of_its_own_run(iris, schedule):
    for data, steps in ((iris, 9), (iris.subset(np.arange(150) % 3 > 0), 6)):
        model, params = fitted(data, schedule, learning_rate=0.1)
        assert_same(params, by_hand(model, data, schedule(0.1, steps))[0][-1])
        assert model.status == "finished"


def test_six_learning_rates_compile_once_and_appear_in_labels_records_and_tables(iris, compiled, tmp_path):
    rates = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3]
    networks = jclf.grid(jclf.Network(Dense(), cosine, learning_rate=0.01, epochs=4), learning_rate=rates, units=4)
    results = jclf.sweep(iris, networks, cv=2, out=tmp_path)
    assert [compiled().count(name) for name in ("advance", "answer", "_compiled_init")] == [1, 1, 1]
    assert results.runs.model[0] == "Network(Dense(), optimizer=cosine, learning_rate=0.001, epochs=4)"
    losses = results.table("learning_rate", "units", "log_loss")[4]
    assert (losses.index.tolist(), losses.is_monotonic_decreasing) == (rates, True)
    saved = jclf.read_runs(tmp_path)
    assert dict(zip(saved.model, saved.learning_rate, strict=True)) == dict(
        zip(map(repr, networks), rates, strict=True)
    )


def test_logged_values_reach_curves_records_and_files(iris, tmp_path):
    def objective(apply, params, batch, key):
        loss = batch.weights @ cross_entropy(apply(params, batch.x), batch.y)
        return loss, {"size": optax.tree.norm(params), "twice": 2 * loss}

    network = jclf.Network(
        Dense(),
        objective=objective,
        epochs=4,
        batch_size=None,
        weight_decay=0.1,
        optimizer=optax.adamw,
        learning_rate=0.01,
    )
    first, resumed = (jclf.sweep(iris, [jclf.MLP(2, epochs=3), network], seeds=2, cv=2, out=tmp_path) for _ in range(2))
    curves = resumed.loss_curves(network)
    assert curves.equals(first.loss_curves(network))
    np.testing.assert_allclose(curves.twice, 2 * curves.train_loss, rtol=1e-6)
    assert len(report.plot_loss_curves(curves, value="size").lines) == 4
    (model := resumed.refit(network)).save(tmp_path / "m.npz")
    again = jclf.load_model(tmp_path / "m.npz", module=Dense())
    assert (again.loss_curve.equals(model.loss_curve), repr(again)) == (True, repr(model))


def test_a_short_last_batch_weighs_its_rows_as_a_full_one_does(iris):
    def objective(apply, params, batch, key):
        return 0 * apply(params, batch.x).sum(), {"total": batch.weights.sum(), "heaviest": batch.weights.max()}

    curve = jclf.fit(iris, jclf.Network(Dense(), objective=objective, epochs=1, batch_size=100)).loss_curve
    np.testing.assert_allclose([curve.total[1], curve.heaviest[1]], [(1 + 0.5) / 2, 0.01], rtol=1e-5)


def test_a_start_replaces_the_variables_that_it_gives_and_no_others(iris):
    given = {"Dense_1": {"kernel": np.full((4, 4), 0.3, np.float32)}}
    drawn = Dense().init(jax.random.key(0), iris.x)["params"]
    for start in (given, {"params": given}):
        _, params = fitted(iris, optax.sgd, learning_rate=0.0, start=start)
        assert_same(params, drawn | {"Dense_1": drawn["Dense_1"] | given["Dense_1"]})


def test_schedule_free_weights_are_scored_where_the_optimiser_means_them(iris):
    model, params = fitted(iris, optax.contrib.schedule_free_adamw, learning_rate=0.1)
    steps, state = by_hand(model, iris, optax.contrib.schedule_free_adamw(0.1))
    assert_same(params, optax.contrib.schedule_free_eval_params(state, steps[-1]))
    assert optax.tree.norm(optax.tree.sub(params, steps[-1])) > 0.05


def sam(**options):
    return optax.contrib.sam(optax.sgd(0.3), optax.chain(optax.contrib.normalize(), optax.sgd(0.1)), **options)


@pytest.mark.parametrize(
    ("optimizer", "extras", "step"),
    [
        (optax.MultiSteps(optax.adam(0.1), 3), {}, -1),
        (sam(), {}, -2),  # The ninth step is a perturbation.
        (sam(opaque_mode=True), {"grad_fn": lambda params, _, batch: jax.grad(mean_loss)(params, batch)}, -1),
        (optax.contrib.sophia(0.05), {"obj_fn": mean_loss}, -1),
    ],
    ids=["MultiSteps", "sam", "opaque sam", "sophia"],
)
def test_optimisers_that_need_more_than_a_gradient_get_it(iris, optimizer, extras, step):
    model, params = fitted(iris, optimizer)
    assert_same(params, by_hand(model, iris, optimizer, **extras)[0][step])


def test_lookahead_keeps_both_sets_of_weights_and_predicts_with_the_slow(iris):
    optimizer = optax.lookahead(optax.adam(0.1), sync_period=2, slow_step_size=0.5)
    model, found = fitted(iris, optimizer)
    params = optax.LookaheadParams.init_synced(Dense().init(jax.random.key(0), iris.x)["params"])
    state = optimizer.init(params)
    for batch, _ in batches(model, iris, 3):
        updates, state = optimizer.update(jax.grad(mean_loss)(params.fast, batch), state, params)
        params = optax.apply_updates(params, updates)
    assert_same(found, params.slow)


def test_a_sown_loss_is_added(iris):
    class Sowing(nn.Module):
        @nn.compact
        def __call__(self, x):
            logits = nn.Dense(3)(nn.tanh(nn.Dense(4)(x)))
            self.sow("losses", "by_row", (logits**2).sum(axis=1))
            self.sow("losses", "one", jnp.abs(logits).mean())
            return logits

    def with_both(params, batch, key):
        logits = apply(params, batch.x)
        return mean_loss(params, batch) + (logits**2).sum(axis=1).mean() + jnp.abs(logits).mean()

    model = jclf.fit(iris, jclf.Network(Sowing(), learning_rate=0.05, epochs=3, batch_size=50))
    assert_same(model.flax()[1], {"params": by_hand(model, iris, optax.adam(0.05), with_both)[0][-1]})


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_any_random_stream_is_new_at_each_step_and_fixed_outside_training(iris):
    class Noisy(nn.Module):
        @nn.compact
        def __call__(self, x):
            noise, other = (jax.random.normal(self.make_rng(name)) for name in ("noise", "dropout"))
            return 0 * nn.Dense(3)(x) + jnp.array([[noise, other, 0]])

    def objective(apply, params, batch, key):
        first, second = apply(params, batch.x)[0], apply(params, batch.x)[0]
        return 0 * first.sum(), {"noise": first[0], "other": first[1], "again": second[0]}

    model = jclf.fit(iris, jclf.Network(Noisy(), objective=objective, epochs=200, batch_size=None))
    np.testing.assert_allclose(model.loss_curve[["noise", "other", "again"]].cov(), np.eye(3), atol=0.3)
    np.testing.assert_array_equal(model.predict_proba(iris), model.predict_proba(iris))


def test_a_models_own_weights_start_a_sweep_whose_splits_have_other_columns(iris):
    data = jclf.Dataset(pd.DataFrame(np.where(np.arange(600).reshape(150, 4) < 9, np.nan, iris.x)), iris.y)
    trained = jclf.fit(data, jclf.Network(Dense(), learning_rate=0.1))
    frozen = jclf.Network(Dense(), learning_rate=0.0, epochs=1, start=trained.flax()[1])
    np.testing.assert_allclose(jclf.fit(data, frozen).predict_proba(data), trained.predict_proba(data), atol=1e-6)
    assert jclf.sweep(data, frozen, cv=3).best.error < 0.15


def test_a_committee_of_different_modules_with_odd_names_in_them_saves_and_loads(iris, tmp_path):
    class Normed(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.WeightNorm(nn.Dense(3))(x)

    modules = [Dense(), Normed()]
    model = jclf.fit(iris, jclf.Committee([jclf.KNN(), *(jclf.Network(module, epochs=1) for module in modules)], 1))
    model.save(tmp_path / "m.npz")
    again = jclf.load_model(tmp_path / "m.npz", module=modules)
    np.testing.assert_array_equal(again.predict_proba(iris), model.predict_proba(iris))


def test_a_modules_field_called_features_is_still_its_own(iris):
    networks = jclf.grid(jclf.Network(nn.Dense(1), epochs=1), features=[3])
    assert (networks[0].module.features, networks[0].features) == (3, "pixels")
    assert set(jclf.sweep(iris, networks, cv=2).runs.features) == {3}
    assert networks[0].with_settings(features="pretrained").form.features == "pretrained"
