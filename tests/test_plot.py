import string
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from matplotlib.dates import date2num
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)
from sklearn_kertest.functional import GPReconstruction, curve_kernels
from sklearn_kertest.kernels import Energy, Gaussian, Linear, Polynomial
from sklearn_kertest.plot import (
    FeatureDisplay,
    NullDisplay,
    ScanDisplay,
    SearchDisplay,
    WitnessDisplay,
)

# As mathematics the first does not parse, and legends may drop the second.
AWKWARD = ["$a_$b^", "_c"]


@pytest.fixture(autouse=True)
def close_figures():
    pyplot.close("all")
    yield
    pyplot.close("all")


@pytest.fixture
def data(rng):
    """Two groups, which differ in column 2."""
    X, y = rng.normal(size=(60, 4)), np.repeat([0, 1], 30)
    X[:, 2] += 3 * y
    return X, y


def mmd(kernel=None, **params):
    return MMDTwoSample(kernel, n_resamples=199, random_state=0, **params)


def legend(display):
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]


def rows(display):
    return [text.get_text() for text in display.ax_.get_yticklabels()]


def assert_drawn_as_typed(display, names):
    display.figure_.canvas.draw()
    for name in names:
        texts = [t for t in display.figure_.findobj(Text) if name in t.get_text()]
        assert texts
        assert not any(text.get_parse_math() for text in texts)


@pytest.fixture(
    params=[FeatureDisplay, NullDisplay, WitnessDisplay, SearchDisplay, ScanDisplay]
)
def case(request, data):
    """A display's class, an unfitted estimator, and the other arguments."""
    kind = request.param
    estimator = {
        FeatureDisplay: KernelSearchCV(mmd()),
        SearchDisplay: KernelSearchCV(mmd()),
        ScanDisplay: FeatureSetScan(mmd()),
    }.get(kind, mmd())
    return kind, estimator, data if kind is WitnessDisplay else ()


def test_draws_on_the_given_axes_and_again_on_new_ones(case, data):
    kind, estimator, args = case
    figure, ax = pyplot.subplots()
    display = kind.from_estimator(estimator.fit(*data), *args, ax=ax)
    assert display.ax_ is ax and display.figure_ is figure
    assert len(pyplot.get_fignums()) == 1
    assert display.plot() is display and display.ax_ is not ax


def test_refuses_unfitted_and_foreign_estimators(case, data):
    kind, estimator, args = case
    with pytest.raises(NotFittedError):
        kind.from_estimator(estimator, *args)
    with pytest.raises(ValueError, match=r"estimator must be .* got PCA"):
        kind.from_estimator(PCA().fit(data[0]), *args)


def test_matplotlib_is_needed_only_to_draw():
    code = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "from sklearn_kertest.plot import NullDisplay\n"
        "NullDisplay(null_distribution=[0, 1], statistic=1).plot()"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    )
    assert "ImportError: NullDisplay needs matplotlib" in result.stderr
    assert '"plot" extra' in result.stderr


@pytest.mark.parametrize(
    "test", [mmd(), KernelAssociationTest(random_state=0), KSDGoodnessOfFit()]
)
def test_null_counts_every_resample(test, data):
    test.fit(data[0][:, :2], data[1])
    display = NullDisplay.from_estimator(test, bins=7)
    assert len(display.bars_) == 7
    assert display.bars_.datavalues.sum() == len(test.null_distribution_)
    assert display.statistic == test.statistic_


def test_null_of_a_search_has_the_calibrated_pvalue(data):
    pipeline = make_pipeline(StandardScaler(), KernelSearchCV(mmd())).fit(*data)
    assert NullDisplay.from_estimator(pipeline).pvalue == pipeline[-1].pvalue_


@pytest.mark.parametrize("statistic, visible", [(2.0, True), (1000.0, False)])
def test_null_keeps_its_scale_under_a_far_statistic(statistic, visible):
    display = NullDisplay(null_distribution=[0, 0.5, 1], statistic=statistic).plot()
    assert (display.ax_.get_xlim()[1] > statistic) == visible
    assert ("off the scale" in legend(display)[1]) != visible


def test_null_needs_resamples(data):
    with pytest.raises(ValueError, match="'pearson3', which leaves no resamples"):
        NullDisplay.from_estimator(mmd(method="pearson3").fit(*data))


@pytest.mark.parametrize("group, sign", [(None, 1), (1, -1)])
def test_witness_of_one_column_is_a_line(data, group, sign):
    X, y = data[0][:, 2:3], data[1]
    test = mmd().fit(X, y)
    x, values = WitnessDisplay.from_estimator(test, X, group=group).artist_.get_data()
    assert_allclose(values, sign * test.witness(x[:, None]))
    assert sign * values[x < 1].mean() > 0


@pytest.mark.parametrize("features, order", [(None, [0, 1]), ([1, 0], [1, 0])])
def test_witness_of_two_columns_is_contours(data, features, order):
    X, y = data[0][:, 1:3], data[1]
    test = mmd().fit(X, y)
    display = WitnessDisplay.from_estimator(test, X, y, features=features)
    *coordinates, values = (array.ravel() for array in display.mesh)
    assert_allclose(values, test.witness(np.transpose(coordinates)[:, order]))
    assert display.ax_.get_xlabel() == f"x{order[0]}"


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_witness_of_many_columns_finds_the_difference(data, container):
    X, y = container(data[0]), data[1]
    test = mmd().fit(X, y)
    display = WitnessDisplay.from_estimator(test, X)
    assert display.ax_.get_xlabel() == "x2"
    assert_allclose(display.artist_.get_array(), test.witness(X))


def test_witness_of_one_of_three_groups(data):
    X, y = data[0], np.resize(["a", "b", "c"], 60)
    test = mmd().fit(X, y)
    display = WitnessDisplay.from_estimator(test, X, y, group="c")
    assert_allclose(display.witness, test.witness(X)[:, 2])
    assert legend(display) == ["a", "b", "c"]


def test_witness_with_a_constant_column(data):
    X, y = np.c_[data[0][:, 2], np.ones(60)], data[1]
    assert WitnessDisplay.from_estimator(mmd().fit(X, y), X, y).mesh is None


@pytest.mark.parametrize("n_columns", [1, 2, 4])
def test_witness_draws_names_as_typed(data, n_columns):
    X = pd.DataFrame(data[0], columns=[*AWKWARD, "u", "v"]).iloc[:, :n_columns]
    y, features = np.array(["$5_$6^", "_ctl"])[data[1]], AWKWARD[:n_columns]
    display = WitnessDisplay.from_estimator(mmd().fit(X, y), X, y, features=features)
    assert legend(display) == ["$5_$6^", "_ctl"]
    assert_drawn_as_typed(display, [*features, *set(y)])


def test_witness_of_a_mixed_frame_through_a_pipeline(data):
    X, y = pd.DataFrame(data[0][:, :2], columns=["u", "v"]), data[1]
    X["kind"] = pd.Categorical(np.array(AWKWARD)[y])
    encoder = make_column_transformer(
        (OneHotEncoder(), ["kind"]), remainder="passthrough"
    )
    search = KernelSearchCV(make_pipeline(encoder, mmd())).fit(X, y)
    display = WitnessDisplay.from_estimator(search, X, y)
    assert display.ax_.get_xlabel() == "kind"
    assert_drawn_as_typed(display, AWKWARD)


@pytest.mark.parametrize("named", [True, False])
def test_witness_of_curves_sorts_the_grid_and_skips_gaps(data, named):
    (values, y), grid = data, [3.0, 0.5, 1.0, 7.0]
    values[0, 2] = np.nan
    X = pd.DataFrame(values, columns=grid) if named else values
    test = mmd(Gaussian(transform=GPReconstruction(grid))).fit(X, y)
    display = WitnessDisplay.from_estimator(test, X, grid=None if named else grid)
    place = np.abs(display.artist_.get_array() - test.witness(X)[0]).argmin()
    expected = np.c_[[0.5, 3, 7], values[0, [1, 0, 3]]]
    assert_allclose(display.artist_.get_segments()[place], expected)


def test_witness_of_one_channel(data):
    X, test = data[0], mmd().fit(*data)
    display = WitnessDisplay.from_estimator(test, X, grid=[0, 1], channel=1)
    assert_array_equal(display.X, X[:, 2:])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"features": [0, 1, 2]}, "one or two columns"),
        ({"features": "x0"}, "a list"),
        ({"features": ["age"]}, "'age', which is neither"),
        ({"features": [0], "grid": range(4)}, "not both"),
        ({"grid": range(3)}, "grid has 3 points"),
        ({"grid": range(4), "channel": 1}, "channel"),
        ({"group": 2}, r"group must be one of \[0, 1\]"),
        ({"y": [0, 1]}, "inconsistent numbers of samples"),
    ],
)
def test_witness_refuses(data, options, message):
    with pytest.raises(ValueError, match=message):
        WitnessDisplay.from_estimator(mmd().fit(*data), data[0], **options)


def test_witness_refuses_a_precomputed_kernel(data):
    K = RBF()(data[0])
    with pytest.raises(ValueError, match="no features to draw"):
        WitnessDisplay.from_estimator(mmd("precomputed").fit(K, data[1]), K)


@pytest.mark.parametrize("test", [mmd(), KernelAssociationTest(), KSDGoodnessOfFit()])
@pytest.mark.parametrize("param", ["auto", "bandwidth", None])
def test_search_tells_the_default_candidates_apart(test, param, data):
    X, y = data
    search = KernelSearchCV(test, random_state=0).fit(X[:, :2], y)
    display = SearchDisplay.from_estimator(search, param=param)
    values = [None] * len(display.labels) if param != "bandwidth" else display.values
    assert len(set(zip(display.labels, map(str, values), strict=True))) == len(values)
    assert_array_equal(display.scores, search.cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    "estimator, grid, axis, curves",
    [
        (mmd(), {"kernel__factor": [2, 0.5]}, "median distance", [[0.5, 2]]),
        (mmd(RBF()), {"kernel__length_scale": [1, 3]}, "Length scale", [[1, 3]]),
        (
            mmd(Gaussian(factor=2)),
            {"kernel__length_scale": [1, 3], "regularization": [None, 1]},
            "Length scale",
            [[2, 6], [2, 6]],
        ),
        (mmd(), {"regularization": [1, 0.1]}, "γ", [[0.1, 1]]),
        (
            make_pipeline(PCA(), mmd()),
            {"pca__n_components": [1, 2], "mmdtwosample__kernel__factor": [1, 2]},
            "median distance",
            [[1, 2], [1, 2]],
        ),
        (
            mmd(),
            [{"kernel__factor": [1, 2]}, {"kernel__factor": [1], "n_components": [5]}],
            "median distance",
            [[1, 2], [1]],
        ),
    ],
)
def test_search_curves(data, estimator, grid, axis, curves):
    search = KernelSearchCV(estimator, grid).fit(*data)
    display = SearchDisplay.from_estimator(search)
    assert axis in display.ax_.get_xlabel()
    assert [line.get_xdata().tolist() for line in display.lines_] == curves
    drawn = np.concatenate([line.get_ydata() for line in display.lines_])
    assert_allclose(np.sort(drawn), np.sort(search.cv_results_["mean_test_score"]))
    assert display.ax_.lines[-1].get_ydata()[0] == search.best_score_


def test_search_draws_a_level_line_for_a_kernel_without_bandwidth(data):
    grid = {"kernel": [Linear(), Gaussian(factor=1), Gaussian(factor=2)]}
    search = KernelSearchCV(mmd(), grid).fit(*data)
    display = SearchDisplay.from_estimator(search)
    assert legend(display) == ["Linear", "Gaussian", "Chosen"]
    assert_allclose(display.lines_[0].get_ydata(), display.scores[0])


@pytest.mark.parametrize(
    "kernels",
    [
        [Linear(), Energy(), Polynomial(2), Polynomial(3)],
        [None, RBF() + Matern(), RBF([1, 2, 3, 4])],
        [Gaussian(), Gaussian(5.0)],
        [Linear()],
        curve_kernels(),
    ],
)
def test_search_lists_kernels_with_no_common_axis(data, kernels):
    search = KernelSearchCV(mmd(), {"kernel": kernels}).fit(*data)
    display = SearchDisplay.from_estimator(search)
    assert len(set(rows(display))) == len(kernels)
    assert rows(display)[0] == display.labels[search.best_index_]
    with pytest.raises(ValueError, match="no regularization"):
        SearchDisplay.from_estimator(search, param="regularization")


def test_search_list_keeps_a_chosen_candidate_of_low_score():
    labels = [str(i) for i in range(40)]
    display = SearchDisplay(scores=range(40), labels=labels, best_index=0).plot()
    assert rows(display) == [*labels[:14:-1], "0"]


@pytest.mark.parametrize("values", [None, [1, 2]])
def test_search_draws_labels_as_typed(values):
    display = SearchDisplay(scores=[1, 2], labels=AWKWARD, values=values).plot()
    assert_drawn_as_typed(display, AWKWARD)


@pytest.fixture
def scan(data):
    sets = {"skipped": [], AWKWARD[0]: [0, 1], AWKWARD[1]: [2, 3]}
    return FeatureSetScan(mmd(), sets).fit(*data)


def test_scan_ranks_the_tested_sets(scan):
    display = ScanDisplay.from_estimator(scan)
    assert rows(display) == AWKWARD[::-1]
    assert_allclose(
        display.artists_[0].datavalues[0],
        -np.log10(scan.results_["pvalue_adjusted"][2]),
    )
    assert display.ax_.lines[0].get_xdata()[0] == -np.log10(scan.alpha)
    assert_drawn_as_typed(display, AWKWARD)
    assert rows(ScanDisplay.from_estimator(scan, n_sets=1)) == ["_c"]


def test_scan_qq_against_the_medians_of_order_statistics(scan):
    display = ScanDisplay(results=pd.DataFrame(scan.results_)).plot(kind="qq")
    points = np.vstack([artist.get_offsets() for artist in display.artists_])
    expected = np.c_[stats.beta.median([1, 2], [2, 1]), scan.results_["pvalue"][:0:-1]]
    assert_allclose(10**-points, expected)


def test_scan_refuses(scan):
    with pytest.raises(ValueError, match="kind must be one of"):
        ScanDisplay.from_estimator(scan, kind="bars")
    with pytest.raises(ValueError, match="n_sets must be a positive integer"):
        ScanDisplay.from_estimator(scan, n_sets=0)
    with pytest.raises(ValueError, match="Every set was skipped"):
        ScanDisplay(results=pd.DataFrame(scan.results_)[:1]).plot()


def ticks(axis):
    axis.figure.canvas.draw()
    return [text.get_text() for text in axis.get_ticklabels(which="both")]


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame])
def raw(request, data):
    """A frame with a gap in the first row of every column."""
    (X, y), days = data, pd.date_range("2024-01-01", periods=60, freq="5D")
    columns = {
        "number": X[:, 2].tolist(),
        "when": days.to_pydatetime()[np.argsort(X[:, 0])].tolist(),
        "kind": AWKWARD * 30,
        "flag": (X[:, 1] > 0).tolist(),
        "id": [f"row {i}" for i in range(60)],
    }
    return request.param({name: [None, *c[1:]] for name, c in columns.items()}), y


@pytest.mark.parametrize(
    "name, expected",
    [
        ("number", {"0", "2"}),
        ("when", {"Jul"}),
        ("kind", set(AWKWARD)),
        ("flag", {"False", "True"}),
        ("id", {"(other)"}),
    ],
)
def test_witness_of_a_raw_frame_draws_every_row(raw, name, expected):
    X, y = raw
    test = mmd(serial=False).fit(X, y)
    display = WitnessDisplay.from_estimator(test, X, features=[name])
    labels, (x, witness) = ticks(display.ax_.xaxis), display.artist_.get_data()
    assert {*expected, "(missing)"} <= set(labels) and len(labels) < 10
    assert_allclose(witness, test.witness(X))
    assert x[0] < x[1:].min() or x[0] > x[1:].max()
    plane = WitnessDisplay.from_estimator(test, X)
    assert plane.ax_.get_xlabel() == "number"
    assert np.isfinite(plane.artist_.get_offsets().filled(np.nan)).all()


def test_witness_marks_the_groups_of_curves_on_dates(rng):
    days, y = pd.date_range("2024-03-01", periods=30), np.resize(AWKWARD, 20)
    X = pd.DataFrame(rng.normal(size=(20, 30)).cumsum(axis=1), columns=days)
    X.iloc[0, 1:] = np.nan
    test = mmd(Gaussian(transform=GPReconstruction())).fit(X, y)
    display = WitnessDisplay.from_estimator(test, X, y)
    assert legend(display) == AWKWARD and "Mar" in ticks(display.ax_.xaxis)
    assert len({str(dashes) for dashes in display.artist_.get_linestyles()}) == 2
    for line, group in zip(display.ax_.lines, AWKWARD, strict=True):
        assert_allclose(line.get_data(), [date2num(days), X[y == group].mean()])
    lone = display.ax_.collections[-1].get_offsets()
    assert_allclose(lone, [[date2num(days[0]), X.iloc[0, 0]]])


def test_witness_of_a_channel_of_an_array(rng):
    X, y = rng.normal(size=(20, 5, 2)), np.resize([0, 1], 20)
    display = WitnessDisplay.from_estimator(mmd().fit(X, y), X, channel=1)
    assert_array_equal(display.X, X[..., 1])


@pytest.fixture(params=[["g"], ["g", "h"]], ids=["column", "pair"])
def subset(request, rng):
    """A search whose best kernel is on some columns, with its data and their names."""
    X = pd.DataFrame(rng.normal(size=(200, 26)), columns=list(string.ascii_lowercase))
    y, names = np.resize([0, 1], 200), request.param
    X.loc[y == 1, "g"] = X["h"] if len(names) == 2 else X["g"] / 4
    search = KernelSearchCV(mmd()).fit(X, y)
    assert search.best_index_ == len(search.cv_results_["params"]) - 1
    return search, X, names


def test_witness_of_a_subset_is_drawn_on_its_columns(subset):
    search, X, names = subset
    display = WitnessDisplay.from_estimator(search, X)
    assert display.feature_names == names
    *coordinates, values = (array.ravel()[:200] for array in display.mesh)
    moved = X.assign(**dict(zip(names, coordinates, strict=True)))
    assert_allclose(values, search.best_estimator_.witness(moved), atol=1e-12)


def test_search_and_null_of_a_subset(subset):
    search, _, names = subset
    first = rows(SearchDisplay.from_estimator(search))[0]
    assert first.endswith(" and ".join(map(repr, names)))
    # A subset is no point on the line of any kernel.
    assert np.isnan(SearchDisplay.from_estimator(search, param="bandwidth").values[-1])
    null = NullDisplay.from_estimator(search)
    assert null.statistic == search.best_score_ > null.null_distribution.max()
    assert 0 < np.median(null.null_distribution) < 3


def test_features_are_ranked_and_marked(data):
    X, y = pd.DataFrame(data[0], columns=["u", "v", *AWKWARD]), data[1]
    X["_c"] -= 2 * y
    search = KernelSearchCV(mmd()).fit(X, np.array(["$x", "y$"])[y])
    display = FeatureDisplay.from_estimator(search, n_features=3)
    assert rows(display)[:2] == ["$a_$b^: higher", "_c: lower"]
    assert_allclose(
        display.artists_[0].datavalues, search.feature_results_["effect"][2:]
    )
    assert len(display.artists_[1]) == 1
    assert_drawn_as_typed(display, [*AWKWARD, "in 'y$' than in '$x'"])
    strict = FeatureDisplay(results=pd.DataFrame(search.feature_results_), alpha=1e-15)
    assert legend(strict.plot()) == ["May be chance"]


@pytest.mark.parametrize("on_dates", [False, True])
def test_features_along_the_grid(rng, on_dates):
    grid = pd.date_range("2024-03-01", periods=12) if on_dates else np.arange(12.0)
    X, y = rng.normal(size=(60, 2, 12)), np.resize([0, 1], 60)
    X[y == 1, 0, 3:6] += 3
    X[y == 1, 1, 9:] -= 3
    columns = pd.MultiIndex.from_product([AWKWARD, grid])
    search = KernelSearchCV(mmd()).fit(
        pd.DataFrame(X.reshape(60, -1), None, columns), y
    )
    display = FeatureDisplay.from_estimator(search)
    x = date2num(grid) if on_dates else grid
    effects = search.feature_results_["effect"].reshape(2, 12)
    for line, own in zip(display.artists_, effects, strict=True):
        assert_allclose(line.get_data(), [x, own])
    spans = [(span.get_x() - x[0], span.get_width()) for span in display.spans_]
    assert_allclose(spans, [(2.5, 3), (8.5, 2.5)])
    assert legend(display) == [*AWKWARD, "higher", "lower", "may be chance"]
    assert_drawn_as_typed(display, AWKWARD)
    assert len(FeatureDisplay.from_estimator(search, n_features=1).artists_) == 1


def test_features_refuses(data):
    search = KernelSearchCV(mmd("precomputed")).fit(RBF()(data[0]), data[1])
    with pytest.raises(ValueError, match="no columns to draw"):
        FeatureDisplay.from_estimator(search)
    with pytest.raises(ValueError, match="n_features must be a positive integer"):
        FeatureDisplay.from_estimator(KernelSearchCV(mmd()).fit(*data), n_features=0)
