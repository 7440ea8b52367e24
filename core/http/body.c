#include "http/body.h"

#include "http/limits.h"

/* A declared length is believed this far; past that, memory follows the bytes that arrive. */
#define TRUSTED_LENGTH (512 * PG_KIB)
/* And only this far while a thread's unfinished bodies have much on trust, which no budget sees. */
#define DOUBTED_LENGTH (4 * PG_KIB)
#define MAX_ON_TRUST (16 * PG_MIB)
#define CHEAP_TO_MOVE (4 * PG_KIB)

static _Thread_local size_t on_trust;

pg_body *pg_body_new(void)
{
    return pg_body_ref(PG_NEW(pg_body));
}

pg_body *pg_body_of(pg_str text)
{
    pg_body *body = pg_body_new();

    pg_buf_add(&body->doc.text, text);
    if (pg_body_admit(body))
        return body;
    pg_body_unref(body);
    return NULL;
}

pg_body *pg_body_ref(pg_body *body)
{
    body->refs++;
    return body;
}

void pg_body_unref(pg_body *body)
{
    if (!body || --body->refs)
        return;
    pg_body_arrived(body);
    pg_buffered_count(&body->charged, 0);
    pg_json_doc_free(&body->doc);
    free(body);
}

void pg_body_expect(pg_body *body, size_t length)
{
    size_t room = PG_MIN(length, on_trust < MAX_ON_TRUST ? TRUSTED_LENGTH : DOUBTED_LENGTH);

    if (room > DOUBTED_LENGTH) {
        body->on_trust = (uint32_t)room;
        on_trust += room;
    }
    pg_buf_resize(&body->doc.text, room + (room > CHEAP_TO_MOVE ? PG_BODY_EDIT_ROOM : 0));
}

bool pg_body_admit(pg_body *body)
{
    return !body->doc.text.failed && pg_buffered_admit(&body->charged, body->doc.text.len);
}

void pg_body_arrived(pg_body *body)
{
    on_trust -= body->on_trust;
    body->on_trust = 0;
}

bool pg_body_charge(pg_body *body)
{
    pg_buffered_count(&body->charged, body->doc.text.len);
    return !body->doc.text.failed;
}

bool pg_body_unshare(pg_body **body)
{
    if ((*body)->refs == 1)
        return true;
    pg_body *copy = pg_body_new();
    if (!pg_json_doc_copy(&copy->doc, &(*body)->doc) || !pg_body_charge(copy)) {
        pg_body_unref(copy);
        return false;
    }
    copy->indexed = true;
    (*body)->refs--;
    *body = copy;
    return true;
}
