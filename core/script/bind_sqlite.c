/* perigee.core.sqlite: databases that all threads can use, each on a lane of its own. */
#include <pthread.h>

#include "script/arguments.h"
#include "script/errand.h"
#include "store/schema.h"

#define MAX_DATABASES 8
#define MAX_BACKLOG 65536

static struct {
    pg_lane *lane;
    pg_sql *sql; /* the lane's alone */
} slots[MAX_DATABASES];
static int slot_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct {
    pg_errand errand;
    pg_sql **sql;
    char *path;       /* to open */
    pg_schema schema; /* of that, with its migrations in `statements` */
    pg_buf statements, results;
    pg_sql_failure failure;
} call;

static call *call_of(pg_errand *errand)
{
    return PG_OWNER(errand, call, errand);
}

static void free_call(pg_errand *errand)
{
    call *self = call_of(errand);

    pg_buf_free(&self->statements);
    pg_buf_free(&self->results);
    free(self->path);
    free(self);
}

static void reopen(pg_errand *errand)
{
    call *self = call_of(errand);

    pg_sql_close(*self->sql);
    *self->sql = self->path ? pg_schema_open(self->path, &self->schema, &self->failure) : NULL;
}

static void run(pg_errand *errand)
{
    call *self = call_of(errand);

    if (*self->sql)
        pg_sql_run(*self->sql, pg_buf_str(&self->statements), &self->results, &self->failure);
    else
        self->failure = (pg_sql_failure){"closed", "the database is closed"};
    pg_buf_free(&self->statements);
}

static void push_value(lua_State *L, pg_sql_item item)
{
    if (item.kind == PG_SQL_NUMBER)
        lua_pushnumber(L, item.number);
    else
        pg_lua_push_str(L, item.kind == PG_SQL_NULL ? PG_STR_NONE : item.text);
}

/* Takes one statement's results off `packed`, and pushes them as a list of rows. */
static void push_rows(lua_State *L, pg_str *packed)
{
    pg_sql_item item, column;
    int rows = 0;

    pg_sql_unpack(packed, &item);
    lua_newtable(L);
    pg_lua_set_number(L, "changes", item.number);
    pg_str columns = *packed, left = {0};
    for (pg_str rest = *packed; pg_sql_unpack(&rest, &item) && item.kind != PG_SQL_STATEMENT;
         *packed = rest) {
        if (item.kind == PG_SQL_COLUMN) {
            columns.len = (size_t)(rest.ptr - columns.ptr);
            continue;
        }
        if (!left.len) {
            left = columns;
            lua_newtable(L);
        }
        pg_sql_unpack(&left, &column);
        pg_lua_push_str(L, column.text);
        push_value(L, item);
        lua_rawset(L, -3);
        if (!left.len)
            lua_rawseti(L, -2, ++rows);
    }
}

static int push_results(lua_State *L, pg_errand *errand)
{
    const call *self = call_of(errand);
    int count = 0;

    if (self->failure.kind) {
        pg_lua_fail(L, "%s", self->failure.message);
        lua_pushstring(L, self->failure.kind);
        return 3;
    }
    lua_newtable(L);
    for (pg_str packed = pg_buf_str(&self->results); packed.len;) {
        push_rows(L, &packed);
        lua_rawseti(L, -2, ++count);
    }
    return 1;
}

static int l_new(lua_State *L)
{
    pthread_mutex_lock(&lock);
    int slot = slot_count < MAX_DATABASES ? slot_count++ : -1;
    if (slot >= 0)
        slots[slot].lane = pg_lane_new("sqlite");
    pthread_mutex_unlock(&lock);
    if (slot < 0)
        pg_lua_raise(L, "too many databases");
    lua_pushinteger(L, slot);
    return 1;
}

static int check_slot(lua_State *L)
{
    int slot = luaL_checkint(L, 1);

    pthread_mutex_lock(&lock);
    bool exists = slot >= 0 && slot < slot_count;
    pthread_mutex_unlock(&lock);
    luaL_argcheck(L, exists, 1, "no such database");
    return slot;
}

/* Of the third argument, a perigee.Schema. Its migrations are packed into `out`. */
static pg_schema check_schema(lua_State *L, pg_buf *out)
{
    pg_schema schema = {.subject = "it"};

    luaL_checktype(L, 3, LUA_TTABLE);
    schema.application_id = (int32_t)pg_lua_number_field(L, 3, "application_id");
    lua_getfield(L, 3, "is_durable");
    schema.is_durable = lua_toboolean(L, -1);
    lua_getfield(L, 3, "migrations");
    luaL_checktype(L, -1, LUA_TTABLE);
    schema.format = (int)lua_objlen(L, -1);
    for (int format = 1; format <= schema.format; format++) {
        lua_rawgeti(L, -1, format);
        luaL_checktype(L, -1, LUA_TTABLE);
        for (int i = 1; i <= (int)lua_objlen(L, -1); i++) {
            lua_rawgeti(L, -1, i);
            pg_sql_pack(out,
                        (pg_sql_item){PG_SQL_STATEMENT, format, pg_arg_str(L, -1, "a statement")});
            lua_pop(L, 1);
        }
        lua_pop(L, 1);
    }
    if (out->failed)
        pg_lua_raise(L, "not enough memory");
    schema.migrations = pg_buf_str(out);
    return schema;
}

/* (handle, path, schema): without a path it only closes. */
static int l_reopen(lua_State *L)
{
    static const pg_errand_kind kind = {reopen, push_results, free_call};
    int slot = check_slot(L);
    const char *path = lua_isnoneornil(L, 2) ? NULL : pg_arg_path(L, 2, "path");
    pg_task *task = pg_task_check_can_wait(L);
    pg_buf *packed = pg_lua_scratch();
    pg_schema schema = path ? check_schema(L, packed) : (pg_schema){0};
    call *self = PG_NEW(call);

    self->sql = &slots[slot].sql;
    self->path = path ? pg_str_dup(pg_str_of(path)) : NULL;
    self->schema = schema;
    self->statements = *packed;
    *packed = (pg_buf){0};
    return pg_errand_await(task, slots[slot].lane, &self->errand, &kind);
}

/* The statement is on top of the stack. */
static void pack_statement(lua_State *L, pg_buf *out)
{
    luaL_checktype(L, -1, LUA_TTABLE);
    int count = (int)lua_objlen(L, -1);

    luaL_argcheck(L, count > 0, 2, "a statement has no text");
    for (int i = 1; i <= count; i++) {
        lua_rawgeti(L, -1, i);
        int type = lua_type(L, -1);
        if (i == 1 || type == LUA_TSTRING)
            pg_sql_pack(out, (pg_sql_item){i == 1 ? PG_SQL_STATEMENT : PG_SQL_TEXT,
                                           .text = pg_arg_str(L, -1, "a statement")});
        else if (type == LUA_TNUMBER)
            pg_sql_pack(out, (pg_sql_item){PG_SQL_NUMBER, .number = lua_tonumber(L, -1)});
        else if (type == LUA_TBOOLEAN && !lua_toboolean(L, -1))
            pg_sql_pack(out, (pg_sql_item){.kind = PG_SQL_NULL});
        else
            pg_arg_reject(L, -1, "a parameter", "a string, a number, or false for NULL");
        lua_pop(L, 1);
    }
}

/* (handle, statements) */
static int l_run(lua_State *L)
{
    static const pg_errand_kind kind = {run, push_results, free_call};
    int slot = check_slot(L);
    pg_task *task = pg_task_check_can_wait(L);
    pg_buf *packed = pg_lua_scratch();

    luaL_checktype(L, 2, LUA_TTABLE);
    for (int i = 1; i <= (int)lua_objlen(L, 2); i++) {
        lua_rawgeti(L, 2, i);
        pack_statement(L, packed);
        lua_pop(L, 1);
    }
    if (packed->failed || pg_lane_backlog(slots[slot].lane) >= MAX_BACKLOG) {
        pg_lua_fail(L, "the database is too far behind");
        lua_pushliteral(L, "busy");
        return 3;
    }
    call *self = PG_NEW(call);
    self->sql = &slots[slot].sql;
    self->statements = *packed;
    *packed = (pg_buf){0};
    return pg_errand_await(task, slots[slot].lane, &self->errand, &kind);
}

int pg_open_sqlite(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"new", l_new}, {"reopen", l_reopen}, {"run", l_run}, {NULL, NULL}};

    return pg_lua_module(L, functions);
}
