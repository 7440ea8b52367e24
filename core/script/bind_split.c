/* perigee.core.split: what a request needs when several engines serve it in stages. The first
 * argument of each function is a job's state table. */
#include "proxy/relay.h"
#include "script/bind.h"
#include "script/job.h"

static pg_leg *check_leg(lua_State *L, int index)
{
    pg_leg *leg = pg_leg_find(&pg_job_check(L)->exchange, luaL_checkint(L, index));

    luaL_argcheck(L, leg != NULL, index, "no such leg");
    return leg;
}

/* (state, hidden, source) */
static int l_amend(lua_State *L)
{
    pg_exchange *exchange = &pg_job_check(L)->exchange;
    pg_str hidden = pg_lua_check_str(L, 2);
    pg_leg *source = lua_isnoneornil(L, 3) ? NULL : check_leg(L, 3);

    if (!exchange->amendment) {
        exchange->amendment = PG_NEW(pg_amendment);
        pg_buf_add(&exchange->amendment->hidden, hidden);
    }
    /* Once there is output, a further leg's prompt is no longer the client's. */
    if (!exchange->ledger || !exchange->ledger->sent.output_events) {
        pg_buf_free(&exchange->amendment->details);
        exchange->amendment->source = source ? source->id : 0;
    }
    if (exchange->ledger)
        exchange->ledger->amendment = exchange->amendment;
    if (source)
        pg_relay_give_details(source);
    return 0;
}

static int l_amend_body(lua_State *L)
{
    pg_relay_amend(check_leg(L, 2));
    return 0;
}

/* (state, leg, reason, cause) */
static int l_reject(lua_State *L)
{
    static const char *const reasons[] = {"bad_handoff", "timeout", "stall", NULL};
    pg_leg *leg = check_leg(L, 2);
    const char *reason = reasons[luaL_checkoption(L, 3, NULL, reasons)];

    pg_leg_reject(leg, reason, luaL_checkstring(L, 4));
    return 0;
}

/* (state, leg) */
static int l_as_events(lua_State *L)
{
    pg_leg *leg = check_leg(L, 2);

    luaL_argcheck(L, leg->state == PG_LEG_COMPLETE, 2, "the leg is not complete");
    leg->framing = PG_LEG_EVENTS;
    return 0;
}

static int l_send_once(lua_State *L)
{
    check_leg(L, 2)->call.is_single_use = true;
    return 0;
}

static int l_has_output(lua_State *L)
{
    lua_pushboolean(L, check_leg(L, 2)->times.first_output > 0);
    return 1;
}

int pg_open_split(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"amend", l_amend},
        {"amend_body", l_amend_body},
        {"reject", l_reject},
        {"as_events", l_as_events},
        {"has_output", l_has_output},
        {"send_once", l_send_once},
        {NULL, NULL},
    };

    return pg_lua_module(L, functions);
}
