"""First runs from an empty cache, beside the release's, and what compiles after `warm_up`."""

import compileall
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from common import REPOSITORY, options, publish, run_measured, timings
from release import RELEASE, release_source

EXAMPLES = REPOSITORY / "examples"
PRODUCTS = ("hierarchy.txt", "held-out.scores.csv", "held-out.truth.csv", "scores.csv")
ANIMALS = ("hierarchy.csv", "held-out.csv", "truth.csv", "softmax.csv")
MARGINALS = [f"{EXAMPLES}/products.{name}" for name in PRODUCTS]
SOFTMAX = [f"{EXAMPLES}/animals.{name}" for name in ANIMALS]
DECODERS = {
    "softmax": (SOFTMAX, None),
    "marginal": (MARGINALS, None),
    "guaranteed softmax": (SOFTMAX, 0.9),
    "guaranteed marginal": (MARGINALS, 0.9),
}
"""The hierarchy, held-out scores, truth and new scores; and the recall that is guaranteed."""

READ = """
import hierisk as hr
def read(file, h):
    ids, scores = hr.read_scores(file, h, softmax={is_softmax})
    return ids, hr.Softmax(scores, h.nodes) if {is_softmax} else scores
"""
FIT = """
h = hr.read_hierarchy({0!r})
ids, held_out = read({1!r}, h)
decoder = hr.Decoder(h, guarantee={recall} and hr.guarantees.Recall({recall}))
hr.save_model(decoder.fit(held_out, hr.read_labels({2!r}, h, ids=ids)[1]), {saved!r})
"""
LOAD = """
decoder = hr.load_model({saved!r})
scores = read({3!r}, decoder.h)[1]
"""
ANSWER = "decoder.decode(scores).to_sets()"
AFTER_WARM_UP = """
from hierisk._core.jit import Kernel
decoder.warm_up()
late, usual = [], Kernel._compile_for_args
Kernel._compile_for_args = lambda *arguments: late.append(1) or usual(*arguments)
decoder.decode(scores).most_specific(), decoder.decode(scores, review=True).to_review()
print(len(late))
"""


def jobs(scratch):
    """The name and the arguments to Python of each job. One that fits saves for the next."""
    readme = (REPOSITORY / "README.md").read_text(encoding="utf-8")
    yield "the README's first example", ["-c", re.search(r"```python\n(.*?)```", readme, re.S)[1]]
    saved = f"{scratch}/saved.hierisk"
    for name, (files, recall) in DECODERS.items():
        fields = {"is_softmax": files is SOFTMAX, "recall": recall, "saved": saved}
        fit, load = ((READ + code).format(*files, **fields) for code in (FIT, LOAD))
        yield f"{name}: `fit`", ["-c", fit]
        yield f"{name}: a saved decoder's first answer", ["-c", load + ANSWER]
        flags = ["--hierarchy", files[0], "--truth", files[2], "-o", saved]
        flags += ["--posterior", "softmax"] * (files is SOFTMAX)
        flags += ["--guarantee", f"recall={recall}"] * bool(recall)
        yield f"{name}: `hierisk calibrate`", ["-m", "hierisk", "calibrate", files[1], *flags]
        yield f"{name}: `hierisk decode`", ["-m", "hierisk", "decode", files[3], "--decoder", saved]


def from_empty_cache(source, arguments):
    """The seconds of CPU, the number of kernels compiled, and the words printed."""
    with tempfile.TemporaryDirectory() as cache:
        settings = {"PYTHONPATH": str(source), "NUMBA_CACHE_DIR": cache, "HIERISK_COMPILE": ""}
        with patch.dict(os.environ, settings):
            _, seconds, _, words = run_measured([sys.executable, *arguments], REPOSITORY)
        return seconds, len(list(Path(cache).rglob("*.nbc"))), words


def first_runs(count):
    sources = REPOSITORY / "src", release_source()
    for source in sources:
        compileall.compile_dir(source, quiet=1)  # as pip does
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        for (name, now), (_, then) in [*zip(jobs(ours), jobs(theirs), strict=True)][:count]:
            (seconds, kernels, _), (before, kernels_before, _) = map(
                from_empty_cache, sources, (now, then)
            )
            late = ""
            if now[-1].endswith(ANSWER):
                code = now[-1].removesuffix(ANSWER) + AFTER_WARM_UP
                late = from_empty_cache(sources[0], ["-c", code])[2][-1]
            yield {
                "From an empty cache": name,
                "CPU, s": f"{seconds:.1f}",
                f"{RELEASE}, s": f"{before:.1f}",
                "Ratio": f"{seconds / before:.2f}",
                "Kernels compiled": kernels,
                f"by {RELEASE}": kernels_before,
                "after `warm_up`": late,
            }


if __name__ == "__main__":
    is_quick = options(__doc__).parse_args().quick
    publish("speed", "first-run", timings(first_runs(1 if is_quick else None)))
