/* perigee.core.registry: metric families, their series, and scrapes of them all. */
#include <math.h>

#include "script/bind.h"
#include "script/lua_series.h"
#include "stats/exposition.h"

#define FAMILY_CLASS "perigee.family"
#define SCRAPE_CLASS "perigee.scrape"

/* (kind, name, help, labels, bounds, apart). The labels' table keeps its strings alive. */
static int l_family(lua_State *L)
{
    double bounds[PG_MAX_BOUNDS];
    pg_family_spec spec = {
        .kind = (pg_metric_kind)luaL_checkoption(L, 1, NULL, pg_metric_kind_names),
        .name = luaL_checkstring(L, 2),
        .help = luaL_checkstring(L, 3),
        .bounds = bounds,
        .apart = lua_toboolean(L, 6),
    };
    int label_count = lua_istable(L, 4) ? (int)lua_objlen(L, 4) : 0;

    spec.bound_count = spec.kind == PG_HISTOGRAM && lua_istable(L, 5) ? (int)lua_objlen(L, 5) : 0;
    luaL_argcheck(L, label_count <= PG_MAX_LABELS, 4, "too many labels");
    luaL_argcheck(L, spec.bound_count <= PG_MAX_BOUNDS, 5, "too many buckets");
    for (int i = 0; i < label_count; i++) {
        lua_rawgeti(L, 4, i + 1);
        luaL_argcheck(L, lua_type(L, -1) == LUA_TSTRING, 4, "a label must be a string");
        spec.labels[i] = lua_tostring(L, -1);
        lua_pop(L, 1);
    }
    for (int i = 0; i < spec.bound_count; i++) {
        lua_rawgeti(L, 5, i + 1);
        bounds[i] = luaL_checknumber(L, -1);
        luaL_argcheck(L, isfinite(bounds[i]) && (!i || bounds[i] > bounds[i - 1]), 5,
                      "buckets must be finite and rise");
        lua_pop(L, 1);
    }
    pg_family **handle = pg_lua_new_object(L, FAMILY_CLASS, sizeof(pg_family *));
    *handle = pg_family_open(&spec);
    return 1;
}

static pg_family *check_family(lua_State *L)
{
    return *(pg_family **)luaL_checkudata(L, 1, FAMILY_CLASS);
}

static int l_collect_family(lua_State *L)
{
    pg_family_unref(check_family(L));
    return 0;
}

static int l_retire_family(lua_State *L)
{
    pg_family_retire(check_family(L));
    return 0;
}

static int push_series(lua_State *L, pg_series *(*get)(pg_family *, const pg_str *))
{
    pg_family *family = check_family(L);
    pg_str values[PG_MAX_LABELS];

    for (int i = 0; family->spec.labels[i]; i++)
        values[i] = pg_lua_check_str(L, i + 2);
    pg_series **handle = pg_lua_new_object(L, PG_SERIES_CLASS, sizeof(pg_series *));
    *handle = get(family, values);
    if (!*handle)
        lua_pushnil(L);
    return 1;
}

static int l_series(lua_State *L)
{
    return push_series(L, pg_series_open);
}

static int l_find(lua_State *L)
{
    return push_series(L, pg_series_find);
}

static int l_forget(lua_State *L)
{
    pg_family_forget(check_family(L), luaL_checkstring(L, 2), pg_lua_check_str(L, 3));
    return 0;
}

static pg_series *check_series(lua_State *L)
{
    return *(pg_series **)luaL_checkudata(L, 1, PG_SERIES_CLASS);
}

static int l_collect_series(lua_State *L)
{
    pg_series_unref(check_series(L));
    return 0;
}

static int l_retire_series(lua_State *L)
{
    pg_series_retire(check_series(L));
    return 0;
}

/* Each write returns whether the series is still listed, so that a cache can drop it. */
static int push_listed(lua_State *L, const pg_series *series)
{
    lua_pushboolean(L, !atomic_load_explicit(&series->retired, memory_order_relaxed));
    return 1;
}

static int l_add(lua_State *L)
{
    pg_series *series = check_series(L);
    double amount = luaL_checknumber(L, 2);

    luaL_argcheck(L, series->family->spec.kind != PG_HISTOGRAM, 1, "a histogram");
    if (series->stride)
        pg_counter_add(series, amount);
    else
        pg_gauge_add(series, amount);
    return push_listed(L, series);
}

static int l_own_cell(lua_State *L)
{
    lua_pushlightuserdata(L, pg_series_own_cells(pg_lua_check_series(L, 1, PG_COUNTER)));
    return 1;
}

static int l_set(lua_State *L)
{
    pg_series *series = pg_lua_check_series(L, 1, PG_GAUGE);

    pg_gauge_set(series, luaL_optnumber(L, 2, NAN));
    return push_listed(L, series);
}

static int l_observe(lua_State *L)
{
    pg_series *series = pg_lua_check_series(L, 1, PG_HISTOGRAM);

    pg_histogram_observe(series, luaL_checknumber(L, 2));
    return push_listed(L, series);
}

static int l_value(lua_State *L)
{
    const pg_series *series = check_series(L);
    double value = pg_series_cell(series, 0), count = 0;

    if (isnan(value))
        lua_pushnil(L);
    else
        lua_pushnumber(L, value);
    if (series->family->spec.kind != PG_HISTOGRAM)
        return 1;
    for (size_t i = 0; i <= series->bound_count; i++)
        count += pg_series_cell(series, 1 + i);
    lua_pushnumber(L, count);
    return 2;
}

static int l_scrape(lua_State *L)
{
    bool apart = lua_toboolean(L, 1);
    pg_exposition *scrape = pg_lua_new_object(L, SCRAPE_CLASS, sizeof *scrape);

    scrape->cursor.apart = apart;
    return 1;
}

static int l_next_piece(lua_State *L)
{
    pg_exposition *scrape = luaL_checkudata(L, 1, SCRAPE_CLASS);
    pg_buf *piece = pg_lua_scratch();
    bool has_more = pg_exposition_next(scrape, piece, (size_t)luaL_checknumber(L, 2));

    pg_lua_push_buf(L, piece);
    lua_pushboolean(L, has_more);
    return 2;
}

static int l_collect_scrape(lua_State *L)
{
    pg_exposition_close(luaL_checkudata(L, 1, SCRAPE_CLASS));
    return 0;
}

int pg_open_registry(lua_State *L)
{
    static const luaL_Reg family_methods[] = {
        {"__gc", l_collect_family}, {"series", l_series},        {"find", l_find},
        {"forget", l_forget},       {"retire", l_retire_family}, {NULL, NULL},
    };
    static const luaL_Reg series_methods[] = {
        {"__gc", l_collect_series}, {"add", l_add},     {"own_cell", l_own_cell},    {"set", l_set},
        {"observe", l_observe},     {"value", l_value}, {"retire", l_retire_series}, {NULL, NULL},
    };
    static const luaL_Reg scrape_methods[] = {
        {"__gc", l_collect_scrape},
        {"next", l_next_piece},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {{"family", l_family}, {"scrape", l_scrape}, {NULL, NULL}};

    pg_lua_class(L, FAMILY_CLASS, family_methods);
    pg_lua_class(L, PG_SERIES_CLASS, series_methods);
    pg_lua_class(L, SCRAPE_CLASS, scrape_methods);
    pg_lua_module(L, functions);
    pg_lua_set_number(L, "max_labels", PG_MAX_LABELS);
    pg_lua_set_number(L, "max_buckets", PG_MAX_BOUNDS);
    return 1;
}
