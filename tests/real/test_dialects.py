"""The official clients' other APIs, on engines that speak them."""

import anthropic
import pytest
from processes import TIMEOUT, wait_for
from servers import MODEL

MESSAGE = {
    "model": MODEL,
    "max_tokens": 32,
    "extra_body": {"temperature": 0},
    "system": "Be brief.",
    "messages": [{"role": "user", "content": "héllo 水"}],
}
RESPONSE = {"model": MODEL, "max_output_tokens": 32, "temperature": 0, "input": "héllo 水"}


def messages_of(server):
    client = anthropic.Anthropic(
        base_url=server.url, api_key="unused", max_retries=0, timeout=TIMEOUT
    )
    return client.messages


def exact_tokens(router, kind):
    """What the router has counted from the engines' own figures."""
    page = router.client.get(f"{router.url}/metrics", cast_to=str)
    start = f"perigee_{kind}_tokens_total{{"
    lines = [line for line in page.splitlines() if line.startswith(start)]
    return sum(float(line.split()[-1]) for line in lines if 'estimated="false"' in line)


def assert_counted(router, prompt_tokens, output_tokens):
    counts = [prompt_tokens, output_tokens]
    wait_for(
        f"the counts {counts}",
        lambda: [exact_tokens(router, kind) for kind in ("prompt", "generation")] == counts,
    )


def prompt_tokens_of(usage):
    return usage.input_tokens + (usage.cache_read_input_tokens or 0)


def test_anthropic_message(router, engines):
    answer = messages_of(router).create(**MESSAGE)
    assert answer.content == messages_of(engines[0]).create(**MESSAGE).content
    assert (answer.stop_reason, answer.usage.output_tokens) == ("max_tokens", 32)
    assert_counted(router, prompt_tokens_of(answer.usage), 32)


def test_anthropic_stream(router, engines):
    with messages_of(router).stream(**MESSAGE) as stream:
        pieces = list(stream.text_stream)
        answer = stream.get_final_message()
    assert len(pieces) > 1
    assert "".join(pieces) == messages_of(engines[0]).create(**MESSAGE).content[0].text
    assert_counted(router, prompt_tokens_of(answer.usage), 32)


def test_anthropic_token_count(router, engines):
    question = {name: MESSAGE[name] for name in ("model", "system", "messages")}
    count = messages_of(router).count_tokens(**question).input_tokens
    assert count == messages_of(engines[0]).count_tokens(**question).input_tokens > 0


def test_anthropic_error(router):
    with pytest.raises(anthropic.BadRequestError) as raised:
        messages_of(router).create(**{**MESSAGE, "model": "other"})
    assert raised.value.body["error"] == {
        "type": "invalid_request_error",
        "message": "Model other not found.",
    }


def test_responses(router, engines):
    answer = router.client.responses.create(**RESPONSE)
    assert answer.output_text == engines[0].client.responses.create(**RESPONSE).output_text

    events = list(router.client.responses.create(**RESPONSE, stream=True))
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == answer.output_text
    assert_counted(router, 2 * answer.usage.input_tokens, 2 * answer.usage.output_tokens)
