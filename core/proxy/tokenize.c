#include "proxy/tokenize.h"

#include "json/value.h"

/* Some two million ids. */
#define MAX_ANSWER_SIZE (16 * PG_MIB)

static void end(pg_tokenize *tokenize, const char *failure)
{
    tokenize->is_over = true;
    tokenize->failure = failure;
    tokenize->done(tokenize->context);
}

static void on_head(pg_call *call PG_UNUSED)
{
}

static void on_data(pg_call *call, pg_str data, bool last)
{
    pg_tokenize *tokenize = PG_OWNER(call, pg_tokenize, call);

    pg_buf_add(&tokenize->answer, data);
    if (tokenize->answer.failed || tokenize->answer.len > MAX_ANSWER_SIZE) {
        pg_call_stop(call);
        end(tokenize, "the answer is too long");
    } else if (last) {
        end(tokenize, NULL);
    }
}

static void on_failed(pg_call *call, pg_call_failure failure, const char *cause PG_UNUSED)
{
    end(PG_OWNER(call, pg_tokenize, call),
        failure == PG_CALL_UNREACHABLE ? "no connection" : "the connection broke");
}

pg_tokenize *pg_tokenize_start(pg_origin *origin, pg_str fields, pg_str body,
                               void (*done)(void *context), void *context)
{
    static const pg_call_events events = {on_head, on_data, on_failed, NULL};
    pg_request request = {.method = "POST", .body = pg_body_of(body)};
    pg_tokenize *tokenize = PG_NEW(pg_tokenize);

    tokenize->done = done;
    tokenize->context = context;
    pg_buf_add(&request.fields, PG_STR("Content-Type: application/json\r\n"));
    pg_buf_add(&request.fields, fields);
    bool has_started =
        request.body && !request.fields.failed &&
        pg_call_start(&tokenize->call, origin, &request, PG_STR("/tokenize"), PG_STR_NONE, &events);
    pg_request_free(&request);
    if (has_started)
        return tokenize;
    pg_tokenize_free(tokenize);
    return NULL;
}

pg_tokens_result pg_tokenize_read(const pg_tokenize *tokenize, uint64_t seed, pg_tokens **tokens)
{
    pg_str text = pg_buf_str(&tokenize->answer);
    pg_json_error error;

    if (!pg_json_scan(text, PG_JSON_MAX_DEPTH, NULL, &error))
        return PG_TOKENS_NOT_IDS;
    return pg_tokens_read(pg_json_get(pg_json_root(text), PG_STR("tokens")), seed, tokens);
}

void pg_tokenize_free(pg_tokenize *tokenize)
{
    pg_call_free(&tokenize->call);
    pg_buf_free(&tokenize->answer);
    free(tokenize);
}
