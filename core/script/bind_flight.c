/* perigee.core.flight: the running job's part in flights. The first argument of each function is
 * that job's state table, and but for `join` the second is the number that `join` gave. */
#include "script/arguments.h"
#include "script/job.h"

#define MAX_FLIGHTS 64

static void on_news(pg_mail *news)
{
    pg_exchange *exchange = PG_OWNER(news, pg_seat, flyer.news)->exchange;

    exchange->driver->changed(exchange);
}

static int l_join(lua_State *L)
{
    pg_exchange *exchange = &pg_job_check(L)->exchange;
    pg_str key = pg_arg_str(L, 2, "the key");
    int number = exchange->seats ? exchange->seats->number + 1 : 1;

    if (number > MAX_FLIGHTS)
        pg_lua_raise(L, "a request can join %d flights at most", MAX_FLIGHTS);
    pg_seat *seat = PG_NEW(pg_seat);
    *seat = (pg_seat){.earlier = exchange->seats, .exchange = exchange, .number = number};
    exchange->seats = seat;
    if (!pg_flight_join(&seat->flyer, key, on_news))
        pg_lua_raise(L, "not enough memory");
    lua_pushinteger(L, number);
    return 1;
}

static pg_flyer *check_flyer(lua_State *L)
{
    pg_seat *seat = pg_job_check(L)->exchange.seats;
    int number = luaL_checkint(L, 2);

    while (seat && seat->number != number)
        seat = seat->earlier;
    if (!seat)
        pg_lua_raise(L, "no such flight");
    return &seat->flyer;
}

static int l_poll(lua_State *L)
{
    static const char *const states[] = {"out", "leads", "waits", "landed"};
    pg_str value;

    lua_pushstring(L, states[pg_flight_poll(check_flyer(L), &value)]);
    pg_lua_push_str(L, value);
    return 2;
}

static int l_finish(lua_State *L)
{
    pg_flight_finish(check_flyer(L), pg_lua_opt_str(L, 3));
    return 0;
}

static int l_leave(lua_State *L)
{
    pg_flight_leave(check_flyer(L));
    return 0;
}

int pg_open_flight(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"join", l_join}, {"poll", l_poll}, {"finish", l_finish}, {"leave", l_leave}, {NULL, NULL}};

    return pg_lua_module(L, functions);
}
