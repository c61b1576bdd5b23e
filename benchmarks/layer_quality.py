"""One small network with each output layer, on the ten standard sets and on hwv."""

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from clus import GO_ROOTS, PUBLISHED, read_split
from common import data_folder, options, publish, table
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn import functional

import hierisk as hr
from hierisk import metrics

HIDDEN, DROPOUT, BATCH, RATE, MOST_EPOCHS, PATIENCE = 256, 0.5, 64, 2e-3, 80, 5
MEASURES = "AU(PRC)", "hF", "Exact match", "Hamming loss", "Invalid rows", "hF, decoded for F1"


class Head(NamedTuple):
    loss: Callable
    posterior: Callable
    width: int


def read_hwv():
    """Embeddings of the texts, with their paths cut at depth 3. Its validation split trains."""
    folder = data_folder() / "text"
    h, data = hr.read_hierarchy(folder / "hwv.taxonomy").cut(3), np.load(folder / "hwv_minilm.npz")
    splits = [
        (data[f"X_{split}"], h.encode([set(path[:3]) - {""} for path in data[f"path_{split}"]]))
        for split in ("val", "test")
    ]
    return splits, h


def read_clus(name):
    fitted, tested = read_split(name, "train", "valid"), read_split(name, "test")
    X = pl.concat([pl.DataFrame(split.X) for split in (fitted, tested)])
    nominal = [column for column, kind in X.schema.items() if not kind.is_numeric()]
    X = (X.to_dummies(nominal) if nominal else X).to_numpy().astype(float)
    return [(X[: len(fitted.y)], fitted.y), (X[len(fitted.y) :], tested.y)], fitted.hierarchy


def most_specific(y, h):
    return y & ~(y @ h.graph.parent_matrix).astype(bool)


def heads(y, h):
    """Each way to train on the rows of y, by their numbers."""
    chain, truth, ends = hr.torch.ChainRule(h), torch.tensor(y), most_specific(y, h)
    classes = np.flatnonzero(ends.any(axis=0))
    shares = functional.normalize(torch.tensor(ends[:, classes]).float(), 1)

    def cross_entropy(logits, rows):
        return functional.binary_cross_entropy_with_logits(logits, truth[rows].float()) * len(h)

    yield "Cross-entropy", Head(cross_entropy, torch.sigmoid, len(h))
    yield (
        "Flat softmax",
        Head(
            lambda logits, rows: functional.cross_entropy(logits, shares[rows]),
            lambda logits: hr.Softmax.from_logits(logits, [h.nodes[at] for at in classes]),
            len(classes),
        ),
    )
    layers = {"ChainRule": (chain, chain), "ChainRule, marginal loss": (chain, chain.marginal_loss)}
    if h.is_tree and (ends.sum(axis=1) == 1).all():
        local = hr.torch.LocalSoftmax(h, stop=not h.graph.is_leaf[classes].all())
        layers["LocalSoftmax"] = local, local
    for name, (layer, loss) in layers.items():
        yield name, Head(lambda x, rows, loss=loss: loss(x, truth[rows]), layer.posterior, len(h))


def prior(head, rows):
    """The logits of label frequency. From zeros, plain cross-entropy would start far behind."""
    bias = torch.zeros(head.width, requires_grad=True)
    optimizer = torch.optim.Adam([bias])
    for rate in np.linspace(0.5, 0.01, 80):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        head.loss(bias.expand(BATCH, -1), rows[torch.randint(len(rows), [BATCH])]).backward()
        optimizer.step()
    return bias.detach()


def train(X, head, epochs):
    """The network at the epoch with the least loss on a fifth of the rows, which is held out."""
    torch.manual_seed(0)
    held, rows = torch.randperm(len(X)).tensor_split([len(X) // 5])
    nn = torch.nn
    hidden = nn.Linear(X.shape[1], HIDDEN), nn.ReLU(), nn.Dropout(DROPOUT)
    network = nn.Sequential(*hidden, nn.Linear(HIDDEN, head.width))
    network[-1].bias.data = prior(head, rows)
    optimizer, losses = torch.optim.Adam(network.parameters(), RATE, fused=True), []
    for epoch in range(epochs):
        network.train()
        for batch in rows[torch.randperm(len(rows))].split(BATCH):
            optimizer.zero_grad()
            head.loss(network(X[batch]), batch).backward()
            optimizer.step()
        with torch.no_grad():
            losses.append(head.loss(network.eval()(X[held]), held).item())
        if np.argmin(losses) == epoch:
            best = copy.deepcopy(network)
        elif epoch - np.argmin(losses) >= PATIENCE:
            break
    return best


def measured(y, posterior, h):
    scores = posterior.detach().numpy() if torch.is_tensor(posterior) else posterior.marginals(h)
    labels = scores > 0.5
    return (
        metrics.auprc(y, scores, h, exclude=[node for node in GO_ROOTS if node in h]),
        2 * (y & labels).sum() / (y.sum() + labels.sum()),
        (y == labels).all(axis=1).mean(),
        (y != labels).sum(axis=1).mean(),
        1 - h.is_valid(labels).mean(),
        metrics.f_score(y, hr.decode(posterior, h, hr.losses.FBeta(), n_jobs=1), h),
    )


def run(name, epochs):
    ((X, y), (X_test, y_test)), h = read_hwv() if name == "hwv" else read_clus(name)
    scaler = make_pipeline(SimpleImputer(), StandardScaler()).fit(X.astype(float))
    X, X_test = (torch.tensor(scaler.transform(part.astype(float))).float() for part in (X, X_test))
    for method, head in heads(y.astype(bool), h):
        network = train(X, head, epochs)
        figures = measured(y_test.astype(bool), head.posterior(network(X_test)), h)
        print(name, method, np.round(figures, 3), flush=True)
        yield method, figures


def row(name, method, figures):
    forms = ".3f", ".3f", ".3f", ".2f", ".1%", ".3f"
    cells = map(format, figures, forms)
    return {"Set": name, "Output layer": method, **dict(zip(MEASURES, cells, strict=True))}


def main():
    quick = options(__doc__).parse_args().quick
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    rows, groups = [], defaultdict(list)
    for name in ["hwv"] if quick else [*PUBLISHED, "hwv"]:
        results = dict(run(name, 1 if quick else MOST_EPOCHS))
        for method, figures in results.items():
            rows.append(row(name, method, figures))
            groups["One path" if "LocalSoftmax" in results else "Many labels", method].append(
                figures
            )
    means = [
        row(f"{kind}, mean of {len(each)}", method, np.mean(each, axis=0))
        for (kind, method), each in groups.items()
    ]
    publish("models", "means", table(means))
    publish("models", "sets", table(rows))


if __name__ == "__main__":
    main()
