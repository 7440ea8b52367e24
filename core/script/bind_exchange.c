/* perigee.core.exchange: the running job's answer, and its waiting. The first argument of each
 * function is that job's state table. */
#include "script/arguments.h"
#include "script/job.h"
#include "script/lua_http.h"
#include "util/clock.h"

static pg_exchange *check_exchange(lua_State *L)
{
    return &pg_job_check(L)->exchange;
}

static int l_wait(lua_State *L)
{
    return pg_job_wait(L, pg_job_check(L), pg_lua_opt_timeout_ms(L, 2), NULL);
}

static int l_allow_wake(lua_State *L)
{
    pg_job_allow_wake(L, pg_job_check(L));
    return 0;
}

static int l_wake(lua_State *L)
{
    pg_job_wake(L, 1);
    return 0;
}

static int l_set_head(lua_State *L)
{
    pg_exchange *exchange = check_exchange(L);
    int status = luaL_checkint(L, 2);
    int64_t length = (int64_t)luaL_optnumber(L, 4, PG_LENGTH_UNKNOWN);
    pg_buf *fields = pg_lua_scratch();

    luaL_argcheck(L, status >= 200 && status <= 599, 2, "not a final HTTP status");
    pg_lua_check_fields(L, 3, fields);
    pg_exchange_set_head(exchange, status, pg_buf_str(fields), length, false);
    return 0;
}

static int l_drop_head(lua_State *L)
{
    pg_exchange_drop_head(check_exchange(L));
    return 0;
}

static int l_write(lua_State *L)
{
    pg_exchange *exchange = check_exchange(L);

    if (exchange->sink && !exchange->status)
        pg_lua_raise(L, "the answer has no head yet");
    pg_exchange_write(exchange, pg_lua_check_str(L, 2), lua_toboolean(L, 3));
    lua_pushboolean(L, pg_exchange_congested(exchange));
    return 1;
}

/* (state, max_size) */
static int l_keep_copy(lua_State *L)
{
    pg_exchange *exchange = check_exchange(L);
    size_t max_size = pg_arg_integer(L, 2, "the size", 1);

    if (exchange->committed)
        pg_lua_raise(L, "it is too late to capture the answer: it has begun");
    if (!exchange->copy)
        exchange->copy = PG_NEW(pg_copy);
    exchange->copy->max_size = PG_MAX(exchange->copy->max_size, max_size);
    return 0;
}

static int l_copy(lua_State *L)
{
    const pg_copy *copy = check_exchange(L)->copy;

    pg_lua_push_str(L, copy && !copy->body.failed ? pg_buf_str(&copy->body) : PG_STR_NONE);
    return 1;
}

static int l_congested(lua_State *L)
{
    lua_pushboolean(L, pg_exchange_congested(check_exchange(L)));
    return 1;
}

static int l_cut(lua_State *L)
{
    pg_exchange_cut(check_exchange(L));
    return 0;
}

static int l_progress(lua_State *L)
{
    const pg_exchange *exchange = check_exchange(L);

    lua_pushboolean(L, exchange->committed);
    lua_pushboolean(L, !exchange->sink);
    lua_pushinteger(L, exchange->status);
    lua_pushboolean(L, !exchange->has_body);
    return 4;
}

static int l_times(lua_State *L)
{
    const pg_exchange *exchange = check_exchange(L);

    lua_pushnumber(L, exchange->arrived_at);
    lua_pushnumber(L, exchange->sink ? pg_clock_monotonic() : exchange->ended_at);
    return 2;
}

/* (state, model, priority, rank, pass_on) */
static int l_queue(lua_State *L)
{
    pg_role stage = (pg_role)luaL_checkoption(L, 6, "both", pg_role_names);

    lua_pushboolean(L, pg_exchange_queue(check_exchange(L), pg_lua_check_str(L, 2), stage,
                                         luaL_checknumber(L, 3), luaL_checknumber(L, 4),
                                         lua_toboolean(L, 5)));
    return 1;
}

static int l_ask_for_turn(lua_State *L)
{
    lua_pushboolean(L, pg_queue_ask_for_turn(&check_exchange(L)->waiter));
    return 1;
}

static int l_is_out_of_turn(lua_State *L)
{
    const pg_waiter *waiter = &check_exchange(L)->waiter;

    lua_pushboolean(L, waiter->line && pg_queue_out_of_turn(waiter, PG_STR_NONE, 0));
    return 1;
}

static int l_unqueue(lua_State *L)
{
    pg_queue_leave(&check_exchange(L)->waiter);
    return 0;
}

int pg_open_exchange(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"wait", l_wait},
        {"keep_copy", l_keep_copy},
        {"copy", l_copy},
        {"allow_wake", l_allow_wake},
        {"wake", l_wake},
        {"set_head", l_set_head},
        {"drop_head", l_drop_head},
        {"write", l_write},
        {"congested", l_congested},
        {"cut", l_cut},
        {"progress", l_progress},
        {"times", l_times},
        {"queue", l_queue},
        {"ask_for_turn", l_ask_for_turn},
        {"is_out_of_turn", l_is_out_of_turn},
        {"unqueue", l_unqueue},
        {NULL, NULL},
    };

    return pg_lua_module(L, functions);
}
