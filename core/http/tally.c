#include "http/tally.h"

#include <string.h>

#include "net/loop.h"

const char *const pg_refusal_codes[PG_REFUSAL_CODES] = {
    "malformed_http", "head_too_large",     "body_too_large", "head_timeout",  "body_timeout",
    "overloaded",     "expectation_failed", "plain_http",     "tls_handshake", "file_too_large",
    "invalid_form",   "disk_full",          "other",
};

pg_tally_counts pg_tally;

static bool is_worker(void)
{
    return pg_this_loop->index != 0;
}

void pg_tally_accepted(void)
{
    if (!is_worker())
        return;
    pg_tally.accepted++;
    pg_tally.open++;
}

void pg_tally_closed(void)
{
    if (is_worker())
        pg_tally.open--;
}

void pg_tally_refusal(const char *code)
{
    int i = 0;

    while (i < PG_REFUSAL_CODES - 1 && strcmp(pg_refusal_codes[i], code) != 0)
        i++;
    if (is_worker())
        pg_tally.refusals[i]++;
}
