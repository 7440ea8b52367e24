#include "chat.h"

#define DEFAULT_MAX_TOKENS 16
#define MOST_TOKENS 100000

void pg_chat_feed(pg_chat_body *body, pg_str piece)
{
    size_t fresh = PG_MIN(piece.len, PG_CHAT_EDGE);
    size_t kept = PG_CHAT_EDGE - fresh;

    if (body->len < PG_CHAT_EDGE)
        memcpy(body->head + body->len, piece.ptr, PG_MIN(piece.len, PG_CHAT_EDGE - body->len));
    memmove(body->tail, body->tail + fresh, kept);
    memcpy(body->tail + kept, piece.ptr + piece.len - fresh, fresh);
    body->len += piece.len;
}

/* What follows `key` and its colon, or nothing. Quotes inside strings are escaped, so text in a
 * message never looks like a key. */
static pg_str find_value(const pg_chat_body *body, pg_str key)
{
    pg_str parts[] = {body->whole, {body->tail, PG_CHAT_EDGE}, {body->head, PG_CHAT_EDGE}};

    for (size_t i = body->whole.len ? 0 : 1; i < PG_COUNT(parts); i++) {
        const char *found = memmem(parts[i].ptr, parts[i].len, key.ptr, key.len);
        if (found)
            return pg_str_trim(pg_str_after(parts[i], (size_t)(found - parts[i].ptr) + key.len));
    }
    return PG_STR_NONE;
}

static bool is_true(const pg_chat_body *body, pg_str key)
{
    return pg_str_starts(find_value(body, key), PG_STR("true"));
}

static unsigned read_max_tokens(const pg_chat_body *body)
{
    pg_str value = find_value(body, PG_STR("\"max_tokens\":"));
    unsigned count = 0;

    for (size_t i = 0; i < value.len && value.ptr[i] >= '0' && value.ptr[i] <= '9'; i++)
        count = PG_MIN(count * 10 + (unsigned)(value.ptr[i] - '0'), MOST_TOKENS);
    return count ? count : DEFAULT_MAX_TOKENS;
}

pg_chat_options pg_chat_read(const pg_chat_body *body)
{
    pg_chat_options options = {
        .stream = is_true(body, PG_STR("\"stream\":")),
        .return_token_ids = is_true(body, PG_STR("\"return_token_ids\":")),
        .max_tokens = read_max_tokens(body),
    };

    if (options.stream) {
        options.include_usage = is_true(body, PG_STR("\"include_usage\":"));
        pg_str user = find_value(body, PG_STR("\"user\":"));
        options.hold = pg_str_starts(user, PG_STR("\"hold\""));
        options.timed = pg_str_starts(user, PG_STR("\"timed\""));
    }
    return options;
}

void pg_chat_add_text(pg_buf *out, unsigned first, unsigned count)
{
    /* Escaped for JSON. */
    static const char *const tokens[] = {
        "The",  " lowest", " point", " of",      " an",    " orbit", " is",
        " its", " \\\"",   "per",    "ig",       "ee",     "\\\"",   " —",
        " the", " craft",  " moves", " fastest", " there", ",",      " so",
        " a",   " burn",   " needs", " less",    " Δ",     "v",      ".\\n\\n",
    };

    pg_buf_add_char(out, '"');
    for (unsigned i = first; i < first + count; i++)
        pg_buf_add(out, pg_str_of(tokens[i % PG_COUNT(tokens)]));
    pg_buf_add_char(out, '"');
}

void pg_chat_add_content(pg_buf *out, unsigned first, unsigned count)
{
    pg_buf_add(out, PG_STR("\"content\":"));
    pg_chat_add_text(out, first, count);
}
