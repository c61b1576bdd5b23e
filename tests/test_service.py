"""The manual's web service, on loopback."""

import json
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import pytest

import hierisk as hr

EXAMPLES = Path(__file__).parents[1] / "examples"
BAD_ROWS = [[], {}, [0.5], {"no such label": 1}, {"home": "x"}, [7] * 11, [[0.5] * 11] * 2]
BAD_ROWS += [[float("nan")] * 11, ["x"] * 11, [None] * 11, [{}] * 11, [[0.5], 1], None, "text", 3]
BAD_ROWS += [{"home": 10**400}, [10**400] * 11, {"home": [1]}]
BAD_BODIES = [b"", b"{", b"\xff", b"[" * 5000, *(json.dumps(row).encode() for row in BAD_ROWS)]


class Server(ThreadingMixIn, WSGIServer):
    request_queue_size = 64


class Handler(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    h = hr.read_hierarchy(EXAMPLES / "products.hierarchy.txt")
    ids, scores = hr.read_scores(EXAMPLES / "products.held-out.scores.csv", h)
    _, y = hr.read_labels(EXAMPLES / "products.held-out.truth.csv", h, ids=ids)
    decoder, file = hr.Decoder(h).fit(scores, y), tmp_path_factory.mktemp("served") / "d.hierisk"
    hr.save_model(decoder, file)
    application = runpy.run_path(str(EXAMPLES / "service.py"))["create"](file)

    def ask(body, method="POST", headers=()):
        with closing(HTTPConnection("127.0.0.1", server.server_port, timeout=60)) as connection:
            connection.request(method, "/", body, dict(headers))
            response = connection.getresponse()
            return response.status, json.load(response)

    with make_server("127.0.0.1", 0, application, Server, Handler) as server:
        (thread := threading.Thread(target=server.serve_forever, args=(0.01,))).start()
        yield ask, decoder, scores[:60]
        server.shutdown()
        thread.join()


def test_concurrent_requests_get_what_decode_gives_whatever_comes_between(served):
    ask, decoder, scores = served
    rows = scores.tolist()
    rows[::2] = [dict(zip(decoder.h.nodes, row, strict=True)) for row in rows[::2]]
    bad = (BAD_BODIES * 3)[: len(rows)]
    bodies = [body for pair in zip(map(json.dumps, rows), bad, strict=True) for body in pair]
    with ThreadPoolExecutor(8) as pool:
        statuses, answers = zip(*pool.map(ask, bodies), strict=True)

    expected = decoder.decode(scores)
    assert statuses == (200, 400) * len(rows)
    assert all(answer["error"] for answer in answers[1::2])
    assert [set(answer["labels"]) for answer in answers[::2]] == expected.to_sets()
    assert [answer["risk"] for answer in answers[::2]] == pytest.approx(expected.risk)
    assert len(set(map(frozenset, expected.to_sets()))) > 3


def test_other_methods_and_huge_bodies_are_refused(served):
    ask = served[0]
    assert ask(None, "GET")[0] == 405
    assert ask(None, headers={"Content-Length": str(2**30)})[0] == 413
