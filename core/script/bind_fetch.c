/* perigee.core.fetch: HTTP side calls that a task waits for. */
#include "http/fetch.h"
#include "http/headers.h"
#include "script/arguments.h"
#include "script/task.h"

#define DEFAULT_TIMEOUT_SECONDS 10.0
#define DEFAULT_MAX_SIZE (16 * PG_MIB)
#define STREAM_CLASS "perigee.fetch_stream"

/* Leaves the option on the stack, which keeps it alive. False if it is nil. */
static bool push_option(lua_State *L, const char *name)
{
    lua_getfield(L, 1, name);
    return !lua_isnil(L, -1);
}

static pg_str text_option(lua_State *L, const char *name)
{
    return push_option(L, name) ? pg_arg_str(L, -1, name) : PG_STR_NONE;
}

static bool switch_option(lua_State *L, const char *name)
{
    if (push_option(L, name) && !lua_isboolean(L, -1))
        pg_arg_reject(L, -1, name, "a boolean");
    return lua_toboolean(L, -1);
}

/* From the table on top of the stack, into the scratch buffer. */
static pg_str check_headers(lua_State *L)
{
    pg_buf *fields = pg_lua_scratch();

    if (!lua_istable(L, -1))
        pg_arg_reject(L, -1, "headers", "a table");
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        pg_str name = pg_arg_str(L, -2, "a header's name");
        if (!pg_header_name_valid(name))
            pg_lua_raise(L, "a header's name must be one word, without a colon");
        if (!lua_isstring(L, -1))
            pg_arg_reject(L, -1, name.ptr, "a string");
        pg_str value = pg_lua_check_str(L, -1);
        if (!pg_header_value_valid(value))
            pg_lua_raise(L, "header %s must not hold a line break or control character", name.ptr);
        pg_headers_add(fields, name, value);
    }
    if (fields->failed)
        pg_lua_raise(L, "not enough memory");
    return pg_buf_str(fields);
}

static void push_headers(lua_State *L, pg_str fields)
{
    lua_newtable(L);
    for (pg_header header; pg_headers_next(&fields, &header);) {
        pg_lua_push_str(L, header.name);
        lua_pushvalue(L, -1);
        lua_rawget(L, -3);
        if (lua_isnil(L, -1)) {
            lua_pop(L, 1);
            pg_lua_push_str(L, header.value);
        } else {
            lua_pushliteral(L, ", ");
            pg_lua_push_str(L, header.value);
            lua_concat(L, 3);
        }
        lua_rawset(L, -3);
    }
}

static int push_response(lua_State *L, const pg_fetch_response *response)
{
    if (response->error)
        return pg_lua_fail(L, "%s", response->error);
    lua_createtable(L, 0, 3);
    pg_lua_set_number(L, "status", response->status);
    pg_lua_set_str(L, "body", pg_buf_str(&response->body));
    push_headers(L, pg_buf_str(&response->headers));
    lua_setfield(L, -2, "headers");
    return 1;
}

/* Runs between tasks, where the memory cap does not bind, so nothing here raises. */
static int finish_request(lua_State *L, void *fetch)
{
    int count = push_response(L, pg_fetch_result(fetch));

    pg_fetch_close(fetch);
    return count;
}

static void cancel_request(void *fetch)
{
    pg_fetch_close(fetch);
}

static void wake(void *task)
{
    pg_task_wake(task);
}

/* From the first argument. The result borrows from the stack and the scratch buffer. */
static pg_fetch_request check_request(lua_State *L)
{
    pg_fetch_request request = {.max_size = DEFAULT_MAX_SIZE};

    if (!lua_istable(L, 1))
        pg_arg_reject(L, 1, "the request", "a table");
    luaL_checkstack(L, 2 * LUA_MINSTACK, "the options");
    push_option(L, "url");
    request.url = pg_arg_str(L, -1, "url");
    request.method = text_option(L, "method");
    request.body = text_option(L, "body");
    push_option(L, "timeout");
    request.timeout_ms =
        pg_seconds_to_ms(pg_arg_opt_seconds(L, -1, "timeout", DEFAULT_TIMEOUT_SECONDS));
    if (push_option(L, "max_size"))
        request.max_size = pg_arg_integer(L, -1, "max_size", 0);
    if (push_option(L, "ca_file"))
        request.ca_file = pg_arg_path(L, -1, "ca_file");
    request.no_proxy = switch_option(L, "no_proxy");
    request.authorities = text_option(L, "authorities");
    request.certificate = text_option(L, "certificate");
    request.private_key = text_option(L, "private_key");
    request.insecure = switch_option(L, "insecure");
    request.connect_to = text_option(L, "connect_to");
    /* Last, because reading an option may run a metamethod that uses the scratch buffer. */
    if (push_option(L, "headers"))
        request.headers = check_headers(L);

    const char *problem = pg_fetch_check(&request);
    if (problem)
        pg_lua_raise(L, "%s", problem);
    return request;
}

static int l_request(lua_State *L)
{
    static const pg_wait_kind fetching = {finish_request, cancel_request};
    pg_fetch_request request = check_request(L);
    pg_task *task = pg_task_check_can_wait(L);

    request.on_done = wake;
    request.context = task;
    return pg_task_wait(task, &fetching, pg_fetch_start(&request), 0);
}

/* A response that is read as it arrives. */
typedef struct {
    pg_fetch *fetch; /* NULL once closed */
    pg_task *reader;
    pg_buf unread;
    size_t max_unread;
    bool has_ended;
} stream;

static void close_stream(stream *self)
{
    if (self->fetch)
        pg_fetch_close(self->fetch);
    self->fetch = NULL;
    pg_buf_free(&self->unread);
}

static void wake_reader(stream *self)
{
    if (self->reader)
        pg_task_wake(self->reader);
}

static void on_stream_data(void *context, pg_str piece)
{
    stream *self = context;

    pg_buf_add(&self->unread, piece);
    if (self->unread.failed || self->unread.len > self->max_unread)
        close_stream(self);
    wake_reader(self);
}

static void on_stream_end(void *context)
{
    stream *self = context;

    self->has_ended = true;
    wake_reader(self);
}

static void cancel_read(void *operation)
{
    ((stream *)operation)->reader = NULL;
}

static int finish_read(lua_State *L, void *operation)
{
    stream *self = operation;

    self->reader = NULL;
    if (!self->fetch)
        return pg_lua_fail(L, "the response was closed before its end");
    if (self->unread.len) {
        pg_lua_push_str(L, pg_buf_str(&self->unread));
        pg_buf_clear(&self->unread);
        return 1;
    }
    const char *error = pg_fetch_result(self->fetch)->error;
    return error ? pg_lua_fail(L, "%s", error) : 0;
}

static int l_read(lua_State *L)
{
    static const pg_wait_kind reading = {finish_read, cancel_read};
    stream *self = luaL_checkudata(L, 1, STREAM_CLASS);

    luaL_argcheck(L, !self->reader, 1, "another task is reading");
    if (!self->fetch || self->unread.len || self->has_ended)
        return finish_read(L, self);
    self->reader = pg_task_check_can_wait(L);
    return pg_task_wait(self->reader, &reading, self, 0);
}

static int l_status(lua_State *L)
{
    stream *self = luaL_checkudata(L, 1, STREAM_CLASS);

    lua_pushinteger(L, self->fetch ? pg_fetch_result(self->fetch)->status : 0);
    return 1;
}

static int l_close(lua_State *L)
{
    stream *self = luaL_checkudata(L, 1, STREAM_CLASS);

    close_stream(self);
    wake_reader(self);
    return 0;
}

static int l_collect(lua_State *L)
{
    close_stream(luaL_checkudata(L, 1, STREAM_CLASS));
    return 0;
}

static int l_open(lua_State *L)
{
    lua_settop(L, 1);
    stream *self = pg_lua_new_object(L, STREAM_CLASS, sizeof *self);
    pg_fetch_request request = check_request(L);

    request.on_data = on_stream_data;
    request.on_done = on_stream_end;
    request.context = self;
    self->max_unread = request.max_size;
    self->fetch = pg_fetch_start(&request);
    lua_settop(L, 2);
    return 1;
}

int pg_open_fetch(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"read", l_read},    {"status", l_status}, {"close", l_close},
        {"__gc", l_collect}, {NULL, NULL},
    };
    static const luaL_Reg functions[] = {{"request", l_request}, {"open", l_open}, {NULL, NULL}};

    pg_lua_class(L, STREAM_CLASS, methods);
    return pg_lua_module(L, functions);
}
