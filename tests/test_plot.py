import io
import subprocess
import sys
from itertools import combinations

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

import hierisk as hr
from examples import pictures
from hierisk import constraints, metrics, plot

AUDIO = hr.Hierarchy.from_paths(["audio", "audio/headphones", "audio/speakers"])
SCORES = np.array([[0.4, 0.9, 0.1], [0.1, 0.2, 0.6]])
TRUTH = [{"audio/headphones"}, {"audio/speakers"}]


@pytest.fixture
def ax():
    before = plt.get_fignums()
    yield Figure().subplots()
    assert plt.get_fignums() == before


def words(display, node):
    box = display.boxes_[node].get_bbox()
    return [text.get_text() for text in display.ax_.texts if box.contains(*text.get_position())]


def all_words(display):
    return [text.get_text() for text in display.ax_.texts]


def random_hierarchy(size, most_parents, seed):
    random = np.random.default_rng(seed)
    edges = [(int(p), c) for c in range(1, size) for p in random.integers(c, size=most_parents)]
    return hr.Hierarchy.from_edges(edges), random.random((1, size))


def crossings(display):
    """Pairs of edges with no common end whose drawn lines meet."""
    return sum(
        a.get_path().intersects_path(b.get_path(), filled=False)
        for (one, a), (other, b) in combinations(display.edges_.items(), 2)
        if not set(one) & set(other)
    )


def test_a_node_tells_its_decision_without_colour(ax):
    display = plot.DecisionDisplay.from_posterior(SCORES, AUDIO, ax=ax)
    assert (display.ax_, display.figure_) == (ax, ax.figure)
    assert [words(display, node) for node in AUDIO.nodes] == [
        ["audio", "0.40  on: pulled in"],
        ["headphones", "0.90  on: own merit"],
        ["speakers", "0.10  off: not worth it"],
    ]
    assert len({(box.get_linestyle(), box.get_linewidth()) for box in display.boxes_.values()}) == 3
    assert set(display.edges_) == set(AUDIO.edges)
    assert "on: pulled in by a descendant" in all_words(display)


def test_row_and_constraints_reach_the_explanation(ax):
    rule = constraints.Require(["audio/headphones"])
    display = plot.DecisionDisplay.from_posterior(SCORES, AUDIO, constraints=rule, row=1, ax=ax)
    assert words(display, "audio/headphones")[-1] == "0.20  on: added"


@pytest.mark.parametrize(("most_parents", "seed"), [(1, 0), (1, 1), (2, 2)])
def test_boxes_hold_their_text_and_meet_neither_boxes_nor_edges(ax, most_parents, seed):
    h, scores = random_hierarchy(25, most_parents, seed)
    display = plot.DecisionDisplay.from_posterior(scores, h, nodes="all", ax=ax)
    ax.figure.set_dpi(300)
    ax.figure.draw_without_rendering()
    boxes = [box.get_bbox() for box in display.boxes_.values()]
    assert len(boxes) == 25
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    for box in boxes:
        inner = box.padded(-1)
        assert not any(e.get_path().intersects_bbox(inner, False) for e in display.edges_.values())
        for text in (text for text in ax.texts if box.contains(*text.get_position())):
            assert text.get_window_extent().width < box.transformed(ax.transData).width
    assert (crossings(display) == 0) == (most_parents == 1)


def test_a_shared_child_is_untangled(ax):
    h = hr.Hierarchy.from_edges(map(tuple, ["ax", "az", "by", "bw", "cx"]))
    display = plot.DecisionDisplay.from_posterior(np.ones((1, len(h))), h, ax=ax)
    assert crossings(display) == 0


def test_folding_keeps_overruled_nodes_and_counts_the_rest(ax):
    h = hr.Hierarchy.from_edges([*(("root", n) for n in range(60)), (0, "deep")])
    scores = [[{"root": 1, 0: 0.45, "deep": 0.6}.get(node, 0.9) for node in h.nodes]]
    explanation = hr.explain(scores, h)
    display = plot.DecisionDisplay(explanation, max_nodes=10).plot(ax)
    assert len(display.boxes_) == 10
    assert {"root", 0} <= set(display.boxes_)
    assert "folded: 51 on" in words(display, "root")
    assert "folded: 1 on" in words(display, 0)
    assert "10 of 62 nodes drawn; folded: 52 on." in all_words(display)
    whole = plot.DecisionDisplay(explanation, max_nodes=None)
    assert np.prod(whole.figsize) > 3 * np.prod(display.figsize)


def test_labels_stay_text(ax):
    labels = [r"$\frac{$", "$5 or $6", "<b>a_b</b>", "bell\a"]
    h = hr.Hierarchy.from_edges([(labels[0], label) for label in labels[1:]])
    display = plot.DecisionDisplay.from_posterior(np.ones((1, 4)), h, ax=ax)
    assert [words(display, label)[0] for label in labels] == [*labels[:3], r"bell\x07"]
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    assert all(text in svg.getvalue() for text in (r"$\frac{$", "$5 or $6", "&lt;b&gt;a_b"))
    with mpl.rc_context({"text.usetex": True}):
        assert not any(text.get_usetex() for text in display.plot(Figure().subplots()).ax_.texts)


def test_display_names_wrap_above_the_id(ax, tmp_path):
    obo = tmp_path / "go.obo"
    obo.write_text("[Term]\nid: GO:1\nname: regulation of cellular metabolic process\n")
    display = plot.DecisionDisplay.from_posterior([[0.9]], hr.read_hierarchy(obo), ax=ax)
    assert words(display, "GO:1")[:4] == ["regulation of", "cellular metabolic", "process", "GO:1"]


def test_flat_and_empty_decisions(ax):
    flat = plot.DecisionDisplay.from_posterior(np.ones((1, 12)), ax=ax)
    assert (len(flat.boxes_), flat.edges_) == (12, {})
    empty = plot.DecisionDisplay.from_posterior([[0, 0, 0]], AUDIO, ax=Figure().subplots())
    assert all_words(empty) == ["Risk 0, proven optimal. No label is on."]


def test_risk_by_size_is_the_mean_over_rows(ax):
    display = plot.RiskSizeDisplay.from_posterior(SCORES, AUDIO, ax=ax)
    risks = np.mean([[1.4, 1.6, 0.8, 1.6], [0.9, 1.7, 1.5, 2.1]], axis=0)
    np.testing.assert_allclose(display.line_.get_xydata(), list(enumerate(risks)))


def test_an_impossible_size_is_a_gap(ax):
    display = plot.RiskSizeDisplay([0, 1, 2], [np.inf, 3, 2]).plot(ax)
    np.testing.assert_equal(display.line_.get_ydata(), [np.nan, 3, 2])
    assert ax.get_legend().get_texts()[0].get_text() == "least risk: 2, at size 2"


def test_each_miss_weight_is_a_labelled_point(ax):
    miss = [100, 1, 0.01, 200]
    display = plot.MissWeightDisplay.from_predictions(TRUTH, SCORES, AUDIO, miss=miss, ax=ax)
    points = [[0, np.nan], [0.5, 1], [1, 4 / 6], [1, 4 / 6]]
    np.testing.assert_allclose(display.line_.get_xydata(), points)
    assert all_words(display) == ["1", "100 to 200"]


def test_reliability_has_a_curve_for_each_level(ax):
    scores = [[0.85, 0.25, 0.25]] * 20
    truth = [{"audio/speakers"}] * 4 + [{"audio"}] * 11 + [set()] * 5
    display = plot.ReliabilityDisplay.from_predictions(truth, scores, AUDIO, ax=ax)
    points = [line.get_xydata() for line in display.lines_]
    np.testing.assert_allclose(points, [[[0.85, 0.75]], [[0.25, 0.1]]])
    assert display.lines_[1].get_label() == "level 2: error 0.15; 0.15 from 0.01 up"
    pooled = plot.ReliabilityDisplay(metrics.reliability(truth, scores, AUDIO)).plot(ax)
    np.testing.assert_allclose(pooled.lines_[0].get_xydata(), [[0.25, 0.1], [0.85, 0.75]])


def test_deep_levels_are_pooled(ax):
    h = hr.Hierarchy.from_paths(["a/b/c/d/e/f/g"])
    display = plot.ReliabilityDisplay.from_predictions([{"a"}], np.ones((1, 7)), h, ax=ax)
    names = [line.get_label().partition(":")[0] for line in display.lines_]
    assert names == ["level 1", "level 2", "level 3", "levels 4 to 5", "levels 6 to 7"]


def test_expected_against_realised_loss(ax):
    display = plot.ExpectedLossDisplay.from_predictions(TRUTH, SCORES, AUDIO, ax=ax)
    np.testing.assert_allclose(display.scatter_.get_offsets(), [[0.8, 0], [0.9, 2]])
    expected = np.arange(20)[::-1]
    grouped = plot.ExpectedLossDisplay(expected, 2 * expected).plot(ax)
    np.testing.assert_allclose(grouped.line_.get_xydata(), [[4.5, 9], [14.5, 29]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.DecisionDisplay(hr.decode(SCORES, AUDIO)), "result of explain"),
        (lambda: plot.DecisionDisplay(hr.explain(SCORES, AUDIO), max_nodes=0), "max_nodes"),
        (lambda: plot.RiskSizeDisplay([0, 1], [1]), r"sizes \(2,\), risk \(1,\)"),
        (lambda: plot.RiskSizeDisplay([0], [np.inf]), "no size"),
        (lambda: plot.RiskSizeDisplay([0], [1]).plot(Figure()), "ax must be"),
        (lambda: plot.MissWeightDisplay(["a"], [1], [1]), "miss must be"),
        (lambda: plot.ReliabilityDisplay([1]), "metrics.reliability"),
        (lambda: plot.ExpectedLossDisplay([1, 2], [1, np.nan]), "row 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(hr.HieriskError, match=message):
        call()


def test_the_missing_extra_is_named():
    code = "import sys; sys.modules['matplotlib'] = None; import hierisk; hierisk.plot"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[plot]"' in result.stderr


def test_the_script_draws_every_picture_of_the_manual(tmp_path):
    pictures.main(tmp_path)
    plt.close("all")
    kept = (pictures.EXAMPLES.parent / "docs" / "images").glob("*.png")
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in kept}
