"""Files that released versions wrote, with what they predicted then. Neither may ever be regenerated."""

import shutil
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jclf

FORMAT_2 = Path(__file__).parent / "format2"
PREDICTIONS = pd.read_csv(FORMAT_2 / "predictions.csv")


class Tiny(nn.Module):
    units: int

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.Dense(self.units)(x.reshape(len(x), -1))
        x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        return nn.Dense(2)(nn.Dropout(0.1, deterministic=not train)(x))


CODE = {"network": {"module": Tiny(4)}, "images-network": {"module": Tiny(4)}, "mlp-own": {"activation": jnp.sin}}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The new rows hold wild cells and new categories on purpose.
@pytest.mark.parametrize("kind", PREDICTIONS.kind.unique())
def test_format_2_models_give_their_predictions_and_still_do_when_saved_again(kind, tmp_path):
    expected, code = PREDICTIONS[PREDICTIONS.kind == kind], CODE.get(kind, {})
    rows = FORMAT_2 / ("images.npz" if kind.startswith("images") else "new_rows.csv")
    opened = jclf.load_model(FORMAT_2 / f"{kind}.npz", **code)
    opened.save(tmp_path / "again.npz")
    for model in (opened, jclf.load_model(tmp_path / "again.npz", **code)):
        labels, probabilities = model.predict_with_proba(rows)
        assert labels.tolist() == expected.prediction.tolist()
        np.testing.assert_allclose(probabilities[:, 1], expected.probability, atol=1e-5)


def test_a_format_2_summary_is_whole():
    table = jclf.load_model(FORMAT_2 / "logistic-summary.npz").summary().table
    pd.testing.assert_frame_equal(table, pd.read_csv(FORMAT_2 / "summary.csv", index_col=0))


def test_a_format_2_sweep_opens_whole_and_its_folder_takes_new_runs(tmp_path):
    folder, expected = shutil.copytree(FORMAT_2 / "sweep", tmp_path / "sweep"), pd.read_csv(FORMAT_2 / "runs.csv")
    saved = jclf.read_runs(folder)
    listed = saved[saved.seed == 0]  # The committee's second member has runs too.
    np.testing.assert_allclose(sorted(listed.log_loss), sorted(expected.log_loss))
    assert sum(map(len, listed.predicted)) == expected.held_out_rows.sum()
    assert all(np.isfinite(curves[:, 3]).all() and len(curves) == 3 for curves in saved[saved.kind == "Network"].curves)
    jclf.sweep(jclf.load(FORMAT_2 / "rows.csv"), jclf.KNN(4), cv=2, out=folder)
    assert len(jclf.read_runs(folder)) == len(saved) + 2


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_format_3_blend_predicts_as_before_and_says_what_it_lacks():
    folder, rows = FORMAT_2.with_name("format3"), FORMAT_2 / "new_rows.csv"
    model, expected = jclf.load_model(folder / "blend.npz"), pd.read_csv(folder / "predictions.csv")
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], expected.probability, atol=1e-5)
    shares = model.explain(rows, of=model.classes[1], background=rows)
    np.testing.assert_allclose(shares.sum(axis=1), expected.probability, atol=1e-5)
    assert "Drift was not checked" in str(model.evaluate(FORMAT_2 / "rows.csv"))
    with pytest.raises(jclf.InputError, match="background="):
        model.explain(rows)
