#include "script/errand.h"

static void run(pg_lane_job *job)
{
    pg_errand *errand = PG_OWNER(job, pg_errand, job);

    errand->kind->run(errand);
}

/* The later of this and the wait's end frees it. A loop that is closing takes no mail,
 * so this then runs on the lane, while the loop may be cancelling the task. */
static void on_returned(pg_lane_job *job)
{
    pg_errand *errand = PG_OWNER(job, pg_errand, job);
    pg_task *waiter = pg_this_loop ? errand->waiter : NULL;

    if (atomic_exchange(&errand->is_half_over, true))
        errand->kind->free(errand);
    else if (waiter)
        pg_task_wake(waiter);
}

static int finish(lua_State *L, void *operation)
{
    pg_errand *errand = operation;

    if (!atomic_exchange(&errand->is_half_over, true)) {
        lua_pushnil(L);
        lua_pushliteral(L, "timeout");
        return 2;
    }
    int count = errand->kind->push(L, errand);
    errand->kind->free(errand);
    return count;
}

static void cancel(void *operation)
{
    pg_errand *errand = operation;

    if (atomic_exchange(&errand->is_half_over, true))
        errand->kind->free(errand);
}

int pg_errand_await(pg_task *task, pg_lane *lane, pg_errand *errand, const pg_errand_kind *kind)
{
    static const pg_wait_kind waiting = {finish, cancel};

    errand->job = (pg_lane_job){.run = run, .done = on_returned};
    errand->kind = kind;
    errand->waiter = task;
    pg_lane_add(lane, &errand->job);
    return pg_task_wait(task, &waiting, errand, errand->timeout_ms);
}
