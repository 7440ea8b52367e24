/* The process-wide queue of requests that wait for a backend: one line for each model and stage.
 * Stages have backends of their own, so none waits for another. Stage 0 is for whole requests.
 *
 * The queue decides only whose turn it is. That request routes again on its own thread, and then
 * leaves or stays. One request in a line has the turn at a time, which keeps the order. */
#pragma once

#include "fleet/meter.h"
#include "net/mail.h"
#include "util/str.h"

/* All zeroes is outside the queue. Only its own thread calls the functions below on it. */
typedef struct pg_waiter {
    pg_link link;
    pg_mail turn;
    struct pg_queue_line *line;
    int thread_index;
    double priority, rank;
} pg_waiter;

/* Joins behind those of higher priority and, among equals, of lower or equal rank. `on_turn` gets
 * `waiter->turn`. False if the queue is full.
 * An answer that `has_begun` goes first, and always finds room. */
bool pg_queue_join(pg_waiter *waiter, pg_str model, int stage, double priority, double rank,
                   bool has_begun, void (*on_turn)(pg_mail *));

/* The request still cannot go. With `pass_on` there is room that the next in line might use. */
void pg_queue_stay(pg_waiter *waiter, bool pass_on);

/* The request believes that it could go now, but those before it have the first choice. True if it
 * has the turn; otherwise that is on its way. */
bool pg_queue_ask_for_turn(pg_waiter *waiter);

/* Whether another request for the model and stage has the turn, and this one is not first in the
 * line. */
bool pg_queue_out_of_turn(const pg_waiter *waiter, pg_str model, int stage);

/* Before the backend's load drops, which a nudge must follow. */
void pg_queue_foresee_room(pg_backend *backend);

/* Whether the backend's room is newer than the last look of those before this request. They are
 * about to look again. */
bool pg_queue_would_overtake(const pg_waiter *waiter, const pg_meter *meter, int stage);

/* Models that share a backend take its last place in turn. True if the line of another one, served
 * longer ago, is looking for room now. The caller then waits, and is nudged when that is over. */
bool pg_queue_give_way(const pg_meter *meter, int stage);

/* Safe to repeat. */
void pg_queue_leave(pg_waiter *waiter);

/* Some backend's load has dropped. From any thread; nearly free while nobody waits. */
void pg_queue_nudge(void);

size_t pg_queue_length(void);
