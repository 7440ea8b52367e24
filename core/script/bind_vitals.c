/* perigee.core.vitals: makes metrics of the counts that the core and the kernel keep. */
#include "fleet/queue.h"
#include "http/limits.h"
#include "http/tally.h"
#include "net/sock.h"
#include "proxy/leg.h"
#include "script/bind.h"
#include "stats/process.h"
#include "stats/registry.h"
#include "store/flight.h"

static const struct {
    pg_metric_kind kind;
    const char *name, *help;
    const atomic_size_t *count;
    size_t (*get)(void); /* if there is no `count` */
} counts[] = {
    {PG_GAUGE, "perigee_client_connections", "Open connections from clients.",
     .count = &pg_tally.open},
    {PG_COUNTER, "perigee_client_connections_total", "Connections accepted from clients.",
     .count = &pg_tally.accepted},
    {PG_GAUGE, "perigee_backend_connections", "Connections to backends: opening, busy or idle.",
     .get = pg_sock_outgoing_count},
    {PG_GAUGE, "perigee_queued_requests", "Requests that wait in the router's queue.",
     .get = pg_queue_length},
    {PG_GAUGE, "perigee_flight_waiting_requests", "Requests that wait for another's result.",
     .get = pg_flight_waiting_count},
    {PG_GAUGE, "perigee_detached_legs", "Upstream requests that no client waits for.",
     .get = pg_leg_detached_count},
    {PG_GAUGE, "perigee_buffered_bytes", "Bodies in memory, as --max-buffered-size counts them.",
     .get = pg_buffered_total},
};

static double read_count(const void *source PG_UNUSED, int i)
{
    return (double)(counts[i].count ? *counts[i].count : counts[i].get());
}

static double read_refusals(const void *source PG_UNUSED, int i)
{
    return (double)pg_tally.refusals[i];
}

static int l_export(lua_State *L PG_UNUSED)
{
    for (int i = 0; i < (int)PG_COUNT(counts); i++) {
        pg_family_spec spec = {counts[i].name, counts[i].help, .kind = counts[i].kind};
        pg_series_open_computed(pg_family_open(&spec), NULL, read_count, NULL, i);
    }
    pg_family *refusals = pg_family_open(&(pg_family_spec){
        .name = "perigee_http_refusals_total",
        .help = "Requests refused before they were read whole, by the error's code.",
        .kind = PG_COUNTER,
        .labels = {"code"},
    });
    for (int i = 0; i < PG_REFUSAL_CODES; i++) {
        pg_str code = pg_str_of(pg_refusal_codes[i]);
        pg_series_open_computed(refusals, &code, read_refusals, NULL, i);
    }
    pg_process_export();
    return 0;
}

int pg_open_vitals(lua_State *L)
{
    static const luaL_Reg functions[] = {{"export", l_export}, {NULL, NULL}};

    return pg_lua_module(L, functions);
}
