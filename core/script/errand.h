/* A job on a lane, for which a task waits. It runs to its end even if the task is cancelled. */
#pragma once

#include <stdatomic.h>

#include "net/lane.h"
#include "script/task.h"

typedef struct pg_errand pg_errand;

typedef struct {
    void (*run)(pg_errand *); /* on the lane */
    /* Between tasks, where the memory cap does not bind. Returns the number of results. */
    int (*push)(lua_State *, pg_errand *);
    void (*free)(pg_errand *); /* on any thread */
} pg_errand_kind;

/* Part of the caller's structure, and zeroed. */
struct pg_errand {
    pg_lane_job job;
    const pg_errand_kind *kind;
    uint64_t timeout_ms; /* may be set: the wait then ends with nil and "timeout" */
    pg_task *waiter;
    atomic_bool is_half_over; /* it has returned, or its task has stopped waiting */
};

/* For a binding: `return pg_errand_await(...)`. Get `task` from pg_task_check_can_wait before
 * making the errand, which this takes over. */
int pg_errand_await(pg_task *task, pg_lane *lane, pg_errand *errand, const pg_errand_kind *kind);
