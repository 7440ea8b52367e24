/* One event at a time: what is read in it and made of it, compared with Jansson's tree. */
#pragma once

#include "fuzz.h"
#include "ledger/amend.h"

/* The data of each event, as a client has it by the HTML standard: a list of pg_str. A last event
 * counts even without its blank line. */
typedef struct {
    const pg_str *data;
    size_t count;
} event_list;

event_list read_as_client(pg_str stream);

/* Requires that Perigee finds the same events in `stream`, and deals rightly with each. */
void check_events(pg_str stream);

const pg_amendment *usual_amendment(void);
