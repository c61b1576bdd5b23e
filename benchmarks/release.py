"""The checkout's time against the release's: decoding, fitting, `decode` on files, and `cafa`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cafa
import decision_quality
import generated
import hamming
import scale_files
from common import REPOSITORY, best_times, options, publish, timings

import hierisk as hr

RELEASE = "1f56420"
CALLER = """
import importlib, json, pathlib, sys, hierisk
source, script, function, arguments = sys.argv[1:]
assert pathlib.Path(hierisk.__file__).is_relative_to(source), f"imported {hierisk.__file__}"
print(json.dumps(getattr(importlib.import_module(script), function)(*json.loads(arguments))))
"""


def release_source():
    """The release's src/, unpacked once under build/, where numba's cache for it also stays."""
    folder = REPOSITORY / "build" / f"release-{RELEASE}"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            archive, unpacked = Path(scratch, "src.zip"), Path(scratch, "unpacked")
            command = ["git", "archive", "--output", archive, RELEASE, "src"]
            if subprocess.run(command, cwd=REPOSITORY, check=False).returncode:
                sys.exit(f"This benchmark needs a clone whose history holds {RELEASE}.")
            shutil.unpack_archive(archive, unpacked)
            unpacked.rename(folder)
    return folder / "src"


def beside_release(measure, *arguments, rounds):
    """The results of `measure(*arguments)` on the checkout, and on the release: two lists.

    The two take turns, each call in a new process whose children import the same hierisk.
    `measure` is a top-level function of this script, and takes and returns what JSON can hold.
    """
    script = Path(__file__).resolve()
    results = {REPOSITORY / "src": [], release_source(): []}
    for _ in range(rounds):
        for source, its_results in results.items():
            call = [source, script.stem, measure.__name__, json.dumps(arguments)]
            path = {"PYTHONPATH": f"{source}{os.pathsep}{script.parent}"}
            command = [sys.executable, "-c", CALLER, *call]
            output = subprocess.check_output(command, env=os.environ | path, text=True)
            its_results.append(json.loads(output.splitlines()[-1]))
    return tuple(results.values())


def hamming_seconds(quick):
    calls = {
        f"Hamming, {name}, miss {miss}": hamming.decoder(tiled, h, miss)
        for name, _, tiled, h in hamming.tiled_sets(quick)
        for miss in hamming.MISSES
    }
    return best_times(calls, 1 if quick else 7)


def fitted_seconds(quick):
    """Fitted on one half of eisen_GO's sparse rows, and decoding the other ten times over."""
    task = decision_quality.eisen("eisen_GO")
    held = task.take(slice(0, None, 2))
    new = task.take(list(range(1, len(task), 2)) * (1 if quick else 10))
    calls = {}
    for name, guarantee in {"Fitted": None, "`Recall(0.7)`": hr.guarantees.Recall(0.7)}.items():
        decoder = hr.Decoder(task.h, guarantee=guarantee, n_jobs=1).fit(held.posterior, held.truth)
        calls[f"{name}, {len(new):,} sparse rows of eisen_GO"] = partial(
            decoder.decode, new.posterior
        )
    rows = decision_quality.cifar().take(slice(5 if quick else 100))
    calls[f"Five best under F1, {len(rows)} rows of CIFAR-100"] = partial(
        hr.decode, rows.posterior, rows.h, hr.losses.FBeta(), k=5, n_jobs=1
    )
    return best_times(calls, 2 if quick else 3)


def fit_seconds(quick):
    small = generated.softmax(200, 200)
    hr.Decoder(small.h, n_jobs=1).fit(small.posterior(), small.truth)  # Loads the kernels.
    rows = small if quick else generated.softmax(11_999, 1000)
    start = time.perf_counter()
    hr.Decoder(rows.h, n_jobs=1).fit(rows.posterior(), rows.truth)
    name = f"`fit`, {len(rows):,} rows of a softmax of {len(rows.classes):,} classes"
    return {name: time.perf_counter() - start}


def decode_seconds(*paths):
    return {f"`decode`, {path.stem}": scale_files.decode(path)[0] for path in map(Path, paths)}


def cafa_seconds(folder):
    return {"`cafa`": cafa.measure([sys.executable, "-m", "hierisk", "cafa"], folder, "out")[0]}


def ratios(measure, *arguments, rounds):
    """The best of the rounds counts, which leaves out one that fills numba's cache."""
    checkout, release = beside_release(measure, *arguments, rounds=rounds)
    for case in checkout[0]:
        now, then = (min(run[case] for run in runs) for runs in (checkout, release))
        yield {
            "Case": case,
            "Checkout, ms": f"{now * 1e3:,.1f}",
            f"{RELEASE}, ms": f"{then * 1e3:,.1f}",
            "Times quicker": f"{then / now:.2f}",
        }


def main():
    parser = options(__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="keep the best of so many runs")
    arguments = parser.parse_args()
    quick = arguments.quick
    rounds, targets = (1, 200) if quick else (arguments.rounds, 10_000)
    with tempfile.TemporaryDirectory() as folder:
        files = {(targets, each): Path(folder, f"{each}.tsv") for each in ("grouped", "shuffled")}
        scale_files.write_files(files)
        cafa.write_case(Path(folder), *(cafa.dense_case(10, 100) if quick else cafa.real_case()))
        rows = [
            *ratios(fitted_seconds, quick, rounds=rounds),
            *ratios(fit_seconds, quick, rounds=1),
            *ratios(hamming_seconds, quick, rounds=rounds),
            *ratios(decode_seconds, *map(str, files.values()), rounds=rounds),
            *ratios(cafa_seconds, folder, rounds=rounds),
        ]
    publish("speed", "release", timings(rows))


if __name__ == "__main__":
    main()
