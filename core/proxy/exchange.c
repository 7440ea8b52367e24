#include "proxy/exchange.h"

#include "http/headers.h"
#include "http/limits.h"
#include "http/response.h"
#include "proxy/leg.h"
#include "proxy/stages.h"
#include "util/clock.h"

/* Long enough that a stream which fails at once still gets a status of its own; short enough for
 * a load balancer in front that times the head. */
#define HEAD_HOLD_MS 250

const char *const pg_role_names[] = {"both", "encode", "prefill", "decode", NULL};

struct pg_edit_mark {
    struct pg_edit_mark *earlier;
    pg_buf fields;
    pg_body *body;
};

static void stop_work(pg_exchange *exchange)
{
    pg_timer_stop(&exchange->deadline);
    pg_timer_stop(&exchange->head_timer);
    pg_queue_leave(&exchange->waiter);
    PG_LIST_EACH (link, &exchange->legs)
        pg_leg_cancel(PG_OWNER(link, pg_leg, link));
}

static void end_answer(pg_exchange *exchange)
{
    exchange->sink = NULL;
    exchange->ended_at = pg_clock_monotonic();
    stop_work(exchange);
}

static void on_gone(void *producer)
{
    pg_exchange *exchange = producer;

    end_answer(exchange);
    exchange->driver->interrupted(exchange, "client_left");
}

static void interrupt(pg_exchange *exchange, const char *why)
{
    stop_work(exchange);
    exchange->driver->interrupted(exchange, why);
}

static void on_deadline(pg_timer *timer)
{
    interrupt(PG_OWNER(timer, pg_exchange, deadline), "timeout");
}

static void on_shutdown(pg_timer *timer)
{
    interrupt(PG_OWNER(timer, pg_exchange, deadline), "shutting_down");
}

bool pg_exchange_give_up(pg_exchange *exchange)
{
    if (exchange->sink)
        pg_timer_start(&exchange->deadline, 0, on_shutdown);
    return exchange->sink;
}

static void on_drained(void *producer)
{
    pg_exchange *exchange = producer;

    PG_LIST_EACH (link, &exchange->legs)
        pg_leg_update_flow(PG_OWNER(link, pg_leg, link));
    exchange->driver->changed(exchange);
}

void pg_exchange_init(pg_exchange *exchange, pg_request *request, pg_sink *sink,
                      const pg_exchange_driver *driver)
{
    exchange->request = *request;
    *request = (pg_request){0};
    exchange->driver = driver;
    exchange->arrived_at = pg_clock_monotonic();
    pg_list_init(&exchange->legs);
    exchange->sink = sink;
    sink->producer = exchange;
    sink->on_drained = on_drained;
    sink->on_gone = on_gone;
    if (pg_limits.request_timeout)
        pg_timer_start(&exchange->deadline, pg_limits.request_timeout, on_deadline);
}

static void give_up_copy(pg_copy *copy)
{
    pg_buf_free(&copy->body);
    pg_buffered_resize(&copy->charged, 0);
    copy->body.failed = true;
}

static void add_to_copy(pg_copy *copy, pg_str data)
{
    size_t size = copy->body.len + data.len;

    if (copy->body.failed || size > copy->max_size || !pg_buffered_admit(&copy->charged, size))
        give_up_copy(copy);
    else
        pg_buf_add(&copy->body, data);
}

void pg_exchange_free(pg_exchange *exchange)
{
    pg_exchange_cut(exchange);
    pg_queue_leave(&exchange->waiter);
    for (pg_link *link; (link = pg_list_shift(&exchange->legs));)
        pg_leg_free(PG_OWNER(link, pg_leg, link));
    if (exchange->counts_stages)
        pg_stages_settle(exchange);
    for (pg_seat *seat; (seat = exchange->seats); free(seat)) {
        exchange->seats = seat->earlier;
        pg_flight_leave(&seat->flyer);
    }
    if (exchange->copy)
        give_up_copy(exchange->copy);
    free(exchange->copy);
    while (exchange->marks)
        pg_exchange_undo(exchange);
    pg_request_free(&exchange->request);
    pg_buf_free(&exchange->fields);
    pg_notes_free(&exchange->notes);
    pg_buf_free(&exchange->detached);
    pg_buf_free(&exchange->prompt.blocks);
    pg_prompt_drop_ids(&exchange->prompt);
    pg_ledger_free(exchange->ledger);
    pg_amendment_free(exchange->amendment);
}

static void on_head_held(pg_timer *timer)
{
    pg_exchange_write(PG_OWNER(timer, pg_exchange, head_timer), PG_STR(""), false);
}

void pg_exchange_drop_head(pg_exchange *exchange)
{
    if (exchange->committed)
        return;
    pg_timer_stop(&exchange->head_timer);
    pg_buf_clear(&exchange->fields);
    exchange->status = 0;
}

void pg_exchange_set_head(pg_exchange *exchange, int status, pg_str fields, int64_t length,
                          bool send_soon)
{
    if (exchange->committed || !exchange->sink)
        return;
    pg_exchange_drop_head(exchange);
    exchange->status = status;
    exchange->length = length;
    pg_buf_reserve(&exchange->fields, fields.len + 96);
    pg_headers_forward_response(&exchange->fields, fields);
    if (!pg_headers_get(&exchange->fields, PG_STR("date")).ptr)
        pg_response_add_date(&exchange->fields);
    pg_headers_add(&exchange->fields, PG_STR("x-request-id"), pg_request_id(&exchange->request));
    if (send_soon)
        pg_timer_start(&exchange->head_timer, HEAD_HOLD_MS, on_head_held);
}

void pg_exchange_write(pg_exchange *exchange, pg_str data, bool last)
{
    pg_sink *sink = exchange->sink;

    if (!sink)
        return;
    exchange->has_body |= data.len > 0;
    if (exchange->copy)
        add_to_copy(exchange->copy, data);
    if (exchange->committed) {
        sink->write(sink, NULL, data, last);
    } else {
        pg_response_head head = {exchange->status, pg_buf_str(&exchange->fields), exchange->length};
        if (last && head.length == PG_LENGTH_UNKNOWN)
            head.length = (int64_t)data.len;
        exchange->committed = true;
        if (exchange->counts_stages)
            pg_stages_count_head(exchange);
        pg_timer_stop(&exchange->head_timer);
        sink->write(sink, &head, data, last);
        pg_buf_free(&exchange->fields);
    }
    if (last)
        end_answer(exchange);
}

void pg_exchange_cut(pg_exchange *exchange)
{
    if (!exchange->sink)
        return;
    exchange->sink->abort(exchange->sink);
    end_answer(exchange);
}

static void on_turn(pg_mail *turn)
{
    pg_exchange *exchange = PG_OWNER(turn, pg_exchange, waiter.turn);

    exchange->driver->changed(exchange);
}

bool pg_exchange_queue(pg_exchange *exchange, pg_str model, pg_role stage, double priority,
                       double rank, bool pass_on)
{
    pg_notes_drop_spare(&exchange->notes);
    if (!exchange->waiter.line)
        return pg_queue_join(&exchange->waiter, model, (int)stage, priority, rank,
                             exchange->committed, on_turn);
    pg_queue_stay(&exchange->waiter, pass_on);
    return true;
}

void pg_exchange_mark(pg_exchange *exchange)
{
    struct pg_edit_mark *mark = PG_NEW(struct pg_edit_mark);

    mark->earlier = exchange->marks;
    mark->body = pg_body_ref(exchange->request.body);
    pg_buf_add(&mark->fields, pg_buf_str(&exchange->request.fields));
    exchange->marks = mark;
}

void pg_exchange_undo(pg_exchange *exchange)
{
    struct pg_edit_mark *mark = exchange->marks;

    if (!mark)
        return;
    pg_buf_free(&exchange->request.fields);
    pg_body_unref(exchange->request.body);
    exchange->request.fields = mark->fields;
    exchange->request.body = mark->body;
    exchange->marks = mark->earlier;
    free(mark);
}
