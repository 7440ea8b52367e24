"""The official client's files and batches, run on real engines."""

import json
import time

import openai
import pytest
from processes import TIMEOUT
from servers import MODEL, Router

CHAT = "/v1/chat/completions"


@pytest.fixture
def client(engines, tmp_path):
    flags = "--enable-batch-api", "--file-storage-path", tmp_path / "storage"
    with Router(engines, tmp_path, *flags, "--batch-concurrency", "1") as router:
        # Every field that the client's types require must be there, with its type.
        yield openai.OpenAI(
            base_url=f"{router.url}/v1",
            api_key="unused",
            max_retries=0,
            timeout=TIMEOUT,
            _strict_response_validation=True,
        )
    print(router.log())
    assert router.process.returncode == 0
    assert "internal error" not in router.log()


def chat(question, max_tokens=8):
    messages = [{"role": "user", "content": question}]
    return {"model": MODEL, "temperature": 0, "max_tokens": max_tokens, "messages": messages}


def upload(client, bodies, url=CHAT):
    lines = ({"custom_id": k, "method": "POST", "url": url, "body": v} for k, v in bodies.items())
    content = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()
    return client.files.create(file=("in.jsonl", content), purpose="batch"), content


def create(client, file, url=CHAT, **more):
    return client.batches.create(
        input_file_id=file.id, endpoint=url, completion_window="24h", **more
    )


def wait(client, batch, condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition(batch):
        assert time.monotonic() < deadline, batch
        time.sleep(0.02)
        batch = client.batches.retrieve(batch.id)
    return batch


def wait_for(client, batch, status):
    return wait(client, batch, lambda now: now.status == status)


def lines_of(client, file_id):
    return [json.loads(line) for line in client.files.content(file_id).content.splitlines()]


def test_a_batch_gets_the_engines_own_answers(client, engines):
    good = {f"q{n}": chat(f"héllo 水 {n}") for n in range(5)}
    file, content = upload(client, good | {"bad": {"model": MODEL, "messages": "no list"}})
    assert client.files.wait_for_processing(file.id).bytes == len(content)
    assert client.files.content(file.id).content == content

    batch = wait_for(client, create(client, file, metadata={"run": "é"}), "completed")
    assert batch.request_counts.to_dict() == {"total": 6, "completed": 5, "failed": 1}
    assert batch.metadata == {"run": "é"}
    output = lines_of(client, batch.output_file_id)
    assert [line["custom_id"] for line in output] == list(good)
    for line in output:
        direct = engines[0].client.chat.completions.create(**good[line["custom_id"]])
        (choice,) = line["response"]["body"]["choices"]
        assert choice["message"]["content"] == direct.choices[0].message.content
    (error,) = lines_of(client, batch.error_file_id)
    assert (error["custom_id"], error["response"]["status_code"]) == ("bad", 400)

    assert client.files.delete(batch.output_file_id).deleted
    with pytest.raises(openai.NotFoundError):
        client.files.retrieve(batch.output_file_id)
    with pytest.raises(openai.ConflictError):
        client.batches.cancel(batch.id)


def test_embeddings(client, engines):
    body, url = {"model": MODEL, "input": "once upon a time"}, "/v1/embeddings"
    batch = wait_for(client, create(client, upload(client, {"e": body}, url)[0], url), "completed")
    (line,) = lines_of(client, batch.output_file_id)
    direct = engines[0].client.embeddings.create(**body).data[0].embedding
    assert line["response"]["body"]["data"][0]["embedding"] == pytest.approx(direct, abs=1e-5)


def test_a_cancelled_batch_keeps_what_was_done(client):
    bodies = {f"q{n}": chat(str(n), 64) for n in range(5000)}
    batch = create(client, upload(client, bodies)[0])
    wait(client, batch, lambda now: now.request_counts.completed > 0)
    batch = wait_for(client, client.batches.cancel(batch.id), "cancelled")
    output, errors = lines_of(client, batch.output_file_id), lines_of(client, batch.error_file_id)
    assert sorted(line["custom_id"] for line in output + errors) == sorted(bodies)
    assert errors[-1]["error"]["code"] == "batch_cancelled"


def test_pages_and_a_failed_validation(client):
    files = [client.files.create(file=("a.json", b"[{}]"), purpose="batch") for _ in range(5)]
    batches = [create(client, file) for file in files]
    assert len(client.batches.list(limit=2).data) == len(client.files.list(limit=2).data) == 2
    assert [b.id for b in client.batches.list(limit=2)] == [b.id for b in reversed(batches)]
    assert [f.id for f in client.files.list(limit=2, order="asc")] == [f.id for f in files]
    (error,) = wait_for(client, batches[0], "failed").errors.data
    assert error.line == 1
    assert "one object per line" in error.message
