/* perigee.core.store: the scripts' entries, on a lane that starts with the first call. */
#include <math.h>
#include <pthread.h>

#include "script/arguments.h"
#include "script/errand.h"
#include "store/entries.h"
#include "store/usage.h"
#include "store/vectors.h"

#define MAX_BACKLOG 16384

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pg_lane *lane;
static atomic_bool is_wanted;

typedef struct {
    pg_errand errand;
    pg_entries_call call;
    pg_buf results;
    pg_sql_failure failure;
    char texts[]; /* of the call */
} job;

static job *job_of(pg_errand *errand)
{
    return PG_OWNER(errand, job, errand);
}

static void run(pg_errand *errand)
{
    job *self = job_of(errand);

    pg_entries_run(&self->call, &self->results, &self->failure);
}

static void free_job(pg_errand *errand)
{
    pg_buf_free(&job_of(errand)->results);
    free(job_of(errand));
}

static void push_matches(lua_State *L, pg_str packed)
{
    pg_sql_item key, value, similarity;

    lua_newtable(L);
    for (int i = 1; pg_sql_unpack(&packed, &key) && pg_sql_unpack(&packed, &value) &&
                    pg_sql_unpack(&packed, &similarity);
         i++) {
        lua_createtable(L, 0, 3);
        pg_lua_set_str(L, "key", key.text);
        pg_lua_set_str(L, "value", value.text);
        pg_lua_set_number(L, "similarity", similarity.number);
        lua_rawseti(L, -2, i);
    }
}

static int push_results(lua_State *L, pg_errand *errand)
{
    const job *self = job_of(errand);
    pg_str packed = pg_buf_str(&self->results);
    pg_sql_item item;

    if (self->failure.kind)
        return pg_lua_fail(L, "%s", self->failure.message);
    if (self->call.verb == PG_ENTRIES_SEARCH)
        push_matches(L, packed);
    else if (self->call.verb == PG_ENTRIES_GET)
        pg_lua_push_str(L, pg_sql_unpack(&packed, &item) ? item.text : PG_STR_NONE);
    else if (pg_sql_unpack(&packed, &item))
        lua_pushnumber(L, item.number);
    else
        lua_pushboolean(L, true);
    return 1;
}

/* These leave the field on the stack. */
static pg_str text_field(lua_State *L, const char *name)
{
    lua_getfield(L, 1, name);
    return pg_lua_opt_str(L, -1);
}

static double number_field(lua_State *L, const char *name, double otherwise)
{
    lua_getfield(L, 1, name);
    return luaL_optnumber(L, -1, otherwise);
}

static pg_entries_call read_call(lua_State *L)
{
    static const char *const verbs[] = {"get",    "set",   "delete", "purge",
                                        "search", "index", "close",  NULL};
    pg_entries_call call;

    luaL_checktype(L, 1, LUA_TTABLE);
    lua_getfield(L, 1, "verb");
    call.verb = (pg_entries_verb)luaL_checkoption(L, -1, NULL, verbs);
    call.name = text_field(L, "name");
    call.key = text_field(L, "key");
    call.value = text_field(L, "value");
    call.tags = text_field(L, "tags");
    call.partition = text_field(L, "partition");
    call.vector = text_field(L, "vector");
    call.now = number_field(L, "now", 0);
    call.ttl = number_field(L, "ttl", INFINITY);
    call.threshold = number_field(L, "threshold", -1);
    call.limit = (size_t)fmax(1, fmin(number_field(L, "limit", 1), PG_VECTORS_MAX_LIMIT));
    if ((call.vector.ptr || call.verb == PG_ENTRIES_SEARCH) && !pg_vector_is_valid(call.vector))
        pg_lua_raise(L, "the vector must be from perigee.vectors.new");
    return call;
}

/* With its own copy of the call's texts. NULL when out of memory. */
static job *new_job(pg_entries_call call)
{
    pg_str *texts[] = {&call.name, &call.key,       &call.value,
                       &call.tags, &call.partition, &call.vector};
    size_t size = sizeof(job);

    for (size_t i = 0; i < PG_COUNT(texts); i++)
        size += texts[i]->len;
    job *self = calloc(1, size);
    if (!self)
        return NULL;
    for (size_t i = 0, at = 0; i < PG_COUNT(texts); at += texts[i++]->len) {
        if (texts[i]->ptr)
            texts[i]->ptr = memcpy(self->texts + at, texts[i]->ptr, texts[i]->len);
    }
    self->call = call;
    return self;
}

static void start_lane(void)
{
    lane = pg_lane_new("store");
}

static int l_run(lua_State *L)
{
    static const pg_errand_kind kind = {run, push_results, free_job};
    pg_entries_call call = read_call(L);
    uint64_t timeout_ms = pg_seconds_to_ms(number_field(L, "timeout", 0));
    pg_task *task = pg_task_check_can_wait(L);

    pthread_once(&once, start_lane);
    if (timeout_ms && pg_lane_backlog(lane) >= MAX_BACKLOG)
        return pg_lua_fail(L, "the store is too far behind");
    job *self = new_job(call);
    if (!self)
        return pg_lua_fail(L, "out of memory");
    self->errand.timeout_ms = timeout_ms;
    return pg_errand_await(task, lane, &self->errand, &kind);
}

static int l_configure(lua_State *L)
{
    const char *directory = lua_isnoneornil(L, 1) ? NULL : pg_arg_path(L, 1, "the directory");

    pg_entries_configure(directory, luaL_checknumber(L, 2));
    return 0;
}

static int l_want(PG_UNUSED lua_State *L)
{
    is_wanted = true;
    return 0;
}

static int l_is_wanted(lua_State *L)
{
    lua_pushboolean(L, is_wanted);
    return 1;
}

static int l_size(lua_State *L)
{
    pg_usage usage = pg_usage_of(pg_lua_check_str(L, 1));

    lua_pushnumber(L, usage.entries);
    lua_pushnumber(L, usage.bytes);
    return 2;
}

static int l_describe(lua_State *L)
{
    pg_usage list[PG_MAX_STORES];
    size_t count = pg_usage_list(list);

    lua_newtable(L);
    lua_pushboolean(L, pg_entries_are_indexing());
    lua_setfield(L, -2, "is_indexing");
    lua_newtable(L);
    for (size_t i = 0; i < count; i++) {
        lua_newtable(L);
        pg_lua_set_number(L, "entries", list[i].entries);
        pg_lua_set_number(L, "bytes", list[i].bytes);
        lua_setfield(L, -2, list[i].name);
    }
    lua_setfield(L, -2, "stores");
    return 1;
}

int pg_open_store(lua_State *L)
{
    static const luaL_Reg functions[] = {{"configure", l_configure},
                                         {"want", l_want},
                                         {"is_wanted", l_is_wanted},
                                         {"run", l_run},
                                         {"size", l_size},
                                         {"describe", l_describe},
                                         {NULL, NULL}};

    return pg_lua_module(L, functions);
}
