/* What every file may assume: small macros, and allocation of the core's own structures. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define PG_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PG_MIN(a, b) ((a) < (b) ? (a) : (b))
#define PG_MAX(a, b) ((a) > (b) ? (a) : (b))
#define PG_OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PG_UNUSED __attribute__((unused))
#define PG_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

#define PG_KIB ((size_t)1024)
#define PG_MIB (1024 * PG_KIB)

/* The control thread and the workers together. */
#define PG_MAX_THREADS 65

/* Begins to load the bytes into the cache. */
static inline void pg_prefetch(const void *memory, size_t size)
{
    for (size_t at = 0; at < size; at += 64)
        __builtin_prefetch((const char *)memory + at);
}

/* Logs the message and aborts. For broken invariants, never for bad input. */
_Noreturn void pg_fatal(const char *format, ...) PG_PRINTF(1, 2);

/* Zeroed memory, or a fatal error. Sizes that a peer chooses go through pg_buf, which can fail. */
void *pg_alloc(size_t size) __attribute__((returns_nonnull, malloc));
void *pg_realloc(void *memory, size_t size) __attribute__((returns_nonnull));

#define PG_NEW(type) ((type *)pg_alloc(sizeof(type)))
