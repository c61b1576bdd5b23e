"""hierisk warm-up"""

from collections.abc import Iterator
from itertools import product
from typing import Annotated

from typer import Argument

import hierisk as hr
from hierisk.cli import terminal
from hierisk.cli.stored import load_decoder
from hierisk.errors import holding_back

_Decoder = Annotated[
    str | None,
    Argument(
        metavar="[DECODER]",
        help="What hierisk calibrate wrote. By default, the common losses and fitting.",
    ),
]
_HELD_OUT_ROWS = 200


def warm_up(decoder_file: _Decoder = None) -> None:
    """Compile kernels now and store them, so that later runs do not wait."""
    from hierisk._core.jit import cache_folder, compiling

    with compiling():
        stored = (
            None if decoder_file is None else load_decoder(decoder_file, {}, for_sequences=None)
        )
        if (folder := cache_folder()) is None:
            raise hr.HieriskError(
                "no cache can be written; set NUMBA_CACHE_DIR to a folder that you can write to, "
                "and that not everyone can"
            )
        terminal.report("Compiling, which can take some minutes.")
        with holding_back([]):
            for decoder in _common_decoders() if stored is None else [stored]:
                decoder.warm_up()
    terminal.report(f"The compiled kernels are stored under {folder}")


def _common_decoders() -> Iterator["hr.Decoder"]:
    import numpy as np
    from scipy import sparse

    edges = [("a", "b"), ("a", "c"), ("d", "e"), ("d", "f")]
    tree, dag = hr.Hierarchy.from_edges(edges), hr.Hierarchy.from_edges([*edges, ("a", "e")])
    losses = hr.losses.Hamming(), hr.losses.FBeta(), hr.losses.HLoss(), hr.losses.TopK(2)
    for h, loss in product((None, tree, dag), losses):
        yield hr.Decoder(h, loss)
    yield hr.Decoder(tree, hr.losses.TreeDistance())

    random, classes = np.random.default_rng(0), ["b", "c", "e", "f"]
    shares = random.dirichlet(np.full(len(classes), 0.3), _HELD_OUT_ROWS)
    y = [classes[random.choice(len(classes), p=row)] for row in shares]
    for h in (tree, dag):
        softmax = hr.Softmax(shares, classes)
        scores = np.asarray(softmax.marginals(h)) * random.uniform(0.5, 1, (len(y), len(h)))
        for given in (softmax, scores, sparse.csr_array(scores * (scores > 0.1))):
            yield hr.Decoder(h).fit(given, y)
            yield hr.Decoder(h, hr.losses.FBeta()).fit(given, y)
            yield hr.Decoder(h, guarantee=hr.guarantees.Recall(0.9)).fit(given, y)

    yield hr.Decoder(hr.sequences.bio(["O", "B-X", "I-X"]))
