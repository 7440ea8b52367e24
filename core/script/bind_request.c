/* perigee.core.request: reading and editing the running job's request. The first argument of
 * each function is that job's state table. */
#include "http/limits.h"
#include "script/arguments.h"
#include "script/bind.h"
#include "script/job.h"
#include "script/lua_http.h"
#include "script/lua_json.h"
#include "json/value.h"

static pg_request *check_request(lua_State *L)
{
    return &pg_job_check(L)->exchange.request;
}

static pg_json_doc *check_doc(lua_State *L)
{
    pg_body *body = check_request(L)->body;

    if (!body->indexed)
        pg_lua_raise(L, "this request has no JSON body");
    return &body->doc;
}

static int l_begin(lua_State *L)
{
    static _Thread_local double jobs_begun;
    pg_job *job = pg_job_current();

    if (!job || job->state || !lua_istable(L, 1))
        pg_lua_raise(L, "begin takes the state table of a new exchange");
    lua_pushvalue(L, 1);
    job->state_anchor = luaL_ref(L, LUA_REGISTRYINDEX);
    job->state = lua_topointer(L, 1);
    job->number = ++jobs_begun;

    pg_str query = pg_buf_str(&job->exchange.request.target);
    lua_pushstring(L, job->exchange.request.method);
    pg_lua_push_str(L, pg_str_split(&query, '?'));
    pg_lua_push_str(L, query.len ? query : PG_STR_NONE);
    lua_pushnumber(L, job->number);
    return 4;
}

static int l_current(lua_State *L)
{
    const pg_job *job = pg_job_current();

    if (!job || !job->state)
        return 0;
    lua_rawgeti(L, LUA_REGISTRYINDEX, job->state_anchor);
    return 1;
}

PG_DIRECT(double, running, (void))
{
    const pg_job *job = pg_job_current();

    return job ? job->number : 0;
}

static int l_remote_addr(lua_State *L)
{
    pg_lua_push_address(L, &check_request(L)->peer);
    return 1;
}

static int l_header(lua_State *L)
{
    pg_lua_push_field(L, 2, &check_request(L)->fields);
    return 1;
}

static int l_set_header(lua_State *L)
{
    pg_request *request = check_request(L);

    pg_lua_set_field(L, 2, &request->fields);
    pg_request_identify(request);
    return 0;
}

static int l_body(lua_State *L)
{
    pg_lua_push_str(L, pg_body_text(check_request(L)->body));
    return 1;
}

static int l_body_start(lua_State *L)
{
    pg_str text = pg_body_text(check_request(L)->body);

    pg_lua_push_str(L, pg_str_cut(text, pg_arg_integer(L, 2, "the number of bytes", 0)));
    return 1;
}

static int l_set_body(lua_State *L)
{
    pg_request *request = check_request(L);
    pg_str text = pg_lua_check_str(L, 2);
    pg_body *body = pg_body_new();

    pg_buf_add(&body->doc.text, text);
    pg_lua_replace_body(L, &request->body, body);
    return 0;
}

static int fail_index(lua_State *L, const char *problem)
{
    return pg_lua_fail(L, "%s", problem);
}

/* Returns the model and whether a stream is asked for; or nil, the problem, and for "syntax" its
 * cause and offset. */
static int l_index(lua_State *L)
{
    pg_body *body = check_request(L)->body;
    pg_json_error error;
    size_t count;

    if (!body->indexed && !pg_json_doc_index(&body->doc, (int)pg_limits.max_json_depth, &error)) {
        fail_index(L, "syntax");
        lua_pushstring(L, error.cause);
        lua_pushnumber(L, (double)error.offset);
        return 4;
    }
    body->indexed = true;
    if (pg_json_type_of(pg_json_root(pg_body_text(body))) != PG_JSON_OBJECT)
        return fail_index(L, "not_object");
    pg_str model = pg_json_doc_member(&body->doc, PG_STR("model"), &count);
    pg_json_type type = pg_json_type_of(model);
    if (count > 1)
        return fail_index(L, "repeated_model");
    if (type == PG_JSON_ABSENT || type == PG_JSON_NULL)
        return fail_index(L, "missing_model");
    if (type != PG_JSON_STRING)
        return fail_index(L, "model_type");
    pg_lua_push_json(L, model);
    lua_pushboolean(
        L, pg_str_eq(pg_json_doc_member(&body->doc, PG_STR("stream"), NULL), PG_STR("true")));
    return 2;
}

static pg_str find(lua_State *L)
{
    const pg_json_doc *doc = check_doc(L);
    pg_json_place place;

    pg_lua_check_place(L, 2, &place);
    return pg_json_doc_find(doc, &place);
}

static int l_get(lua_State *L)
{
    pg_lua_push_json(L, find(L));
    return 1;
}

static int l_get_raw(lua_State *L)
{
    pg_lua_push_str(L, find(L));
    return 1;
}

static int l_get_start(lua_State *L)
{
    size_t count = pg_arg_integer(L, 3, "the number of characters", 0);

    pg_lua_push_json_start(L, find(L), count);
    return 1;
}

static int l_len(lua_State *L)
{
    pg_lua_push_json_len(L, find(L));
    return 1;
}

typedef const char *(*edit_function)(pg_json_doc *, const pg_json_place *, pg_str);

static int edit(lua_State *L, edit_function apply, pg_str value)
{
    size_t size = check_doc(L)->text.len + value.len;
    pg_body **body = &check_request(L)->body;
    pg_json_place place;
    pg_json_error error;

    pg_lua_check_place(L, 2, &place);
    if (value.ptr && !pg_json_scan(value, PG_JSON_MAX_DEPTH, NULL, &error))
        pg_lua_raise(L, "invalid JSON: %s at byte %zu", error.cause, error.offset);
    /* The limit is for clients; this only stops a script that adds without end. */
    if (size / 2 > pg_limits.max_body_size || size > UINT32_MAX / 2 + PG_MIB)
        pg_lua_raise(L, "the edited body is too large (--max-body-size)");
    if (!pg_body_unshare(body))
        pg_lua_raise(L, "out of memory");
    const char *refusal = apply(&(*body)->doc, &place, value.ptr ? pg_json_root(value) : value);
    if (refusal)
        pg_lua_raise(L, "%s", refusal);
    if (!pg_body_charge(*body))
        pg_lua_raise(L, "out of memory");
    return 0;
}

static int l_set_raw(lua_State *L)
{
    return edit(L, pg_json_doc_set, pg_lua_opt_str(L, 3));
}

static int l_insert_raw(lua_State *L)
{
    return edit(L, pg_json_doc_insert, pg_lua_check_str(L, 3));
}

static int l_mark(lua_State *L)
{
    pg_exchange_mark(&pg_job_check(L)->exchange);
    return 0;
}

static int l_undo(lua_State *L)
{
    pg_exchange_undo(&pg_job_check(L)->exchange);
    return 0;
}

int pg_open_request(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"begin", l_begin},
        {"current", l_current},
        {"remote_addr", l_remote_addr},
        {"header", l_header},
        {"set_header", l_set_header},
        {"body", l_body},
        {"set_body", l_set_body},
        {"index", l_index},
        {"get", l_get},
        {"get_raw", l_get_raw},
        {"len", l_len},
        {"set_raw", l_set_raw},
        {"insert_raw", l_insert_raw},
        {"get_start", l_get_start},
        {"mark", l_mark},
        {"undo", l_undo},
        {"body_start", l_body_start},
        {NULL, NULL},
    };

    pg_lua_module(L, functions);
    PG_LUA_SET_DIRECT(L, running);
    return 1;
}
