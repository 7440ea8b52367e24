/* Metrics of a split fleet's legs, by role. Only an exchange with `counts_stages` comes here.
 *
 * A leg and those that replace it after a failure count as one, so that `started` less `ended` is
 * what is under way. A failure is therefore counted only when no retry can follow. */
#pragma once

#include "proxy/leg.h"
#include "stats/registry.h"

typedef struct {
    pg_series *started, *retried, *failed, *ended; /* counters */
    pg_series *first_read, *read_gap, *duration;   /* histograms */
} pg_stage_series;

/* Set once, before the workers start. The series are never retired. */
typedef struct {
    pg_series *responses, *queue_time;
    pg_stage_series by_role[PG_ROLE_DECODE + 1]; /* but for PG_ROLE_BOTH */
} pg_stage_metrics;

extern pg_stage_metrics pg_stages;

/* For every leg. It sets `is_stage`, which the next three need. */
void pg_stages_count_start(pg_exchange *exchange, pg_leg *leg);

/* Some of the body has come. Call before `read_at` moves. */
void pg_stages_count_read(const pg_leg *leg, double now);

void pg_stages_count_end(const pg_leg *leg);

/* A leg that had completed turns out to have failed. Call once. */
void pg_stages_count_rejection(const pg_leg *leg);

/* The answer's head is going out. */
void pg_stages_count_head(const pg_exchange *exchange);

/* Once, after the last leg has ended. */
void pg_stages_settle(pg_exchange *exchange);
