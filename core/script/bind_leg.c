/* perigee.core.leg: the running job's upstream legs. Each function takes that job's state table
 * and then, but for `start`, a leg's number. Only `forward` waits. */
#include "http/sse.h"
#include "proxy/relay.h"
#include "script/bind.h"
#include "script/job.h"
#include "script/lua_backend.h"
#include "script/lua_http.h"

static pg_leg *check_answered_leg(lua_State *L)
{
    pg_leg *leg = pg_job_check_leg(L, 2);

    luaL_argcheck(L, leg->call.announced, 2, "the leg has no answer yet");
    return leg;
}

/* (state, meter, capacity, target, expects_stream, detached, role, is_strict, is_side, added,
 * is_role_exact) */
static int l_start(lua_State *L)
{
    pg_exchange *exchange = &pg_job_check(L)->exchange;
    pg_leg_plan plan = {
        .meter = pg_lua_check_meter(L, 2)->meter,
        .capacity = (uint32_t)luaL_optinteger(L, 3, 0),
        .target = pg_lua_check_target(L, 4),
        .expects_stream = lua_toboolean(L, 5),
        .detached = lua_toboolean(L, 6),
        .role = (pg_role)luaL_checkoption(L, 7, NULL, pg_role_names),
        .is_strict = lua_toboolean(L, 8),
        .is_side = lua_toboolean(L, 9),
        .added = pg_lua_opt_str(L, 10),
        .is_role_exact = lua_toboolean(L, 11),
    };
    pg_leg *leg;
    const char *refusal = pg_leg_start(exchange, &plan, &leg);

    if (refusal)
        return pg_lua_fail(L, "%s", refusal);
    lua_pushinteger(L, leg ? leg->id : 0);
    return 1;
}

/* Numbers and booleans only: this runs several times for every request. */
static int l_poll(lua_State *L)
{
    const pg_leg *leg = pg_job_check_leg(L, 2);

    lua_pushboolean(L, pg_leg_over(leg));
    if (leg->call.announced)
        lua_pushinteger(L, leg->call.status);
    else
        lua_pushnil(L);
    lua_pushboolean(L, leg->state == PG_LEG_FAILED);
    lua_pushboolean(L, leg->call.announced && leg->framing == PG_LEG_EVENTS);
    lua_pushboolean(L, leg->seems_hung);
    return 5;
}

static int report_forwarded(lua_State *L, pg_job *job)
{
    const pg_leg *leg = PG_OWNER(job->exchange.legs.prev, pg_leg, link);
    bool relayed = leg->mode == PG_LEG_RELAY;

    if (!pg_leg_over(leg) && !(relayed ? leg->asked_to_move : leg->call.announced) &&
        !leg->seems_hung)
        return 0;
    lua_pushboolean(L, relayed);
    lua_pushboolean(L, leg->state == PG_LEG_COMPLETE);
    lua_pushboolean(L, leg->call.announced && leg->framing == PG_LEG_EVENTS);
    return 3;
}

/* The usual request's whole relay, in one call and one wake. */
static int l_forward(lua_State *L)
{
    pg_job *job = pg_job_check(L);
    pg_leg *leg = pg_job_check_leg(L, 2);

    if (job->exchange.legs.prev != &leg->link) {
        lua_pushboolean(L, false);
        return 1;
    }
    leg->forwards = true;
    int results = report_forwarded(L, job);
    return results ? results : pg_job_wait(L, job, 0, report_forwarded);
}

static int l_failure(lua_State *L)
{
    const pg_leg *leg = pg_job_check_leg(L, 2);

    lua_pushstring(L, leg->reason);
    lua_pushstring(L, leg->cause ? leg->cause : leg->reason);
    lua_pushstring(L, leg->error);
    return 3;
}

static int l_header(lua_State *L)
{
    pg_lua_push_field(L, 3, &check_answered_leg(L)->call.fields);
    return 1;
}

static int l_set_header(lua_State *L)
{
    pg_lua_set_field(L, 3, &check_answered_leg(L)->call.fields);
    return 0;
}

static int l_use_head(lua_State *L)
{
    pg_leg *leg = check_answered_leg(L);
    int status = luaL_checkint(L, 3);

    luaL_argcheck(L, status >= 200 && status <= 599, 3, "not a final HTTP status");
    pg_relay_head(leg, status);
    return 0;
}

static int l_relay(lua_State *L)
{
    pg_leg *leg = check_answered_leg(L);

    if (leg->exchange->sink && !leg->exchange->status)
        pg_lua_raise(L, "the answer has no head yet");
    pg_relay_start(leg);
    return 0;
}

static int l_next_event(lua_State *L)
{
    pg_str event = pg_relay_next_event(check_answered_leg(L));

    if (!event.ptr)
        return 0;
    pg_lua_push_str(L, event);
    pg_lua_push_str(L, pg_sse_data(event, pg_lua_scratch()));
    return 2;
}

/* (state, leg, form): until the next `next_event`. The first form stays the leg's. */
static int l_recast(lua_State *L)
{
    pg_leg *leg = check_answered_leg(L);
    pg_str form = pg_lua_check_str(L, 3);

    if (!leg->form)
        leg->form = pg_form_new(form);
    leg->recasts = pg_relay_has_ledger(leg);
    return 0;
}

static int l_collect(lua_State *L)
{
    pg_leg *leg = pg_job_check_leg(L, 2);

    if (leg->mode == PG_LEG_HOLD)
        leg->mode = PG_LEG_COLLECT;
    pg_leg_update_flow(leg);
    return 0;
}

static int l_body(lua_State *L)
{
    pg_leg *leg = pg_job_check_leg(L, 2);

    pg_relay_amend(leg);
    pg_lua_push_str(L, pg_relay_held(leg));
    return 1;
}

static int l_set_body(lua_State *L)
{
    pg_leg *leg = pg_job_check_leg(L, 2);

    luaL_argcheck(L, leg->state == PG_LEG_COMPLETE, 2, "the leg is not complete");
    if (!pg_relay_replace(leg, pg_lua_check_str(L, 3)))
        pg_lua_raise(L, "too much is buffered (--max-buffered-size)");
    return 0;
}

static int l_cancel(lua_State *L)
{
    pg_leg_cancel(pg_job_check_leg(L, 2));
    return 0;
}

/* If the leg has been asked to move, holds what it brings from now on and returns true. */
static int l_hold_to_move(lua_State *L)
{
    pg_leg *leg = pg_job_check_leg(L, 2);
    bool moves =
        !pg_leg_over(leg) && (leg->seems_hung || (leg->asked_to_move && pg_relay_has_ledger(leg)));

    leg->asked_to_move = leg->seems_hung = false;
    if (moves) {
        leg->forwards = false;
        leg->mode = PG_LEG_HOLD;
        pg_leg_update_flow(leg);
    }
    lua_pushboolean(L, moves);
    return 1;
}

static int l_summary(lua_State *L)
{
    const pg_leg *leg = pg_job_check_leg(L, 2);
    const pg_answer *answer = pg_relay_answer(leg);
    pg_usage usage;

    lua_createtable(L, 0, 8);
    if (pg_answer_usage(answer, &usage) && !usage.estimated) {
        pg_lua_set_number(L, "prompt_tokens", usage.prompt_tokens);
        pg_lua_set_number(L, "completion_tokens", usage.completion_tokens);
        if (usage.cached_tokens != PG_TOKENS_UNKNOWN)
            pg_lua_set_number(L, "cached_tokens", usage.cached_tokens);
    } else if (leg->reading && answer->usage.completion_tokens != PG_TOKENS_UNKNOWN) {
        pg_lua_set_number(L, "completion_tokens", answer->usage.completion_tokens);
    }
    pg_lua_set_number(L, "output_events", answer->output_events);
    pg_lua_set_number(L, "output_bytes", (double)answer->output_bytes);
    pg_lua_set_number(L, "started_at", leg->times.started);
    if (leg->exchange->first_token_at || leg->times.first_output)
        pg_lua_set_number(L, "first_output_at",
                          leg->exchange->first_token_at ? leg->exchange->first_token_at
                                                        : leg->times.first_output);
    if (answer->finish_reason[0])
        pg_lua_set_str(L, "finish_reason", pg_str_of(answer->finish_reason));
    lua_pushboolean(L, answer->has_error);
    lua_setfield(L, -2, "has_error");
    return 1;
}

int pg_open_leg(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"start", l_start},       {"poll", l_poll},       {"forward", l_forward},
        {"failure", l_failure},   {"header", l_header},   {"set_header", l_set_header},
        {"use_head", l_use_head}, {"relay", l_relay},     {"next_event", l_next_event},
        {"recast", l_recast},     {"collect", l_collect}, {"body", l_body},
        {"set_body", l_set_body}, {"cancel", l_cancel},   {"hold_to_move", l_hold_to_move},
        {"summary", l_summary},   {NULL, NULL},
    };

    return pg_lua_module(L, functions);
}
