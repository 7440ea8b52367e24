#include "ledger/reading.h"

#include "json/value.h"

typedef struct {
    pg_json_walker walker;
    const pg_reading *reading;
    pg_answer answer; /* a copy, since the text may yet prove invalid */
    int64_t prompt_tokens;
    size_t output_bytes;
    bool has_own_reason; /* a rule has named it, which the value itself does not override */
    pg_str id;
} reader;

static bool applies(const pg_rule *rule, const pg_json_walker *walker, int depth, pg_str value)
{
    if (rule->depth != depth)
        return false;
    for (int i = depth - 1; i >= 0; i--) {
        pg_str key = walker->keys[i + 1];
        if (rule->keys[i][0] ? !key.ptr || !pg_str_eq(key, pg_str_of(rule->keys[i])) : !!key.ptr)
            return false;
    }
    return !rule->equals[0] || pg_str_eq(value, pg_str_of(rule->equals));
}

/* PG_TOKENS_UNKNOWN unless it is a count. */
static int32_t count_in(pg_str value)
{
    double number;

    return pg_json_number(value, &number) && number >= 0 && number <= INT32_MAX ? (int32_t)number
                                                                                : PG_TOKENS_UNKNOWN;
}

static void take_finish_reason(reader *self, const pg_rule *rule, pg_str value)
{
    if (rule->finish_reason[0]) {
        pg_answer_finish(&self->answer, pg_str_of(rule->finish_reason));
        self->has_own_reason = true;
    } else if (value.ptr[0] == '"' && !self->has_own_reason) {
        pg_answer_finish(&self->answer, (pg_str){value.ptr + 1, value.len - 2});
    }
}

static void take(reader *self, const pg_rule *rule, pg_str value)
{
    pg_usage *usage = &self->answer.usage;
    bool is_wrapped = value.ptr[0] == '"' || value.ptr[0] == '[' || value.ptr[0] == '{';
    size_t size = is_wrapped ? value.len - 2 : value.len;

    switch (rule->meaning) {
    case PG_MEANS_OUTPUT:
        self->output_bytes += size;
        break;
    case PG_MEANS_WHOLE_OUTPUT:
        self->output_bytes += self->answer.output_events ? 0 : size;
        break;
    case PG_MEANS_FINISH_REASON:
        take_finish_reason(self, rule, value);
        break;
    case PG_MEANS_PROMPT_TOKENS:
        self->prompt_tokens += PG_MAX(count_in(value), 0);
        break;
    case PG_MEANS_CACHED_TOKENS:
        usage->cached_tokens = count_in(value);
        break;
    case PG_MEANS_COMPLETION_TOKENS:
        usage->completion_tokens = count_in(value);
        break;
    case PG_MEANS_END:
        self->answer.done = true;
        break;
    case PG_MEANS_ERROR:
        self->answer.has_error = true;
        break;
    case PG_MEANS_ID:
        self->id = value.ptr[0] == '"' ? value : PG_STR_NONE;
        break;
    }
}

static void visit(pg_json_walker *walker, int depth, pg_str value)
{
    reader *self = PG_OWNER(walker, reader, walker);

    for (int i = 0; i < self->reading->count && value.ptr[0] != 'n'; i++) {
        if (applies(&self->reading->rules[i], walker, depth, value))
            take(self, &self->reading->rules[i], value);
    }
}

bool pg_reading_add(const pg_reading *reading, pg_str text, pg_answer *answer, pg_str *id)
{
    reader self = {.walker.visit = visit, .reading = reading, .answer = *answer};

    *id = PG_STR_NONE;
    if (answer->done || !text.len)
        return false;
    if (!pg_json_walk(text, &self.walker)) {
        answer->done = pg_str_starts(text, PG_STR("[DONE]"));
        return false;
    }
    int32_t counted = answer->usage.completion_tokens;
    *answer = self.answer;
    *id = self.id;
    /* A later event may repeat only a part of the prompt's count. */
    if (self.prompt_tokens > PG_MAX(answer->usage.prompt_tokens, 0))
        answer->usage.prompt_tokens = (int32_t)PG_MIN(self.prompt_tokens, INT32_MAX);
    if (!self.output_bytes)
        return false;
    answer->output_bytes += self.output_bytes;
    answer->output_events++;
    /* A count from a stream's start must not stand for one that is cut before its last. */
    if (counted != PG_TOKENS_UNKNOWN && counted == answer->usage.completion_tokens)
        answer->usage.completion_tokens =
            (int32_t)PG_MIN(PG_MAX((uint32_t)counted, answer->output_events), INT32_MAX);
    return true;
}

void pg_reading_add_lines(pg_str piece, pg_answer *answer)
{
    for (size_t i = 0; i < piece.len; i++) {
        bool is_end = piece.ptr[i] == '\n' || piece.ptr[i] == '\0';
        answer->output_events += is_end && answer->is_in_line;
        answer->is_in_line = !is_end;
    }
}
