"""A real kube-apiserver and its etcd, on loopback. With no node, a test plays the kubelet."""

import json
import os
import re
import secrets
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

from processes import TIMEOUT, Process, wait_for

CORE = "/api/v1/namespaces/default"


def program(name):
    return Path(os.environ["KUBERNETES_BIN"]) / name


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Daemon(Process):
    def wait_for_url(self):
        return None

    def __exit__(self, *_):
        self.process.kill()  # a graceful stop would wait for the watches
        self.process.wait()


class Cluster:
    def __init__(self, directory):
        self.directory = directory
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex()
        (directory / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        self.authority, _ = self.certificate("authority")
        certificate, key = self.certificate("server", "IP:127.0.0.1,DNS:localhost")
        self.tls = ssl.create_default_context(cafile=self.authority)
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        flags = f"""--data-dir={directory}/etcd --listen-peer-urls=http://127.0.0.1:{free_port()}
            --listen-client-urls={self.etcd_url} --advertise-client-urls={self.etcd_url}"""
        self.etcd = Daemon([program("etcd"), *flags.split()], directory / "etcd.log")
        flags = f"""--etcd-servers={self.etcd_url} --bind-address=127.0.0.1
            --secure-port={self.port} --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --tls-cert-file={certificate} --tls-private-key-file={key} --cert-dir={directory}
            --client-ca-file={self.authority} --token-auth-file={directory}/tokens
            --service-account-key-file={certificate} --service-account-signing-key-file={key}
            --service-account-issuer=perigee-test --service-cluster-ip-range=10.0.0.0/24
            --authorization-mode=RBAC --disable-admission-plugins=ServiceAccount"""
        self.server = Daemon([program("kube-apiserver"), *flags.split()], directory / "api.log")

    def certificate(self, name, addresses=None):
        """Returns its file and its key's. The first one made signs the others."""
        stem = self.directory / name.replace(":", "-")
        files = stem.with_suffix(".crt"), stem.with_suffix(".key")
        command = f"""openssl req -x509 -days 2 -nodes -subj /CN={name} -out {files[0]}
            -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -keyout {files[1]}"""
        if name != "authority":
            command += f" -CA {self.authority} -CAkey {self.authority.with_suffix('.key')}"
        if addresses:
            command += f" -addext subjectAltName={addresses}"
        subprocess.run(command.split(), check=True, capture_output=True)
        return files

    def __enter__(self):
        self.etcd.__enter__()
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        self.etcd.__exit__()

    def start(self):
        def is_ready():
            assert self.server.process.poll() is None, self.server.log()
            try:
                return self.call("GET", "/readyz") and self.call("GET", CORE)
            except (OSError, AssertionError):
                return False

        self.server.__enter__()
        wait_for("the API server", is_ready)

    def stop(self):
        self.server.__exit__()

    def call(self, method, path, body=None):
        """A body is YAML or JSON if it is text, and a merge patch with PATCH."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        if isinstance(body, str):
            kind = "yaml"
        elif body is not None:
            body = json.dumps(body)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        request = urllib.request.Request(self.url + path, body and body.encode(), headers)
        request.method = method
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.tls)
        )
        try:
            with opener.open(request, timeout=TIMEOUT) as answer:
                text = answer.read().decode()
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{method} {path}: {error.read().decode()}") from None
        return json.loads(text) if text.startswith("{") else text

    def create(self, manifests):
        """Returns the objects as the server has them, by kind. An unknown field is an error."""
        created = {}
        for document in manifests.split("\n---\n"):
            version, kind = re.search(r"^apiVersion: (.+)\nkind: (.+)", document, re.M).groups()
            path = CORE if version == "v1" else f"/apis/{version}/namespaces/default"
            path += f"/{kind.lower()}s?fieldValidation=Strict"
            created[kind] = self.call("POST", path, document)
        return created

    def add_pod(self, name, labels):
        spec = {"nodeName": "node", "containers": [{"name": "engine", "image": "engine"}]}
        self.call(
            "POST", f"{CORE}/pods", {"metadata": {"name": name, "labels": labels}, "spec": spec}
        )

    def report(self, name, address, ready=True, phase="Running"):
        container = {"name": "engine", "image": "engine", "imageID": "", "restartCount": 0}
        status = {
            "phase": phase,
            "podIP": address,
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [{**container, "ready": ready}],
        }
        self.call("PATCH", f"{CORE}/pods/{name}/status", {"status": status})

    def erase_pod(self, name):
        """As another API server would delete it, while this one is down."""
        command = [program("etcdctl"), "--endpoints", self.etcd_url, "del"]
        erased = subprocess.check_output([*command, f"/registry/pods/default/{name}"], text=True)
        assert erased == "1\n"
