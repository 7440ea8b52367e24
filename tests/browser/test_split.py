"""A fleet with roles, and a request that is split."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fleet import MODEL, call
from playwright.sync_api import expect
from processes import TIMEOUT, wait_for
from view import figure, rounded

ROLES = ("encode", "prefill", "decode")
HANDOFF = {"request_type": "context_only", "ctx_request_id": 41, "first_gen_tokens": [7]}
REPLY = {
    "prompt_token_ids": [1, 2],
    "choices": [{"index": 0, "finish_reason": "length", "disaggregated_params": HANDOFF}],
}
EVENT = {"choices": [{"index": 0, "delta": {"content": "Low"}, "finish_reason": "stop"}]}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def gated_engine(fleet, gate):
    """The URL of an engine for any stage, which answers once the gate is open."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self, content_type, body):
            self.send_response(200)
            self.send_header("content-type", content_type)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        def do_GET(self):
            self.answer("text/plain", "")

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            gate.wait(TIMEOUT)
            if request.get("stream"):
                self.answer("text/event-stream", f"data: {json.dumps(EVENT)}\n\ndata: [DONE]\n\n")
            else:
                self.answer("application/json", json.dumps(REPLY))

        def log_message(self, *_):
            pass

    server = fleet.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    fleet.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}"


def test_a_split_request_moves_through_the_roles_and_shows_its_states(fleet, dashboard):
    gates = {role: threading.Event() for role in ROLES}
    backends = [{"url": gated_engine(fleet, gates[role]), "role": role} for role in ROLES]
    router = fleet.router(backends, flags=["--disaggregation", "trtllm"])
    page = dashboard.open(router)
    body = {"model": MODEL, "stream": True, "messages": [{"role": "user", "content": [IMAGE]}]}
    request = [f"{router.url}/v1/chat/completions", body, {"x-request-id": "one"}]
    threading.Thread(target=call, args=request, daemon=True).start()

    for busy in (*ROLES, None):
        expect(page.locator("#roles li")).to_have_text(
            [f"{role.title()} 1 of 1 up · {int(role == busy)} in flight" for role in ROLES]
        )
        if busy:
            row = dashboard.backends.filter(has=page.locator(".aside", has_text=busy))
            expect(row.locator("td").nth(3)).to_have_text("1")
            gates[busy].set()

    wait_for("its timeline", lambda: router.admin("requests/one"))
    dashboard.select("one")
    expect(dashboard.detail.locator(".lane .aside")).to_have_text(list(ROLES))
    states = dashboard.detail.locator(".states li").all()
    assert [state.evaluate("li => li.firstChild.data.trim()") for state in states] == [
        "Arrive",
        "E_Scheduling",
        "E_Allocated",
        "P_Scheduling",
        "P_Allocated",
        "Prefill End",
        "D_Scheduling",
        "D_Allocated",
        "First Token Finish",
        "Decode End",
    ]


def test_a_decode_that_waits_for_its_prefill_counts_as_that_prefill(fleet, dashboard):
    flags = ["--disaggregation", "sglang"]
    gates = {role: threading.Event() for role in ("prefill", "decode")}
    backends = [{"url": gated_engine(fleet, gate), "role": role} for role, gate in gates.items()]
    router = fleet.router(backends, flags=flags)
    threading.Thread(target=router.send, args=["one"], daemon=True).start()
    page = dashboard.open(router)
    for role, gate in gates.items():
        expect(page.locator("#roles li").last).to_contain_text("1 in flight")
        gate.set()
        expect(page.locator(f"#roles [data-phase={role}]")).to_contain_text("0 in flight")

    prefill = wait_for("its timeline", lambda: router.admin("requests/one"))["legs"][0]
    dashboard.select("one")
    shown = dashboard.detail.locator(".legend [data-phase=prefill] b").inner_text()
    assert prefill["role"] == "prefill"
    assert figure(shown) == rounded(prefill["ended"] - prefill["started"])


def test_a_role_with_no_healthy_backend_stands_out(fleet, dashboard):
    backends = [{"url": fleet.refusing_url(), "role": "prefill"}, {"url": fleet.engine().url}]
    router = fleet.router(backends, flags=["--disaggregation", "nixl"])
    router.chat("one", prompt="orbit " * 2000)
    roles = dashboard.open(router).locator("#roles")
    expect(roles.locator("[data-tone=bad]")).to_have_text("0 of 1 up · 0 in flight")
    expect(roles.locator("b")).to_have_text(["Prefill", "Both"])


def test_a_fleet_without_roles_has_no_such_line(router, dashboard):
    page = dashboard.open(router)
    expect(dashboard.backends).to_have_count(2)
    expect(page.locator("#roles")).to_be_hidden()
