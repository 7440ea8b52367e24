/* The API keys of the public port: one set for the process, which any thread may replace. */
#pragma once

#include "util/buf.h"

typedef struct {
    pg_str key;
    pg_str identity; /* text without NUL, for whoever serves that key's requests */
} pg_api_key;

/* Copies the keys, and from then on one is required, even if `count` is 0. */
void pg_keys_replace(const pg_api_key *keys, size_t count);

bool pg_keys_required(void);

/* Removes every credential from a request's fields, so that no script or engine gets one. Returns
 * the identity of the first valid key, which the caller frees, or NULL. */
char *pg_keys_take(pg_buf *fields);
