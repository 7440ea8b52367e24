/* perigee.core.stages: the metrics and times of a split fleet's legs. */
#include "proxy/stages.h"
#include "script/bind.h"
#include "script/job.h"
#include "script/lua_series.h"

/* Of the table that is the first argument. */
static pg_series *series_field(lua_State *L, const char *name, pg_metric_kind kind)
{
    lua_getfield(L, 1, name);
    pg_series *series = pg_lua_check_series(L, lua_gettop(L), kind);
    lua_pop(L, 1);
    return series;
}

static int l_use_for_requests(lua_State *L)
{
    pg_stages.responses = series_field(L, "responses", PG_COUNTER);
    pg_stages.queue_time = series_field(L, "queue_time", PG_HISTOGRAM);
    return 0;
}

/* (series, role) */
static int l_use_for_legs(lua_State *L)
{
    pg_stages.by_role[luaL_checkoption(L, 2, NULL, pg_role_names)] = (pg_stage_series){
        .started = series_field(L, "started", PG_COUNTER),
        .retried = series_field(L, "retried", PG_COUNTER),
        .failed = series_field(L, "failed", PG_COUNTER),
        .ended = series_field(L, "ended", PG_COUNTER),
        .first_read = series_field(L, "first_read", PG_HISTOGRAM),
        .read_gap = series_field(L, "read_gap", PG_HISTOGRAM),
        .duration = series_field(L, "duration", PG_HISTOGRAM),
    };
    return 0;
}

static int l_count(lua_State *L)
{
    pg_job_check(L)->exchange.counts_stages = pg_stages.responses != NULL;
    return 0;
}

/* (state, leg) */
static int l_times(lua_State *L)
{
    const pg_leg *leg = pg_leg_find(&pg_job_check(L)->exchange, luaL_checkint(L, 2));

    luaL_argcheck(L, leg != NULL, 2, "no such leg");
    lua_createtable(L, 0, 3);
    pg_lua_set_number(L, "started", leg->times.started);
    if (leg->times.first_output)
        pg_lua_set_number(L, "first_output", leg->times.first_output);
    if (leg->state == PG_LEG_COMPLETE)
        pg_lua_set_number(L, "completed", leg->times.ended);
    return 1;
}

int pg_open_stages(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"use_for_requests", l_use_for_requests},
        {"use_for_legs", l_use_for_legs},
        {"count", l_count},
        {"times", l_times},
        {NULL, NULL},
    };

    return pg_lua_module(L, functions);
}
