#include "store/upload.h"

#include <stdatomic.h>

#include "http/limits.h"
#include "net/descriptors.h"
#include "net/loop.h"

/* One piece is written while the next fills. */
#define PIECE_SIZE (256 * PG_KIB)
/* All of the body that is not the file. */
#define MAX_OVERHEAD (64 * PG_KIB)

static const pg_refusal too_large = {413, "file_too_large",
                                     "the file is too large (--max-file-size)", NULL};
static const pg_refusal overloaded = {
    503, "overloaded", "too many request bodies are buffered (--max-buffered-size)", NULL};

/* It may outlive its upload. */
typedef struct pg_upload_write {
    pg_lane_job job;
    pg_upload *upload;
    pg_disk_file *file;
    pg_buf bytes;
    int error;
    atomic_bool is_half_over; /* it has returned, or its upload is gone */
} piece_write;

static void free_write(piece_write *write)
{
    pg_buf_free(&write->bytes);
    free(write);
}

static pg_upload *upload_of(pg_multipart *form)
{
    return PG_OWNER(form, pg_upload, form);
}

static void on_part(pg_multipart *form, pg_str name, pg_str filename)
{
    pg_upload *self = upload_of(form);

    self->is_in_file = filename.ptr != NULL;
    if (self->is_in_file && !pg_str_eq(name, PG_STR("file"))) {
        form->error = "the file must be in the part named 'file'";
    } else if (self->is_in_file && self->has_file) {
        form->error = "it has more than one file";
    } else if (self->is_in_file) {
        self->has_file = true;
        pg_buf_add(&self->filename, filename);
    } else if (self->field_count == PG_MAX_UPLOAD_FIELDS) {
        form->error = "it has too many fields";
    } else {
        pg_buf_add(&self->fields[self->field_count++].name, name);
    }
}

static void on_data(pg_multipart *form, pg_str piece)
{
    pg_upload *self = upload_of(form);

    self->size += self->is_in_file ? piece.len : 0;
    pg_buf_add(self->is_in_file ? &self->pending : &self->fields[self->field_count - 1].value,
               piece);
}

static void on_part_end(pg_multipart *form PG_UNUSED)
{
}

static void destroy(pg_spool *spool)
{
    pg_upload *self = PG_OWNER(spool, pg_upload, spool);

    if (self->write && atomic_exchange(&self->write->is_half_over, true))
        free_write(self->write);
    pg_disk_close(self->file);
    for (size_t i = 0; i < self->field_count; i++) {
        pg_buf_free(&self->fields[i].name);
        pg_buf_free(&self->fields[i].value);
    }
    pg_multipart_free(&self->form);
    pg_buf_free(&self->filename);
    pg_buf_free(&self->pending);
    pg_buffered_resize(&self->charged, 0);
    free(self);
}

static void run_write(pg_lane_job *job)
{
    piece_write *write = PG_OWNER(job, piece_write, job);

    write->error = pg_disk_append(write->file, pg_buf_str(&write->bytes));
}

static void write_if_due(pg_upload *self);

/* Runs on the lane if the loop is closing, and must then leave the upload alone. */
static void on_written(pg_lane_job *job)
{
    piece_write *write = PG_OWNER(job, piece_write, job);

    if (atomic_exchange(&write->is_half_over, true)) {
        free_write(write);
        return;
    }
    if (!pg_this_loop)
        return;
    pg_upload *self = write->upload;
    pg_spool *spool = &self->spool;
    if (pg_disk_is_full(write->error))
        spool->refusal =
            (pg_refusal){507, "disk_full", "Cannot store the file", "the disk is full"};
    else if (write->error && pg_is_shortage(uv_strerror(-write->error)))
        spool->refusal =
            (pg_refusal){503, "overloaded", "the file cannot be stored", strerror(write->error)};
    else if (write->error)
        spool->refusal =
            (pg_refusal){500, "storage_error", "Cannot store the file", strerror(write->error)};
    free_write(write);
    self->write = NULL;
    write_if_due(self);
    void (*on_drained)(void *) = spool->on_drained;
    spool->on_drained = NULL;
    if (on_drained)
        on_drained(spool->connection);
}

static void write_if_due(pg_upload *self)
{
    bool is_due = self->file && self->pending.len >= PIECE_SIZE;

    self->spool.congested = is_due && self->write;
    if (!is_due || self->write)
        return;
    self->write = PG_NEW(piece_write);
    *self->write = (piece_write){.job = {.run = run_write, .done = on_written},
                                 .upload = self,
                                 .file = self->file,
                                 .bytes = self->pending};
    self->pending = (pg_buf){0};
    pg_lane_add(self->file->lane, &self->write->job);
}

static void take(pg_spool *spool, pg_str piece)
{
    pg_upload *self = PG_OWNER(spool, pg_upload, spool);

    self->body_size += piece.len;
    if (pg_multipart_read(&self->form, piece) && self->body_size - self->size > MAX_OVERHEAD)
        self->form.error = "more than 64 KiB of it is not the file";
    size_t held = self->pending.len + (self->write ? PIECE_SIZE : 0);
    if (self->form.error)
        spool->refusal =
            (pg_refusal){400, "invalid_form", "the form is not valid", self->form.error};
    else if (self->size > self->max_size)
        spool->refusal = too_large;
    else if (self->pending.failed || !pg_buffered_admit(&self->charged, held))
        spool->refusal = overloaded;
    else
        write_if_due(self);
}

pg_spool *pg_upload_begin(pg_str content_type, uint64_t length, pg_str directory, uint64_t max_size)
{
    static const pg_multipart_events events = {on_part, on_data, on_part_end};
    pg_upload *self = PG_NEW(pg_upload);

    self->spool = (pg_spool){.take = take, .free = destroy};
    if (!pg_multipart_init(&self->form, content_type, &events)) {
        destroy(&self->spool);
        return NULL;
    }
    self->file = pg_disk_draft(directory);
    self->max_size = max_size;
    if (length > max_size + MAX_OVERHEAD)
        self->spool.refusal = too_large;
    return &self->spool;
}
