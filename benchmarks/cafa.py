"""`hierisk cafa` against cafaeval and cafaeval-protea, as whole commands on the Gene Ontology."""

import gzip
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import data_folder, hardware, options, publish, run_measured, table

INPUTS = ("go.obo", "pred", "truth.tsv", "-ia", "ia.tsv")
KEYS = ["filename", "ns", "tau"]
PRINTED_UNIT = 0.001


def unpacked(pattern):
    paths = sorted(data_folder().glob(pattern))
    opened = (
        gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in paths
    )
    return [line for data in opened for line in data.decode().splitlines()]


def real_case():
    return unpacked("cafa/leafonly_*"), unpacked("cafa/pred_gopredsim_*")


def dense_case(targets, terms):
    """Real targets, each with a random score for the same molecular functions."""
    truth = unpacked("cafa/leafonly_MFO*")
    stanzas = "\n".join(unpacked("hierarchies/go-basic*")).split("\n[Term]\nid: ")
    functions = [
        stanza.partition("\n")[0]
        for stanza in stanzas
        if "\nnamespace: molecular_function" in stanza and "\nis_obsolete" not in stanza
    ]
    rng = np.random.default_rng(0)
    scored = rng.choice(functions, terms, replace=False).tolist()
    names = list(dict.fromkeys(line.split()[0] for line in truth))[:targets]
    predictions = [
        f"{name}\t{term}\t{score:.3f}"
        for name in names
        for term, score in zip(scored, 0.001 + 0.999 * rng.random(terms) ** 8, strict=True)
    ]
    return [line for line in truth if line.split()[0] in names], predictions


def write_case(folder, truth, predictions):
    (folder / "pred").mkdir()
    files = {
        "go.obo": unpacked("hierarchies/go-basic*"),
        "ia.tsv": unpacked("cafa/IA.*"),
        "truth.tsv": truth,
        "pred/scores.tsv": predictions,
    }
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


def measure(command, folder, out):
    """Seconds on the clock, seconds of CPU, and the peak megabytes of the largest process."""
    seconds, cpu, peak, _ = run_measured([*command, *INPUTS, "-out_dir", out], folder)
    return seconds, cpu, peak / 2**20


def largest_gap(folder, reference):
    """The largest difference between two programs' numbers, over the tables of `reference`."""
    gaps = []
    for path in reference.glob("evaluation_*.tsv"):
        ours, theirs = (
            pl.read_csv(p, separator="\t").sort(KEYS) for p in (folder / path.name, path)
        )
        if ours.columns != theirs.columns or not ours[KEYS].equals(theirs[KEYS]):
            sys.exit(f"{path.name} has other rows or columns than cafaeval's")
        gaps.append(np.abs(ours.drop(KEYS).to_numpy() - theirs.drop(KEYS).to_numpy()).max())
    return max(gaps)


def compare(commands, truth, predictions, repeats):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_case(folder, truth, predictions)
        results = {
            name: min(measure(command, folder, name) for _ in range(repeats))
            for name, command in commands.items()
        }
        gap = largest_gap(folder / "hierisk", folder / "cafaeval")
    if gap > 1.01 * PRINTED_UNIT:
        sys.exit(f"A number differs from cafaeval's by {gap:.3f}")
    rows = [
        {
            "Command": name,
            "Seconds": f"{seconds:.2f}",
            "Times hierisk's": f"{seconds / results['hierisk'][0]:.1f}",
            "CPU seconds": f"{cpu:.2f}",
            "Peak MB": f"{peak:,.0f}",
        }
        for name, (seconds, cpu, peak) in results.items()
    ]
    return (
        f"{len(predictions):,} prediction rows and {len(truth):,} truth rows. "
        f"The largest difference from cafaeval's tables is {gap:.3f}.\n\n{table(rows)}"
    )


def main():
    parser = options(__doc__)
    parser.add_argument("--protea", metavar="PATH", help="the command of cafaeval-protea")
    parser.add_argument("--repeats", type=int, default=1, help="keep the best of so many runs")
    arguments = parser.parse_args()
    scripts = Path(sys.executable).parent
    commands = {"hierisk": [scripts / "hierisk", "cafa"], "cafaeval": [scripts / "cafaeval"]}
    if arguments.protea:
        commands["cafaeval-protea"] = [Path(arguments.protea).absolute()]
    for command, *_ in commands.values():
        if not shutil.which(command):
            sys.exit(f"This benchmark needs the command {command}.")

    cases = {"real": real_case, "dense": lambda: dense_case(1000, 3000)}
    if arguments.quick:
        cases = {"dense": lambda: dense_case(10, 100)}
    for name, case in cases.items():
        publish("speed", f"cafa {name}", compare(commands, *case(), arguments.repeats))
    publish("speed", "cafa hardware", hardware("cafaeval"))


if __name__ == "__main__":
    main()
