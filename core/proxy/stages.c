#include "proxy/stages.h"

#include "proxy/account.h"

pg_stage_metrics pg_stages;

void pg_stages_count_start(pg_exchange *exchange, pg_leg *leg)
{
    const pg_stage_series *series = &pg_stages.by_role[leg->role];

    if (leg->id == 1)
        pg_histogram_observe(pg_stages.queue_time, leg->times.started - exchange->arrived_at);
    leg->is_stage = leg->role != PG_ROLE_BOTH && !leg->is_side;
    if (!leg->is_stage)
        return;
    bool is_retry = exchange->unretried[leg->role] > 0;
    exchange->unretried[leg->role] -= is_retry;
    pg_counter_add(is_retry ? series->retried : series->started, 1);
}

void pg_stages_count_read(const pg_leg *leg, double now)
{
    const pg_stage_series *series = &pg_stages.by_role[leg->role];

    if (leg->framing != PG_LEG_EVENTS || leg->call.status != 200)
        return;
    if (!leg->read_at)
        pg_histogram_observe(series->first_read, now - leg->times.started);
    else if (!leg->was_paused)
        pg_histogram_observe(series->read_gap, now - leg->read_at);
}

static bool ended_for(const pg_leg *leg, const char *reason)
{
    return leg->reason && strcmp(leg->reason, reason) == 0;
}

/* A counter cannot go back, so an end that was counted too soon stands for the next. */
static void count_ended(pg_exchange *exchange, pg_role role)
{
    if (exchange && exchange->ended_too_soon[role])
        exchange->ended_too_soon[role]--;
    else
        pg_counter_add(pg_stages.by_role[role].ended, 1);
}

static void count_failed(pg_exchange *exchange, pg_role role)
{
    pg_counter_add(pg_stages.by_role[role].failed, 1);
    count_ended(exchange, role);
}

static void note_failure(const pg_leg *leg)
{
    if (leg->exchange && !leg->exchange->first_token_at)
        leg->exchange->unretried[leg->role]++;
    else
        count_failed(leg->exchange, leg->role); /* what follows output is no retry */
}

void pg_stages_count_end(const pg_leg *leg)
{
    const pg_stage_series *series = &pg_stages.by_role[leg->role];
    bool is_whole = !leg->reason || ended_for(leg, "stop_string");

    if (pg_account_engine_erred(leg) || !(is_whole || ended_for(leg, "cancelled"))) {
        note_failure(leg);
        return;
    }
    count_ended(leg->exchange, leg->role);
    if (is_whole)
        pg_histogram_observe(series->duration, leg->times.ended - leg->times.started);
}

void pg_stages_count_rejection(const pg_leg *leg)
{
    if (pg_account_engine_erred(leg))
        return; /* it has been counted as a failure */
    leg->exchange->ended_too_soon[leg->role]++;
    note_failure(leg);
}

void pg_stages_count_head(const pg_exchange *exchange)
{
    if (exchange->status < 400)
        pg_counter_add(pg_stages.responses, 1);
}

void pg_stages_settle(pg_exchange *exchange)
{
    for (int role = PG_ROLE_ENCODE; role <= PG_ROLE_DECODE; role++) {
        for (int i = 0; i < exchange->unretried[role]; i++)
            count_failed(exchange, (pg_role)role);
    }
}
