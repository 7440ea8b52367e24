"""The official client, over TLS and with a key."""

import ssl
import subprocess

import openai
import pytest
from processes import TIMEOUT
from servers import MODEL, Router

CHAT = {
    "model": MODEL,
    "temperature": 0,
    "max_tokens": 64,
    "messages": [{"role": "user", "content": "héllo"}],
}


def issue_certificate(directory):
    """Writes a new pair in place, and returns what trusts it alone."""
    flags = "-x509 -days 2 -nodes -newkey rsa:2048 -out cert.pem -keyout key.pem"
    flags += " -subj /CN=perigee -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", "req", *flags.split()], cwd=directory, check=True)
    return ssl.create_default_context(cafile=directory / "cert.pem")


def connect(router, trust, key):
    return openai.OpenAI(
        base_url=f"{router.url}/v1",
        api_key=key,
        max_retries=0,
        timeout=TIMEOUT,
        http_client=openai.DefaultHttpxClient(verify=trust, trust_env=False),
    )


@pytest.fixture
def trust(tmp_path):
    return issue_certificate(tmp_path)


@pytest.fixture
def guarded(engines, tmp_path, trust):
    flags = ["--tls-cert-file", tmp_path / "cert.pem", "--tls-key-file", tmp_path / "key.pem"]
    with Router(engines, tmp_path, *flags, "--api-key", "sk-right") as router:
        yield router
    assert router.process.returncode == 0, router.log()


def test_a_wrong_key_raises_the_clients_own_error(guarded, trust):
    client = connect(guarded, trust, "sk-wrong")
    with pytest.raises(openai.AuthenticationError) as caught:
        client.models.list()
    assert caught.value.code == "invalid_api_key"
    with pytest.raises(openai.AuthenticationError):
        client.embeddings.create(model=MODEL, input="x" * 20_000_000)


def test_a_stream_outlives_its_certificate(guarded, trust, engines, tmp_path):
    expected = engines[0].client.chat.completions.create(**CHAT).choices[0].message.content
    old = connect(guarded, trust, "sk-right")
    stream = old.chat.completions.create(**CHAT, stream=True)

    mark = len(guarded.log())
    new = connect(guarded, issue_certificate(tmp_path), "sk-right")
    guarded.wait_for_log("certificate: loaded", mark)

    assert new.chat.completions.create(**CHAT).choices[0].message.content == expected
    assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == expected
    with pytest.raises(openai.APIConnectionError):
        connect(guarded, trust, "sk-right").models.list()
