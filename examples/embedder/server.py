"""Serves all-MiniLM-L6-v2 at OpenAI's /v1/embeddings, on loopback."""

import argparse
import base64
import contextlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import minilm

MAX_BODY_SIZE = 1 << 20
MAX_INPUTS = 256


def embeddings(model, request):
    """Raises ValueError for a request that it cannot serve."""
    if not isinstance(request, dict):
        raise ValueError("the body must be a JSON object")
    texts = request.get("input")
    texts = texts if isinstance(texts, list) else [texts]
    if not 0 < len(texts) <= MAX_INPUTS or not all(isinstance(t, str) and t for t in texts):
        raise ValueError(f"input must be a text, or a list of 1 to {MAX_INPUTS} texts")
    encoding = request.get("encoding_format") or "float"
    if encoding not in ("float", "base64"):
        raise ValueError("encoding_format must be float or base64")

    data, tokens = [], 0
    for index, text in enumerate(texts):
        text.encode()  # JSON can hold half of a surrogate pair, which is no text
        vector, count = model.embed(text)
        tokens += count
        if encoding == "base64":
            embedding = base64.b64encode(vector.astype("<f4").tobytes()).decode()
        else:
            embedding = vector.tolist()
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": minilm.NAME, "data": data, "usage": usage}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.path == "/health":
            self.reply(200, {})
        elif self.path == "/v1/models":
            model = {"id": minilm.NAME, "object": "model", "created": 0, "owned_by": "example"}
            self.reply(200, {"object": "list", "data": [model]})
        else:
            self.refuse(404, "there is no such route")

    def do_POST(self):
        size = self.headers.get("Content-Length", "")
        if self.path != "/v1/embeddings":
            self.refuse(404, "there is no such route")
        elif not size.isdecimal():
            self.refuse(411, "the request needs a Content-Length")
        elif int(size) > MAX_BODY_SIZE:
            self.refuse(413, f"the body is over {MAX_BODY_SIZE} bytes")
        else:
            try:
                request = json.loads(self.rfile.read(int(size)))
                self.reply(200, embeddings(self.server.model, request))
            except ValueError as problem:
                self.refuse(400, str(problem))

    def refuse(self, status, message):
        self.reply(status, {"error": {"message": message, "type": "invalid_request_error"}})

    def reply(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status != 200:
            self.send_header("Connection", "close")  # the request's body may be unread
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        # The router hangs up on an embedder that is too slow.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def main():
    parser = argparse.ArgumentParser(prog="examples/embedder.sh", description=__doc__)
    parser.add_argument("--port", type=int, default=8090, help="8090 by default; 0 is any free one")
    port = parser.parse_args().port
    try:
        server = Server(("127.0.0.1", port), Handler)
    except (OSError, OverflowError) as problem:
        sys.exit(f"error: cannot listen on port {port}: {problem}")
    try:
        server.model = minilm.Model()
    except OSError as problem:
        sys.exit(f"error: cannot download {minilm.REPOSITORY}: {problem}")
    url = f"http://127.0.0.1:{server.server_port}"
    print(f"listening on {url}\nStart the router with:", file=sys.stderr)
    print(
        f"  --feature-gates SemanticCache=true --semantic-cache-model {minilm.NAME}"
        f" --semantic-cache-embedding-url {url}",
        file=sys.stderr,
    )
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
