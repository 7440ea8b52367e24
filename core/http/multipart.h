/* multipart/form-data (RFC 7578), read piece by piece, so that a file need not be in memory. How
 * the body is cut into pieces changes only how a part's data is. */
#pragma once

#include "util/buf.h"

#define PG_MAX_BOUNDARY 70

typedef struct pg_multipart pg_multipart;

/* What they are given lasts only for the call. */
typedef struct {
    /* `filename` is absent unless the part is a file. */
    void (*begin)(pg_multipart *, pg_str name, pg_str filename);
    void (*data)(pg_multipart *, pg_str piece);
    void (*end)(pg_multipart *);
} pg_multipart_events;

struct pg_multipart {
    const pg_multipart_events *events;
    const char *error; /* static. An event may set it, and that stops the reading */
    size_t part_start; /* the offset in the body of the current part's data */

    char delimiter[4 + PG_MAX_BOUNDARY];
    size_t delimiter_len, matched, offset;
    pg_buf head;
    int state, parts;
};

/* False, with `error` set, unless the content type is a form's, with a boundary. Either way
 * pg_multipart_free must follow. */
bool pg_multipart_init(pg_multipart *form, pg_str content_type, const pg_multipart_events *events);

/* These return false once `error` is set. */
bool pg_multipart_read(pg_multipart *form, pg_str piece);
bool pg_multipart_finish(pg_multipart *form);

void pg_multipart_free(pg_multipart *form);

/* A line break, two hyphens and the boundary. */
static inline pg_str pg_multipart_delimiter(const pg_multipart *form)
{
    return (pg_str){form->delimiter, form->delimiter_len};
}
