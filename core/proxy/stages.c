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

static void count_failures(const pg_stage_series *series, int count)
{
    pg_counter_add(series->failed, count);
    pg_counter_add(series->ended, count);
}

void pg_stages_count_end(const pg_leg *leg)
{
    const pg_stage_series *series = &pg_stages.by_role[leg->role];
    bool is_whole = !leg->reason || ended_for(leg, "stop_string");

    if (!pg_account_engine_erred(leg) && (is_whole || ended_for(leg, "cancelled"))) {
        pg_counter_add(series->ended, 1);
        if (is_whole)
            pg_histogram_observe(series->duration, leg->times.ended - leg->times.started);
    } else if (leg->exchange && !leg->exchange->first_token_at) {
        leg->exchange->unretried[leg->role]++;
    } else {
        count_failures(series, 1); /* what follows output is a new leg, and no retry */
    }
}

void pg_stages_count_head(const pg_exchange *exchange)
{
    if (exchange->status < 400)
        pg_counter_add(pg_stages.responses, 1);
}

void pg_stages_settle(const pg_exchange *exchange)
{
    for (int role = PG_ROLE_ENCODE; role <= PG_ROLE_DECODE; role++) {
        if (exchange->unretried[role])
            count_failures(&pg_stages.by_role[role], exchange->unretried[role]);
    }
}
