/* Keeps a fault that peers can repeat from filling the log. */
#pragma once

#include "net/loop.h"

#define PG_COMPLAINT_INTERVAL_MS 10000

/* All zeroes has not been made yet. */
typedef struct {
    uint64_t quiet_until;
} pg_complaint;

/* Whether to log it now. True at most once in the interval. */
static inline bool pg_complaint_take_turn(pg_complaint *complaint)
{
    if (pg_loop_now() < complaint->quiet_until)
        return false;
    complaint->quiet_until = pg_loop_now() + PG_COMPLAINT_INTERVAL_MS;
    return true;
}
