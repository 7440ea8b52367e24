#include "net/certificate.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <pthread.h>
#include <stdatomic.h>

#include "net/tls.h"

#define SECONDS_IN_DAY 86400.0
/* For TLS 1.2: forward secrecy and authenticated encryption, which is all that 1.3 has. */
#define CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static SSL_CTX *current;
static atomic_bool exists;

/* OpenSSL would ask on the terminal. */
// NOLINTNEXTLINE(readability-non-const-parameter)
static int refuse_passphrase(char *into PG_UNUSED, int room PG_UNUSED, int writing PG_UNUSED,
                             void *was_asked)
{
    if (was_asked)
        *(bool *)was_asked = true;
    return -1;
}

static const char *use_chain(SSL_CTX *context, BIO *pem)
{
    X509 *leaf = PEM_read_bio_X509_AUX(pem, NULL, refuse_passphrase, NULL);

    if (!leaf)
        return "the certificate file has no whole certificate in PEM";
    bool is_used = SSL_CTX_use_certificate(context, leaf);
    X509_free(leaf);
    for (X509 *issuer;
         is_used && (issuer = PEM_read_bio_X509(pem, NULL, refuse_passphrase, NULL));) {
        is_used = SSL_CTX_add1_chain_cert(context, issuer);
        X509_free(issuer);
    }
    if (!is_used)
        return pg_tls_reason();
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return "a certificate of the chain is damaged or cut short";
    return NULL;
}

static const char *use_key(SSL_CTX *context, BIO *pem)
{
    bool is_encrypted = false;
    EVP_PKEY *key = PEM_read_bio_PrivateKey(pem, NULL, refuse_passphrase, &is_encrypted);

    if (!key)
        return is_encrypted ? "the private key is encrypted; save it without a passphrase"
                            : "the key file has no whole private key in PEM";
    bool matches = SSL_CTX_use_PrivateKey(context, key) && SSL_CTX_check_private_key(context);
    EVP_PKEY_free(key);
    return matches ? NULL : "the private key is not that of the file's first certificate";
}

static const char *use_pem(SSL_CTX *context, pg_str text, const char *(*use)(SSL_CTX *, BIO *))
{
    BIO *pem = BIO_new_mem_buf(text.ptr, (int)text.len);
    const char *problem = pem ? use(context, pem) : "out of memory";

    BIO_free(pem);
    ERR_clear_error();
    return problem;
}

static int choose_protocol(SSL *ssl PG_UNUSED, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_length,
                           void *unused PG_UNUSED)
{
    static const unsigned char spoken[] = "\x08http/1.1\x08http/1.0";
    int result = SSL_select_next_proto((unsigned char **)chosen, length, spoken, sizeof spoken - 1,
                                       offered, offered_length);

    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static const char *fill(SSL_CTX *context, pg_str chain, pg_str key, double *seconds_left)
{
    int days = 0, seconds = 0;

    pg_tls_set_basics(context);
    SSL_CTX_set_cipher_list(context, CIPHERS);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    /* Tickets resume a session without a cache that all workers would lock. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    const char *problem = use_pem(context, chain, use_chain);
    if (problem || (problem = use_pem(context, key, use_key)))
        return problem;
    ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(SSL_CTX_get0_certificate(context)));
    *seconds_left = days * SECONDS_IN_DAY + seconds;
    return NULL;
}

const char *pg_certificate_replace(pg_str chain, pg_str key, bool may_be_expired,
                                   double *seconds_left)
{
    ERR_clear_error();
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    const char *problem = context ? fill(context, chain, key, seconds_left) : pg_tls_reason();

    if (!problem && *seconds_left <= 0 && !may_be_expired)
        problem = "the certificate has expired";
    if (problem) {
        SSL_CTX_free(context);
        return problem;
    }
    pthread_mutex_lock(&lock);
    SSL_CTX *old = current;
    current = context;
    pthread_mutex_unlock(&lock);
    exists = true;
    SSL_CTX_free(old); /* each session has a reference */
    return NULL;
}

bool pg_certificate_exists(void)
{
    return exists;
}

SSL *pg_certificate_session(void)
{
    pthread_mutex_lock(&lock);
    SSL *ssl = SSL_new(current);
    pthread_mutex_unlock(&lock);
    if (ssl)
        SSL_set_accept_state(ssl);
    return ssl;
}
