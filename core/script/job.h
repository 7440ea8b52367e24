/* A job is an exchange together with the task that drives it.
 *
 * Lua never holds a pointer to either. It passes its own state table, which is checked against
 * the running job's, so a request that a script has kept can reach no memory. */
#pragma once

#include "proxy/leg.h"
#include "script/task.h"

typedef struct pg_job {
    pg_exchange exchange;
    pg_task task;
    pg_resource resource;
    const void *state; /* the address of the Lua table, which `state_anchor` keeps alive */
    double number;     /* from 1, on this thread; it stands for the state in direct calls */
    int (*report)(lua_State *, struct pg_job *);
    pg_buf draft; /* its timeline, in case the process stops while `on_finish` waits */
    int state_anchor;
    bool awaits_change;
    bool changed;
    bool interrupted;
    bool is_wakeable; /* so the registry has it, under its state */
} pg_job;

/* Pops this thread's two Lua functions: `dispatch(tag)` drives a new exchange, and, above it,
 * `abandon(state, why)` takes over when that was interrupted or raised. */
void pg_job_set_handlers(lua_State *L);

/* Moves `request` into a new job. Returns its coroutine, onto which the caller pushes the tag. */
lua_State *pg_job_start(pg_request *request, pg_sink *sink);

/* The running job, or NULL. */
pg_job *pg_job_current(void);

/* Visits this thread's jobs. `visit` must not end one. */
void pg_job_each(void (*visit)(pg_job *, void *context), void *context);

/* The running job, if the first argument is its state table. Raises otherwise. */
pg_job *pg_job_check(lua_State *L);

/* The same job's leg whose number is at `index`. Raises if there is none. */
pg_leg *pg_job_check_leg(lua_State *L, int index);

/* Lets other tasks end the job's waits, by pg_job_wake. */
void pg_job_allow_wake(lua_State *L, pg_job *job);

/* Does nothing unless the table at `index` is the state of a job that has allowed this. */
void pg_job_wake(lua_State *L, int index);

/* For a binding: waits until the exchange has changed since the last such wait, or time is up.
 * Then `report`, unless it is NULL, pushes the results. */
int pg_job_wait(lua_State *L, pg_job *job, uint64_t timeout_ms,
                int (*report)(lua_State *, pg_job *));
