/* The process's TLS settings for connections to backends. */
#pragma once

#include <openssl/ssl.h>

#include "util/base.h"

/* Sets what both sides have in common, and what pg_sock relies on. */
void pg_tls_set_basics(SSL_CTX *context);

/* Takes the cause of OpenSSL's last failure on this thread. */
const char *pg_tls_reason(void);

/* Trusts the system's authorities and, unless it is NULL, those in `ca_file`. It reads files, so
 * call it once at start. Returns NULL, or the cause of a failure. */
const char *pg_tls_init(const char *ca_file);

/* A client session that accepts only a certificate for `host`, a name or an address. */
SSL *pg_tls_client(const char *host);

/* Why the last call on `ssl` failed. Valid until this thread's next call. */
const char *pg_tls_failure(const SSL *ssl);
