/* A request body, shared within one thread by the exchange and the legs that send it. */
#pragma once

#include "json/doc.h"

/* Lets a small member be added without moving the body. */
#define PG_BODY_EDIT_ROOM 96

typedef struct {
    pg_json_doc doc; /* `doc.text` is the bytes, JSON or not */
    bool indexed;    /* valid JSON, ready for the functions of doc.h */
    unsigned refs;
    uint32_t on_trust; /* room that was made for bytes that may never come */
    size_t charged;    /* against max_buffered_size */
} pg_body;

pg_body *pg_body_new(void);

/* A body with a copy of `text`; NULL if the budget or the memory is spent. */
pg_body *pg_body_of(pg_str text);

pg_body *pg_body_ref(pg_body *body);

/* Takes NULL too. */
void pg_body_unref(pg_body *body);

/* Makes room for a body whose head declares this length. */
void pg_body_expect(pg_body *body, size_t length);

/* Call after more of it has arrived. False if the budget or the memory is spent. */
bool pg_body_admit(pg_body *body);

/* Call when all of it has. */
void pg_body_arrived(pg_body *body);

/* Call after an edit has grown the text. False if the memory is spent. */
bool pg_body_charge(pg_body *body);

/* Before an edit: swaps an indexed body that others hold too for a copy. False as above. */
bool pg_body_unshare(pg_body **body);

static inline pg_str pg_body_text(const pg_body *body)
{
    return pg_buf_str(&body->doc.text);
}
