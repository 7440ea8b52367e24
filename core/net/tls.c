#include "net/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdio.h>

static SSL_CTX *client_context;

const char *pg_tls_reason(void)
{
    unsigned long error = ERR_peek_error();
    const char *reason =
        ERR_GET_LIB(error) == ERR_LIB_SYS ? "cannot read the file" : ERR_reason_error_string(error);

    ERR_clear_error();
    return reason ? reason : "the connection was closed";
}

void pg_tls_set_basics(SSL_CTX *context)
{
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
#ifdef SSL_OP_IGNORE_UNEXPECTED_EOF
    /* Many peers skip close_notify. HTTP's own framing shows a cut. */
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
#endif
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
}

const char *pg_tls_init(const char *ca_file)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());

    if (!context || !SSL_CTX_set_default_verify_paths(context) ||
        (ca_file && !SSL_CTX_load_verify_locations(context, ca_file, NULL))) {
        SSL_CTX_free(context);
        return pg_tls_reason();
    }
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    pg_tls_set_basics(context);
    SSL_CTX_free(client_context);
    client_context = context;
    return NULL;
}

SSL *pg_tls_client(const char *host)
{
    SSL *ssl = client_context ? SSL_new(client_context) : NULL;

    if (!ssl)
        return NULL;
    SSL_set_connect_state(ssl);
    bool is_address = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host);
    if (is_address || (SSL_set1_host(ssl, host) && SSL_set_tlsext_host_name(ssl, host)))
        return ssl;
    SSL_free(ssl);
    return NULL;
}

const char *pg_tls_failure(const SSL *ssl)
{
    static _Thread_local char text[160];
    long verdict = SSL_get_verify_result(ssl);
    const char *reason = pg_tls_reason();

    if (verdict == X509_V_OK)
        snprintf(text, sizeof text, "TLS: %s", reason);
    else
        snprintf(text, sizeof text, "TLS certificate refused: %s",
                 X509_verify_cert_error_string(verdict));
    return text;
}
