"""Checks that Perigee has routed `chats.conversations` by `adaptive` and its prefix index."""

import json

from driver import BenchError, pages

TIMELINES = 200
# Perigee's --engine-cache-tokens, since bench-engine reports no size.
CACHE_TOKENS = 500_000
BLOCK_BYTES = 128


def indexed_tokens(server):
    """What the index holds for each backend."""
    page = pages.fetch(server.port, "/metrics")
    return list(pages.samples(page, "perigee_prefix_index_tokens").values())


def matched_shares(server):
    """For each recent whole answer, the share of its prompt that the backend was known to have."""
    page = pages.fetch(server.admin_port, f"/admin/requests?limit={TIMELINES}")
    for request in json.loads(page)["requests"]:
        if request["stream"]:
            continue
        if request["policy"] != "adaptive":
            raise BenchError(f"a request was routed by {request['policy']}, not by adaptive")
        cached = request["backend_notes"][request["backend"]]["cached"]
        yield cached / request["usage"]["prompt_tokens"]


def check_matches(server, low, high, least, what):
    """That more than `least` of the last requests have matched a share from `low` to `high`."""
    shares = list(matched_shares(server))
    if (count := sum(low <= share <= high for share in shares)) <= least * len(shares):
        raise BenchError(
            f"the prefix index was not used: {count} of the last {len(shares)} requests "
            f"matched {what}"
        )


def is_full(server):
    return 0.9 * CACHE_TOKENS < max(indexed_tokens(server), default=0) <= CACHE_TOKENS


def check_work(server, body):
    """That the index has matched and evicted for conversations like `body`."""
    message, block = 1 / len(json.loads(body)["messages"]), BLOCK_BYTES / len(body)
    # A policy may move a known conversation, so this leaves room.
    check_matches(server, 0.95 - message - 2 * block, 1, 1 / 4, "their conversation")
    check_matches(server, 0.4 * message, 1.3 * message, 1 / 8, "the system message alone")
    # With new conversations coming in, a cache stays at its size only by evicting.
    if not is_full(server):
        held = indexed_tokens(server)
        raise BenchError(f"the prefix index did not fill and evict: it holds {held} tokens")
