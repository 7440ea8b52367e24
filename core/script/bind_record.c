/* perigee.core.record: what is kept about the running job: notes, metrics and its timeline. The
 * first argument of each function is that job's state table. A direct one has none, and its caller
 * checks that the job is running. */
#include "proxy/account.h"
#include "proxy/relay.h"
#include "proxy/timeline.h"
#include "script/bind.h"
#include "script/job.h"
#include "script/lua_notes.h"
#include "store/history.h"
#include "util/clock.h"

PG_DIRECT(void, set_note,
          (const char *key, size_t key_len, const char *url, size_t url_len, int kind,
           double number, const char *text, size_t text_len))
{
    pg_note note = {{key, key_len}, {url, url_len}, (pg_note_kind)kind, number, {text, text_len}};

    pg_notes_set(&pg_job_current()->exchange.notes, &note);
}

static int l_notes(lua_State *L)
{
    return pg_lua_push_notes(L, pg_buf_str(&pg_job_check(L)->exchange.notes.packed));
}

PG_DIRECT(void, begin_scheduling, (int role))
{
    pg_scheduling *scheduling = &pg_job_current()->exchange.scheduling;

    if (!scheduling->since || scheduling->role != (pg_role)role)
        *scheduling = (pg_scheduling){pg_clock_monotonic(), (pg_role)role};
}

/* (state, since) */
static int l_swap_scheduling(lua_State *L)
{
    pg_scheduling *scheduling = &pg_job_check(L)->exchange.scheduling;
    double since = luaL_checknumber(L, 2);

    lua_pushnumber(L, scheduling->since);
    scheduling->since = since;
    return 1;
}

static int32_t check_tokens(lua_State *L, int index)
{
    double tokens = luaL_checknumber(L, index);

    return tokens > 0 ? (int32_t)PG_MIN(tokens, INT32_MAX) : 0;
}

/* (state, leg, outcome, prompt_tokens, completion_tokens) */
static int l_conclude(lua_State *L)
{
    enum { OK, ENGINE_ERROR, RESPONDED, CLIENT_LEFT };
    static const char *const outcomes[] = {
        "ok",          "engine_error", "responded", "client_left",  "rejected",
        "unavailable", "failed",       "timeout",   "script_error", NULL};
    pg_exchange *exchange = &pg_job_check(L)->exchange;
    const pg_leg *leg = pg_leg_find(exchange, (int)lua_tointeger(L, 2));
    int outcome = lua_toboolean(L, 3)            ? luaL_checkoption(L, 3, NULL, outcomes)
                  : !leg                         ? RESPONDED
                  : pg_account_engine_erred(leg) ? ENGINE_ERROR
                                                 : OK;

    exchange->usage = (pg_usage){.cached_tokens = PG_TOKENS_UNKNOWN, .estimated = true};
    if (leg && pg_account_engine_worked(leg) &&
        !pg_answer_usage(pg_relay_answer(leg), &exchange->usage)) {
        if (lua_isnoneornil(L, 4))
            return 0;
        exchange->usage.prompt_tokens = check_tokens(L, 4);
        exchange->usage.completion_tokens = check_tokens(L, 5);
    }
    exchange->outcome = outcomes[outcome];
    if (leg)
        pg_account_request(exchange, leg,
                           outcome == OK                                    ? PG_SERVED
                           : outcome == CLIENT_LEFT || outcome == RESPONDED ? PG_LEFT
                                                                            : PG_NOT_SERVED);
    lua_pushstring(L, exchange->outcome);
    return 1;
}

static int read_waits(lua_State *L, int index, pg_timeline_wait *waits)
{
    int count = lua_istable(L, index) ? (int)lua_objlen(L, index) : 0;

    count = PG_MIN(count, PG_TIMELINE_MAX_WAITS);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(L, index, i + 1);
        waits[i].started = pg_lua_number_field(L, lua_gettop(L), "started");
        waits[i].ended = pg_lua_number_field(L, lua_gettop(L), "ended");
        lua_pop(L, 1);
    }
    return count;
}

static int l_publish(lua_State *L)
{
    enum { IS_DRAFT = 2, IS_EXPORTED, LEG, VERSION, STREAM, QUEUED, WAITS, FIRST_TEXT };
    pg_job *job = pg_job_check(L);
    pg_timeline_wait waits[PG_TIMELINE_MAX_WAITS];
    pg_timeline timeline = {.served_by = (int)lua_tointeger(L, LEG),
                            .version = luaL_checkint(L, VERSION),
                            .stream = lua_toboolean(L, STREAM),
                            .queued = luaL_checknumber(L, QUEUED),
                            .wait_count = read_waits(L, WAITS, waits)};
    pg_str texts[PG_TIMELINE_TEXTS];

    for (int i = 0; i < PG_TIMELINE_ID; i++)
        texts[i] = pg_lua_opt_str(L, FIRST_TEXT + i);
    job->draft.len = 0;
    if (lua_toboolean(L, IS_DRAFT)) {
        pg_timeline_pack(&job->draft, &job->exchange, &timeline, texts, waits);
    } else {
        pg_timeline_pack(pg_history_begin(), &job->exchange, &timeline, texts, waits);
        pg_history_end(pg_clock_monotonic(), lua_toboolean(L, IS_EXPORTED));
    }
    return 0;
}

int pg_open_record(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"notes", l_notes},     {"conclude", l_conclude},
        {"publish", l_publish}, {"swap_scheduling", l_swap_scheduling},
        {NULL, NULL},
    };

    pg_lua_module(L, functions);
    PG_LUA_SET_DIRECT(L, set_note);
    PG_LUA_SET_DIRECT(L, begin_scheduling);
    pg_lua_set_number(L, "NUMBER", PG_NOTE_NUMBER);
    pg_lua_set_number(L, "BOOLEAN", PG_NOTE_BOOLEAN);
    pg_lua_set_number(L, "TEXT", PG_NOTE_TEXT);
    pg_lua_set_number(L, "NONE", PG_NOTE_NONE);
    lua_newtable(L);
    for (int role = 0; pg_role_names[role]; role++)
        pg_lua_set_number(L, pg_role_names[role], role);
    lua_setfield(L, -2, "role_numbers");
    return 1;
}
