/* One event of a stream, or a whole answer, in OpenAI's shape: what it says and where. */
#pragma once

#include "util/str.h"

#define PG_TOKENS_UNKNOWN (-1)
#define PG_MAX_EXTRAS 8

typedef struct {
    int32_t prompt_tokens, completion_tokens, cached_tokens; /* or PG_TOKENS_UNKNOWN */
    bool estimated;
} pg_usage;

#define PG_NO_USAGE ((pg_usage){PG_TOKENS_UNKNOWN, PG_TOKENS_UNKNOWN, PG_TOKENS_UNKNOWN, false})

/* Members that an engine sends on request, which may have been Perigee's and not the client's. */
typedef enum { PG_EXTRA_USAGE = 1, PG_EXTRA_IDS = 2, PG_EXTRA_PROMPT_IDS = 4 } pg_extra;

/* Each pg_str is a value within the text, or absent. Those of a choice are the last choice's. */
typedef struct {
    bool is_json, is_done;
    bool has_choices; /* even an empty list, so it is in OpenAI's shape */
    bool has_usage, has_role, has_tool_calls, has_other_output;
    uint32_t choice_count, id_count;
    uint64_t begun, finished; /* a bit for each choice's index, modulo 64 */
    size_t output_bytes;      /* an event with only a role has none */
    pg_usage usage;
    /* "abort" or "recomputed": the engine gave a choice up, and dressed that as a finish. */
    const char *breaks;

    pg_str error; /* the object that describes it */
    pg_str id, object, created, model, prompt_ids;
    pg_str delta, content, finish_reason, stop_reason, logprobs, ids;
    pg_str reasoning[2]; /* as "reasoning" and as "reasoning_content"; some send both */

    int extra_count;
    struct {
        pg_extra kind;
        pg_str member; /* from its key to the end of its value */
    } extras[PG_MAX_EXTRAS];
} pg_event;

/* What is not JSON says nothing. `text` may be absent. */
void pg_event_read(pg_event *event, pg_str text);

/* Reads an object that is a usage. False if it is not valid. */
bool pg_event_read_usage(pg_usage *usage, pg_str text);

/* Reads an object that is a usage's prompt_tokens_details. */
void pg_event_read_details(pg_usage *usage, pg_str details);

/* Whether the event's error blames the request, so that no other engine would do better. */
bool pg_event_blames_request(const pg_event *event);
