#include "proxy/leg.h"

#include "fleet/retries.h"
#include "http/limits.h"
#include "net/descriptors.h"
#include "proxy/account.h"
#include "proxy/relay.h"
#include "proxy/stages.h"
#include "proxy/symptoms.h"
#include "proxy/timeline.h"
#include "util/clock.h"

#define MAX_LEGS 1024
#define MAX_RECORDED_DETACHED 16
/* Nobody waits for a detached leg, so nothing else would end one that hangs. */
#define DETACHED_TIMEOUT_MS 600000

typedef struct {
    pg_leg leg;
    pg_resource resource;
    pg_deferred disposal;
} detached_leg;

static atomic_size_t detached_count;

static pg_leg *leg_of(pg_call *call)
{
    return PG_OWNER(call, pg_leg, call);
}

static void close_detached(pg_resource *resource)
{
    detached_leg *detached = PG_OWNER(resource, detached_leg, resource);

    pg_list_remove(&resource->link);
    pg_defer_cancel(&detached->disposal);
    detached_count--;
    pg_leg_free(&detached->leg);
}

static void dispose_detached(pg_deferred *call)
{
    close_detached(&PG_OWNER(call, detached_leg, disposal)->resource);
}

static void notify(pg_leg *leg)
{
    if (leg->exchange)
        leg->exchange->driver->changed(leg->exchange);
    else if (pg_leg_over(leg))
        pg_defer(&PG_OWNER(leg, detached_leg, leg)->disposal, dispose_detached);
}

static void stop(pg_leg *leg, pg_leg_state state)
{
    leg->state = state;
    leg->times.ended = state == PG_LEG_COMPLETE ? leg->read_at : pg_clock_monotonic();
    pg_timer_stop(&leg->timer);
    pg_call_stop(&leg->call);
    pg_load_release(&leg->load, leg->times.ended);
    pg_account_leg(leg);
    if (leg->is_stage)
        pg_stages_count_end(leg);
    pg_symptoms_note(leg);
}

void pg_leg_fail(pg_leg *leg, const char *reason, const char *cause)
{
    if (pg_leg_over(leg))
        return;
    leg->reason = reason;
    leg->cause = cause ? pg_str_dup(pg_str_of(cause)) : NULL;
    stop(leg, PG_LEG_FAILED);
    leg->held.len = leg->ready; /* half an event is never passed on */
    if (leg->mode == PG_LEG_RELAY)
        pg_exchange_drop_head(leg->exchange);
    notify(leg);
}

void pg_leg_reject(pg_leg *leg, const char *reason, const char *cause)
{
    if (leg->state == PG_LEG_COMPLETE) {
        leg->state = PG_LEG_FAILED;
        leg->reason = reason;
        leg->cause = pg_str_dup(pg_str_of(cause));
        pg_account_leg(leg);
        if (leg->is_stage)
            pg_stages_count_rejection(leg);
    }
    pg_leg_fail(leg, reason, cause);
    pg_relay_drop_held(leg);
    leg->call.announced = false;
}

void pg_leg_cancel(pg_leg *leg)
{
    if (pg_leg_over(leg))
        return;
    leg->reason = "cancelled";
    stop(leg, PG_LEG_FAILED);
    pg_relay_drop_held(leg);
}

void pg_leg_free(pg_leg *leg)
{
    pg_leg_cancel(leg);
    pg_relay_drop_held(leg);
    pg_call_free(&leg->call);
    pg_buf_free(&leg->tail);
    pg_meter_unref(leg->meter);
    free(leg->form);
    free(leg->answer_id);
    free(leg->error);
    free(leg->cause);
    free(leg);
}

static void complete(pg_leg *leg)
{
    leg->ready = leg->held.len;
    stop(leg, PG_LEG_COMPLETE);
    if (leg->role == PG_ROLE_PREFILL)
        pg_relay_give_details(leg);
    notify(leg);
}

/* The connection has broken or stalled. After [DONE] nothing is missing. */
static void lose_connection(pg_leg *leg, const char *reason, const char *cause)
{
    if (!leg->answer.done) {
        pg_leg_fail(leg, reason, cause);
        return;
    }
    leg->held.len = leg->ready;
    complete(leg);
    pg_relay_pass_on(leg, PG_STR(""));
}

static void on_first_token_timeout(pg_timer *timer)
{
    pg_leg_fail(PG_OWNER(timer, pg_leg, timer), "timeout",
                "no first token in time (--first-token-timeout)");
}

static void on_silence(pg_timer *timer)
{
    lose_connection(PG_OWNER(timer, pg_leg, timer), "stall",
                    "the answer stalled (--stream-timeout)");
}

static bool awaits_first_token(const pg_leg *leg)
{
    return pg_limits.first_token_timeout && leg->expects_stream && !leg->times.first_output;
}

void pg_leg_update_flow(pg_leg *leg)
{
    if (pg_leg_over(leg) || !leg->exchange)
        return;
    bool paused = leg->mode == PG_LEG_RELAY  ? pg_exchange_congested(leg->exchange)
                  : leg->mode == PG_LEG_HOLD ? leg->ready - leg->taken > pg_limits.max_unsent_size
                                             : false;
    pg_call_pause(&leg->call, paused);
    leg->was_paused |= paused;

    if (awaits_first_token(leg))
        return;
    if (leg->under_way && !paused && pg_limits.stream_timeout)
        pg_timer_start(&leg->timer, pg_limits.stream_timeout, on_silence);
    else
        pg_timer_stop(&leg->timer);
}

/* Between two tokens of a stream, hundreds of others have had their turn. */
static void prefetch(const pg_call *call)
{
    const pg_leg *leg = PG_OWNER(call, pg_leg, call);
    const pg_exchange *exchange = leg->exchange;

    pg_prefetch(leg, sizeof *leg);
    if (!exchange)
        return;
    pg_prefetch(&exchange->sink, offsetof(pg_exchange, notes) - offsetof(pg_exchange, sink));
    if (exchange->ledger)
        pg_prefetch(exchange->ledger, sizeof *exchange->ledger);
    if (exchange->sink && exchange->sink->prefetch)
        exchange->sink->prefetch(exchange->sink);
    if (exchange->ledger)
        pg_ledger_prefetch_ends(exchange->ledger);
}

static void on_head(pg_call *call)
{
    pg_leg *leg = leg_of(call);

    leg->state = PG_LEG_ANSWERING;
    leg->seems_hung = false;
    leg->times.head = pg_clock_monotonic();
    leg->under_way = call->length != PG_LENGTH_UNKNOWN || call->status != 200;
    pg_relay_choose_framing(leg);
    if (!call->complete)
        pg_leg_update_flow(leg);
    if (leg->forwards && call->status == 200) {
        pg_relay_head(leg, call->status);
        leg->mode = PG_LEG_RELAY;
        pg_buf_free(&call->fields); /* no script has them, and a stream may stay open for long */
    }
    if (leg->mode != PG_LEG_RELAY || leg->asked_to_move)
        notify(leg);
}

/* HTTP can end properly around a generation that did not: a proxy in between gave up, or the
 * body had no framing but the connection's end. */
static bool ended_early(const pg_leg *leg)
{
    const pg_answer *answer = &leg->answer;

    if (leg->call.status != 200 || answer->done)
        return false;
    if (pg_relay_ends_mid_unit(leg) ||
        (leg->is_strict && pg_relay_has_ledger(leg) && !answer->has_error))
        return true;
    if (leg->framing != PG_LEG_EVENTS || answer->has_error)
        return false;
    if (leg->reading)
        return leg->reading->has_end;
    return answer->choices_finished != answer->choices_begun ||
           (!answer->choices_begun && !leg->times.first_output);
}

static void on_broken(pg_leg *leg)
{
    const char *cause = leg->error                          ? "the engine reported an error"
                        : strcmp(leg->breaks, "abort") == 0 ? "the engine aborted the request"
                        : strcmp(leg->breaks, "eof") == 0 ? "the stream ended with no finish reason"
                                                          : NULL;

    pg_leg_fail(leg, leg->breaks, cause);
}

static void on_data(pg_call *call, pg_str data, bool last)
{
    pg_leg *leg = leg_of(call);
    pg_buf scratch = {0};

    leg->under_way |= data.len > 0;
    double now = pg_clock_monotonic();
    if (leg->is_stage && data.len)
        pg_stages_count_read(leg, now);
    leg->read_at = now;
    pg_str fresh = pg_relay_take_in(leg, data, last, &scratch);
    if (!pg_leg_over(leg)) {
        if (last && !leg->breaks && !ended_early(leg))
            complete(leg);
        pg_relay_pass_on(leg, fresh);
        if (leg->breaks)
            on_broken(leg);
        if (last)
            pg_leg_fail(leg, "eof", "the answer ended before it was whole");
        if (leg->mode == PG_LEG_HOLD && !pg_relay_recast_held(leg))
            notify(leg);
        pg_leg_update_flow(leg);
    }
    if (scratch.ptr)
        pg_buf_free(&scratch);
}

static void on_failed(pg_call *call, pg_call_failure failure, const char *cause)
{
    static const char *const reasons[] = {
        [PG_CALL_UNREACHABLE] = "unreachable", [PG_CALL_RESET] = "reset", [PG_CALL_CUT] = "eof",
        [PG_CALL_GARBLED] = "garbled",         [PG_CALL_STALE] = "stale",
    };
    /* Another backend would need a descriptor too. But an answer that has begun is worth a retry.
     */
    bool is_refused = failure == PG_CALL_UNREACHABLE && !call->is_urgent && pg_is_shortage(cause);

    lose_connection(leg_of(call), is_refused ? "overloaded" : reasons[failure], cause);
}

static pg_leg *new_detached_leg(void)
{
    if (detached_count++ >= pg_limits.max_detached_legs) {
        detached_count--;
        return NULL;
    }
    detached_leg *detached = PG_NEW(detached_leg);
    detached->leg.mode = PG_LEG_DISCARD;
    pg_loop_own(&detached->resource, close_detached);
    return &detached->leg;
}

static pg_leg *new_attached_leg(pg_exchange *exchange)
{
    if (exchange->legs_started == MAX_LEGS)
        return NULL;
    pg_leg *leg = PG_NEW(pg_leg);
    leg->exchange = exchange;
    leg->id = ++exchange->legs_started;
    pg_list_append(&exchange->legs, &leg->link);
    return leg;
}

static void record_start(pg_exchange *exchange, pg_leg *leg, pg_role role, double now)
{
    leg->role = role;
    leg->resumes = exchange->committed && leg->exchange && !leg->is_side;
    leg->times.started = leg->times.scheduled = now;
    if (exchange->scheduling.since && exchange->scheduling.role == role && !leg->is_side) {
        leg->times.scheduled = exchange->scheduling.since;
        exchange->scheduling.since = 0;
    }
    if (exchange->notes.spare.len && !leg->is_side)
        pg_notes_choose(&exchange->notes, pg_str_of(leg->meter->backend->url));
    if (!leg->exchange && exchange->detached_count < MAX_RECORDED_DETACHED) {
        pg_timeline_add_leg(&exchange->detached, leg);
        exchange->detached_count++;
    }
}

/* No newcomer, nor a waiter on its timer, takes the room that another was called for. */
static bool is_room_anothers(const pg_exchange *exchange, const pg_leg_plan *plan)
{
    uint64_t load = plan->meter->backend->load;
    uint64_t inflight = (uint32_t)load + (load >> 32);
    bool is_last_place = inflight + 1 == plan->capacity;
    int stage = plan->is_role_exact ? (int)plan->role : 0;

    /* Room that comes after this look is the queue's to give out. */
    return inflight >= plan->capacity ||
           pg_queue_out_of_turn(&exchange->waiter, pg_str_of(plan->meter->model), stage) ||
           (is_last_place && pg_queue_would_overtake(&exchange->waiter, plan->meter, stage)) ||
           (is_last_place && !exchange->committed && pg_queue_give_way(plan->meter, stage));
}

const char *pg_leg_start(pg_exchange *exchange, const pg_leg_plan *plan, pg_leg **started)
{
    static const pg_call_events events = {on_head, on_data, on_failed, prefetch};
    pg_backend *backend = plan->meter->backend;
    double now = pg_clock_monotonic();
    pg_load load;

    if (plan->capacity && is_room_anothers(exchange, plan))
        return "full";
    if (!pg_load_acquire(&load, backend, plan->capacity, now))
        return "full";
    /* After the load is taken, so that whoever drains a backend and then sees it idle is right. */
    if (backend->health.state & PG_DRAINING) {
        pg_load_release(&load, now);
        return "draining";
    }
    pg_leg *leg = plan->detached ? new_detached_leg() : new_attached_leg(exchange);
    if (!leg) {
        pg_load_release(&load, now);
        return "too_many_legs";
    }
    leg->load = load;
    if (!plan->is_side) {
        pg_load_charge(&leg->load, &exchange->prompt, plan->expects_stream,
                       plan->role == PG_ROLE_DECODE, now);
        leg->text_bytes = pg_prompt_text_bytes(&exchange->prompt);
    }
    pg_buf_free(&exchange->prompt.blocks); /* a stream may stay open for long */
    leg->meter = pg_meter_ref(plan->meter);
    leg->expects_stream = plan->expects_stream;
    leg->is_strict = plan->is_strict;
    leg->is_side = plan->is_side;
    leg->answer = PG_EMPTY_ANSWER;
    if (leg->id == 1)
        pg_retries_count_request(now);
    record_start(exchange, leg, plan->role, now);
    if (exchange->counts_stages)
        pg_stages_count_start(exchange, leg);
    /* When an engine dies, each of its streams goes on without waiting for the others' scripts. */
    leg->call.is_urgent = exchange->committed && !plan->detached;
    if (!pg_call_start(&leg->call, backend->origin, &exchange->request, plan->target, plan->added,
                       &events)) {
        pg_leg_fail(leg, "overloaded", "out of memory");
        return "overloaded";
    }
    if (plan->detached)
        pg_timer_start(&leg->timer, DETACHED_TIMEOUT_MS, on_silence);
    else if (awaits_first_token(leg))
        pg_timer_start(&leg->timer, pg_limits.first_token_timeout, on_first_token_timeout);
    *started = plan->detached ? NULL : leg;
    return NULL;
}

pg_leg *pg_leg_find(const pg_exchange *exchange, int id)
{
    for (pg_link *link = exchange->legs.prev; link != &exchange->legs; link = link->prev) {
        if (PG_OWNER(link, pg_leg, link)->id == id)
            return PG_OWNER(link, pg_leg, link);
    }
    return NULL;
}

void pg_leg_ask_to_move(pg_exchange *exchange, const pg_backend *backend, bool is_hung)
{
    PG_LIST_EACH (link, &exchange->legs) {
        pg_leg *leg = PG_OWNER(link, pg_leg, link);
        if (leg->meter->backend != backend || pg_leg_over(leg))
            continue;
        if (is_hung && leg->state == PG_LEG_WAITING)
            leg->seems_hung = true;
        else
            leg->asked_to_move |= leg->expects_stream;
        notify(leg);
    }
}

size_t pg_leg_detached_count(void)
{
    return detached_count;
}
