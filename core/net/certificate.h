/* The certificate that the public port shows: one for the process, which any thread may replace. */
#pragma once

#include <openssl/ssl.h>

#include "util/str.h"

/* New sessions use this chain and key, both in PEM; open ones keep theirs. Sets the
 * seconds that the certificate has left. Returns NULL, or why nothing has changed. */
const char *pg_certificate_replace(pg_str chain, pg_str key, bool may_be_expired,
                                   double *seconds_left);

bool pg_certificate_exists(void);

/* A server's session, or NULL for want of memory. */
SSL *pg_certificate_session(void);
