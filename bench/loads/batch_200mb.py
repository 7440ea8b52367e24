import contextlib
import http.client
import json
import re
import tempfile
import time
from pathlib import Path

from driver import BenchError, pages, report
from driver.chats import chats
from driver.estimate import values
from driver.load import Load, Sample

LINES, LINE_SIZE = 50_000, 4000
MOST_MB = 64
MOST_SECONDS = 600
ENDPOINT = "/v1/chat/completions"
LINE = b'{"custom_id":"request-%05d","method":"POST","url":"%s","body":%s}\n'
MARK = b"%05d: "
FORM_START = (
    b'--cut\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n--cut\r\n'
    b'Content-Disposition: form-data; name="file"; filename="in.jsonl"\r\n\r\n'
)
FORM_END = b"\r\n--cut--\r\n"


def line(number, bodies):
    """Each prompt begins in its own way, as the prefix index would otherwise have little to do."""
    before, key, after = bodies[number % len(bodies)].partition(b'"content":"')
    return LINE % (number, ENDPOINT.encode(), before + key + MARK % number + after)


def upload(port, bodies):
    def form():
        yield FORM_START
        for start in range(0, LINES, 100):
            yield b"".join(line(number, bodies) for number in range(start, start + 100))
        yield FORM_END

    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=MOST_SECONDS)
    with contextlib.closing(connection):
        headers = {
            "Content-Type": "multipart/form-data; boundary=cut",
            "Content-Length": str(sum(map(len, form()))),
        }
        connection.request("POST", "/v1/files", form(), headers)
        file = json.load(connection.getresponse())
    if file.get("bytes") != LINES * LINE_SIZE:
        raise BenchError(f"the upload failed: {file}")
    return file


def run_batch(port, file):
    body = json.dumps({"input_file_id": file["id"], "endpoint": ENDPOINT})
    batch = json.loads(pages.fetch(port, "/v1/batches", body))
    deadline = time.monotonic() + MOST_SECONDS
    while batch["status"] != "completed":
        if batch["status"] == "failed" or time.monotonic() > deadline:
            raise BenchError(f"the batch did not complete: {batch}")
        time.sleep(0.05)
        batch = json.loads(pages.fetch(port, f"/v1/batches/{batch['id']}"))
    return batch


def check_output(port, batch):
    if batch["request_counts"]["completed"] != LINES:
        raise BenchError(f"some lines failed: {batch}")
    with pages.answer(port, f"/v1/files/{batch['output_file_id']}/content") as response:
        ids = [json.loads(line)["custom_id"] for line in response]
    if ids != [f"request-{n:05d}" for n in range(LINES)]:
        raise BenchError("the output does not have each custom_id once")


def peak_bytes(process):
    """The kernel's own high-water mark, which misses no moment."""
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return int(re.search(r"^VmHWM:\s+(\d+) kB", status, re.MULTILINE)[1]) * 1024


class BatchMemory(Load):
    """A round is one batch, from its upload to its download, on a fresh process."""

    unit = "added MB at the peak"
    only_for = report.SUBJECT

    @contextlib.contextmanager
    def prepare(self, rig, name, router):
        @contextlib.contextmanager
        def fresh_router():
            with tempfile.TemporaryDirectory(dir=rig.folder) as storage:
                flags = {"--enable-batch-api": None, "--file-storage-path": storage}
                with rig.router(name, router, perigee_flags=flags) as server:
                    yield server

        yield fresh_router

    def measure(self, _rig, server, _seconds):
        idle, start = server.process.resident_bytes(), time.monotonic()
        file = upload(server.port, self.bodies)
        uploaded, cpu = time.monotonic(), server.process.cpu_seconds()
        batch = run_batch(server.port, file)
        context = {
            "idle MB": idle / 1e6,
            "upload s": uploaded - start,
            "batch s": time.monotonic() - uploaded,
            "CPU µs/line": 1e6 * (server.process.cpu_seconds() - cpu) / LINES,
        }
        check_output(server.port, batch)
        return Sample((peak_bytes(server.process) - idle) / 1e6, context)

    def targets(self, samples, _routers):
        yield "added MB", values(samples[report.SUBJECT]), MOST_MB


LOAD = BatchMemory(
    title="a batch of 50,000 lines and 200 MB, uploaded, run and downloaded",
    target=None,
    make_bodies=lambda: chats(
        LINE_SIZE - len(LINE % (0, ENDPOINT.encode(), MARK % 0)), messages=2, max_tokens=4
    ),
    connections=1,
)
