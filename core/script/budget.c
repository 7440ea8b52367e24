#include "script/budget.h"

#include <lauxlib.h>
#include <unistd.h>

#include "util/clock.h"

#define TICKS_PER_BUDGET 5
#define TICK_SIGNAL (SIGRTMIN + 1)
#define CEILING_FACTOR 4
/* After a full collection that frees little comes a pause of this many times its length. */
#define FUTILE_COLLECTION_PAUSE 4
/* Room for some forty nested calls of gsub. With much more, unwinding would take long. */
#define MAX_C_STACK (384 * PG_KIB)

#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

static _Thread_local pg_budget *this_budget;

/* Runs before every instruction once the time or the memory is spent, so pcall cannot outlast it.
 * The runtime's own functions are left to finish: their state stays whole, and they return to the
 * script. */
static void stop_script(lua_State *L, lua_Debug *frame)
{
    if (!lua_getinfo(L, "Sl", frame) || frame->source[0] != '@')
        return;
    if (this_budget->ceiling)
        lua_pushfstring(L, "%s:%d: not enough memory", frame->source + 1, frame->currentline);
    else
        lua_pushfstring(L, "%s:%d: stopped after %d ms of CPU time (--script-timeout-ms)",
                        frame->source + 1, frame->currentline, this_budget->timeout_ms);
    lua_error(L);
}

/* A script that passes the cap is stopped by the hook, and not by a refusal here: LuaJIT can crash
 * when an allocation fails in compiled code, and the runtime is compiled. The ceiling leaves room
 * for it to copy any value, and refuses the likes of string.rep. */
static bool allow_past_cap(pg_budget *budget, size_t used)
{
    if (!budget->ceiling) {
        budget->ceiling = budget->memory_used * CEILING_FACTOR;
        budget->starved = true;
        lua_sethook(budget->L, stop_script, LUA_MASKCOUNT, 1);
    }
    return used <= budget->ceiling;
}

static void *allocate_counted(void *context, void *memory, size_t old_size, size_t new_size)
{
    pg_budget *budget = context;
    size_t used = budget->memory_used + new_size - old_size;

    if (used > budget->memory_cap && budget->depth && new_size > old_size &&
        !allow_past_cap(budget, used))
        return NULL;
    memory = budget->allocate(budget->allocator, memory, old_size, new_size);
    if (memory || !new_size)
        budget->memory_used = used;
    return memory;
}

#ifdef PG_SANITIZED
/* LuaJIT's own allocator would hide a use after free from the sanitizers. */
static void *allocate_visibly(void *context PG_UNUSED, void *memory, size_t old_size PG_UNUSED,
                              size_t new_size)
{
    if (new_size)
        return realloc(memory, new_size);
    free(memory);
    return NULL;
}
#define NEW_STATE() lua_newstate(allocate_visibly, NULL)
#else
#define NEW_STATE() luaL_newstate()
#endif

lua_State *pg_budget_new_state(pg_budget *budget)
{
    lua_State *L = NEW_STATE();

    if (!L)
        pg_fatal("cannot make a Lua state");
    *budget = (pg_budget){.L = L, .memory_cap = SIZE_MAX, .collect_above = SIZE_MAX};
    budget->memory_used =
        (size_t)lua_gc(L, LUA_GCCOUNT, 0) * PG_KIB + (size_t)lua_gc(L, LUA_GCCOUNTB, 0);
    budget->allocate = lua_getallocf(L, &budget->allocator);
    lua_setallocf(L, allocate_counted, budget);
    this_budget = budget;
    return L;
}

void pg_budget_close_state(pg_budget *budget)
{
    this_budget = NULL;
    if (budget->ticking)
        timer_delete(budget->ticker);
    /* LuaJIT releases its arena only if it finds its own allocator in place. */
    lua_setallocf(budget->L, budget->allocate, budget->allocator);
    lua_close(budget->L);
}

static int call_if_stack_has_room(lua_State *L)
{
    if (this_budget &&
        this_budget->stack_base > (uintptr_t)__builtin_frame_address(0) + MAX_C_STACK)
        return luaL_error(L, "stack overflow");
    return lua_tocfunction(L, lua_upvalueindex(1))(L);
}

/* LuaJIT bounds only each coroutine's Lua stack. Recursion through these would exhaust the C stack
 * first, and end the process. */
void pg_budget_limit_stack(pg_budget *budget)
{
    static const char *const functions[][2] = {
        {"string", "gsub"}, {"table", "sort"}, {"coroutine", "create"}, {"coroutine", "wrap"}};
    lua_State *L = budget->L;

    budget->stack_base = (uintptr_t)__builtin_frame_address(0);
    for (size_t i = 0; i < PG_COUNT(functions); i++) {
        lua_getglobal(L, functions[i][0]);
        lua_getfield(L, -1, functions[i][1]);
        if (!lua_tocfunction(L, -1))
            pg_fatal("this LuaJIT's %s is not a C function", functions[i][1]);
        lua_pushcclosure(L, call_if_stack_has_room, 1);
        lua_setfield(L, -2, functions[i][1]);
        lua_pop(L, 1);
    }
}

/* lua_sethook is the one Lua call that is safe in a signal handler. */
static void on_tick(int signal_number PG_UNUSED)
{
    pg_budget *budget = this_budget;

    if (budget && budget->depth && ++budget->ticks > budget->tick_limit)
        lua_sethook(budget->L, stop_script, LUA_MASKCOUNT, 1);
}

/* The timer runs on this thread's CPU clock: an idle thread gets no signal, a script is not
 * blamed for time when it was descheduled, and entering one costs no system call. */
void pg_budget_limit_time(pg_budget *budget, int timeout_ms)
{
    struct sigaction action = {.sa_handler = on_tick, .sa_flags = SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TICK_SIGNAL};
    int64_t tick_ns = (int64_t)timeout_ms * 1000000 / TICKS_PER_BUDGET;
    struct timespec tick = {.tv_sec = tick_ns / 1000000000, .tv_nsec = tick_ns % 1000000000};

    budget->timeout_ms = timeout_ms;
    budget->tick_limit = TICKS_PER_BUDGET;

    event.sigev_notify_thread_id = gettid();
    if (!budget->ticking && (sigaction(TICK_SIGNAL, &action, NULL) ||
                             timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &budget->ticker)))
        pg_fatal("cannot make the timer that bounds scripts");
    budget->ticking = true;
    timer_settime(budget->ticker, 0, &(struct itimerspec){tick, tick}, NULL);
}

void pg_budget_limit_memory(pg_budget *budget, size_t cap)
{
    budget->memory_cap = cap;
    budget->collect_above = cap / 2;
    budget->next_collection = 0;
    budget->survived = 0;
}

static bool is_spent(const pg_budget *budget)
{
    return budget->ticks > budget->tick_limit || budget->ceiling;
}

int pg_budget_switch(pg_budget *budget, int depth)
{
    int previous = budget->depth;

    budget->depth = 0;
    if (is_spent(budget))
        lua_sethook(budget->L, NULL, 0, 0);
    budget->ticks = 0;
    budget->ceiling = 0;
    budget->renewed = false;
    budget->depth = depth;
    return previous;
}

/* LuaJIT has no emergency collection, so garbage near the cap would fail an innocent script. */
static void collect(pg_budget *budget, lua_State *L)
{
    double now = pg_clock_monotonic();

    if (now < budget->next_collection)
        return;
    /* A collection only halves LuaJIT's own buffer, which a failed join may have left huge. */
    size_t cap = budget->memory_cap, before;
    do {
        before = budget->memory_used;
        lua_gc(L, LUA_GCCOLLECT, 0);
    } while (budget->memory_used > cap / 2 && budget->memory_used < before - before / 8);
    size_t used = PG_MIN(budget->memory_used, cap);
    budget->starved = false;
    budget->survived = used;
    budget->collect_above = used + (cap - used) / 2;
    if (used > cap - cap / 8)
        budget->next_collection =
            now + (pg_clock_monotonic() - now) * (1 + FUTILE_COLLECTION_PAUSE);
}

int pg_budget_enter(pg_budget *budget, lua_State *L)
{
    /* What made the last collection put off the next one has gone. */
    if (budget->memory_used < budget->survived / 2)
        pg_budget_limit_memory(budget, budget->memory_cap);
    if (!budget->depth && budget->memory_used > budget->collect_above)
        collect(budget, L);
    return budget->depth++;
}

void pg_budget_leave(pg_budget *budget, lua_State *L, int outer_depth)
{
    /* A script outlives a nested one that ran away, but only once: it may be the loop itself. */
    if (!outer_depth || (is_spent(budget) && !budget->renewed)) {
        pg_budget_switch(budget, 0);
        if (budget->starved)
            collect(budget, L);
        budget->renewed = outer_depth > 0;
    }
    budget->depth = outer_depth;
}
