/* Shares out the process's descriptors, so that clients cannot take those that the router needs.
 * The kernel always gives the lowest free number, so a share is a ceiling and nothing is counted.
 */
#pragma once

#include "util/base.h"

/* Each value is how many steps below the limit that use must stay. */
typedef enum {
    PG_FOR_ROUTER = 0, /* checks, reloads, the admin port, and streams that are being resumed */
    PG_FOR_GUESTS = 1, /* clients that are accepted only to be told that there is no room */
    PG_FOR_LEGS = 2,
    PG_FOR_CLIENTS = 4,
} pg_descriptor_use;

/* Closes one descriptor that this thread can do without. False if there is none. */
extern _Thread_local bool (*pg_descriptors_shed)(void);

/* Whether the next descriptor is within the share, after shedding if need be. */
bool pg_descriptors_make_room(pg_descriptor_use use);

/* Whether a new `*fd` is within the share, after moving it there if room can be made. */
bool pg_descriptors_admit(int *fd, pg_descriptor_use use);

/* Guests have seats above the legs' share, so that they take nothing from it. Returns a copy of
 * `fd` on one, or -1. */
int pg_descriptors_seat_guest(int fd);

/* Whether libuv's text for an error tells of this process's or this machine's shortage. */
bool pg_is_shortage(const char *cause);
