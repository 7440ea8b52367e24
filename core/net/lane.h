/* A thread that does slow work for the loops, one job at a time, in the order in which it came.
 * libuv's pool keeps no order, and a slow disk must not hold up its DNS lookups. */
#pragma once

#include "net/mail.h"

typedef struct pg_lane pg_lane;

typedef struct pg_lane_job {
    void (*run)(struct pg_lane_job *); /* on the lane */
    /* Afterwards, on the thread that gave it, or on the lane if that thread's loop has closed. */
    void (*done)(struct pg_lane_job *);

    pg_link link;
    pg_mail mail;
    int thread_index;
} pg_lane_job;

/* It lasts until pg_lane_stop_all. `name` has at most 15 bytes. */
pg_lane *pg_lane_new(const char *name);

/* From a loop's thread. A job cannot be taken back. */
void pg_lane_add(pg_lane *lane, pg_lane_job *job);

/* From any thread, even while its loop closes. The job has no `done`, and `run` may free it. */
void pg_lane_give(pg_lane *lane, pg_lane_job *job);

/* The jobs that have not ended yet. */
size_t pg_lane_backlog(pg_lane *lane);

/* For the end of the process, once every loop has closed: lets the jobs run, and frees the lanes.
 */
void pg_lane_stop_all(void);
