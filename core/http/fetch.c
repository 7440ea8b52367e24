#include "http/fetch.h"

#include <openssl/x509.h>
#include <stdarg.h>
#include <stdio.h>

#include "http/curl_loop.h"
#include "http/headers.h"
#include "net/descriptors.h"
#include "net/loop.h"

#define MAX_HEAD_BYTES (64 * PG_KIB)
#define NO_MEMORY "not enough memory"

struct pg_fetch {
    pg_transfer transfer;
    struct curl_slist *request_headers;
    struct curl_slist *destination;
    pg_fetch_response response;
    size_t max_size;
    size_t head_bytes;
    bool head_complete;
    bool finished;

    pg_deferred delivery;
    void (*on_done)(void *context);
    void (*on_data)(void *context, pg_str piece);
    void *context;

    char error[CURL_ERROR_SIZE];
    char curl_error[CURL_ERROR_SIZE];
};

static bool is_plain_url(pg_str url)
{
    for (size_t i = 0; i < url.len; i++) {
        if ((unsigned char)url.ptr[i] <= ' ' || url.ptr[i] == 0x7f)
            return false;
    }
    return true;
}

static bool curl_can_parse(pg_str url)
{
    char *text = pg_str_dup(url);
    CURLU *parsed = curl_url();
    bool valid = parsed && curl_url_set(parsed, CURLUPART_URL, text, 0) == CURLUE_OK;

    curl_url_cleanup(parsed);
    free(text);
    return valid;
}

const char *pg_fetch_check(const pg_fetch_request *request)
{
    pg_str rest = request->url;
    pg_str scheme = pg_str_split(&rest, ':');

    if (!(pg_str_ieq(scheme, PG_STR("http")) || pg_str_ieq(scheme, PG_STR("https"))) ||
        !pg_str_starts(rest, PG_STR("//")))
        return "url must start with http:// or https://";
    if (!is_plain_url(request->url))
        return "url must not hold a space or a control character";
    /* libcurl would take a host from the path of http:///path. */
    if (pg_str_starts(rest, PG_STR("///")) || !curl_can_parse(request->url))
        return "url must have a valid host and port";
    if (request->method.ptr && !pg_header_name_valid(request->method))
        return "method must be one word, such as GET";
    if (request->body.ptr && pg_str_eq(request->method, PG_STR("HEAD")))
        return "a HEAD request cannot have a body";
    return NULL;
}

/* The first cause is the one that is kept. */
PG_PRINTF(2, 3) static void fail(pg_fetch *fetch, const char *format, ...)
{
    va_list args;

    if (fetch->response.error)
        return;
    va_start(args, format);
    vsnprintf(fetch->error, sizeof fetch->error, format, args);
    va_end(args);
    fetch->response.error = fetch->error;
}

/* Makes one callback and then leaves the fetch alone, since the callback may have closed it. */
static void deliver(pg_deferred *call)
{
    pg_fetch *fetch = PG_OWNER(call, pg_fetch, delivery);
    pg_buf piece = fetch->response.body;

    if (!fetch->on_data || !piece.len) {
        fetch->on_done(fetch->context);
        return;
    }
    fetch->response.body = (pg_buf){0};
    if (fetch->finished)
        pg_defer(&fetch->delivery, deliver);
    fetch->on_data(fetch->context, pg_buf_str(&piece));
    pg_buf_free(&piece);
}

static void finish(pg_fetch *fetch)
{
    fetch->finished = true;
    pg_defer(&fetch->delivery, deliver);
}

/* libcurl words each of these as if the other side, or a file, were at fault. */
static bool lacked_descriptors(CURLcode result)
{
    return (result == CURLE_COULDNT_CONNECT || result == CURLE_COULDNT_RESOLVE_HOST ||
            result == CURLE_SSL_CACERT_BADFILE) &&
           !pg_descriptors_make_room(PG_FOR_ROUTER);
}

static void on_transfer_done(pg_transfer *transfer, CURLcode result)
{
    pg_fetch *fetch = PG_OWNER(transfer, pg_fetch, transfer);
    const char *cause = fetch->curl_error[0] ? fetch->curl_error : curl_easy_strerror(result);

    if (lacked_descriptors(result))
        fail(fetch, "the router has %s", uv_strerror(UV_EMFILE));
    else if (result != CURLE_OK)
        fail(fetch, "%s", cause);
    else if (!fetch->head_complete)
        fail(fetch, "the connection closed within the response's headers");
    finish(fetch);
}

static void add_response_field(pg_buf *fields, pg_str line)
{
    if (line.ptr[0] == ' ' || line.ptr[0] == '\t') {
        /* An obsolete fold continues the value before it. */
        if (fields->len && !fields->failed) {
            fields->len -= 2;
            pg_buf_printf(fields, " %.*s\r\n", PG_STR_ARG(pg_str_trim(line)));
        }
        return;
    }
    pg_str name = pg_str_split(&line, ':');
    size_t start = fields->len;

    if (!pg_header_name_valid(name))
        return;
    pg_headers_add(fields, name, pg_str_trim(line));
    for (size_t i = start; !fields->failed && i < start + name.len; i++)
        fields->ptr[i] = (char)pg_ascii_lower(fields->ptr[i]);
}

/* Gets each line of each head, those of 1xx responses too, and then the trailers. */
static size_t on_header_line(char *data, size_t one PG_UNUSED, size_t len, void *context)
{
    pg_fetch *fetch = context;
    pg_fetch_response *response = &fetch->response;
    pg_str line = {data, len};

    while (line.len && (data[line.len - 1] == '\n' || data[line.len - 1] == '\r'))
        line.len--;
    fetch->head_bytes += len;
    if (fetch->head_bytes > MAX_HEAD_BYTES) {
        fail(fetch, "the response's headers are larger than %zu bytes", MAX_HEAD_BYTES);
    } else if (fetch->head_complete || pg_str_starts(line, PG_STR("HTTP/"))) {
        return len;
    } else if (!pg_header_value_valid(line)) {
        fail(fetch, "a response header holds a control character");
    } else if (line.len) {
        add_response_field(&response->headers, line);
    } else {
        long status = 0;
        curl_easy_getinfo(fetch->transfer.easy, CURLINFO_RESPONSE_CODE, &status);
        response->status = (int)status;
        fetch->head_complete = status >= 200 || status == 101;
        if (!fetch->head_complete)
            pg_buf_clear(&response->headers);
    }
    if (response->headers.failed)
        fail(fetch, NO_MEMORY);
    return response->error ? 0 : len;
}

static size_t on_body(char *data, size_t one PG_UNUSED, size_t len, void *context)
{
    pg_fetch *fetch = context;
    pg_buf *body = &fetch->response.body;

    if (len > fetch->max_size - body->len) {
        fail(fetch, "the response is larger than max_size (%zu bytes)", fetch->max_size);
        return 0;
    }
    pg_buf_add(body, (pg_str){data, len});
    if (body->failed) {
        fail(fetch, NO_MEMORY);
        return 0;
    }
    if (fetch->on_data && len)
        pg_defer(&fetch->delivery, deliver);
    return len;
}

static void set_text(pg_fetch *fetch, CURLoption option, pg_str text)
{
    char *terminated = pg_str_dup(text);
    CURLcode result = curl_easy_setopt(fetch->transfer.easy, option, terminated);

    if (result != CURLE_OK)
        fail(fetch, "%s", curl_easy_strerror(result));
    free(terminated);
}

/* In libcurl's notation, "Name;" is an empty value and "Name:" removes a default. */
static void add_request_line(pg_fetch *fetch, pg_str name, const char *separator, pg_str value)
{
    pg_buf line = {0};

    pg_buf_printf(&line, "%.*s%s%.*s", PG_STR_ARG(name), separator, PG_STR_ARG(value));
    struct curl_slist *list = line.ptr ? curl_slist_append(fetch->request_headers, line.ptr) : NULL;
    if (list)
        fetch->request_headers = list;
    else
        fail(fetch, NO_MEMORY);
    pg_buf_free(&line);
}

static void set_headers(pg_fetch *fetch, pg_str fields)
{
    bool typed = false;

    for (pg_header header; pg_headers_next(&fields, &header);) {
        pg_str value = pg_str_trim(header.value);
        if (pg_str_ieq(header.name, PG_STR("content-length")) ||
            pg_str_ieq(header.name, PG_STR("transfer-encoding")) ||
            pg_str_ieq(header.name, PG_STR("expect")))
            continue;
        typed |= pg_str_ieq(header.name, PG_STR("content-type"));
        add_request_line(fetch, header.name, value.len ? ": " : ";", value);
    }
    add_request_line(fetch, PG_STR("Expect"), ":", PG_STR_NONE);
    /* libcurl would call every body a form. */
    if (!typed)
        add_request_line(fetch, PG_STR("Content-Type"), ":", PG_STR_NONE);
    curl_easy_setopt(fetch->transfer.easy, CURLOPT_HTTPHEADER, fetch->request_headers);
}

static void set_method_and_body(pg_fetch *fetch, pg_str method, pg_str body)
{
    CURL *easy = fetch->transfer.easy;

    /* Servers may insist on a Content-Length for these. */
    if (!body.ptr && (pg_str_eq(method, PG_STR("POST")) || pg_str_eq(method, PG_STR("PUT")) ||
                      pg_str_eq(method, PG_STR("PATCH"))))
        body = PG_STR("");
    if (body.ptr) {
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.len);
        if (curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, body.ptr) != CURLE_OK)
            fail(fetch, NO_MEMORY);
    }
    if (pg_str_eq(method, PG_STR("HEAD")))
        curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
    else if (method.ptr)
        set_text(fetch, CURLOPT_CUSTOMREQUEST, method);
}

/* The system's authorities are where OpenSSL looks: a bundle, and a directory of the same. */
static void set_trust(pg_fetch *fetch, const char *ca_file)
{
    const char *bundle = ca_file ? ca_file : getenv("SSL_CERT_FILE");
    const char *directory = getenv("SSL_CERT_DIR");

    if (!directory && ca_file)
        directory = X509_get_default_cert_dir();
    if (bundle && *bundle)
        set_text(fetch, CURLOPT_CAINFO, pg_str_of(bundle));
    /* Only with no directory does libcurl keep the parsed bundle for the next connection. */
    if (directory && *directory)
        set_text(fetch, CURLOPT_CAPATH, pg_str_of(directory));
    else
        curl_easy_setopt(fetch->transfer.easy, CURLOPT_CAPATH, (char *)NULL);
}

static void set_pem(pg_fetch *fetch, CURLoption option, pg_str pem)
{
    struct curl_blob blob = {(void *)pem.ptr, pem.len, CURL_BLOB_COPY};
    CURLcode result = pem.ptr ? curl_easy_setopt(fetch->transfer.easy, option, &blob) : CURLE_OK;

    if (result != CURLE_OK)
        fail(fetch, "%s", curl_easy_strerror(result));
}

static void set_tls(pg_fetch *fetch, const pg_fetch_request *request)
{
    CURL *easy = fetch->transfer.easy;

    if (request->authorities.ptr) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, (char *)NULL);
        curl_easy_setopt(easy, CURLOPT_CAPATH, (char *)NULL);
        set_pem(fetch, CURLOPT_CAINFO_BLOB, request->authorities);
    } else {
        set_trust(fetch, request->ca_file);
    }
    set_pem(fetch, CURLOPT_SSLCERT_BLOB, request->certificate);
    set_pem(fetch, CURLOPT_SSLKEY_BLOB, request->private_key);
    if (request->insecure) {
        curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L);
        curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 0L);
    }
}

static void set_destination(pg_fetch *fetch, pg_str host_and_port)
{
    pg_buf rule = {0};

    pg_buf_printf(&rule, "::%.*s", PG_STR_ARG(host_and_port));
    fetch->destination = rule.ptr ? curl_slist_append(NULL, rule.ptr) : NULL;
    if (!fetch->destination)
        fail(fetch, NO_MEMORY);
    curl_easy_setopt(fetch->transfer.easy, CURLOPT_CONNECT_TO, fetch->destination);
    pg_buf_free(&rule);
}

static void configure(pg_fetch *fetch, const pg_fetch_request *request)
{
    CURL *easy = fetch->transfer.easy;

    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, fetch->curl_error);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header_line);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, fetch);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, fetch);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)request->timeout_ms);
    set_text(fetch, CURLOPT_URL, request->url);
    set_text(fetch, CURLOPT_USERAGENT, PG_STR("perigee/" PG_VERSION));
    if (request->no_proxy)
        set_text(fetch, CURLOPT_PROXY, PG_STR(""));
    if (request->connect_to.ptr)
        set_destination(fetch, request->connect_to);
    set_tls(fetch, request);
    set_headers(fetch, request->headers);
    set_method_and_body(fetch, request->method, request->body);
}

pg_fetch *pg_fetch_start(const pg_fetch_request *request)
{
    pg_fetch *fetch = PG_NEW(pg_fetch);
    const char *problem = pg_fetch_check(request);

    fetch->transfer = (pg_transfer){.easy = curl_easy_init(), .done = on_transfer_done};
    fetch->max_size = request->max_size;
    fetch->on_done = request->on_done;
    fetch->on_data = request->on_data;
    fetch->context = request->context;

    if (problem || !fetch->transfer.easy)
        fail(fetch, "%s", problem ? problem : NO_MEMORY);
    else
        configure(fetch, request);
    if (fetch->response.error || !pg_transfer_start(&fetch->transfer)) {
        fail(fetch, NO_MEMORY);
        finish(fetch);
    }
    return fetch;
}

const pg_fetch_response *pg_fetch_result(const pg_fetch *fetch)
{
    return &fetch->response;
}

void pg_fetch_close(pg_fetch *fetch)
{
    pg_transfer_stop(&fetch->transfer);
    curl_easy_cleanup(fetch->transfer.easy);
    curl_slist_free_all(fetch->request_headers);
    curl_slist_free_all(fetch->destination);
    pg_defer_cancel(&fetch->delivery);
    pg_buf_free(&fetch->response.headers);
    pg_buf_free(&fetch->response.body);
    free(fetch);
}
