#include "proxy/relay.h"

#include "http/limits.h"
#include "http/sse.h"
#include "proxy/account.h"
#include "json/scan.h"

#define MAX_HELD_DOCUMENT PG_MIB
#define MAX_KEPT_ERROR (16 * PG_KIB)
#define MAX_ANSWER_ID 258
#define TAIL_SIZE 512
/* Less than this is part of a connection's ordinary cost, and spares the shared counter. */
#define UNCHARGED_SIZE (64 * PG_KIB)

void pg_relay_choose_framing(pg_leg *leg)
{
    pg_buf *fields = &leg->call.fields;
    pg_str type = pg_headers_get(fields, PG_STR("content-type"));
    bool streaming = leg->expects_stream && leg->call.status == 200;

    leg->framing = PG_LEG_BYTES;
    if (pg_relay_has_lines(leg))
        return;
    if (!type.ptr && streaming) {
        type = PG_STR("text/event-stream");
        pg_headers_add(fields, PG_STR("content-type"), type);
    }
    pg_str coding = pg_parser_may_have(&leg->call.parser, PG_STR("content-encoding"))
                        ? pg_headers_get(fields, PG_STR("content-encoding"))
                        : PG_STR_NONE;
    type = pg_str_trim(pg_str_split(&type, ';'));
    if (coding.len && !pg_str_ieq(coding, PG_STR("identity")))
        return;
    if (pg_str_ieq(type, PG_STR("text/event-stream")))
        leg->framing = PG_LEG_EVENTS;
    /* Some engines label a stream of JSON lines as JSON. */
    else if (pg_str_ieq(type, PG_STR("application/json")) &&
             (!streaming || leg->call.length != PG_LENGTH_UNKNOWN))
        leg->framing = PG_LEG_DOCUMENT;
}

static bool charge(pg_leg *leg)
{
    size_t size = leg->held.len > UNCHARGED_SIZE ? leg->held.len : 0;

    return !leg->held.failed && pg_buffered_resize(&leg->charged, size);
}

void pg_relay_drop_held(pg_leg *leg)
{
    pg_buf_free(&leg->held);
    leg->taken = leg->ready = 0;
    charge(leg);
}

static void forget_taken(pg_leg *leg)
{
    if (leg->taken == leg->held.len) {
        pg_relay_drop_held(leg);
    } else if (leg->taken) {
        pg_buf_splice(&leg->held, 0, leg->taken, PG_STR(""));
        leg->ready -= leg->taken;
        leg->taken = 0;
        charge(leg);
    }
}

static bool is_kept_whole(const pg_leg *leg)
{
    bool may_be_amended = leg->awaits_amendment || leg->call.is_single_use;

    return leg->mode == PG_LEG_COLLECT || (may_be_amended && leg->framing == PG_LEG_DOCUMENT);
}

static void hold(pg_leg *leg, pg_str data)
{
    if (leg->taken > leg->held.len / 2)
        forget_taken(leg);
    pg_buf_add(&leg->held, data);
    if (!charge(leg))
        pg_leg_fail(leg, "overloaded", "too much is buffered (--max-buffered-size)");
    else if (is_kept_whole(leg) && leg->held.len > pg_limits.max_body_size)
        pg_leg_fail(leg, "too_large", "the answer is too large to buffer (--max-body-size)");
}

/* Sets `breaks` if the event ends the generation too early. Returns whether the event is dropped.
 */
static bool check_for_break(pg_leg *leg, const pg_event *event, pg_str data)
{
    const pg_answer *answer = &leg->answer;

    if (answer->done || answer->has_error)
        return false;
    if (event->error.ptr && !pg_event_blames_request(event)) {
        leg->breaks = "error";
        leg->error = pg_str_dup(data.len <= MAX_KEPT_ERROR ? data : PG_STR(""));
        return true;
    }
    if (event->is_done && leg->is_strict &&
        (!answer->choices_begun || answer->choices_finished != answer->choices_begun)) {
        leg->breaks = "eof";
        return true;
    }
    leg->breaks = event->breaks;
    return false;
}

/* Returns whether there was output. */
static bool read_by_rules(pg_leg *leg, pg_str text)
{
    pg_str id;
    bool has_output = pg_reading_add(leg->reading, text, &leg->answer, &id);

    if (id.ptr && id.len <= MAX_ANSWER_ID && !leg->answer_id)
        leg->answer_id = pg_str_dup(id);
    return has_output;
}

/* With `out`, the event also goes through the ledger. False if it is dropped. */
static bool read_event(pg_leg *leg, pg_str text, pg_buf *out)
{
    const pg_answer *answer = &leg->answer;
    pg_buf joined = {0};
    pg_str data = pg_sse_data(text, &joined);
    pg_event event;

    if (leg->reading) {
        if (read_by_rules(leg, data))
            pg_account_output(leg);
        pg_buf_free(&joined);
        return true;
    }
    pg_event_read(&event, data);
    bool is_dropped = pg_relay_has_ledger(leg) && check_for_break(leg, &event, data);
    if (!is_dropped) {
        pg_answer_add(&leg->answer, &event);
        /* In a dialect without choices, any data counts. */
        if (!answer->done &&
            (event.output_bytes || (data.ptr && !answer->has_choices && !answer->has_error)))
            pg_account_output(leg);
    }
    if (!is_dropped && out) {
        pg_ledger_pass(leg->exchange->ledger, leg->id, text, data, &event, out);
        if (leg->exchange->ledger->stopped)
            leg->breaks = "stop_string";
    }
    if (joined.ptr)
        pg_buf_free(&joined);
    return !is_dropped;
}

/* Reads the whole events at the front of `text`, up to one that breaks. Returns their length. */
static size_t read_events(pg_leg *leg, pg_str text, size_t searched, pg_buf *out)
{
    size_t whole = 0;

    for (size_t len;
         !leg->breaks && (len = pg_sse_event_length(pg_str_after(text, whole), searched));
         searched = 0) {
        if (len > pg_limits.max_event_size ||
            !read_event(leg, (pg_str){text.ptr + whole, len}, out))
            break;
        whole += len;
    }
    return whole;
}

static bool passes_at_once(const pg_leg *leg)
{
    return leg->mode >= PG_LEG_RELAY && !leg->held.len;
}

/* What follows the last whole unit. */
static pg_str unready(const pg_leg *leg)
{
    return pg_str_after(pg_buf_str(&leg->held), leg->ready);
}

static bool is_half_an_event(pg_str text)
{
    pg_buf joined = {0};
    pg_json_error error;
    pg_str data = pg_sse_data(text, &joined);
    bool whole = data.ptr ? pg_str_starts(data, PG_STR("[DONE]")) ||
                                pg_json_scan(data, PG_JSON_MAX_DEPTH, NULL, &error)
                          : !pg_str_trim(text).len;

    pg_buf_free(&joined);
    return !whole;
}

/* Some servers leave out the last blank line, and a break may take it. Up to [DONE] it is put back,
 * or a client would drop the event, or read it as one with whatever comes next. */
static void read_last_event(pg_leg *leg, pg_buf *out)
{
    pg_buf joined = {0};
    bool is_done =
        leg->answer.done || pg_str_starts(pg_sse_data(unready(leg), &joined), PG_STR("[DONE]"));

    pg_buf_free(&joined);
    while (!is_done && !pg_leg_over(leg) && !pg_sse_event_length(unready(leg), 0))
        hold(leg, PG_STR("\n"));
    if (!pg_leg_over(leg) && read_event(leg, unready(leg), out))
        leg->ready = leg->held.len;
}

/* The ledger now has more than the client, so nothing can go on from it. */
static void give_up_for_memory(pg_leg *leg)
{
    pg_leg_fail(leg, "overloaded", "out of memory");
    pg_exchange_cut(leg->exchange);
}

static pg_str take_in_events(pg_leg *leg, pg_str data, bool last, pg_buf *scratch)
{
    /* What is relayed goes through the ledger as it is read. What is held is read again later. */
    pg_buf *out = leg->mode == PG_LEG_RELAY && pg_relay_has_ledger(leg) ? scratch : NULL;
    pg_str fresh = PG_STR("");

    if (passes_at_once(leg)) {
        if (out)
            pg_buf_reserve(out, PG_MIN(data.len, UNCHARGED_SIZE));
        fresh = (pg_str){data.ptr, read_events(leg, data, 0, out)};
        data = pg_str_after(data, fresh.len);
        if (data.len && !leg->breaks) {
            /* These have been counted, so they go out even if the rest fails the leg. */
            pg_relay_pass_on(leg, out ? pg_buf_str(out) : fresh);
            fresh.len = 0;
            if (out)
                out->len = 0;
            hold(leg, data);
        }
    } else {
        size_t searched = unready(leg).len;
        hold(leg, data);
        if (!pg_leg_over(leg))
            leg->ready += read_events(leg, unready(leg), searched, out);
    }

    bool is_too_large = !leg->breaks && unready(leg).len > pg_limits.max_event_size;
    if (last && !leg->breaks && !is_too_large && unready(leg).len &&
        (leg->answer.done || !is_half_an_event(unready(leg))))
        read_last_event(leg, out);
    if (out) {
        leg->taken = leg->ready;
        forget_taken(leg);
        fresh = pg_buf_str(out);
    }
    if (is_too_large) {
        pg_relay_pass_on(leg, fresh);
        pg_leg_fail(leg, "too_large", "a stream event is too large (--max-event-size)");
    } else if (scratch->failed) {
        give_up_for_memory(leg);
    }
    return fresh;
}

static void keep_tail(pg_leg *leg, pg_str data)
{
    pg_buf_add(&leg->tail, pg_str_after(data, data.len - PG_MIN(data.len, TAIL_SIZE)));
    if (leg->tail.len > TAIL_SIZE)
        pg_buf_splice(&leg->tail, 0, leg->tail.len - TAIL_SIZE, PG_STR(""));
}

static void read_document(pg_leg *leg, pg_str text)
{
    pg_event event;

    if (leg->reading) {
        read_by_rules(leg, text);
        return;
    }
    pg_event_read(&event, text);
    pg_answer_add(&leg->answer, &event);
    leg->is_json = event.is_json;
    leg->breaks = leg->call.status == 200 ? event.breaks : NULL;
}

static pg_str take_in_document(pg_leg *leg, pg_str data, bool last)
{
    bool is_whole = last && passes_at_once(leg);

    pg_account_output(leg);
    if (is_whole)
        read_document(leg, data);
    if (is_whole && !leg->breaks)
        return data;
    hold(leg, data);
    if (pg_leg_over(leg))
        return PG_STR("");
    if (last) {
        if (!is_whole)
            read_document(leg, pg_buf_str(&leg->held));
        leg->ready = leg->breaks ? leg->held.len : leg->ready; /* for the driver alone */
    } else if (leg->held.len > MAX_HELD_DOCUMENT && !is_kept_whole(leg)) {
        leg->framing = PG_LEG_BYTES;
        leg->ready = leg->held.len;
        keep_tail(leg, pg_buf_str(&leg->held));
    }
    return PG_STR("");
}

static pg_str take_in_bytes(pg_leg *leg, pg_str data, bool last)
{
    if (pg_relay_has_lines(leg))
        pg_reading_add_lines(data, &leg->answer);
    if (data.len || !leg->times.first_output)
        pg_account_output(leg);
    if (leg->tail.len)
        keep_tail(leg, data);
    if (last)
        pg_answer_read_tail(&leg->answer, pg_buf_str(&leg->tail));
    if (passes_at_once(leg))
        return data;
    hold(leg, data);
    leg->ready = leg->held.len;
    return PG_STR("");
}

pg_str pg_relay_take_in(pg_leg *leg, pg_str data, bool last, pg_buf *scratch)
{
    if (leg->framing == PG_LEG_EVENTS)
        return take_in_events(leg, data, last, scratch);
    if (leg->framing == PG_LEG_DOCUMENT)
        return take_in_document(leg, data, last);
    return take_in_bytes(leg, data, last);
}

/* Invalid is not enough: Python writes NaN. The fault must be at the end, give or take the bytes
 * of a character. */
static bool is_half_a_document(pg_str text)
{
    pg_json_error error;

    return !pg_json_scan(text, PG_JSON_MAX_DEPTH, NULL, &error) && error.offset + 3 >= text.len;
}

/* All that can be asked of a document that was too large to keep. */
static bool ends_in_bracket(pg_str tail)
{
    while (tail.len && (unsigned char)tail.ptr[tail.len - 1] <= ' ')
        tail.len--;
    return tail.len && (tail.ptr[tail.len - 1] == '}' || tail.ptr[tail.len - 1] == ']');
}

bool pg_relay_ends_mid_unit(const pg_leg *leg)
{
    if (leg->framing == PG_LEG_EVENTS)
        return is_half_an_event(unready(leg));
    if (!leg->call.ended_by_close)
        return false;
    if (leg->framing == PG_LEG_DOCUMENT)
        return is_half_a_document(unready(leg));
    return leg->tail.len && !ends_in_bracket(pg_buf_str(&leg->tail));
}

pg_str pg_relay_held(const pg_leg *leg)
{
    return (pg_str){pg_buf_str(&leg->held).ptr + leg->taken, leg->ready - leg->taken};
}

static void write_through_ledger(pg_leg *leg, pg_str events, bool last)
{
    pg_ledger *ledger = leg->exchange->ledger;
    pg_buf out = {0};

    pg_ledger_pass_all(ledger, leg->id, events, &out);
    if (out.failed)
        give_up_for_memory(leg);
    else if (out.len || last)
        pg_exchange_write(leg->exchange, pg_buf_str(&out), last && !ledger->stopped);
    pg_buf_free(&out);
    if (ledger->stopped)
        pg_leg_fail(leg, "stop_string", NULL);
}

/* False if the document stays as it is. */
static bool amend(pg_leg *leg, pg_str document, pg_buf *out)
{
    if (!leg->awaits_amendment || leg->state != PG_LEG_COMPLETE || !leg->is_json)
        return false;
    const pg_amendment *amendment = leg->exchange->amendment;
    leg->awaits_amendment = false;
    if (!pg_amend_may_apply(amendment, document, true))
        return false;
    pg_amend(amendment, document, out);
    if (amendment->details.len)
        pg_event_read_details(&leg->answer.usage, pg_buf_str(&amendment->details));
    return true;
}

static void write_as_read(pg_leg *leg, pg_str data, bool last)
{
    pg_buf amended = {0};

    if (!amend(leg, data, &amended)) {
        pg_exchange_write(leg->exchange, data, last);
        return;
    }
    if (amended.failed)
        give_up_for_memory(leg);
    else
        pg_exchange_write(leg->exchange, pg_buf_str(&amended), last);
    pg_buf_free(&amended);
}

void pg_relay_pass_on(pg_leg *leg, pg_str fresh)
{
    if (leg->mode < PG_LEG_RELAY || (leg->breaks && leg->framing == PG_LEG_DOCUMENT))
        return;
    pg_str held = pg_relay_held(leg);
    bool last = leg->state == PG_LEG_COMPLETE;

    /* There is never both: `fresh` is bytes that did not need holding. */
    if (leg->mode == PG_LEG_RELAY && held.len && pg_relay_has_ledger(leg))
        write_through_ledger(leg, held, last);
    else if (leg->mode == PG_LEG_RELAY && (fresh.len || held.len || last))
        write_as_read(leg, held.len ? held : fresh, last);
    if (held.len) {
        leg->taken = leg->ready;
        forget_taken(leg);
    }
}

bool pg_relay_recast_held(pg_leg *leg)
{
    if (!leg->recasts || pg_leg_over(leg) || pg_exchange_congested(leg->exchange))
        return false;
    pg_buf events = {0}, joined = {0};

    pg_buf_reserve(&events, PG_MIN(2 * pg_relay_held(leg).len, UNCHARGED_SIZE));
    for (size_t len; (len = pg_sse_event_length(pg_relay_held(leg), 0)); leg->taken += len) {
        pg_str text = {pg_relay_held(leg).ptr, len};
        if (!pg_recast(leg->form, text, pg_sse_data(text, &joined), &events))
            break;
    }
    forget_taken(leg);
    if (events.failed)
        give_up_for_memory(leg);
    else
        write_through_ledger(leg, pg_buf_str(&events), false);
    pg_buf_free(&events);
    pg_buf_free(&joined);
    return !pg_relay_held(leg).len;
}

const pg_answer *pg_relay_answer(const pg_leg *leg)
{
    const pg_ledger *ledger = leg->exchange->ledger;

    return ledger && ledger->source ? &ledger->sent : &leg->answer;
}

void pg_relay_head(pg_leg *leg, int status)
{
    bool is_stream = leg->framing == PG_LEG_EVENTS;
    bool may_change = leg->awaits_amendment && leg->framing == PG_LEG_DOCUMENT;
    int64_t length = is_stream || may_change         ? PG_LENGTH_UNKNOWN
                     : leg->state == PG_LEG_COMPLETE ? (int64_t)pg_relay_held(leg).len
                                                     : leg->call.length;
    /* A first-token timeout is answered with a status, which needs the head kept back. */
    bool send_soon = is_stream && !pg_leg_over(leg) && !pg_limits.first_token_timeout;

    pg_exchange_set_head(leg->exchange, status, pg_buf_str(&leg->call.fields), length, send_soon);
}

void pg_relay_start(pg_leg *leg)
{
    leg->mode = PG_LEG_RELAY;
    /* Half a body of a known length is worth less than an error with a status. */
    if (leg->state != PG_LEG_FAILED || leg->framing == PG_LEG_EVENTS)
        pg_relay_pass_on(leg, PG_STR(""));
    if (leg->state == PG_LEG_FAILED)
        pg_exchange_drop_head(leg->exchange);
    pg_leg_update_flow(leg);
}

pg_str pg_relay_next_event(pg_leg *leg)
{
    pg_str held = pg_relay_held(leg);

    leg->recasts = false;
    if (!held.len) {
        forget_taken(leg);
        return PG_STR_NONE;
    }
    size_t len = pg_sse_event_length(held, 0);
    held.len = len ? len : held.len;
    leg->taken += held.len;
    pg_leg_update_flow(leg);
    return held;
}

bool pg_relay_replace(pg_leg *leg, pg_str body)
{
    leg->is_json = false; /* or it may be, but that has not been checked */
    pg_relay_drop_held(leg);
    pg_buf_add(&leg->held, body);
    leg->ready = leg->held.len;
    return charge(leg);
}

void pg_relay_give_details(pg_leg *leg)
{
    pg_amendment *amendment = leg->exchange ? leg->exchange->amendment : NULL;

    if (!amendment || amendment->source != leg->id || leg->state != PG_LEG_COMPLETE)
        return;
    if (leg->is_json)
        pg_amendment_take_details(amendment, pg_relay_held(leg));
    pg_relay_drop_held(leg); /* a stream may stay open for long */
}

void pg_relay_amend(pg_leg *leg)
{
    pg_buf amended = {0};

    if (amend(leg, pg_relay_held(leg), &amended) &&
        (amended.failed || !pg_relay_replace(leg, pg_buf_str(&amended))))
        pg_leg_reject(leg, "overloaded", "too much is buffered (--max-buffered-size)");
    pg_buf_free(&amended);
}
