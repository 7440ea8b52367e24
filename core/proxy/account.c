#include "proxy/account.h"

#include "proxy/relay.h"
#include "util/clock.h"
#include "json/value.h"

static bool is_stream(const pg_leg *leg)
{
    return (leg->framing == PG_LEG_EVENTS && leg->call.status == 200) || pg_relay_has_lines(leg);
}

static void add_timing(const pg_leg *leg, pg_timing timing, double since, double now)
{
    pg_window_add(&leg->meter->backend->timings[timing], now - since, now, pg_stats_window);
}

static void account_first_output(pg_leg *leg, double now)
{
    pg_exchange *exchange = leg->exchange;

    leg->times.first_output = now;
    pg_load_settle(&leg->load, leg->call.status == 200, now);
    pg_load_begin_decode(&leg->load, is_stream(leg), now);
    if (!is_stream(leg))
        return; /* a whole answer does not say when its first token was made */
    add_timing(leg, PG_TTFT, leg->times.started, now);
    if (exchange && !exchange->first_token_at) {
        exchange->first_token_at = now;
        pg_prompt_drop_ids(&exchange->prompt); /* a stream may stay open for long */
        pg_meter_record(leg->meter, PG_METRIC_FIRST_TOKEN, 0, now - exchange->arrived_at);
    }
}

void pg_account_output(pg_leg *leg)
{
    uint64_t choices = leg->answer.choices_begun;
    double now = leg->read_at;

    if (!leg->times.first_output) {
        account_first_output(leg, now);
    } else if (is_stream(leg) && !leg->was_paused && !(choices & (choices - 1))) {
        /* With several choices, the next event is another one's token. */
        add_timing(leg, PG_ITL, leg->last_output_at, now);
        if (leg->exchange)
            pg_meter_record(leg->meter, PG_METRIC_INTER_TOKEN, 0, now - leg->last_output_at);
    }
    leg->last_output_at = now;
}

void pg_account_leg(const pg_leg *leg)
{
    if (leg->state == PG_LEG_FAILED) {
        if (leg->cause)
            pg_meter_record(leg->meter, PG_METRIC_BASELINE_ERRORS,
                            pg_meter_variant(PG_METRIC_BASELINE_ERRORS, leg->reason), 1);
        return;
    }
    if (leg->is_side)
        return;
    atomic_fetch_add_explicit(&leg->meter->backend->finished, 1, memory_order_relaxed);
    /* An engine that fails fast must not look fast, nor one with a slow client slow. */
    if (pg_account_engine_erred(leg) || leg->was_paused)
        return;
    pg_usage usage;
    if (pg_answer_usage(&leg->answer, &usage) && !usage.estimated)
        pg_meter_learn(leg->meter, &leg->load.share, leg->text_bytes, usage.prompt_tokens,
                       usage.completion_tokens, leg->times.ended);
    add_timing(leg, PG_LATENCY, leg->times.started, leg->times.ended);
    if (is_stream(leg) && leg->times.first_output)
        add_timing(leg, PG_DECODING, leg->times.first_output, leg->times.ended);
}

bool pg_account_engine_worked(const pg_leg *leg)
{
    if (leg->exchange->ledger && leg->exchange->ledger->events)
        return true;
    return leg->call.status < 400 && !(leg->reason && strcmp(leg->reason, "unreachable") == 0);
}

static void account_tokens(pg_meter *meter, const pg_usage *usage)
{
    pg_meter_record(meter, PG_METRIC_PROMPT_TOTAL, usage->estimated, usage->prompt_tokens);
    pg_meter_record(meter, PG_METRIC_GENERATION_TOTAL, usage->estimated, usage->completion_tokens);
    if (usage->cached_tokens != PG_TOKENS_UNKNOWN)
        pg_meter_record(meter, PG_METRIC_CACHED_TOTAL, 0, usage->cached_tokens);
    if (usage->estimated)
        return;
    pg_meter_record(meter, PG_METRIC_BASELINE_INPUT, 0, usage->prompt_tokens);
    pg_meter_record(meter, PG_METRIC_BASELINE_OUTPUT, 0, usage->completion_tokens);
}

/* A client's number goes into a sum, which one absurd value would spoil for good. */
static bool read_parameter(const pg_body *body, pg_str name, double *value)
{
    return body->indexed && pg_json_number(pg_json_doc_member(&body->doc, name, NULL), value) &&
           *value >= 0 && *value <= INT32_MAX;
}

/* Returns the number of choices. */
static double account_parameters(pg_meter *meter, const pg_body *body)
{
    double max_tokens, n;

    if (read_parameter(body, PG_STR("max_completion_tokens"), &max_tokens) ||
        read_parameter(body, PG_STR("max_tokens"), &max_tokens))
        pg_meter_record(meter, PG_METRIC_MAX_TOKENS, 0, max_tokens);
    n = read_parameter(body, PG_STR("n"), &n) && n >= 1 ? n : 1;
    pg_meter_record(meter, PG_METRIC_N, 0, n);
    return n;
}

static void account_success(const pg_exchange *exchange, const pg_leg *leg, double ended)
{
    pg_meter *meter = leg->meter;
    const pg_usage *usage = &exchange->usage;
    const pg_answer *answer = pg_relay_answer(leg);
    const char *finish = answer->finish_reason[0] ? answer->finish_reason : "stop";
    double dispatched = PG_OWNER(exchange->legs.next, pg_leg, link)->times.started;
    double first_token = exchange->first_token_at;

    pg_meter_record(meter, PG_METRIC_SUCCESS, pg_meter_variant(PG_METRIC_SUCCESS, finish), 1);
    pg_meter_record(meter, PG_METRIC_END_TO_END, 0, ended - exchange->arrived_at);
    pg_meter_record(meter, PG_METRIC_QUEUE, 0, dispatched - exchange->arrived_at);
    pg_meter_record(meter, PG_METRIC_INFERENCE, 0, ended - dispatched);
    pg_meter_record(meter, PG_METRIC_PROMPT_TOKENS, usage->estimated, usage->prompt_tokens);
    if (!answer->choices_begun && !usage->completion_tokens && !first_token)
        return; /* an embedding or a score */

    pg_meter_record(meter, PG_METRIC_GENERATION_TOKENS, usage->estimated, usage->completion_tokens);
    double each = usage->completion_tokens / account_parameters(meter, exchange->request.body);
    if (!first_token)
        return;
    pg_meter_record(meter, PG_METRIC_PREFILL, 0, first_token - dispatched);
    pg_meter_record(meter, PG_METRIC_DECODE, 0, ended - first_token);
    if (each > 1)
        pg_meter_record(meter, PG_METRIC_PER_OUTPUT_TOKEN, 0, (ended - first_token) / (each - 1));
}

void pg_account_request(const pg_exchange *exchange, const pg_leg *leg, pg_ending ending)
{
    double ended = exchange->sink ? pg_clock_monotonic() : exchange->ended_at;

    if (pg_account_engine_worked(leg))
        account_tokens(leg->meter, &exchange->usage);
    if (ending != PG_LEFT)
        pg_meter_record(leg->meter, PG_METRIC_BASELINE_LATENCY, ending != PG_SERVED,
                        ended - exchange->arrived_at);
    if (ending == PG_SERVED)
        account_success(exchange, leg, ended);
}
