"""Request bodies: the same seeded mix of prose and code on every run."""

import json
import random

# Several bodies, so that neither a cache nor the branch predictor learns one by heart.
VARIANTS = 8
# bench-client writes new text over these; see tools/client.c.
CHAT_MARK, TURN_MARK = "<<the chat's>>", "<<the turn's>>"

SENTENCES = [
    "The deploy went out on Tuesday, and since then the slowest requests take twice as long.",
    'The log says "upstream timed out", but only for the two largest tenants.',
    "I don’t think it’s the database — the same query takes 4 ms from a shell.",
    "Could you explain why this works on my laptop and fails in the nightly build?",
    "First check whether the pool is exhausted, because a waiting caller looks like a slow one.",
    "That change is safe as long as nothing else holds a reference to the old buffer.",
    "Keep the public interface as it is, since three other teams depend on it.",
    "On Windows the file ends up in C:\\Users\\build\\AppData\\Local\\Temp instead.",
    "A retry helps only when the failure is independent of the request, and here it is not.",
    "We measured it again with the cache turned off and saw no difference at all.",
    "The simplest fix is to read the whole header before you decide how long the body is.",
    "If the list is empty, return early and leave the counters alone.",
    "Please add a test for the case in which the second page of results never arrives.",
    "There are two ways to do this, and the right one depends on how often the data changes.",
    "Thanks, that fixed the crash 🎉 but the totals are still off by one.",
    "Our colleague in Zürich wrote: „Die Größe der Warteschlange ändert sich nicht.“",
    "The ticket from Tokyo reads 「接続が切れた後、再試行されません」, so retries fail too.",
    "Note that the timestamps are in local time, which matters twice a year.",
    "Each worker keeps its own copy, so the memory use grows with the number of cores.",
    "I would rather not add another dependency for something this small.",
]

CODE = [
    '''```python
def load_orders(path: str) -> list[dict]:
    """Read one order per line, skipping blanks."""
    with open(path, encoding="utf-8") as lines:
        orders = [json.loads(line) for line in lines if line.strip()]
    print(f"loaded {len(orders)} orders from {path!r}")
    return sorted(orders, key=lambda order: order["created_at"])
```''',
    """```go
func (p *Pool) Get(ctx context.Context) (*Conn, error) {
\tselect {
\tcase conn := <-p.idle:
\t\treturn conn, nil
\tcase <-ctx.Done():
\t\treturn nil, fmt.Errorf("waiting for a connection: %w", ctx.Err())
\t}
}
```""",
    """```js
const lines = text.split(/\\r?\\n/).filter((line) => !/^\\s*#/.test(line));
for (const line of lines) {
  const [name, price] = line.split("\\t");
  console.log(`${name.padEnd(20)} ${Number(price).toFixed(2)} €`);
}
```""",
    """```
\x1b[31mFAILED\x1b[0m tests/test_orders.py::test_totals
  File "/srv/shop/orders.py", line 88, in total
    return sum(item["price"] * item["count"] for item in order["items"])
KeyError: 'count'
```""",
    """```sql
SELECT tenant, count(*) AS slow
FROM requests
WHERE duration_ms > 500 AND started_at > now() - interval '1 day'
GROUP BY tenant
ORDER BY slow DESC;
```""",
]


def encode(value):
    """As the OpenAI SDKs do: compact, with non-ASCII text as UTF-8."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def text(rng, size):
    """Paragraphs and code blocks that add `size` bytes to an empty JSON string."""
    blocks = []
    while len(encode(blocks)) < 2 * size:
        is_code = rng.random() < 0.3
        blocks.append(rng.choice(CODE) if is_code else " ".join(rng.sample(SENTENCES, 3)))
    whole = "\n\n".join(blocks)[:size]
    while (excess := len(encode(whole)) - len('""') - size) > 0:
        whole = whole[: -max(1, excess // len("\\u0000"))]
    return whole + "." * -excess


def chats(size, messages, variants=VARIANTS, **options):
    """Bodies of `size` bytes: a system message, then turns that end with the user's."""
    rng = random.Random(size)
    roles = ["system"] + [("assistant", "user")[turn % 2] for turn in range(1, messages)]
    bodies = []
    for _ in range(variants):
        history = [{"role": role, "content": ""} for role in roles]
        body = {"messages": history, "model": "m", "temperature": 0.7, **options}
        for index, message in enumerate(history):
            message["content"] = text(rng, (size - len(encode(body))) // (messages - index))
        bodies.append(encode(body))
    return bodies


def conversations(size, messages, variants=VARIANTS, **options):
    """As `chats`, with one system message for all. The client begins a new conversation after it in
    one request of four; the others change only the last message."""
    bodies = [json.loads(body) for body in chats(size, messages, variants, **options)]
    system = text(random.Random(0), size // messages)
    for body in bodies:
        history = body["messages"]
        history[0]["content"] = system
        history[1]["content"] = CHAT_MARK + history[1]["content"][len(CHAT_MARK) :]
        history[-1]["content"] = TURN_MARK + history[-1]["content"][len(TURN_MARK) :]
    return [encode(body) for body in bodies]


def short_conversations(**options):
    """Of 1 KB, and as many as bench-client takes."""
    return conversations(1024, messages=4, variants=256, **options)
