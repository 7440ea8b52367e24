/* perigee.core.system: the clock, the log, the bundled files and facts about the process. */
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include "script/bind.h"
#include "script/lua_log.h"
#include "util/clock.h"
#include "util/embedded.h"
#include "util/log.h"
#include "util/random.h"

PG_DIRECT(double, monotonic, (void))
{
    return pg_clock_monotonic();
}

static int l_wall_time(lua_State *L)
{
    lua_pushnumber(L, pg_clock_wall());
    return 1;
}

static int l_skip_time(lua_State *L)
{
    double seconds = luaL_checknumber(L, 1);

    luaL_argcheck(L, seconds >= 0 && seconds < 1e9, 1, "out of range");
    pg_clock_skipped += seconds;
    return 0;
}

static int l_random_seed(lua_State *L)
{
    lua_pushnumber(L, (double)(pg_random() >> 11));
    return 1;
}

static pg_log_level check_level(lua_State *L)
{
    return (pg_log_level)luaL_checkoption(L, 1, NULL, pg_log_level_names);
}

/* (level, message, fields, names) */
static int l_log_always(lua_State *L)
{
    pg_log_field fields[PG_LOG_MAX_FIELDS];
    pg_log_entry entry = {check_level(L), pg_lua_check_str(L, 2), fields, 0};

    entry.field_count = pg_lua_check_log_fields(L, 3, fields);
    pg_log_write(&entry);
    return 0;
}

static int l_log(lua_State *L)
{
    return pg_log_enabled(check_level(L)) ? l_log_always(L) : 0;
}

/* (fields, names) */
static int l_fields_as_text(lua_State *L)
{
    pg_log_field fields[PG_LOG_MAX_FIELDS];
    size_t count = pg_lua_check_log_fields(L, 1, fields);
    pg_buf *text = pg_lua_scratch();

    pg_log_add_fields(text, PG_LOG_AS_TEXT, fields, count);
    pg_lua_push_buf(L, text);
    return 1;
}

static int l_dropped_log_lines(lua_State *L)
{
    lua_pushnumber(L, (double)pg_log_dropped());
    return 1;
}

static int l_log_enabled(lua_State *L)
{
    lua_pushboolean(L, pg_log_enabled(check_level(L)));
    return 1;
}

static int l_start_log(lua_State *L)
{
    static const char *const formats[] = {"text", "json", NULL};

    pg_log_set_level(check_level(L));
    pg_log_set_format((pg_log_format)luaL_checkoption(L, 2, "text", formats));
    pg_log_start();
    return 0;
}

static int l_bundled_files(lua_State *L)
{
    pg_str folder = pg_lua_check_str(L, 1);

    lua_newtable(L);
    for (const pg_embedded_file *file = pg_embedded_files; file->path; file++) {
        if (pg_str_starts(pg_str_of(file->path), folder))
            pg_lua_set_str(L, file->path + folder.len, file->content);
    }
    return 1;
}

static int l_environment(lua_State *L)
{
    lua_newtable(L);
    for (char **entry = environ; *entry; entry++) {
        pg_str value = pg_str_of(*entry);
        pg_lua_push_str(L, pg_str_split(&value, '='));
        pg_lua_push_str(L, value);
        lua_rawset(L, -3);
    }
    return 1;
}

static int l_executable(lua_State *L)
{
    char path[PATH_MAX];
    size_t len = sizeof path;

    lua_pushstring(L, uv_exepath(path, &len) == 0 ? path : "perigee");
    return 1;
}

static int l_make_directory(lua_State *L)
{
    if (mkdir(luaL_checkstring(L, 1), 0777) != 0 && errno != EEXIST)
        return pg_lua_fail(L, "%s", uv_strerror(-errno));
    lua_pushboolean(L, true);
    return 1;
}

int pg_open_system(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"wall_time", l_wall_time},
        {"skip_time", l_skip_time},
        {"random_seed", l_random_seed},
        {"log", l_log},
        {"log_always", l_log_always},
        {"fields_as_text", l_fields_as_text},
        {"dropped_log_lines", l_dropped_log_lines},
        {"log_enabled", l_log_enabled},
        {"start_log", l_start_log},
        {"bundled_files", l_bundled_files},
        {"environment", l_environment},
        {"executable", l_executable},
        {"make_directory", l_make_directory},
        {NULL, NULL},
    };

    pg_lua_module(L, functions);
    PG_LUA_SET_DIRECT(L, monotonic);
    pg_lua_set_str(L, "version", PG_STR(PG_VERSION));
    return 1;
}
