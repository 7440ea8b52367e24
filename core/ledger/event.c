#include "ledger/event.h"

#include "json/scan.h"
#include "json/text.h"
#include "json/value.h"

#define IS(key, name) pg_str_eq(key, PG_STR(name))

typedef struct {
    pg_json_walker walker;
    pg_event *event;
    /* Of the choice that is being read. */
    uint64_t choice;
    pg_str finish_reason, stop_reason;
} reader;

static void read_count(pg_str value, int32_t *count)
{
    double number;

    if (pg_json_number(value, &number) && number >= 0 && number <= INT32_MAX)
        *count = (int32_t)number;
}

/* The bytes between a string's quotes or a container's brackets. */
static size_t inner_size(pg_str value)
{
    return value.ptr[0] == '"' || value.ptr[0] == '[' || value.ptr[0] == '{' ? value.len - 2 : 0;
}

static pg_str if_starts(pg_str value, char first)
{
    return value.ptr[0] == first ? value : PG_STR_NONE;
}

static uint64_t choice_bit(pg_str index)
{
    unsigned number = 0;

    for (size_t i = 0; i < index.len && index.ptr[i] >= '0' && index.ptr[i] <= '9'; i++)
        number = number * 10 + (unsigned)(index.ptr[i] - '0');
    return (uint64_t)1 << number % 64;
}

static void note_extra(pg_event *event, pg_extra kind, pg_str key, pg_str value)
{
    if (event->extra_count == PG_MAX_EXTRAS)
        return;
    event->extras[event->extra_count].kind = kind;
    event->extras[event->extra_count++].member =
        pg_json_between(key.ptr - 1, value.ptr + value.len);
}

static void visit_prompt_ids(pg_event *event, pg_str key, pg_str value)
{
    note_extra(event, PG_EXTRA_PROMPT_IDS, key, value);
    if (value.ptr[0] == '[')
        event->prompt_ids = value;
}

/* Everything but the role is output: content, reasoning, tool calls, a refusal. */
static void visit_delta(pg_event *event, pg_str key, pg_str value)
{
    size_t size = inner_size(value);

    if (IS(key, "role")) {
        event->has_role = size > 0;
        return;
    }
    event->output_bytes += size;
    if (IS(key, "content") && value.ptr[0] == '"')
        event->content = value;
    else if ((IS(key, "reasoning") || IS(key, "reasoning_content")) && value.ptr[0] == '"')
        event->reasoning[!IS(key, "reasoning")] = value;
    else if (IS(key, "tool_calls") || IS(key, "function_call"))
        event->has_tool_calls |= size > 0;
    else
        event->has_other_output |= size > 0;
}

static void visit_choice(reader *self, pg_str key, pg_str value)
{
    pg_event *event = self->event;

    if (IS(key, "index")) {
        self->choice = choice_bit(value);
    } else if (IS(key, "delta")) {
        event->delta = value;
    } else if (IS(key, "text")) {
        event->content = if_starts(value, '"');
        event->output_bytes += inner_size(value);
    } else if (IS(key, "finish_reason")) {
        self->finish_reason = value.len > 2 ? if_starts(value, '"') : PG_STR_NONE;
    } else if (IS(key, "stop_reason") || (IS(key, "matched_stop") && !self->stop_reason.ptr)) {
        self->stop_reason = value; /* the second is SGLang's name */
    } else if (IS(key, "logprobs")) {
        event->logprobs = if_starts(value, '{');
    } else if (IS(key, "token_ids")) {
        note_extra(event, PG_EXTRA_IDS, key, value);
        event->ids = if_starts(value, '[');
    } else if (IS(key, "prompt_token_ids")) {
        visit_prompt_ids(event, key, value);
    }
}

static void end_choice(reader *self)
{
    pg_event *event = self->event;

    event->choice_count++;
    event->begun |= self->choice;
    if (IS(self->stop_reason, "\"recomputed\""))
        event->breaks = "recomputed";
    else if (IS(self->finish_reason, "\"abort\"") || IS(self->finish_reason, "\"error\""))
        event->breaks = "abort";
    else if (self->finish_reason.ptr)
        event->finished |= self->choice;
    if (self->finish_reason.ptr || self->stop_reason.ptr) {
        event->finish_reason = self->finish_reason;
        event->stop_reason = self->stop_reason;
    }
    self->choice = 1;
    self->finish_reason = self->stop_reason = PG_STR_NONE;
}

static void visit_choices(reader *self, int depth, pg_str value)
{
    const pg_str *keys = self->walker.keys;

    if (depth == 2)
        end_choice(self);
    else if (depth == 3)
        visit_choice(self, keys[3], value);
    else if (IS(keys[3], "delta") || IS(keys[3], "message"))
        visit_delta(self->event, keys[4], value);
    else if (IS(keys[3], "token_ids"))
        self->event->id_count++;
}

/* `keys[1]` is a member of the usage. */
static void visit_usage(pg_usage *usage, const pg_str *keys, int depth, pg_str value)
{
    if (depth == 1 && IS(keys[1], "prompt_tokens"))
        read_count(value, &usage->prompt_tokens);
    else if (depth == 1 && IS(keys[1], "completion_tokens"))
        read_count(value, &usage->completion_tokens);
    else if (depth == 2 && IS(keys[1], "prompt_tokens_details") && IS(keys[2], "cached_tokens"))
        read_count(value, &usage->cached_tokens);
}

/* llama.cpp ends a stream with these unasked. Its prompt_n leaves out what was cached. */
static void read_timings(pg_usage *usage, pg_str timings)
{
    int32_t computed = PG_TOKENS_UNKNOWN;

    read_count(pg_json_get(timings, PG_STR("prompt_n")), &computed);
    if (computed == PG_TOKENS_UNKNOWN)
        return;
    read_count(pg_json_get(timings, PG_STR("cache_n")), &usage->cached_tokens);
    read_count(pg_json_get(timings, PG_STR("predicted_n")), &usage->completion_tokens);
    usage->prompt_tokens =
        (int32_t)PG_MIN((int64_t)computed + PG_MAX(usage->cached_tokens, 0), INT32_MAX);
}

static void visit_member(pg_event *event, pg_str key, pg_str value)
{
    if (IS(key, "id")) {
        event->id = value;
    } else if (IS(key, "object")) {
        event->object = value;
    } else if (IS(key, "created")) {
        event->created = value;
    } else if (IS(key, "model")) {
        event->model = value;
    } else if (IS(key, "choices")) {
        event->has_choices = true;
    } else if (IS(key, "usage") && value.ptr[0] == '{') {
        event->has_usage = true;
        note_extra(event, PG_EXTRA_USAGE, key, value);
    } else if (IS(key, "prompt_token_ids")) {
        visit_prompt_ids(event, key, value);
    } else if (IS(key, "timings") && !event->has_usage) {
        read_timings(&event->usage, value);
    } else if (IS(key, "error") && !IS(value, "null")) {
        event->error = value;
    }
}

static void visit(pg_json_walker *walker, int depth, pg_str value)
{
    reader *self = PG_OWNER(walker, reader, walker);
    pg_str top = walker->keys[1];

    if (depth == 1)
        visit_member(self->event, top, value);
    else if (IS(top, "choices"))
        visit_choices(self, depth, value);
    else if (IS(top, "usage"))
        visit_usage(&self->event->usage, walker->keys + 1, depth - 1, value);
}

static void clear(pg_event *event)
{
    memset(event, 0, offsetof(pg_event, extras));
    event->usage = PG_NO_USAGE;
}

void pg_event_read(pg_event *event, pg_str text)
{
    reader self;

    self.walker.visit = visit;
    self.event = event;
    self.choice = 1;
    self.finish_reason = self.stop_reason = PG_STR_NONE;
    clear(event);
    if (!text.len || !pg_json_walk(text, &self.walker)) {
        clear(event);
        event->is_done = pg_str_starts(text, PG_STR("[DONE]"));
        return;
    }
    event->is_json = true;
    if (!event->error.ptr && IS(event->object, "\"error\""))
        event->error = pg_json_root(text);
}

typedef struct {
    pg_json_walker walker;
    pg_usage usage;
} usage_reader;

static void visit_bare_usage(pg_json_walker *walker, int depth, pg_str value)
{
    visit_usage(&PG_OWNER(walker, usage_reader, walker)->usage, walker->keys, depth, value);
}

bool pg_event_read_usage(pg_usage *usage, pg_str text)
{
    usage_reader self = {.walker.visit = visit_bare_usage, .usage = PG_NO_USAGE};

    if (!pg_json_walk(text, &self.walker))
        return false;
    *usage = self.usage;
    return true;
}

void pg_event_read_details(pg_usage *usage, pg_str details)
{
    usage->cached_tokens = PG_TOKENS_UNKNOWN;
    read_count(pg_json_get(details, PG_STR("cached_tokens")), &usage->cached_tokens);
}

bool pg_event_blames_request(const pg_event *event)
{
    pg_str type = pg_json_get(event->error, PG_STR("type"));
    int32_t code = 0;

    read_count(pg_json_get(event->error, PG_STR("code")), &code);
    if (code >= 400 && code < 600)
        return code < 500 && code != 408 && code != 429;
    return IS(type, "\"invalid_request_error\"") || IS(type, "\"BadRequestError\"");
}
