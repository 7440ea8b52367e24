#include "http/curl_loop.h"

#include "net/loop.h"

/* libcurl's default follows the number of running transfers, and so would close most connections
 * at the end of each round of scrapes. */
#define MAX_KEPT_CONNECTIONS 4096L
/* libcurl closes dead and old connections only as it starts a transfer. So those of a thread that
 * has started none for this long are closed here, or they would stay for ever. */
#define IDLE_MS 30000

typedef struct {
    uv_poll_t poll;
    curl_socket_t socket;
    int events;
    pg_link link;
} watcher;

static _Thread_local struct {
    CURLM *multi;
    pg_link transfers;
    pg_link watchers;
    pg_timer timer, idle_timer;
    pg_deferred kick;
    pg_resource resource;
} curl;

static void advance(curl_socket_t socket, int events)
{
    int count;

    curl_multi_socket_action(curl.multi, socket, events, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(curl.multi, &count));) {
        CURLcode result = message->data.result;
        char *private = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &private);
        pg_transfer *transfer = (pg_transfer *)private;
        pg_transfer_stop(transfer);
        transfer->done(transfer, result);
    }
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    watcher *watching = PG_OWNER(poll, watcher, poll);

    if (status < 0) {
        /* libuv has stopped polling. Told only of an error, libcurl would neither read what came
         * before it nor learn its cause; so let it run into it. */
        events = watching->events;
        uv_poll_start(poll, events, on_ready);
    }
    advance(watching->socket, (events & UV_READABLE ? CURL_CSELECT_IN : 0) |
                                  (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));
}

static void free_watcher(uv_handle_t *poll)
{
    free(PG_OWNER(poll, watcher, poll));
}

static void close_watcher(watcher *watching)
{
    pg_list_remove(&watching->link);
    uv_close((uv_handle_t *)&watching->poll, free_watcher);
}

static int on_socket_change(CURL *easy PG_UNUSED, curl_socket_t socket, int what,
                            void *context PG_UNUSED, void *assigned)
{
    watcher *watching = assigned;

    if (what == CURL_POLL_REMOVE) {
        if (watching)
            close_watcher(watching);
        return 0;
    }
    if (!watching) {
        watching = PG_NEW(watcher);
        if (uv_poll_init_socket(&pg_this_loop->uv, &watching->poll, socket) != 0) {
            /* This transfer times out. Reporting a failure would end all the others too. */
            free(watching);
            return 0;
        }
        watching->socket = socket;
        pg_list_append(&curl.watchers, &watching->link);
        curl_multi_assign(curl.multi, socket, watching);
    }
    watching->events =
        (what & CURL_POLL_IN ? UV_READABLE : 0) | (what & CURL_POLL_OUT ? UV_WRITABLE : 0);
    uv_poll_start(&watching->poll, watching->events, on_ready);
    return 0;
}

static void on_timer(pg_timer *timer PG_UNUSED)
{
    advance(CURL_SOCKET_TIMEOUT, 0);
}

static void on_kick(pg_deferred *call PG_UNUSED)
{
    advance(CURL_SOCKET_TIMEOUT, 0);
}

static int on_timer_change(CURLM *multi PG_UNUSED, long delay_ms, void *context PG_UNUSED)
{
    if (delay_ms < 0)
        pg_timer_stop(&curl.timer);
    else
        pg_timer_start(&curl.timer, (uint64_t)delay_ms, on_timer);
    return 0;
}

static void close_multi(pg_resource *resource PG_UNUSED)
{
    PG_LIST_EACH (link, &curl.transfers) {
        pg_transfer_stop(PG_OWNER(link, pg_transfer, link));
    }
    /* Before libcurl closes the sockets, which libuv must not be polling by then. */
    curl_multi_setopt(curl.multi, CURLMOPT_SOCKETFUNCTION, (curl_socket_callback)NULL);
    PG_LIST_EACH (link, &curl.watchers) {
        close_watcher(PG_OWNER(link, watcher, link));
    }
    curl_multi_cleanup(curl.multi);
    curl.multi = NULL;
    pg_timer_stop(&curl.timer);
    pg_timer_stop(&curl.idle_timer);
    pg_defer_cancel(&curl.kick);
}

static void on_idle(pg_timer *timer)
{
    if (!pg_list_empty(&curl.transfers)) {
        pg_timer_start(timer, IDLE_MS, on_idle);
        return;
    }
    pg_list_remove(&curl.resource.link);
    close_multi(&curl.resource);
}

static bool open_multi(void)
{
    curl.multi = curl_multi_init();
    if (!curl.multi)
        return false;
    pg_list_init(&curl.transfers);
    pg_list_init(&curl.watchers);
    curl_multi_setopt(curl.multi, CURLMOPT_SOCKETFUNCTION, on_socket_change);
    curl_multi_setopt(curl.multi, CURLMOPT_TIMERFUNCTION, on_timer_change);
    curl_multi_setopt(curl.multi, CURLMOPT_MAXCONNECTS, MAX_KEPT_CONNECTIONS);
    pg_loop_own(&curl.resource, close_multi);
    return true;
}

bool pg_transfer_start(pg_transfer *transfer)
{
    if (!curl.multi && !open_multi())
        return false;
    pg_timer_start(&curl.idle_timer, IDLE_MS, on_idle);
    curl_easy_setopt(transfer->easy, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(transfer->easy, CURLOPT_NOSIGNAL, 1L);
#if LIBCURL_VERSION_NUM >= 0x075700
    /* Otherwise stopping a transfer waits for its DNS lookup. This way the lookup's thread is let
     * go, and frees its own memory when it ends. */
    curl_easy_setopt(transfer->easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    if (curl_multi_add_handle(curl.multi, transfer->easy) != CURLM_OK)
        return false;
    pg_list_append(&curl.transfers, &transfer->link);
    /* The timer would do, but a millisecond later. */
    pg_defer(&curl.kick, on_kick);
    return true;
}

void pg_transfer_stop(pg_transfer *transfer)
{
    if (!pg_list_linked(&transfer->link))
        return;
    pg_list_remove(&transfer->link);
    curl_multi_remove_handle(curl.multi, transfer->easy);
}
