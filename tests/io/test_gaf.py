import gzip

import numpy as np
import pytest

import hierisk as hr
from hierisk.io.costs import read_costs
from hierisk.io.scores import ScoreOptions, open_scores
from hierisk.io.truth import read_label_sets
from tests.io.readers import read_gaf

H = hr.Hierarchy(["GO:1", "GO:2"], np.array([[0, 1]]), aliases={"GO:20": "GO:2"})


def row(id, term, qualifier="", evidence="IDA"):
    return f'DB\t{id}\t5"x\t{qualifier}\t{term}\tR\t{evidence}\t\tF\t\t\tprotein\tt\t2020\tDB\t\t\n'


def pairs(found, h=H):
    ids = getattr(found.ids, "values", found.ids)
    return {(ids[int(r)], h.nodes[c]) for r, c in zip(*found.labels.nonzero(), strict=True)}


def test_what_is_left_out_is_counted(tmp_path, notes):
    rows = [row("01", "GO:20"), row("01", "GO:20"), row("01", "GO:2"), row("b", "GO:9")]
    rows += [row("c", "GO:1", "NOT|enables"), row("NA", "GO:1", "enables", "IEA")]
    (path := tmp_path / "a").write_text("".join(rows))
    assert pairs(read_gaf(path, H)) == {("01", "GO:2"), ("NA", "GO:1")}
    for part in ("1 row qualified NOT", "1 repeated", "mapped 1", "dropped 1 annotation", "1 id"):
        assert part in " ".join(notes)
    assert pairs(read_gaf(path, H, evidence=["iea"])) == {("NA", "GO:1")}
    with pytest.raises(hr.HieriskError, match="line 4: unknown label 'GO:9'"):
        read_gaf(path, H, unknown="error")


def test_a_short_row_is_named(tmp_path):
    (path := tmp_path / "a").write_text("!gaf-version: 2.2\n" + row("a", "GO:1") + "DB\tb")
    with pytest.raises(hr.HieriskError, match="line 3 has 2 columns"):
        read_gaf(path, H)


def test_every_real_cafa_file_reads(data):
    go = hr.read_hierarchy(data / "hierarchies" / "go-basic-2021-12-15.obo.gz")
    live = {node: node for node in go} | dict(go.aliases)
    for path in (data / "cafa").iterdir():
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
            rows = [line.rstrip("\n").split("\t") for line in file if line[0] != "!"]
        if path.name.startswith("IA"):
            costs = read_costs(path, go, unknown="drop", default=0)
            assert all(costs[term] == float(bits) for term, bits in rows if term in go)
            continue
        if "gaf" in path.name:
            rows = [
                (cells[1], cells[4]) for cells in rows if cells[3] != "NOT" and cells[6] != "ND"
            ]
            found = pairs(read_gaf(path, go), go)
        elif path.name.startswith("leafonly"):
            found = pairs(read_label_sets(path, go, unknown="drop"), go)
        else:
            with open_scores(path, go, options=ScoreOptions(unknown="drop")) as scores:
                found = {
                    (batch.ids[int(r)], go.nodes[c])
                    for batch in scores.batches()
                    for r, c in zip(*batch.values.tocoo().coords, strict=True)
                }
        assert found == {(id, live[term]) for id, term, *_ in rows if term in live}, path.name
