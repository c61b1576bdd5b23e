"""Time and peak memory of a forward and backward pass through each layer, beside its peers."""

import os
import time
from functools import partial

import numpy as np
import torch
import torchcrf
from common import data_folder, hardware, options, publish, table
from hierarchicalsoftmax import HierarchicalSoftmaxLoss, SoftmaxNode
from torch.nn import functional
from torch.profiler import profile

import hierisk as hr

ROWS, MOST_DENSE_BYTES = 256, 2**30
HIERARCHIES = (
    "scores/eisen_FUN.hierarchy.*",
    "scores/eisen_GO.hierarchy.*",
    "hierarchies/go-basic-2021-12-15.obo.gz",
)
TAGGINGS = (32, 128, 4), (32, 128, 18), (8, 512, 4)  # rows, positions, entity types
RANDOM = np.random.default_rng(0)


def step(loss, logits):
    loss(logits).backward()
    logits.grad = None


def seconds(calls, budget):
    """The least CPU time of each call. They take turns until each has used its budget."""
    times = {name: [] for name in calls}
    while due := [name for name, own in times.items() if len(own) < 2 or sum(own) < budget]:
        for name in due:
            start = time.process_time()
            calls[name]()
            times[name].append(time.process_time() - start)
    return {name: min(own) for name, own in times.items()}


def peak_bytes(call):
    """The most that PyTorch's allocator holds during the call, beyond what it held before."""
    with profile(profile_memory=True) as recorded:
        call()
    events = recorded.profiler.kineto_results.events()
    changes = [(e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]"]
    return np.cumsum([size for _, size in sorted(changes)]).max()


def compared(losses, logits, budget, **case):
    """A row for each loss, with its time as a multiple of the first's."""
    calls = {name: partial(step, loss, logits.requires_grad_()) for name, loss in losses.items()}
    times = seconds(calls, budget)
    return [
        {
            **case,
            "Loss": name,
            "ms": f"{1000 * times[name]:,.2f}",
            "Ratio": f"{times[name] / next(iter(times.values())):,.2f}",
            "Peak, MB": f"{peak_bytes(call) / 1e6:,.1f}",
        }
        for name, call in calls.items()
    ]


def many_labels(h):
    y = torch.tensor(h.encode(RANDOM.choice(h.leaves, (ROWS, 3)).tolist()))
    layer, floats = hr.torch.ChainRule(h), y.float()
    losses = {
        "Binary cross-entropy": lambda x: functional.binary_cross_entropy_with_logits(x, floats),
        "`ChainRule`": lambda x: layer(x, y),
        "`ChainRule.marginal_loss`": lambda x: layer.marginal_loss(x, y),
    }
    if 4 * ROWS * len(h) ** 2 <= MOST_DENSE_BYTES:
        below = torch.tensor(h.encode(h.nodes).T.copy()).float()
        losses["Dense max over descendants"] = lambda x: functional.binary_cross_entropy(
            (x.sigmoid()[:, None] * below).max(2).values, floats
        )
    return losses


def one_path(whole, logits):
    h = hr.Hierarchy.from_edges(
        [(whole.parents(node)[0], node) for node in whole.nodes if whole.parents(node)], whole.nodes
    )
    ends = RANDOM.choice(h.leaves, ROWS).tolist()
    y, layer = torch.tensor([h.index(end) for end in ends]), hr.torch.LocalSoftmax(h)
    root, theirs, waiting = SoftmaxNode("root"), {}, list(h.roots)
    for node in waiting:
        theirs[node] = SoftmaxNode(node, parent=theirs.get(next(iter(h.parents(node)), None), root))
        waiting += h.children(node)
    peer = HierarchicalSoftmaxLoss(root)
    targets = root.get_node_ids_tensor([theirs[end] for end in ends])

    # It orders its columns in its own way, and has none for an only child.
    columns = torch.zeros(root.layer_size, dtype=torch.long)
    for name, node in theirs.items():
        if len(node.parent.children) > 1:
            columns[node.parent.softmax_start_index + node.index_in_parent] = h.index(name)
    torch.testing.assert_close(layer(logits, y), peer(logits[:, columns], targets))
    return {
        "Cross-entropy": lambda x: functional.cross_entropy(x, y),
        "`LocalSoftmax`": lambda x: layer(x, y),
        "hierarchicalsoftmax": lambda x: peer(x, targets),
    }


def tagging(logits, tags):
    rows, positions, width = logits.shape
    mask = torch.arange(positions) < torch.randint(positions // 2, positions + 1, (rows, 1))
    rule = hr.sequences.bio(tags)
    y = torch.tensor(hr.decode_sequences(torch.randn_like(logits).softmax(2), rule).labels).long()
    peer, free, ruled = torchcrf.CRF(width, True), hr.torch.CRF(symbols=tags), hr.torch.CRF(rule)
    free.load_state_dict(peer.state_dict())
    torch.testing.assert_close(free(logits, y, mask), -peer(logits, y, mask, "mean"))
    return {
        "pytorch-crf": lambda x: -peer(x, y, mask, "mean"),
        "`CRF`, no rule": lambda x: free(x, y, mask),
        "`CRF`, BIO": lambda x: ruled(x, y, mask),
    }


def main():
    quick = options(__doc__).parse_args().quick
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler reports each start and stop
    torch.set_num_threads(1)
    torch.manual_seed(0)
    budget, tables = 0.1 if quick else 1, {"many": [], "one": [], "crf": []}
    for pattern in HIERARCHIES[: 1 if quick else None]:
        h = hr.read_hierarchy(next(data_folder().glob(pattern)))
        logits, nodes = torch.randn(ROWS, len(h)), f"{len(h):,}"
        tables["one"] += compared(one_path(h, logits), logits, budget, Nodes=nodes)
        tables["many"] += compared(many_labels(h), logits, budget, Nodes=nodes)
    for rows, positions, types in TAGGINGS[: 1 if quick else None]:
        tags = ["O", *(f"{role}-{kind}" for kind in range(types) for role in "BI")]
        logits, shape = torch.randn(rows, positions, len(tags)), f"{rows}, {positions}, {len(tags)}"
        case = {"Rows, positions, tags": shape}
        tables["crf"] += compared(tagging(logits, tags), logits, budget, **case)
    publish("models", "layers hardware", hardware("torch", "hierarchicalsoftmax", "pytorch-crf"))
    for name, rows in tables.items():
        publish("models", name, table(rows))


if __name__ == "__main__":
    main()
