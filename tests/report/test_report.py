import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.calibration import calibration_curve

import jclf
from jclf import report

LABELS = ["$x^$", "_hidden", r"a_b%\&", "<script>"]


def new_axes():
    return Figure().add_subplot()


def shown(ax):
    """Every text of the plot as it is really drawn."""
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer, format="svg")
    return buffer.getvalue().replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def test_csv_defuses_formulas_and_leaves_numbers():
    table = pd.DataFrame({"=a": ["=1+1", "@x", "+cmd", "-2+3", "-1", "-1.5e3", "-", "ok"], "n": -1})
    header, *rows = report.to_csv(table).splitlines()
    assert header == "'=a,n"
    assert rows == [f"{cell},-1" for cell in ("'=1+1", "'@x", "'+cmd", "'-2+3", "-1", "-1.5e3", "-", "ok")]


def test_csv_keeps_the_row_labels():
    assert report.to_csv(jclf.confusion_table(["=a", "b"], ["b", "b"])) == "true,'=a,b\n'=a,0,1\nb,0,1\n"


def test_latex_and_markdown_escape_labels():
    table = pd.DataFrame({"$x$|": [-1, 2]}, index=["a_b%", "<b>\\"])
    assert report.to_latex(table).splitlines()[1:5] == [
        r" & \$x\$\textbar{} \\",
        r"\hline",
        r"a\_b\% & -1 \\",
        r"\textless{}b\textgreater{}\textbackslash{} & 2 \\",
    ]
    assert report.to_markdown(table).splitlines()[::3] == [r"|  | \$x\$\| |", r"| \<b>\\ | 2 |"]


def test_labels_stay_text_in_plots_and_notebooks():
    x = np.random.default_rng(0).normal(size=(40, 2))
    data = jclf.Dataset(pd.DataFrame(x, columns=["$a$", "b"]), np.repeat(LABELS, 10), name="<script>")
    results = jclf.sweep(data, jclf.KNN(30))
    model = results.refit()
    for ax in (
        report.plot_confusion(results.confusion(), new_axes()),
        report.plot_regions(model, data, new_axes(), resolution=20),
        report.plot_neighbours(model, data, [0, 0], new_axes()),
    ):
        assert [label for label in LABELS if label not in shown(ax)] == []
    assert "<script>" not in results._repr_html_()
    assert "KNN(k=30)" in results._repr_html_()


def test_the_sigmoid_and_its_boundary_are_the_models():
    data = jclf.Dataset([0, 0, 0, 0, 1, 1, 1, 1], [1, 0, 0, 0, 1, 1, 1, 0])
    ax = new_axes()
    assert report.plot_sigmoid(jclf.fit(data, jclf.Logistic(l2=0)), data, ax) is ax
    curve, boundary = ax.lines
    np.testing.assert_allclose(curve.get_ydata(), 1 / (1 + 3.0 ** (1 - 2 * curve.get_xdata())), atol=1e-6)
    assert boundary.get_xdata()[0] == pytest.approx(0.5, abs=1e-3)


def test_curves_draw_the_held_out_and_training_errors_with_bands(iris):
    results = jclf.sweep(iris, jclf.grid(jclf.KNN, k=[9, 1, 3]), train_sizes=[0.5])
    curve = results.validation_curve("k").sort_values("k")
    ax = report.plot_validation_curve(results.validation_curve("k"), new_axes())
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines[:2]], [curve.error, curve.train_error])
    assert len(ax.collections) == 2
    sizes = report.plot_learning_curve(results.learning_curve(), new_axes()).lines[0].get_xdata()
    np.testing.assert_allclose(sizes, [60, 120], atol=1)


def test_a_plot_of_the_wrong_width_is_refused(iris):
    with pytest.raises(jclf.InputError, match="takes 2 numeric features, and the data has 4"):
        report.plot_regions(jclf.fit(iris, jclf.KNN()), iris)


def test_with_many_classes_the_report_lists_the_commonest_mistakes():
    data = jclf.Dataset(np.random.default_rng(0).normal(size=(300, 2)), [f"c{row % 50}" for row in range(300)])
    page = report.to_html(jclf.sweep(data, jclf.KNN(1)))
    assert "commonest mistakes" in page
    assert 'class="confusion' not in page


def test_a_mistake_tells_a_new_category_from_a_blank():
    rows = pd.DataFrame({"size": np.arange(40.0) % 10, "port": ["north", "south"] * 20})
    new = pd.DataFrame({"size": [0.0, 1.0, 9.0], "port": ["east", None, "north"]})
    data = jclf.Dataset(rows, rows["size"] > 4, test=(new, [True, True, True]), independent_rows=True)
    page = report.to_html(jclf.sweep(data, jclf.Logistic()))
    assert page.count("(new)") == 1


def test_the_reports_network_table_averages_over_nothing_but_seeds_and_folds(iris):
    networks = jclf.grid(jclf.MLP, hidden=2, l2=[0.03, 30], epochs=30)
    results = jclf.sweep(iris, networks, train_sizes=[0.1])
    table = report.to_html(results).split("Networks by size and activation")[1].split("</table>")[0]
    for network in networks:
        own = results.runs[(results.runs.l2 == network.l2) & (results.runs.split < 5)]
        assert f"<td>2</td><td>{network.l2:g}</td><td>{own.error.mean():.3f}" in table


def test_names_of_classes_do_not_overlap_and_legends_cover_nothing():
    metals = jclf.load("metals")
    ax = report.plot_regions(jclf.fit(metals, jclf.KNN(20)), metals, Figure((10, 8)).add_subplot(), resolution=20)
    ax.figure.draw_without_rendering()
    boxes = [name.get_bbox_patch().get_window_extent() for name in ax.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 27
    results = jclf.sweep(metals, jclf.grid(jclf.KNN, k=[1, 9], weights=["uniform", "distance"]), cv=2)
    for ax in (
        report.plot_validation_curve(results.validation_curve("k"), new_axes()),
        report.plot_roc(results, ax=new_axes()),
    ):
        assert "chance" in shown(ax)
        assert not ax.get_legend().get_window_extent().overlaps(ax.bbox)


def test_the_curves_and_their_areas_are_scikit_learns(iris):
    results = jclf.sweep(jclf.Dataset(iris.x[:, :2], iris.y == 1), jclf.KNN(7))
    rows = results.predictions()
    truth, scores = rows.true, rows.p_True
    roc, precision = report.plot_roc(results, ax=new_axes()), report.plot_precision_recall(results, ax=new_axes())
    np.testing.assert_allclose(roc.lines[0].get_data(), metrics.roc_curve(truth, scores, drop_intermediate=False)[:2])
    theirs = np.array(metrics.precision_recall_curve(truth, scores)[1::-1])
    np.testing.assert_allclose(precision.lines[0].get_data(), theirs[:, ::-1])
    assert f"area {metrics.roc_auc_score(truth, scores):.3f}" in shown(roc)
    theirs = calibration_curve(truth, scores, n_bins=5, strategy="quantile")[::-1]
    np.testing.assert_allclose(report.plot_calibration(results, ax=new_axes()).lines[0].get_data(), theirs, atol=1e-6)
