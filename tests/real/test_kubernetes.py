"""examples/kubernetes on a real kube-apiserver. The pods are simulated engines."""

import base64
import collections
import contextlib
import itertools
import json
import os
import re
import threading
import urllib.request
from pathlib import Path

import pytest
from cluster import CORE, Cluster, free_port
from processes import wait_for
from servers import Server

EXAMPLE = Path(__file__).parents[2] / "examples/kubernetes"
LOOPBACK = ["--host", "127.0.0.1", "--port", "0", "--admin-port", "0", "--workers", "2"]
CLIENTS = 8
TOKENS = 20


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.example = {}
        for manifest in EXAMPLE.glob("*.yaml"):
            cluster.example |= cluster.create(manifest.read_text())
        yield cluster


class Router(Server):
    def __init__(self, directory, *flags):
        command = [os.environ["PERIGEE_BIN"], *flags, *LOOPBACK, "--debug-headers"]
        super().__init__(command, directory / "perigee.log")

    def expect(self, *names):
        url = self.wait_for_log(r"admin API on (\S+)")[1] + "/admin/backends"

        def serving():
            with urllib.request.urlopen(url) as answer:
                return {each["name"] for each in json.load(answer)["backends"] if each["models"]}

        wait_for(f"the fleet to be {names}", lambda: serving() == set(names))


class Engine(Server):
    def __init__(self, directory, address, port):
        flags = f"engine --host {address} --port {port} --model m --decode-time 0.01"
        super().__init__([os.environ["PERIGEE_BIN"], *flags.split()], directory / f"{address}.log")
        self.address = address

    def wait_for_url(self):
        return self.wait_for_log(r"listening on (http://\S+)\s")[1]


def ask(server, prompt):
    """Returns the streamed text, and the backend that began it."""
    messages = [{"role": "user", "content": prompt}]
    stream = server.client.chat.completions.create(
        model="m", messages=messages, max_tokens=TOKENS, stream=True
    )
    text = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
    return text, stream.response.headers.get("x-perigee-backend")


class Load:
    """Clients that stream one answer after another, and never retry. Each must be whole."""

    def __init__(self, router, reference):
        self.router = router
        self.expected = [ask(reference, f"Orbit {i}")[0] for i in range(CLIENTS)]
        assert all(self.expected)
        self.turns = itertools.count()
        self.served = []
        self.failures = []
        self.stopping = threading.Event()
        self.threads = [threading.Thread(target=self.run, args=[i]) for i in range(CLIENTS)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join()

    def run(self, number):
        while not self.stopping.is_set() and not self.failures:
            try:
                turn = next(self.turns)
                text, backend = ask(self.router, f"Orbit {number}")
                assert text == self.expected[number]
                self.served.append((turn, backend))
            except Exception as error:
                self.failures.append(error)

    def next_answers(self):
        """Where a round of requests that begin from now on is served."""
        first = next(self.turns) + CLIENTS

        def later():
            return [backend for turn, backend in self.served if turn > first]

        wait_for("answers", lambda: self.failures or len(later()) >= 2 * CLIENTS)
        assert not self.failures
        return set(later())


def mount(cluster, directory):
    """Gives the example's container its volumes, and returns its arguments."""
    pod = cluster.example["Deployment"]["spec"]["template"]["spec"]
    account, scripts = directory / "account", directory / "scripts"
    path = f"{CORE}/serviceaccounts/{pod['serviceAccountName']}/token"
    token = cluster.call("POST", path, {"spec": {}})["status"]["token"]
    secret = {"token": token, "ca.crt": cluster.authority.read_text(), "namespace": "default"}
    config_map = cluster.call("GET", f"{CORE}/configmaps/{pod['volumes'][0]['configMap']['name']}")
    for volume, files in ((account, secret), (scripts, config_map["data"])):
        volume.mkdir()
        for name, content in files.items():
            (volume / name).write_text(content)
    container = pod["containers"][0]
    mount_path = container["volumeMounts"][0]["mountPath"]
    args = " ".join(container["args"]).replace(mount_path, str(scripts))
    return [
        *args.replace("$(NAMESPACE)", "default").split(),
        f"--k8s-service-account-dir={account}",
    ]


def test_kubernetes_pods_come_and_go_with_no_failed_request(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    port, pods = free_port(), {}
    flags = [*mount(cluster, tmp_path), f"--k8s-port={port}", "--routing-logic=roundrobin"]
    with contextlib.ExitStack() as stack:

        def start(name, ready=True, **labels):
            pods[name] = stack.enter_context(Engine(tmp_path, f"127.0.0.{len(pods) + 2}", port))
            cluster.add_pod(name, {"app": "vllm", **labels})
            cluster.report(name, pods[name].address, ready)

        def expect(*names):
            router.expect("canary", *names)
            assert load.next_answers() == {pods[name].url for name in names}

        for name in ("steady", "deleted", "evicted"):
            start(name)
        start("canary", track="canary")
        start("unrelated", app="other")
        start("slow", ready=False)
        router = stack.enter_context(Router(tmp_path, *flags))
        stack.callback(lambda: print(router.log()))
        with Load(router, pods["unrelated"]) as load:
            expect("steady", "deleted", "evicted")
            cluster.report("slow", pods["slow"].address)
            expect("steady", "deleted", "evicted", "slow")

            # With no kubelet, these two stay terminating, and their containers stay ready.
            assert cluster.call("DELETE", f"{CORE}/pods/deleted")["metadata"]["deletionTimestamp"]
            expect("steady", "evicted", "slow")
            pods["deleted"].process.terminate()
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction"}
            eviction["metadata"] = {"name": "evicted"}
            cluster.call("POST", f"{CORE}/pods/evicted/eviction", eviction)
            pods["evicted"].process.kill()
            expect("steady", "slow")

            cluster.stop()
            router.wait_for_log("cannot list pods")
            expect("steady", "slow")
            pods["slow"].process.kill()
            cluster.erase_pod("slow")
            assert load.next_answers() == {pods["steady"].url}
            cluster.start()
            expect("steady")
            start("late")
            expect("steady", "late")
        assert not load.failures
        with urllib.request.urlopen(f"{router.url}/metrics") as page:
            assert re.search(r"^perigee_resumes_total\S* [1-9]", page.read().decode(), re.M)
        print(collections.Counter(backend for _, backend in load.served))
    assert router.process.returncode == 0
    assert not re.search("Sanitizer|internal error", router.log())


def test_kubernetes_services_by_a_client_certificate_once_a_role_allows_it(cluster, tmp_path):
    def data(path):
        return base64.b64encode(path.read_bytes()).decode()

    certificate, key = cluster.certificate("system:serviceaccount:default:by-service")
    server = {"server": cluster.url, "certificate-authority-data": data(cluster.authority)}
    user = {"client-certificate": str(certificate), "client-key-data": data(key)}
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {**server, "tls-server-name": "localhost"}}],
        "users": [{"name": "u", "user": user}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    # The one name that resolves without the cluster's DNS.
    service = {"metadata": {"name": "localhost", "labels": {"app": "vllm"}}}
    cluster.call("POST", f"{CORE}/services", {**service, "spec": {"ports": [{"port": 80}]}})
    port = free_port()
    flags = f"""--service-discovery=k8s --k8s-service-discovery-type=service-name --k8s-port={port}
        --k8s-label-selector=app=vllm --k8s-watcher-timeout-seconds=1
        --kubeconfig={tmp_path}/config"""
    with Engine(tmp_path, "127.0.0.1", port), Router(tmp_path, *flags.split()) as router:
        router.wait_for_log('by-service" cannot list resource "services".*allows list on services')
        access = (EXAMPLE / "access.yaml").read_text().replace("perigee", "by-service")
        cluster.create(access.replace("[pods]", "[services, endpoints]"))
        router.wait_for_log("can list services")
        router.expect()
        # The address is only read as a sign of readiness. Loopback is not allowed there.
        subsets = [{"addresses": [{"ip": "192.0.2.1"}], "ports": [{"port": 80}]}]
        cluster.call("POST", f"{CORE}/endpoints", {**service, "subsets": subsets})
        router.expect("localhost")
        assert ask(router, "Hi")[1] == f"http://localhost:{port}"
        cluster.call("PATCH", f"{CORE}/endpoints/localhost", {"subsets": None})
        router.expect()
