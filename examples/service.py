"""A web service for a saved decoder: POST one row of scores as JSON, and get its labels.

It is a plain WSGI application:

    gunicorn --preload --workers 4 'service:create("products.hierisk")'
"""

import json
from http import HTTPStatus

import hierisk as hr

MOST_BYTES = 2**20


def create(path):
    decoder = hr.load_model(path)
    decoder.warm_up()

    def answer(request):
        if request["REQUEST_METHOD"] != "POST":
            return HTTPStatus.METHOD_NOT_ALLOWED, {"error": "POST one row of scores as JSON"}
        try:
            size = int(request.get("CONTENT_LENGTH") or 0)
            if not 0 <= size <= MOST_BYTES:
                return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, {"error": "the row is too large"}
            row = json.loads(request["wsgi.input"].read(size), parse_int=float)
        except (ValueError, RecursionError):
            return HTTPStatus.BAD_REQUEST, {"error": "the body is not JSON"}
        try:
            return HTTPStatus.OK, decoder.decode_one(row)
        except hr.HieriskError as error:
            return HTTPStatus.BAD_REQUEST, {"error": str(error)}

    def application(request, start_response):
        status, body = answer(request)
        headers = [("Content-Type", "application/json"), ("Allow", "POST")]
        start_response(f"{status.value} {status.phrase}", headers)
        return [json.dumps(body).encode()]

    return application
