"""The ten standard data sets, and the scores that others have published on them."""

import numpy as np
from common import data_folder
from sklearn.metrics import average_precision_score

import hierisk as hr

PUBLISHED_BY = ("Clus-Ens", "HMCN-F", "C-HMCNN", "DHN")
PUBLISHED = {
    "cellcycle_FUN": (0.227, 0.252, 0.255, 0.256),
    "derisi_FUN": (0.188, 0.193, 0.195, 0.198),
    "eisen_FUN": (0.271, 0.298, 0.306, 0.307),
    "seq_FUN": (0.284, 0.291, 0.292, 0.295),
    "cellcycle_GO": (0.387, 0.400, 0.413, 0.415),
    "derisi_GO": (0.363, 0.369, 0.370, 0.371),
    "eisen_GO": (0.433, 0.440, 0.455, 0.456),
    "Diatoms": (0.379, 0.530, 0.758, 0.768),
    "Enron": (0.681, 0.724, 0.756, 0.764),
    "ImCLEF07A": (0.777, 0.950, 0.956, 0.958),
}
GO_ROOTS = ("GO0003674", "GO0005575", "GO0008150")


def read_split(name, *splits):
    """X, y and the hierarchy of the files whose names hold one of `splits`, stacked."""
    files = sorted((data_folder() / "clus").glob(f"{name}[._]*"))
    return hr.read_dataset([f for f in files if any(split in f.name.lower() for split in splits)])


def split_for_tuning(name):
    """The training rows, the validation rows or else a fifth of those, and the hierarchy."""
    X, y, h = read_split(name, "train")
    if name.endswith(("_FUN", "_GO")):
        return (X, y), read_split(name, "valid")[:2], h
    tuning, rest = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])
    return (X[rest], y[rest]), (X[tuning], y[tuning]), h


def scored_columns(h):
    return np.array([node not in GO_ROOTS for node in h.nodes])


def area(truth, scores, h):
    """Micro-averaged average precision, without the Gene Ontology's roots."""
    scored = scored_columns(h)
    return average_precision_score(truth[:, scored], scores[:, scored], average="micro")
