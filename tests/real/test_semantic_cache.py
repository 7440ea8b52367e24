"""The semantic cache, with the real all-MiniLM-L6-v2 of examples/embedder.sh."""

import uuid
from pathlib import Path

import openai
import pytest
from processes import wait_for
from servers import MODEL, Router, Server

EMBEDDING_MODEL = "all-MiniLM-L6-v2"
INSTALL_SECONDS = 600


class Embedder(Server):
    def __init__(self, log_path):
        script = Path(__file__).parents[2] / "examples" / "embedder.sh"
        super().__init__([script, "--port", "0"], log_path)

    def wait_for_url(self):
        return self.wait_for_log(r"listening on (\S+)\s", timeout=INSTALL_SECONDS)[1]

    def vectors(self, *texts, **more):
        answer = self.client.embeddings.create(model=EMBEDDING_MODEL, input=list(texts), **more)
        return [item.embedding for item in answer.data]

    def similarity(self, first, second):
        return sum(a * b for a, b in zip(*self.vectors(first, second), strict=True))


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    with Embedder(tmp_path_factory.mktemp("embedder") / "embedder.log") as embedder:
        yield embedder


@pytest.fixture(scope="module", params=["url", "backend"])
def cache(request, engines, embedder, tmp_path_factory):
    """A router that finds the embedder at a URL, or in its fleet."""
    directory = tmp_path_factory.mktemp("cache")
    flags = ["--feature-gates", "SemanticCache=true", "--semantic-cache-dir", directory / "store"]
    flags += ["--set", "semantic_cache.embed_timeout=30"]
    backends = list(engines)
    if request.param == "url":
        flags += ["--semantic-cache-embedding-url", embedder.url]
    else:
        backends.append(embedder)
    with Router(backends, directory, *flags) as router:
        wait_for("the semantic tier", lambda: matches_by_meaning(router))
        yield router
    assert router.process.returncode == 0


def ask(router, question, **more):
    """Returns the tier that answered, or None, and the answer."""
    response = router.client.chat.completions.with_raw_response.create(
        model=MODEL, messages=[{"role": "user", "content": question}], max_tokens=8, **more
    )
    tier = response.headers.get("x-semantic-cache")
    return None if tier == "miss" else tier, response.parse()


def fill(router, question, **more):
    """Returns the engine's answer, once the cache has it."""
    tier, answer = ask(router, question, **more)
    assert tier is None
    wait_for("the answer to be stored", lambda: ask(router, question, **more)[0] == "exact")
    return answer


def matches_by_meaning(router):
    user = str(uuid.uuid4())
    fill(router, "Is it ready?", user=user)
    return ask(router, "is it ready?", user=user)[0] == "semantic"


def test_semantic_cache_serves_a_paraphrase(cache, embedder):
    stored, asked = "What is the population of Canada?", "What's Canada's population?"
    first = fill(cache, stored)
    tier, second = ask(cache, asked)
    assert tier == "semantic"
    assert second.choices[0].message.content == first.choices[0].message.content
    assert second.similarity_score == pytest.approx(embedder.similarity(stored, asked), abs=1e-3)

    tier, stream = ask(cache, asked, stream=True)
    assert tier in ("semantic", "exact")
    text = "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)
    assert text == first.choices[0].message.content


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        ("Convert Celsius to Fahrenheit.", "Convert Fahrenheit to Celsius."),
        ("What does 😀 mean?", "What does 😡 mean?"),
    ],
)
def test_semantic_cache_refuses_a_near_miss_that_fools_the_model(cache, embedder, stored, asked):
    assert embedder.similarity(stored, asked) > 0.95
    fill(cache, stored)
    assert ask(cache, asked)[0] is None


def test_semantic_cache_embedder_gives_one_vector_in_both_encodings(embedder):
    [packed] = embedder.vectors("Hello")
    [plain] = embedder.vectors("Hello", encoding_format="float")
    assert len(plain) == 384
    assert packed == pytest.approx(plain)


@pytest.mark.parametrize(("text", "cause"), [("word " * 300, "302 tokens"), ("", "must be a text")])
def test_semantic_cache_embedder_refuses_what_it_cannot_read_whole(embedder, text, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        embedder.vectors(text)
