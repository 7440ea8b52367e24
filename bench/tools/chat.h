/* What a chat request asks for, and the tokens of its answer. The engine writes answers from
 * this, and the client checks them against it. */
#pragma once

#include "util/buf.h"

/* vllm-router writes some 250 bytes of its own defaults after the options. */
#define PG_CHAT_EDGE ((size_t)512)

/* A stream whose request has "user":"hold" pauses after this many tokens, until POST /release. */
#define PG_CHAT_HELD_AFTER 2

/* The two ends of a body. Options come before or after the long messages, so nothing else needs
 * to be kept or searched. All zeroes is an empty body. */
typedef struct {
    size_t len;   /* of the whole body */
    pg_str whole; /* if set, it is searched too, since a hand-off pushes the options inwards */
    char head[PG_CHAT_EDGE], tail[PG_CHAT_EDGE];
} pg_chat_body;

typedef struct {
    bool stream, include_usage, return_token_ids, hold;
    bool timed; /* "user":"timed": each event says when it was `sent`, in Unix time */
    unsigned max_tokens;
} pg_chat_options;

void pg_chat_feed(pg_chat_body *body, pg_str piece);
pg_chat_options pg_chat_read(const pg_chat_body *body);

/* Appends a string that holds `count` tokens of the answer, from token `first`. */
void pg_chat_add_text(pg_buf *out, unsigned first, unsigned count);

/* The same as a "content" member. */
void pg_chat_add_content(pg_buf *out, unsigned first, unsigned count);
