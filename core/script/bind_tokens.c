/* perigee.core.tokens: the running job's prompt as token ids, which never enter Lua. Each function
 * takes that job's state table. */
#include "http/headers.h"
#include "precise/adapters.h"
#include "proxy/tokenize.h"
#include "script/bind.h"
#include "script/job.h"
#include "script/lua_backend.h"
#include "json/value.h"

typedef struct {
    pg_tokenize *call;
    pg_prompt *prompt;
    uint64_t seed;
} tokenizing;

static pg_prompt *check_prompt(lua_State *L)
{
    return &pg_job_check(L)->exchange.prompt;
}

/* From the arguments (model, salt). */
static uint64_t check_seed(lua_State *L, int index)
{
    pg_str model = pg_lua_check_str(L, index);

    return pg_tokens_seed(pg_adapters_include(model) ? model : PG_STR(""),
                          pg_lua_check_str(L, index + 1));
}

static int take_tokens(lua_State *L, pg_prompt *prompt, pg_tokens_result result, pg_tokens *tokens)
{
    if (result != PG_TOKENS_READ)
        return pg_lua_fail(L, "%s", result == PG_TOKENS_NO_ROOM ? "no_room" : "not_ids");
    pg_prompt_drop_ids(prompt);
    prompt->ids = tokens;
    lua_pushinteger(L, tokens->count);
    return 1;
}

/* (state, model, salt, name of the body's member) */
static int l_read(lua_State *L)
{
    pg_exchange *exchange = &pg_job_check(L)->exchange;
    const pg_body *body = exchange->request.body;
    pg_str name = pg_lua_check_str(L, 4);
    pg_str list = body->indexed ? pg_json_doc_member(&body->doc, name, NULL) : PG_STR_NONE;
    pg_json_iter iter = pg_json_iterate(list);
    pg_str first, second;
    pg_tokens *tokens = NULL;

    /* A batch of one. */
    if (!iter.in_object && pg_json_next(&iter, NULL, &first) &&
        !pg_json_next(&iter, NULL, &second) && pg_json_type_of(first) == PG_JSON_ARRAY)
        list = first;
    pg_tokens_result result = pg_tokens_read(list, check_seed(L, 2), &tokens);
    return take_tokens(L, &exchange->prompt, result, tokens);
}

static void cancel_asking(void *operation)
{
    tokenizing *asked = operation;

    pg_tokenize_free(asked->call);
    free(asked);
}

/* Runs between tasks, where the memory cap does not bind, so nothing here raises. */
static int finish_asking(lua_State *L, void *operation)
{
    const tokenizing *asked = operation;
    const pg_tokenize *call = asked->call;
    pg_tokens *tokens = NULL;
    int count = 2;

    if (!call->is_over || call->failure) {
        pg_lua_fail(L, "%s", call->is_over ? call->failure : "timeout");
    } else if (call->call.status != 200) {
        lua_pushnil(L);
        lua_pushinteger(L, call->call.status);
    } else {
        pg_tokens_result result = pg_tokenize_read(call, asked->seed, &tokens);
        count = take_tokens(L, asked->prompt, result, tokens);
    }
    cancel_asking(operation);
    return count;
}

static void wake(void *task)
{
    pg_task_wake(task);
}

/* (state, model, salt, backend, body, authorization, timeout) */
static int l_ask(lua_State *L)
{
    static const pg_wait_kind asking = {finish_asking, cancel_asking};
    tokenizing asked = {.prompt = check_prompt(L), .seed = check_seed(L, 2)};
    pg_origin *origin = pg_lua_check_backend(L, 4)->origin;
    pg_str body = pg_lua_check_str(L, 5), authorization = pg_lua_opt_str(L, 6);
    uint64_t timeout_ms = pg_lua_opt_timeout_ms(L, 7);
    pg_task *task = pg_task_check_can_wait(L);
    pg_buf *fields = pg_lua_scratch();

    if (authorization.len && pg_header_value_valid(authorization))
        pg_headers_add(fields, PG_STR("Authorization"), authorization);
    asked.call = pg_tokenize_start(origin, pg_buf_str(fields), body, wake, task);
    if (!asked.call)
        return pg_lua_fail(L, "no_room");
    tokenizing *operation = PG_NEW(tokenizing);
    *operation = asked;
    return pg_task_wait(task, &asking, operation, timeout_ms);
}

/* (state, count) */
static int l_use(lua_State *L)
{
    pg_prompt *prompt = check_prompt(L);

    prompt->tokens = luaL_checknumber(L, 2);
    prompt->uses_ids = prompt->ids != NULL;
    lua_pushboolean(L, prompt->uses_ids);
    return 1;
}

static int l_has_fixed_tokens(lua_State *L)
{
    lua_pushboolean(L, check_prompt(L)->fixed_tokens > 0);
    return 1;
}

/* (state, backend, estimate) */
static int l_cached(lua_State *L)
{
    const pg_prompt *prompt = check_prompt(L);
    pg_exact *exact = &pg_lua_check_backend(L, 2)->exact;
    double estimate = luaL_checknumber(L, 3);

    lua_pushnumber(L, prompt->uses_ids ? pg_exact_cached(exact, prompt->ids, estimate) : estimate);
    return 1;
}

int pg_open_tokens(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"read", l_read},     {"ask", l_ask},
        {"use", l_use},       {"has_fixed_tokens", l_has_fixed_tokens},
        {"cached", l_cached}, {NULL, NULL},
    };

    return pg_lua_module(L, functions);
}
