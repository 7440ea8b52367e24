/* Turns the bytes of one HTTP/1.x request into a pg_request, within the limits. No I/O. */
#pragma once

#include "http/parser.h"
#include "http/request.h"

/* Asked at each head. Returns NULL for a body that belongs in memory. `length` is 0 if unknown. */
typedef pg_spool *(*pg_spooler)(const pg_request *request, uint64_t length);

typedef struct {
    pg_parser parser;
    pg_request request;
    enum { PG_READING_HEAD, PG_READING_BODY, PG_READ_WHOLE, PG_READ_REFUSED } stage;
    pg_refusal refusal;
    size_t framing_size; /* fed since the body last grew */
    size_t body_size;
    /* Set by the owner. A request with no valid key is then whole at its head, with no body. */
    bool needs_key;
    pg_spooler spooler; /* likewise, or NULL */
    bool is_guest;      /* likewise: it gets one request, which may have no body */
    /* Known once the head is over. */
    bool wants_continue;
    bool keep_alive;
    bool old_client; /* HTTP/1.0: no chunks, and no 100 Continue */
    bool head_only;
} pg_request_reader;

extern const pg_refusal pg_no_room_for_guest;

void pg_request_reader_begin(pg_request_reader *reader);

/* Returns the bytes used: all of them, unless the stage is now whole or refused. */
size_t pg_request_reader_feed(pg_request_reader *reader, pg_str data);

/* Where the next body bytes belong, so that they can be read into place and then fed without a
 * copy. Returns NULL unless a good deal of a body of known length is still to come. */
char *pg_request_reader_room(pg_request_reader *reader, size_t *room);
