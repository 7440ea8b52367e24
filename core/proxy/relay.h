/* A leg's answer bytes: cut into units, read, and then passed on, kept or dropped. */
#pragma once

#include "proxy/leg.h"

/* For the driver, once the leg has a head. */

/* Makes the leg's head the answer's, unless one is committed. */
void pg_relay_head(pg_leg *leg, int status);

/* Passes on what is held and all that follows, and ends the answer when the leg completes. */
void pg_relay_start(pg_leg *leg);

/* The next whole event, or absent. Valid until the leg next changes. */
pg_str pg_relay_next_event(pg_leg *leg);

/* What is held and not yet taken. Valid until the leg next changes. */
pg_str pg_relay_held(const pg_leg *leg);

/* Replaces the body of a complete leg. False if the budget or the memory is spent. */
bool pg_relay_replace(pg_leg *leg, pg_str body);

/* If it is the complete leg that the exchange's amendment awaits, gives that its details. */
void pg_relay_give_details(pg_leg *leg);

/* Applies the amendment that the leg awaits, if it holds a whole document. */
void pg_relay_amend(pg_leg *leg);

/* Whether its events are for the exchange's ledger. */
static inline bool pg_relay_has_ledger(const pg_leg *leg)
{
    return leg->exchange && leg->exchange->ledger && leg->framing == PG_LEG_EVENTS &&
           leg->call.status == 200 && !leg->reading;
}

/* Whether it is a stream of lines, which are passed on as bytes. */
static inline bool pg_relay_has_lines(const pg_leg *leg)
{
    return leg->reading && leg->reading->streams_lines && leg->expects_stream &&
           leg->call.status == 200;
}

/* What the request has produced, if `leg` gave its answer or the last of it. */
const pg_answer *pg_relay_answer(const pg_leg *leg);

/* For leg.c. */

void pg_relay_choose_framing(pg_leg *leg);

/* Reads `data`, and may fail the leg or set its `breaks`. Returns what is ready for the sink and is
 * not in `held`, for pg_relay_pass_on. That may lie in `scratch`, which the caller frees. */
pg_str pg_relay_take_in(pg_leg *leg, pg_str data, bool last, pg_buf *scratch);
void pg_relay_pass_on(pg_leg *leg, pg_str fresh);

/* Passes on the held events that are plain, if the leg `recasts`, up to one that the driver must
 * see. False if the driver has something to do. */
bool pg_relay_recast_held(pg_leg *leg);

/* Once all is taken in: whether the answer stops within an event or a document. */
bool pg_relay_ends_mid_unit(const pg_leg *leg);

void pg_relay_drop_held(pg_leg *leg);
