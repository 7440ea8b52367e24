#include "script/job.h"

#include "proxy/timeline.h"
#include "script/bind.h"
#include "script/vm.h"

static _Thread_local int dispatch_function, abandon_function;

void pg_job_set_handlers(lua_State *L)
{
    abandon_function = luaL_ref(L, LUA_REGISTRYINDEX);
    dispatch_function = luaL_ref(L, LUA_REGISTRYINDEX);
}

/* Pops the value. */
static void register_job(lua_State *L, const pg_job *job)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, job->state_anchor);
    lua_insert(L, -2);
    lua_rawset(L, LUA_REGISTRYINDEX);
}

static void destroy(pg_resource *resource)
{
    pg_job *job = PG_OWNER(resource, pg_job, resource);

    pg_list_remove(&resource->link);
    pg_task_cancel(&job->task);
    if (job->draft.ptr)
        pg_timeline_publish_draft(&job->draft);
    pg_exchange_free(&job->exchange);
    if (job->is_wakeable) {
        lua_pushnil(pg_this_vm->L);
        register_job(pg_this_vm->L, job);
    }
    if (job->state)
        luaL_unref(pg_this_vm->L, LUA_REGISTRYINDEX, job->state_anchor);
    free(job);
}

static void on_task_done(pg_task *task, lua_State *results);

static void on_interrupted(pg_exchange *exchange, const char *why)
{
    pg_job *job = PG_OWNER(exchange, pg_job, exchange);

    if (job->interrupted)
        return; /* `abandon` is on its way, and finds the answer over */
    if (!job->state || pg_task_all_refused()) {
        destroy(&job->resource);
        return;
    }
    job->interrupted = true;
    pg_task_cancel(&job->task);
    job->awaits_change = false;
    lua_State *L = pg_task_prepare(&job->task, on_task_done);
    lua_rawgeti(L, LUA_REGISTRYINDEX, abandon_function);
    lua_rawgeti(L, LUA_REGISTRYINDEX, job->state_anchor);
    lua_pushstring(L, why);
    pg_task_start(&job->task);
}

static void on_task_done(pg_task *task, lua_State *results)
{
    pg_job *job = PG_OWNER(task, pg_job, task);

    if (results || job->interrupted)
        destroy(&job->resource);
    else
        on_interrupted(&job->exchange, "internal_error");
}

static void on_changed(pg_exchange *exchange)
{
    pg_job *job = PG_OWNER(exchange, pg_job, exchange);

    job->changed = true;
    if (job->awaits_change)
        pg_task_wake(&job->task);
}

lua_State *pg_job_start(pg_request *request, pg_sink *sink)
{
    static const pg_exchange_driver driver = {on_changed, on_interrupted};
    pg_job *job = PG_NEW(pg_job);

    pg_exchange_init(&job->exchange, request, sink, &driver);
    pg_loop_own(&job->resource, destroy);
    lua_State *L = pg_task_prepare(&job->task, on_task_done);
    lua_rawgeti(L, LUA_REGISTRYINDEX, dispatch_function);
    pg_task_start(&job->task);
    return L;
}

void pg_job_each(void (*visit)(pg_job *, void *context), void *context)
{
    PG_LIST_EACH (link, &pg_this_loop->resources) {
        pg_resource *resource = PG_OWNER(link, pg_resource, link);
        if (resource->close == destroy)
            visit(PG_OWNER(resource, pg_job, resource), context);
    }
}

pg_job *pg_job_current(void)
{
    pg_task *task = pg_this_task;

    return task && task->done == on_task_done ? PG_OWNER(task, pg_job, task) : NULL;
}

pg_job *pg_job_check(lua_State *L)
{
    pg_job *job = pg_job_current();

    if (!job || !job->state || job->state != lua_topointer(L, 1))
        pg_lua_raise(L, "this req is stale: it belongs to another request");
    return job;
}

pg_leg *pg_job_check_leg(lua_State *L, int index)
{
    pg_leg *leg = pg_leg_find(&pg_job_check(L)->exchange, luaL_checkint(L, index));

    if (!leg)
        pg_lua_raise(L, "no such leg");
    return leg;
}

void pg_job_allow_wake(lua_State *L, pg_job *job)
{
    lua_pushlightuserdata(L, job);
    register_job(L, job);
    job->is_wakeable = true;
}

void pg_job_wake(lua_State *L, int index)
{
    luaL_checktype(L, index, LUA_TTABLE);
    lua_pushvalue(L, index);
    lua_rawget(L, LUA_REGISTRYINDEX);
    pg_job *job = lua_touserdata(L, -1);
    lua_pop(L, 1);
    if (job)
        on_changed(&job->exchange);
}

static int finish_waiting(lua_State *L, void *operation)
{
    pg_job *job = operation;

    job->awaits_change = job->changed = false;
    return job->report ? job->report(L, job) : 0;
}

int pg_job_wait(lua_State *L, pg_job *job, uint64_t timeout_ms,
                int (*report)(lua_State *, pg_job *))
{
    static const pg_wait_kind waiting = {.finish = finish_waiting};

    job->report = report;
    if (job->changed)
        return finish_waiting(L, job);
    pg_task_check_can_wait(L);
    job->awaits_change = true;
    return pg_task_wait(&job->task, &waiting, job, timeout_ms);
}
