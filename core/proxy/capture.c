#include "proxy/capture.h"

#include "http/limits.h"

static void give_up(pg_capture *capture, const char *failure)
{
    if (!capture->failure)
        capture->failure = failure;
    capture->sink.congested = true;
    capture->on_over(capture);
}

static void write_answer(pg_sink *sink, const pg_response_head *head, pg_str data, bool last)
{
    pg_capture *capture = PG_OWNER(sink, pg_capture, sink);

    capture->over = last;
    if (capture->failure)
        return;
    if (head) {
        capture->status = head->status;
        pg_buf_add(&capture->fields, head->fields);
    }
    pg_buf_add(&capture->body, data);
    if (capture->body.len > pg_limits.max_body_size)
        give_up(capture, "the answer is too large to buffer (--max-body-size)");
    else if (capture->body.failed || !pg_buffered_resize(&capture->charged, capture->body.len))
        give_up(capture, "too much is buffered (--max-buffered-size)");
    else if (last)
        capture->on_over(capture);
}

static void abort_answer(pg_sink *sink)
{
    pg_capture *capture = PG_OWNER(sink, pg_capture, sink);

    capture->over = true;
    give_up(capture, "the answer was cut short");
}

void pg_capture_init(pg_capture *capture, void (*on_over)(pg_capture *))
{
    *capture =
        (pg_capture){.sink = {.write = write_answer, .abort = abort_answer}, .on_over = on_over};
}

void pg_capture_cancel(pg_sink *sink)
{
    if (sink && sink->write == write_answer)
        give_up(PG_OWNER(sink, pg_capture, sink), "cancelled");
}

void pg_capture_free(pg_capture *capture)
{
    if (!capture->over)
        capture->sink.on_gone(capture->sink.producer);
    pg_buffered_resize(&capture->charged, 0);
    pg_buf_free(&capture->fields);
    pg_buf_free(&capture->body);
}
