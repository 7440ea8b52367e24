/* perigee.core.simulation: the router's own load counts, prefix index and queue, for requests that
 * have no socket and in time that passes only when it is told to. For a process of one thread. */
#include "fleet/queue.h"
#include "script/bind.h"
#include "script/lua_backend.h"
#include "script/lua_prompt.h"
#include "script/vm.h"
#include "util/clock.h"

#define LEG_CLASS "perigee.simulated_leg"
#define WAITER_CLASS "perigee.simulated_waiter"

/* What pg_leg and account.c keep of a real one. */
typedef struct {
    pg_meter *meter;
    pg_load load;
    uint32_t text_bytes;
    double first_output;
} simulated_leg;

typedef struct {
    pg_waiter waiter;
    int number;
} simulated_waiter;

static int turn_of;

static int l_set_time(lua_State *L)
{
    pg_clock_skipped = luaL_checknumber(L, 1);
    pg_clock_is_frozen = true;
    return 0;
}

static int l_switch_budget(lua_State *L)
{
    lua_pushinteger(L, pg_budget_switch(&pg_this_vm->budget, luaL_checkint(L, 1)));
    return 1;
}

static void add_timing(const simulated_leg *leg, pg_timing timing, double seconds)
{
    pg_window_add(&leg->meter->backend->timings[timing], seconds, pg_clock_monotonic(),
                  pg_stats_window);
}

/* (meter, waiter, capacity, prompt, is_stream) */
static int l_start_leg(lua_State *L)
{
    static const pg_waiter outside;
    pg_meter *meter = pg_lua_check_meter(L, 1)->meter;
    const simulated_waiter *own = lua_isnil(L, 2) ? NULL : luaL_checkudata(L, 2, WAITER_CLASS);
    uint32_t capacity = (uint32_t)luaL_optinteger(L, 3, 0);
    const pg_prompt *prompt = lua_isnil(L, 4) ? NULL : pg_lua_check_prompt(L, 4);
    bool is_stream = lua_toboolean(L, 5);
    double now = pg_clock_monotonic();
    simulated_leg *leg = pg_lua_new_object(L, LEG_CLASS, sizeof *leg);

    if (capacity && pg_queue_out_of_turn(own ? &own->waiter : &outside, pg_str_of(meter->model), 0))
        return 0;
    if (!pg_load_acquire(&leg->load, meter->backend, capacity, now))
        return 0;
    leg->meter = pg_meter_ref(meter);
    if (prompt) {
        pg_load_charge(&leg->load, prompt, is_stream, false, now);
        leg->text_bytes = pg_prompt_text_bytes(prompt);
    }
    return 1;
}

static simulated_leg *check_leg(lua_State *L)
{
    simulated_leg *leg = luaL_checkudata(L, 1, LEG_CLASS);

    luaL_argcheck(L, leg->meter != NULL, 1, "the leg is over");
    return leg;
}

static int l_first_output(lua_State *L)
{
    simulated_leg *leg = check_leg(L);

    leg->first_output = pg_clock_monotonic();
    pg_load_begin_decode(&leg->load, true, leg->first_output);
    add_timing(leg, PG_TTFT, leg->first_output - leg->load.share.sent_at);
    return 0;
}

static int l_next_output(lua_State *L)
{
    add_timing(check_leg(L), PG_ITL, luaL_checknumber(L, 2));
    return 0;
}

static int l_drop_leg(lua_State *L)
{
    simulated_leg *leg = luaL_checkudata(L, 1, LEG_CLASS);

    if (leg->meter) {
        pg_load_release(&leg->load, pg_clock_monotonic());
        pg_meter_unref(leg->meter);
        leg->meter = NULL;
    }
    return 0;
}

/* (leg, prompt_tokens, output_tokens) */
static int l_complete(lua_State *L)
{
    simulated_leg *leg = check_leg(L);
    double now = pg_clock_monotonic();

    leg->meter->backend->finished++;
    pg_meter_learn(leg->meter, &leg->load.share, leg->text_bytes, luaL_checknumber(L, 2),
                   luaL_checknumber(L, 3), now);
    add_timing(leg, PG_LATENCY, now - leg->load.share.sent_at);
    if (leg->first_output)
        add_timing(leg, PG_DECODING, now - leg->first_output);
    return l_drop_leg(L);
}

static int l_waiter(lua_State *L)
{
    int number = luaL_checkint(L, 1);

    ((simulated_waiter *)pg_lua_new_object(L, WAITER_CLASS, sizeof(simulated_waiter)))->number =
        number;
    return 1;
}

static pg_waiter *check_waiter(lua_State *L)
{
    return &((simulated_waiter *)luaL_checkudata(L, 1, WAITER_CLASS))->waiter;
}

static void on_turn(pg_mail *turn)
{
    turn_of = PG_OWNER(turn, simulated_waiter, waiter.turn)->number;
}

/* (waiter, model, priority, rank, pass_on, has_begun) */
static int l_queue(lua_State *L)
{
    pg_waiter *waiter = check_waiter(L);

    if (waiter->line)
        pg_queue_stay(waiter, lua_toboolean(L, 5));
    lua_pushboolean(L, waiter->line ||
                           pg_queue_join(waiter, pg_lua_check_str(L, 2), 0, luaL_checknumber(L, 3),
                                         luaL_checknumber(L, 4), lua_toboolean(L, 6), on_turn));
    return 1;
}

static int l_ask_for_turn(lua_State *L)
{
    lua_pushboolean(L, pg_queue_ask_for_turn(check_waiter(L)));
    return 1;
}

static int l_is_out_of_turn(lua_State *L)
{
    const pg_waiter *waiter = check_waiter(L);

    lua_pushboolean(L, waiter->line && pg_queue_out_of_turn(waiter, PG_STR_NONE, 0));
    return 1;
}

static int l_leave(lua_State *L)
{
    pg_queue_leave(check_waiter(L));
    return 0;
}

static int l_next_turn(lua_State *L)
{
    for (turn_of = 0; !turn_of && pg_queue_length() && pg_mail_deliver_one();)
        continue;
    if (turn_of)
        lua_pushinteger(L, turn_of);
    return turn_of != 0;
}

int pg_open_simulation(lua_State *L)
{
    static const luaL_Reg leg_methods[] = {
        {"__gc", l_drop_leg},           {"drop", l_drop_leg},     {"first_output", l_first_output},
        {"next_output", l_next_output}, {"complete", l_complete}, {NULL, NULL},
    };
    static const luaL_Reg waiter_methods[] = {{"__gc", l_leave},
                                              {"queue", l_queue},
                                              {"ask_for_turn", l_ask_for_turn},
                                              {"is_out_of_turn", l_is_out_of_turn},
                                              {"leave", l_leave},
                                              {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"set_time", l_set_time}, {"switch_budget", l_switch_budget}, {"start_leg", l_start_leg},
        {"waiter", l_waiter},     {"next_turn", l_next_turn},         {NULL, NULL},
    };

    pg_lua_class(L, LEG_CLASS, leg_methods);
    pg_lua_class(L, WAITER_CLASS, waiter_methods);
    return pg_lua_module(L, functions);
}
