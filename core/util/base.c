#include "util/base.h"

#include <stdarg.h>
#include <stdio.h>

#include "util/log.h"

void pg_fatal(const char *format, ...)
{
    char message[512];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    pg_log(PG_LOG_CRITICAL, "fatal: %s", message);
    pg_log_stop();
    abort();
}

void *pg_realloc(void *memory, size_t size)
{
    memory = memory ? realloc(memory, size) : malloc(size);
    if (!memory)
        pg_fatal("out of memory (%zu bytes)", size);
    return memory;
}

void *pg_alloc(size_t size)
{
    void *memory = calloc(1, size);

    if (!memory)
        pg_fatal("out of memory (%zu bytes)", size);
    return memory;
}
