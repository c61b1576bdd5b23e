"""The checkout's time against the release's: Hamming decoding, `decode` on files, and `cafa`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cafa
import hamming
import scale_files
from common import REPOSITORY, best_times, options, table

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
            "Checkout / release": f"{now / then:.2f}",
        }


def main():
    parser = options(__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="keep the best of so many runs")
    arguments = parser.parse_args()
    if arguments.write:
        parser.error("these ratios have no page in the manual")
    quick = arguments.quick
    rounds, targets = (1, 200) if quick else (arguments.rounds, 10_000)
    with tempfile.TemporaryDirectory() as folder:
        files = {(targets, each): Path(folder, f"{each}.tsv") for each in ("grouped", "shuffled")}
        scale_files.write_files(files)
        cafa.write_case(Path(folder), *(cafa.dense_case(10, 100) if quick else cafa.real_case()))
        rows = [
            *ratios(hamming_seconds, quick, rounds=rounds),
            *ratios(decode_seconds, *map(str, files.values()), rounds=rounds),
            *ratios(cafa_seconds, folder, rounds=rounds),
        ]
    print(table(rows))


if __name__ == "__main__":
    main()
