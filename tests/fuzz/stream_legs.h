/* The real relay, with stand-ins for the engine's connection and the client's. */
#pragma once

#include "fuzz.h"
#include "ledger/ledger.h"

/* Relays one engine's whole stream through the ledger, and appends what the client gets. Returns
 * whether the leg was complete. Unless it is read whole, the relay may start late. */
bool relay_leg(pg_ledger *ledger, int id, pg_str stream, fuzz_cut cut, bool is_strict,
               pg_buf *client);
