/* Which sites' pages may read the public port's answers. Preflights are the runtime's. */
#pragma once

#include "util/buf.h"

/* Adds an origin as browsers spell it, or "*". Call it before any other thread starts. */
void pg_cors_allow(pg_str origin);

/* What the answer to a request with these fields must allow: NULL while CORS is off, and "" if the
 * request has no allowed origin. It lasts as long as the process. */
const char *pg_cors_match(const pg_buf *request_fields);

/* Appends an answer's fields, with the router's verdict in place of any that an engine gave. */
void pg_cors_add_fields(pg_buf *out, pg_str fields, const char *allowed);
