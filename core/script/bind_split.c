/* perigee.core.split: what a request needs when several engines serve it in stages. But for
 * `are_ids`, each function takes the running job's state table first. */
#include "proxy/relay.h"
#include "script/bind.h"
#include "script/job.h"
#include "script/lua_json.h"

/* (state, hidden, answering leg, source) */
static int l_amend(lua_State *L)
{
    pg_exchange *exchange = &pg_job_check(L)->exchange;
    pg_str hidden = pg_lua_check_str(L, 2);
    pg_leg *answering = pg_job_check_leg(L, 3),
           *source = lua_isnoneornil(L, 4) ? NULL : pg_job_check_leg(L, 4);

    if (!exchange->amendment) {
        exchange->amendment = PG_NEW(pg_amendment);
        pg_buf_add(&exchange->amendment->hidden, hidden);
    }
    /* Once there is output, a further leg's prompt is no longer the client's. */
    if (!exchange->ledger || !exchange->ledger->sent.output_events) {
        pg_buf_free(&exchange->amendment->details);
        exchange->amendment->source = source ? source->id : 0;
    }
    answering->awaits_amendment = true;
    if (exchange->ledger)
        exchange->ledger->amendment = exchange->amendment;
    if (source)
        pg_relay_give_details(source);
    return 0;
}

/* (state, name...) */
static int l_pick(lua_State *L)
{
    const pg_body *body = pg_job_check(L)->exchange.request.body;
    int count = lua_gettop(L) - 1;

    if (!body->indexed)
        return 0;
    luaL_checkstack(L, count, "too many names");
    for (int i = 0; i < count; i++)
        pg_lua_push_str(L, pg_json_doc_member(&body->doc, pg_lua_check_str(L, 2 + i), NULL));
    return count;
}

/* (state, leg, name...) */
static int l_pick_reply(lua_State *L)
{
    const pg_leg *leg = pg_job_check_leg(L, 2);
    pg_str reply = leg->is_json ? pg_relay_held(leg) : PG_STR_NONE;

    return pg_lua_push_members(L, reply.len ? pg_json_root(reply) : PG_STR_NONE, 3);
}

/* (state, leg, reason, cause) */
static int l_reject(lua_State *L)
{
    static const char *const reasons[] = {"bad_handoff", "timeout", "stall", NULL};
    pg_leg *leg = pg_job_check_leg(L, 2);
    const char *reason = reasons[luaL_checkoption(L, 3, NULL, reasons)];

    pg_leg_reject(leg, reason, luaL_checkstring(L, 4));
    return 0;
}

/* (state, leg) */
static int l_as_events(lua_State *L)
{
    pg_leg *leg = pg_job_check_leg(L, 2);

    luaL_argcheck(L, leg->state == PG_LEG_COMPLETE, 2, "the leg is not complete");
    leg->framing = PG_LEG_EVENTS;
    return 0;
}

static int l_send_once(lua_State *L)
{
    pg_job_check_leg(L, 2)->call.is_single_use = true;
    return 0;
}

/* A Lua pattern takes ten times as long, and a prompt's ids may be a megabyte. */
static int l_are_ids(lua_State *L)
{
    pg_str list = pg_lua_check_str(L, 1);

    lua_pushboolean(L, list.len > 2 && list.ptr[0] == '[' && strpbrk(list.ptr, "0123456789") &&
                           strspn(list.ptr + 1, "0123456789, \t\r\n") == list.len - 2);
    return 1;
}

static int l_has_output(lua_State *L)
{
    lua_pushboolean(L, pg_job_check_leg(L, 2)->times.first_output > 0);
    return 1;
}

int pg_open_split(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"amend", l_amend},           {"pick", l_pick},           {"pick_reply", l_pick_reply},
        {"are_ids", l_are_ids},       {"reject", l_reject},       {"as_events", l_as_events},
        {"has_output", l_has_output}, {"send_once", l_send_once}, {NULL, NULL},
    };

    return pg_lua_module(L, functions);
}
