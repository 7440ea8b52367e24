/* perigee.core.reading: a dialect's rules for reading answers, and their use on a leg. */
#include "proxy/leg.h"
#include "script/bind.h"
#include "script/job.h"

#define READING_CLASS "perigee.reading"

static void copy_text(lua_State *L, pg_rule_text to, pg_str text)
{
    if (text.len >= PG_MAX_RULE_TEXT)
        pg_lua_raise(L, "too long for a rule: %.*s", PG_STR_ARG(text));
    if (text.len)
        memcpy(to, text.ptr, text.len);
}

/* The rule is on top of the stack. */
static void read_rule(lua_State *L, pg_rule *rule)
{
    static const char *const meanings[] = {"output",
                                           "finish_reason",
                                           "prompt_tokens",
                                           "cached_tokens",
                                           "completion_tokens",
                                           "ends",
                                           "error",
                                           "id",
                                           "whole_output",
                                           NULL};
    int top = lua_gettop(L);

    luaL_checktype(L, top, LUA_TTABLE);
    for (int i = 1; i <= 4; i++)
        lua_rawgeti(L, top, i);
    rule->meaning = (pg_meaning)luaL_checkoption(L, top + 1, NULL, meanings);
    for (pg_str place = pg_lua_check_str(L, top + 2); place.len; rule->depth++) {
        pg_str key = pg_str_split(&place, '.');
        if (rule->depth == PG_JSON_WALK_DEPTH)
            pg_lua_raise(L, "a rule's place is too deep");
        copy_text(L, rule->keys[rule->depth], pg_str_eq(key, PG_STR("*")) ? PG_STR("") : key);
    }
    copy_text(L, rule->equals, pg_lua_opt_str(L, top + 3));
    copy_text(L, rule->finish_reason, pg_lua_opt_str(L, top + 4));
    lua_settop(L, top - 1);
}

/* (rules, streams_lines) */
static int l_new(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_argcheck(L, lua_objlen(L, 1) <= PG_MAX_RULES, 1, "too many rules");
    bool streams_lines = lua_toboolean(L, 2);
    pg_reading *reading = pg_lua_new_object(L, READING_CLASS, sizeof *reading);

    reading->streams_lines = streams_lines;
    for (; reading->count < (int)lua_objlen(L, 1); reading->count++) {
        lua_rawgeti(L, 1, reading->count + 1);
        read_rule(L, &reading->rules[reading->count]);
        reading->has_end |= reading->rules[reading->count].meaning == PG_MEANS_END;
    }
    lua_pushvalue(L, -1);
    luaL_ref(L, LUA_REGISTRYINDEX); /* legs point to it, so it lasts as long as the state */
    return 1;
}

/* (state, leg, reading, has_history) */
static int l_use(lua_State *L)
{
    pg_leg *leg = pg_job_check_leg(L, 2);

    leg->reading = luaL_checkudata(L, 3, READING_CLASS);
    if (lua_toboolean(L, 4))
        leg->text_bytes = 0; /* its usage says nothing about the size of a token */
    return 0;
}

static int l_answer_id(lua_State *L)
{
    const pg_leg *leg = pg_job_check_leg(L, 2);

    lua_pushstring(L, leg->answer_id);
    lua_pushboolean(L, leg->answer.output_events > 0);
    return 2;
}

int pg_open_reading(lua_State *L)
{
    static const luaL_Reg no_methods[] = {{NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"new", l_new}, {"use", l_use}, {"answer_id", l_answer_id}, {NULL, NULL}};

    pg_lua_class(L, READING_CLASS, no_methods);
    return pg_lua_module(L, functions);
}
