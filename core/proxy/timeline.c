#include "proxy/timeline.h"

#include "proxy/relay.h"
#include "store/history.h"
#include "util/clock.h"
#include "util/utf8.h"

#define MAX_LEGS 64

static void pack(pg_buf *out, const void *head, size_t size, const pg_str *texts, int count)
{
    size_t room = size + (size_t)count;

    for (int i = 0; i < count; i++)
        room += PG_MIN(texts[i].len, PG_TIMELINE_MAX_TEXT);
    if (!pg_buf_reserve(out, room))
        return;
    char *at = out->ptr + out->len;
    memcpy(at, head, size);
    at += size;
    for (int i = 0; i < count; i++) {
        pg_str text = pg_utf8_cut(texts[i], PG_TIMELINE_MAX_TEXT);
        *at++ = (char)text.len;
        pg_copy_short(at, text);
        at += text.len;
    }
    out->len = (size_t)(at - out->ptr);
}

void pg_timeline_unpack(pg_str *packed, void *head, size_t size, pg_str *texts, int count)
{
    memcpy(head, packed->ptr, size);
    *packed = pg_str_after(*packed, size);
    for (int i = 0; i < count; i++) {
        texts[i] = (pg_str){packed->ptr + 1, (unsigned char)packed->ptr[0]};
        *packed = pg_str_after(*packed, 1 + texts[i].len);
    }
}

static pg_str text_or_none(const char *text)
{
    return text ? pg_str_of(text) : PG_STR_NONE;
}

void pg_timeline_add_leg(pg_buf *out, const pg_leg *leg)
{
    pg_timeline_leg head = {leg->times, leg->id,     leg->call.status, leg->answer.output_events,
                            leg->role,  leg->resumes};
    pg_str texts[PG_TIMELINE_LEG_TEXTS] = {
        [PG_TIMELINE_URL] = pg_str_of(leg->meter->backend->url),
        [PG_TIMELINE_LEG_MODEL] = pg_str_of(leg->meter->model),
        [PG_TIMELINE_REASON] = text_or_none(leg->reason),
        [PG_TIMELINE_CAUSE] = text_or_none(leg->cause),
    };

    pack(out, &head, sizeof head, texts, PG_TIMELINE_LEG_TEXTS);
}

void pg_timeline_pack(pg_buf *out, const pg_exchange *exchange, pg_timeline *timeline,
                      pg_str texts[PG_TIMELINE_TEXTS], const pg_timeline_wait *waits)
{
    const pg_leg *served_by = pg_leg_find(exchange, timeline->served_by);
    int skipped = PG_MAX(exchange->legs_started - MAX_LEGS, 0);

    timeline->arrived_at = exchange->arrived_at;
    timeline->first_token_at = exchange->first_token_at;
    timeline->ended_at = exchange->sink ? pg_clock_monotonic() : exchange->ended_at;
    timeline->unfinished = exchange->scheduling;
    timeline->usage = exchange->usage;
    timeline->peer = exchange->request.peer;
    timeline->status = exchange->committed ? exchange->status : 0;
    timeline->leg_count = exchange->legs_started - skipped + exchange->detached_count;
    timeline->legs_omitted = skipped;
    texts[PG_TIMELINE_ID] = pg_request_id(&exchange->request);
    texts[PG_TIMELINE_METHOD] = pg_str_of(exchange->request.method);
    texts[PG_TIMELINE_OUTCOME] = text_or_none(exchange->outcome);
    texts[PG_TIMELINE_FINISH_REASON] =
        text_or_none(served_by ? pg_relay_answer(served_by)->finish_reason : NULL);

    pack(out, timeline, sizeof *timeline, texts, PG_TIMELINE_TEXTS);
    pg_buf_add(out, (pg_str){(const char *)waits, (size_t)timeline->wait_count * sizeof *waits});
    PG_LIST_EACH (link, &exchange->legs) {
        if (PG_OWNER(link, pg_leg, link)->id > skipped)
            pg_timeline_add_leg(out, PG_OWNER(link, pg_leg, link));
    }
    pg_buf_add(out, pg_buf_str(&exchange->detached));
    pg_buf_add(out, pg_buf_str(&exchange->notes.packed));
    out->failed |= exchange->detached.failed;
}

void pg_timeline_publish_draft(pg_buf *draft)
{
    if (draft->len && !draft->failed) {
        pg_buf_add(pg_history_begin(), pg_buf_str(draft));
        pg_history_end(pg_clock_monotonic(), true);
    }
    pg_buf_free(draft);
}
