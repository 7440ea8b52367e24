/* perigee.core.server: the limits, listening, and requests that come from no socket. */
#include "fleet/backend.h"
#include "fleet/retries.h"
#include "http/limits.h"
#include "http/server.h"
#include "net/listener.h"
#include "net/tls.h"
#include "proxy/capture.h"
#include "proxy/leg.h"
#include "script/bind.h"
#include "script/job.h"
#include "script/lua_backend.h"
#include "script/lua_http.h"
#include "stats/registry.h"

static int l_configure(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
#define SIZE(name) .name = (size_t)pg_lua_number_field(L, 1, #name)
#define TIME(name) .name = pg_seconds_to_ms(pg_lua_number_field(L, 1, #name))
    pg_limits = (pg_limit_values){
        SIZE(max_head_size),     SIZE(max_body_size),     SIZE(max_buffered_size),
        SIZE(max_event_size),    SIZE(max_unsent_size),   SIZE(max_json_depth),
        SIZE(max_detached_legs), SIZE(max_queue),         TIME(head_timeout),
        TIME(body_timeout),      TIME(keepalive_timeout), TIME(send_timeout),
        TIME(connect_timeout),   TIME(stream_timeout),    TIME(first_token_timeout),
        TIME(request_timeout),   SIZE(max_ledger_size),   SIZE(max_ledgers_size),
    };
    pg_prefix_configure((size_t)pg_lua_number_field(L, 1, "prefix_index_size"),
                        pg_lua_number_field(L, 1, "engine_cache_tokens"));
    pg_stats_window = pg_lua_number_field(L, 1, "request_stats_window");
    pg_registry_configure((int)pg_lua_number_field(L, 1, "workers") + 1,
                          (size_t)pg_lua_number_field(L, 1, "max_metric_series"));
    return 0;
}

static int l_init_tls(lua_State *L)
{
    const char *failure = pg_tls_init(luaL_optstring(L, 1, NULL));

    if (failure)
        return pg_lua_fail(L, "%s", failure);
    lua_pushboolean(L, true);
    return 1;
}

static int l_listen(lua_State *L)
{
    uint16_t port = (uint16_t)luaL_checkint(L, 2);
    int count = luaL_checkint(L, 3);
    int fds[PG_MAX_THREADS];

    luaL_argcheck(L, count >= 1 && count <= PG_MAX_THREADS, 3, "out of range");
    const char *failure = pg_listen(luaL_checkstring(L, 1), &port, fds, count);
    if (failure)
        return pg_lua_fail(L, "%s", failure);
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        lua_pushinteger(L, fds[i]);
        lua_rawseti(L, -2, i + 1);
    }
    lua_pushinteger(L, port);
    return 2;
}

static int l_set_handlers(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TFUNCTION);
    luaL_checktype(L, 2, LUA_TFUNCTION);
    lua_settop(L, 2);
    pg_job_set_handlers(L);
    return 0;
}

static void on_request(pg_request *request, pg_sink *sink, int tag)
{
    lua_pushinteger(pg_job_start(request, sink), tag);
}

static int l_accept(lua_State *L)
{
    pg_server_start(luaL_checkint(L, 1), on_request, luaL_optint(L, 2, 0), lua_toboolean(L, 3));
    return 0;
}

typedef struct {
    pg_capture capture;
    pg_task *waiter;
} subrequest;

static void on_answered(pg_capture *capture)
{
    pg_task_wake(PG_OWNER(capture, subrequest, capture)->waiter);
}

static void drop_subrequest(void *operation)
{
    subrequest *sub = operation;

    pg_capture_free(&sub->capture);
    free(sub);
}

static int finish_subrequest(lua_State *L, void *operation)
{
    pg_capture *capture = &((subrequest *)operation)->capture;
    int results = 3;

    if (capture->failure || !capture->over) {
        results = pg_lua_fail(L, "%s", capture->failure ? capture->failure : "timed out");
    } else {
        lua_pushinteger(L, capture->status);
        pg_lua_push_fields(L, &capture->fields);
        pg_lua_push_str(L, pg_buf_str(&capture->body));
    }
    drop_subrequest(operation);
    return results;
}

/* (tag, method, target, headers, body, timeout) */
static int l_subrequest(lua_State *L)
{
    static const char *const methods[] = {"GET", "POST", NULL};
    static const pg_wait_kind waiting = {finish_subrequest, drop_subrequest};
    pg_request request = {.method = methods[luaL_checkoption(L, 2, NULL, methods)]};
    pg_str target = pg_lua_check_target(L, 3), body = pg_lua_check_str(L, 5);
    uint64_t timeout_ms = pg_lua_opt_timeout_ms(L, 6);
    pg_task *task = pg_task_check_can_wait(L);
    pg_buf *fields = pg_lua_scratch();

    pg_lua_check_fields(L, 4, fields);
    if (body.len > pg_limits.max_body_size)
        return pg_lua_fail(L, "the request body is too large (--max-body-size)");
    request.body = pg_body_of(body);
    if (!request.body)
        return pg_lua_fail(L, "too much is buffered (--max-buffered-size)");
    pg_buf_add(&request.target, target);
    pg_buf_add(&request.fields, pg_buf_str(fields));
    pg_request_identify(&request);

    subrequest *sub = PG_NEW(subrequest);
    sub->waiter = task;
    pg_capture_init(&sub->capture, on_answered);
    lua_pushvalue(L, 1);
    lua_xmove(L, pg_job_start(&request, &sub->capture.sink), 1);
    return pg_task_wait(task, &waiting, sub, timeout_ms);
}

static void cancel_if_listed(pg_job *job, void *context)
{
    lua_State *L = context;

    if (!job->state)
        return;
    lua_rawgeti(L, LUA_REGISTRYINDEX, job->state_anchor);
    lua_rawget(L, 1);
    if (lua_toboolean(L, -1))
        pg_capture_cancel(job->exchange.sink);
    lua_pop(L, 1);
}

static int l_cancel_subrequests(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    pg_job_each(cancel_if_listed, L);
    return 0;
}

static int l_take_retry(lua_State *L)
{
    lua_pushboolean(
        L, pg_retries_take(luaL_checknumber(L, 1), luaL_checknumber(L, 2), luaL_checknumber(L, 3)));
    return 1;
}

typedef struct {
    const pg_backend *backend;
    bool is_hung;
} evacuation;

static void ask_to_move(pg_job *job, void *context)
{
    const evacuation *from = context;

    pg_leg_ask_to_move(&job->exchange, from->backend, from->is_hung);
}

static int l_evacuate(lua_State *L)
{
    pg_job_each(ask_to_move, &(evacuation){pg_lua_check_backend(L, 1), lua_toboolean(L, 2)});
    return 0;
}

static int l_drain(lua_State *L PG_UNUSED)
{
    pg_server_drain(luaL_optint(L, 1, -1));
    return 0;
}

static void give_up(pg_job *job, void *count)
{
    *(int *)count += pg_exchange_give_up(&job->exchange);
}

static int l_give_up(lua_State *L)
{
    int count = 0;

    pg_server_give_up();
    pg_job_each(give_up, &count);
    lua_pushinteger(L, count);
    return 1;
}

static void note_job(pg_job *job PG_UNUSED, void *is_busy)
{
    *(bool *)is_busy = true;
}

static int l_is_busy(lua_State *L)
{
    bool is_busy = pg_server_is_busy();

    if (!is_busy)
        pg_job_each(note_job, &is_busy);
    lua_pushboolean(L, is_busy);
    return 1;
}

static int l_counts(lua_State *L)
{
    lua_newtable(L);
    pg_lua_set_number(L, "queued", (double)pg_queue_length());
    pg_lua_set_number(L, "detached_legs", (double)pg_leg_detached_count());
    pg_lua_set_number(L, "buffered_bytes", (double)pg_buffered_total());
    pg_lua_set_number(L, "ledger_bytes", (double)pg_ledger_total_size());
    return 1;
}

int pg_open_server(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"configure", l_configure},
        {"init_tls", l_init_tls},
        {"listen", l_listen},
        {"set_handlers", l_set_handlers},
        {"accept", l_accept},
        {"subrequest", l_subrequest},
        {"cancel_subrequests", l_cancel_subrequests},
        {"counts", l_counts},
        {"take_retry", l_take_retry},
        {"evacuate", l_evacuate},
        {"drain", l_drain},
        {"give_up", l_give_up},
        {"is_busy", l_is_busy},
        {NULL, NULL},
    };

    return pg_lua_module(L, functions);
}
