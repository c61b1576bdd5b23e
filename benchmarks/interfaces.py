"""Every feature through every interface, as a multiple of one plain pass over the same input."""

import io
import re
import tempfile
import time
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import generated
import numpy as np
import polars as pl
from common import hardware, options, publish, table
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

import hierisk as hr
from hierisk import constraints, guarantees, losses
from hierisk.cli import app

INTERFACES = ("Batch", "One row", "Command", "Estimator", "Estimator, one row", "Dask")
INPUTS = {
    "A softmax on a tree of 200 nodes": (partial(generated.softmax, 200), 4000),
    "A softmax on a tree of 3,000 nodes": (partial(generated.softmax, 3000), 400),
    "Dense marginals on a tree of 200 nodes": (partial(generated.marginals, 200, dense=True), 4000),
    "Sparse marginals on a DAG of 5,000 nodes": (partial(generated.marginals, 5000, dag=True), 400),
}
HELD_OUT, PARTITIONS, CELL_SECONDS = 500, 4, 0.1


@dataclass
class Feature:
    """A `Decoder` with these settings, and the options of its `decode` and of the command."""

    settings: dict = field(default_factory=dict)
    fitted: bool = True
    options: dict = field(default_factory=dict)
    flags: str = ""
    needs: str = ""
    """What the input's name must hold."""


def unfitted(loss=losses.Hamming(), rule=(), needs=""):  # noqa: B008
    return Feature({"loss": loss, "constraints": rule}, fitted=False, needs=needs)


FEATURES = {
    "Unfitted": unfitted(),
    "Fitted": Feature(),
    "Fitted, F1": Feature({"loss": losses.FBeta()}),
    "`Recall`": Feature({"guarantee": guarantees.Recall(0.8)}),
    "`Precision`": Feature({"guarantee": guarantees.Precision(0.8)}),
    "`AllFound`": Feature({"guarantee": guarantees.AllFound(0.8)}),
    "`AllCorrect`": Feature({"guarantee": guarantees.AllCorrect(0.8)}),
    "`SelectiveAccuracy`": Feature({"guarantee": guarantees.SelectiveAccuracy(0.6)}, needs="soft"),
    "Review": Feature(options={"review": True}, flags="--review"),
    "Five best": Feature(options={"k": 5}, flags="--k-best 5"),
    "Pins": Feature(flags="--forbid-file forbid.tsv"),
    "H-loss": unfitted(losses.HLoss()),
    'H-loss, `repair="max"`': Feature(
        {"loss": losses.HLoss(), "repair": "max"}, False, needs="marg"
    ),
    "Matching": unfitted(losses.Matching(), needs="tree"),
    "0/1": unfitted(losses.ZeroOne()),
    "Top 5": unfitted(losses.TopK(5)),
    "F1": unfitted(losses.FBeta()),
    "`Size`": unfitted(rule=constraints.Size(max=5)),
    "`SinglePath`": unfitted(rule=constraints.SinglePath()),
    "`EndAtLeaves`": unfitted(rule=constraints.EndAtLeaves(), needs="tree"),
}


class GivenScores(ClassifierMixin, BaseEstimator):
    """A model whose features are its scores, so that only the estimator around it takes time."""

    def fit(self, X, classes):
        self.classes_ = np.asarray(classes)
        return self

    def predict_proba(self, X):
        return X


def command(line):
    """Run in this process, which leaves out the start-up that `first_run.py` measures."""
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())), redirect_stderr(io.StringIO()):
        app(line.split(), standalone_mode=False)


def write_pairs(path, matrix, nodes):
    cells = sparse.coo_array(matrix)
    columns = {"id": cells.row, "label": np.array(nodes)[cells.col], "score": cells.data}
    pl.DataFrame(columns).drop(["score"] * (matrix.dtype == bool)).write_csv(path, separator="\t")


def write_scores(path, scores, rows):
    if sparse.issparse(scores):
        return write_pairs(path, scores, rows.h.nodes)
    wide = pl.DataFrame(scores, list(rows.classes or rows.h.nodes), orient="row")
    return wide.with_row_index("id").write_csv(path, separator="\t", float_precision=6)


def lazy(scores):
    return da.from_array(scores, (-(-scores.shape[0] // PARTITIONS), -1), asarray=False, name=False)


def plain_pass(scores, path):
    """What each interface is compared with: a threshold, and for a command reading its file."""
    batch, row = partial(scores.__gt__, 0.5), partial(scores[:1].__gt__, 0.5)
    read = partial(pl.read_csv, path, separator="\t")
    in_dask = lazy(scores).map_blocks(lambda part: part > 0.5, meta=scores[:0] > 0.5).compute
    return batch, row, read, batch, row, in_dask


def decodings(feature, held, new, kind):
    """One feature's call through each of `INTERFACES`, or None where that lacks the feature."""
    decoder = hr.Decoder(new.h, n_jobs=1, **feature.settings)
    if feature.fitted:
        decoder.fit(held.posterior(), held.truth)
    hr.save_model(decoder, "feature.hierisk")
    every = first = feature.options
    if "forbid" in feature.flags:
        forbid = new.h.resolver.indicate([[new.h.leaves[0]]] * len(new))
        write_pairs("forbid.tsv", forbid, new.h.nodes)
        every, first = {"forbid": forbid}, {"forbid": forbid[:1]}
    estimators = None, None
    if feature.settings.keys() <= {"loss", "constraints"}:
        model = FrozenEstimator(GivenScores().fit(None, new.classes or range(len(new.h))))
        calibration = "decoder" if feature.fitted else None
        model = hr.DecodedClassifier(model, new.h, calibration=calibration, **feature.settings)
        model.set_params(n_jobs=1).fit(held.scores, held.truth)
        call = model.decide if every else model.predict
        estimators = partial(call, new.scores, **every), partial(call, new.scores[:1], **first)
    row, parts = new.scores[:1], lazy(new.scores)
    line = f"decode new.tsv --decoder feature.hierisk -o out.csv -j 1 {kind} {feature.flags}"
    return (
        lambda: decoder.decode(new.posterior(), **every),
        lambda: decoder.decode(new.posterior(row), **first),
        partial(command, line),
        *estimators,
        lambda: hr.dask.decode(new.posterior(parts), decoder=decoder, **every).compute(),
    )


def calls_on_labels(name, held, new, wanted):
    h, kind = new.h, "--posterior softmax" if new.classes else ""
    pl.DataFrame(h.edges, ["parent", "child"], orient="row").write_csv("edges.csv")
    write_scores("new.tsv", new.scores, new)
    write_pairs("truth.tsv", new.truth, h.nodes)
    yield "One pass", plain_pass(new.scores, "new.tsv")
    for title, feature in FEATURES.items():
        if feature.needs in name and wanted(title):
            yield title, decodings(feature, held, new, kind)

    def fit(posterior, truth):
        return hr.Decoder(h, n_jobs=1).fit(posterior, truth)

    scores, parts = new.posterior(), new.posterior(lazy(new.scores))
    decoder = fit(held.posterior(), held.truth)
    hr.save_model(decoder, "fitted.hierisk")
    files = f"new.tsv --truth truth.tsv --hierarchy edges.csv -j 1 {kind}"
    saved = "new.tsv --decoder fitted.hierisk -j 1"
    is_coarse = np.arange(len(new)) % 3 == 0
    is_leaf = np.isin(h.nodes, h.leaves)
    cut = sparse.csr_array(new.truth.multiply(~(is_coarse[:, None] & is_leaf)))
    others = {
        "`fit`": (partial(fit, scores, new.truth), f"calibrate {files} -o out.hierisk", None),
        "`fit`, coarse truth": (partial(fit, scores, hr.PartialTruth(cut, coarse=is_coarse)),),
        "`evaluate`": (partial(hr.evaluate, new.truth, scores, h, n_jobs=1), f"evaluate {files}"),
        "`adapt`": (partial(decoder.adapt, scores), f"decode {saved} --adapt -o out.csv", "adapt"),
        "`prevalence`": (partial(decoder.prevalence, scores), None, "prevalence"),
        "`drift`": (partial(decoder.drift, scores), f"monitor {saved}", "drift"),
    }
    for title, calls in others.items():
        batch, line, in_dask = (*calls, None, None)[:3]
        in_dask = in_dask and partial(getattr(hr.dask, in_dask), parts, decoder)
        yield title, (batch, None, line and partial(command, line), None, None, in_dask)
    if not new.classes and wanted("Two models"):
        yield "Two models", two_models(held, new)


def two_models(held, new):
    old, both = (
        {"a": each.scores, "b": generated.other_model(each.scores, 1)} for each in (held, new)
    )
    decoder = hr.Decoder(new.h, n_jobs=1).fit(old, held.truth)
    hr.save_model(decoder, "two.hierisk")
    write_scores("other.tsv", both["b"], new)
    parts = {name: lazy(scores) for name, scores in both.items()}
    return (
        partial(decoder.decode, both),
        partial(decoder.decode, {name: scores[:1] for name, scores in both.items()}),
        partial(command, "decode a=new.tsv b=other.tsv --decoder two.hierisk -o out.csv -j 1"),
        None,
        None,
        lambda: hr.dask.decode(parts, decoder=decoder).compute(),
    )


def calls_on_tags(rows, length, wanted):
    rng, rule = np.random.default_rng(0), hr.sequences.bio()
    symbols = ["O", *(f"{mark}-{kind}" for kind in "ABCD" for mark in "BI")]
    logits = rng.normal(0, 3, (HELD_OUT + rows, length, 9)) + 7 * np.eye(9)[0]
    noisy = logits + rng.gumbel(size=logits.shape)
    tags = hr.decode_sequences(noisy, rule, symbols=symbols, logits=True).to_symbols()
    new = logits[HELD_OUT:]
    np.save("tags.npy", new)
    best = [partial(np.argmax, scores, axis=2) for scores in (new, new[:1])]
    yield "One pass", (*best, partial(np.load, "tags.npy"))
    for title, settings in {
        "Fitted tagger": {},
        "Entity F": {"loss": losses.MicroF()},
        "`SpanCoverage`": {"guarantee": guarantees.SpanCoverage(0.8)},
    }.items():
        if wanted(title):
            decoder = hr.Decoder(rule, n_jobs=1, **settings)
            decoder.fit(logits[:HELD_OUT], tags[:HELD_OUT], symbols=symbols, logits=True)
            hr.save_model(decoder, "tagger.hierisk")
            line = "sequence tags.npy --decoder tagger.hierisk -o out.conll -j 1"
            decode = [partial(decoder.decode, scores) for scores in (new, new[:1])]
            yield title, (*decode, partial(command, line))
    fit = hr.Decoder(rule, n_jobs=1).fit
    yield "`fit`", (partial(fit, new, tags[HELD_OUT:], symbols=symbols, logits=True),)


def cpu_seconds(call, budget):
    """The least time of the calls that fit in the budget. The first one may compile."""
    times = []
    while len(times) < 2 or sum(times[1:]) < budget:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def figure(number):
    return f"{float(f'{number:.2g}'):,.{int(number < 9.95)}f}"


def ratios(calls, wanted, budget):
    """The first line has the time of the plain pass, and each other a multiple of it."""
    title, passes = next(calls)
    units = [cpu_seconds(call, budget) for call in passes]
    blank = dict.fromkeys(INTERFACES[: len(units)], "")
    yield {"Feature": f"{title}, µs"} | {
        k: figure(s * 1e6) for k, s in zip(blank, units, strict=True)
    }
    for title, own in calls:
        if wanted(title):
            cells = zip(blank, own, units, strict=False)
            found = {k: figure(cpu_seconds(call, budget) / unit) for k, call, unit in cells if call}
            yield {"Feature": title} | blank | found


def tables(only, quick):
    shrink, budget = (4, 0) if quick else (1, CELL_SECONDS)

    def matches(name):
        return lambda title: re.search(only, f"{name}/{title}")

    def on_labels(name, generate, rows):
        every = generate(HELD_OUT + rows)
        return calls_on_labels(name, every[:HELD_OUT], every[HELD_OUT:], matches(name))

    inputs = {
        f"{name}, {rows // shrink:,} rows": partial(on_labels, name, generate, rows // shrink)
        for name, (generate, rows) in INPUTS.items()
    }
    for rows, length in ((2000 // shrink, 10), (200 // shrink, 200)):
        name = f"BIO tags at {length} positions, {rows:,} rows"
        inputs[name] = partial(calls_on_tags, rows, length, matches(name))
    for name, calls in inputs.items():
        if re.search(only.partition("/")[0], name):
            yield f"**{name}**\n\n{table(list(ratios(calls(), matches(name), budget)))}"


def main():
    parser = options(__doc__)
    parser.add_argument("--only", default="", help="a pattern for 'INPUT.*/FEATURE'")
    arguments = parser.parse_args()
    if arguments.write and arguments.only:
        parser.error("--write needs every cell")
    warnings.simplefilter("ignore", hr.HieriskWarning)
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(Path(folder)),
        dask.config.set(scheduler="synchronous"),
    ):
        found = list(tables(arguments.only, arguments.quick))
    publish("speed", "interfaces", "\n\n".join([*found, f"{hardware('polars', 'dask')}."]))


if __name__ == "__main__":
    main()
