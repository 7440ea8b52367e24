/* Large files, read and written in pieces on lanes. All work on one file is done on its lane, in
 * order, so a file can be given up while jobs for it still wait. */
#pragma once

#include "net/lane.h"
#include "util/buf.h"

/* 32 random hexadecimal digits name a new file. */
#define PG_DISK_NAME_LEN 32

typedef struct {
    pg_lane *lane;
    char *path;

    /* The lane's alone. */
    pg_lane_job closing;
    int fd;
    int error;     /* the first errno; nothing is done after it */
    bool is_draft; /* closing removes it */
    uint64_t size; /* written so far */
} pg_disk_file;

/* For all work that changes a directory. Reading has another, so that it waits for no fsync. */
pg_lane *pg_disk_writing_lane(void);

/* These do no I/O: the first job opens the file. */
pg_disk_file *pg_disk_open(pg_str path);
pg_disk_file *pg_disk_draft(pg_str directory);

/* Takes NULL too. From any thread. */
void pg_disk_close(pg_disk_file *file);

/* On the file's lane. Each returns 0 or an errno. */
int pg_disk_read(pg_disk_file *file, uint64_t offset, size_t size, pg_buf *out);
int pg_disk_append(pg_disk_file *file, pg_str data);
/* Makes a draft and its name outlast a power cut, and closing then leaves it. */
int pg_disk_keep(pg_disk_file *file);
int pg_disk_sync_directory(const char *path);

bool pg_disk_is_full(int error);

/* In bytes; infinite where the file system does not say. */
typedef struct {
    double free, size;
} pg_disk_room;

pg_disk_room pg_disk_room_at(const char *path);
