/* A form on its way in: the part named "file" goes to disk, and the others stay in memory. */
#pragma once

#include "http/multipart.h"
#include "http/spool.h"
#include "store/disk.h"

#define PG_MAX_UPLOAD_FIELDS 32

typedef struct {
    pg_spool spool;
    pg_multipart form;
    struct {
        pg_buf name, value;
    } fields[PG_MAX_UPLOAD_FIELDS];
    size_t field_count;

    pg_disk_file *file; /* a draft, removed with the upload unless it is taken and set to NULL */
    bool has_file;
    pg_buf filename;
    uint64_t size, max_size;
    pg_buf pending; /* the file's last bytes, which the lane has not been given */

    struct pg_upload_write *write; /* under way, or NULL */
    uint64_t body_size;
    size_t charged; /* against max_buffered_size */
    bool is_in_file;
} pg_upload;

/* NULL unless the content type is a form's. `length` is the body's, or 0 if that is unknown. */
pg_spool *pg_upload_begin(pg_str content_type, uint64_t length, pg_str directory,
                          uint64_t max_size);
