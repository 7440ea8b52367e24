/* perigee.core.redis: a connection to Redis, for one task at a time. */
#include "replica/redis.h"
#include "script/bind.h"
#include "script/task.h"

#define CLASS "perigee.core.Redis"
#define MAX_WORDS 16

typedef struct {
    pg_redis *redis; /* NULL once closed */
    pg_task *waiter;
    pg_resource resource;
} connection;

static connection *check_open(lua_State *L)
{
    connection *self = luaL_checkudata(L, 1, CLASS);

    luaL_argcheck(L, self->redis, 1, "it is closed");
    return self;
}

static void close_connection(pg_resource *resource)
{
    connection *self = PG_OWNER(resource, connection, resource);

    if (self->redis)
        pg_list_remove(&resource->link);
    pg_redis_close(self->redis);
    self->redis = NULL;
}

static int l_close(lua_State *L)
{
    connection *self = luaL_checkudata(L, 1, CLASS);

    close_connection(&self->resource);
    return 0;
}

static void on_news(void *owner)
{
    const connection *self = owner;

    if (self->waiter)
        pg_task_wake(self->waiter);
}

/* (host, port, tls, timeout) */
static int l_open(lua_State *L)
{
    pg_str host = pg_lua_check_str(L, 1);
    uint16_t port = (uint16_t)luaL_checkint(L, 2);
    uint64_t timeout_ms = pg_seconds_to_ms(luaL_checknumber(L, 4));
    connection *self = pg_lua_new_object(L, CLASS, sizeof *self);

    self->redis = pg_redis_open(host, port, lua_toboolean(L, 3), timeout_ms, on_news, self);
    pg_loop_own(&self->resource, close_connection);
    return 1;
}

static void cancel_wait(void *operation)
{
    ((connection *)operation)->waiter = NULL;
}

static int finish_wait(lua_State *L, void *operation)
{
    (void)L;
    cancel_wait(operation);
    return 0;
}

static int l_wait(lua_State *L)
{
    static const pg_wait_kind waiting = {finish_wait, cancel_wait};
    connection *self = check_open(L);
    uint64_t timeout_ms = pg_lua_opt_timeout_ms(L, 2);

    self->waiter = pg_task_check_can_wait(L);
    return pg_task_wait(self->waiter, &waiting, self, timeout_ms);
}

static int l_failure(lua_State *L)
{
    lua_pushstring(L, pg_redis_failure(check_open(L)->redis));
    return 1;
}

static int l_send(lua_State *L)
{
    connection *self = check_open(L);
    int count = lua_gettop(L) - 1;
    const char *words[MAX_WORDS];
    size_t lengths[MAX_WORDS];

    luaL_argcheck(L, count >= 1 && count <= MAX_WORDS, 2, "too few words, or too many");
    for (int i = 0; i < count; i++)
        words[i] = luaL_checklstring(L, i + 2, &lengths[i]);
    pg_redis_send(self->redis, count, words, lengths);
    return 0;
}

/* hiredis bounds the depth. */
// NOLINTNEXTLINE(misc-no-recursion)
static void push_reply(lua_State *L, const redisReply *reply)
{
    if (reply->type == REDIS_REPLY_ARRAY && lua_checkstack(L, 2)) {
        lua_createtable(L, (int)reply->elements, 0);
        for (size_t i = 0; i < reply->elements; i++) {
            push_reply(L, reply->element[i]);
            lua_rawseti(L, -2, (int)i + 1);
        }
    } else if (reply->type == REDIS_REPLY_INTEGER) {
        lua_pushnumber(L, (double)reply->integer);
    } else if (reply->str) {
        lua_pushlstring(L, reply->str, reply->len);
    } else {
        lua_pushboolean(L, false);
    }
}

/* No script calls this, so the memory cap does not bind and nothing raises. */
static int l_reply(lua_State *L)
{
    redisReply *reply = pg_redis_reply(check_open(L)->redis);

    if (!reply)
        return 0;
    push_reply(L, reply);
    lua_pushboolean(L, reply->type == REDIS_REPLY_ERROR);
    freeReplyObject(reply);
    return 2;
}

int pg_open_redis(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"__gc", l_close}, {"close", l_close}, {"wait", l_wait}, {"failure", l_failure},
        {"send", l_send},  {"reply", l_reply}, {NULL, NULL},
    };
    static const luaL_Reg functions[] = {{"open", l_open}, {NULL, NULL}};

    pg_lua_class(L, CLASS, methods);
    return pg_lua_module(L, functions);
}
