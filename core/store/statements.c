#include "store/statements.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

void pg_sql_fail(pg_sql_failure *failure, const char *kind, const char *format, ...)
{
    va_list arguments;

    if (failure->kind)
        return;
    failure->kind = kind;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    va_end(arguments);
}

void pg_statements_add(pg_statements *self, const char *text, const char *types, ...)
{
    va_list arguments;

    pg_sql_pack(&self->pending, (pg_sql_item){PG_SQL_STATEMENT, .text = pg_str_of(text)});
    va_start(arguments, types);
    for (; *types; types++) {
        pg_sql_item item = {.kind = PG_SQL_NULL};
        if (*types == 'n') {
            item.number = va_arg(arguments, double);
            item.kind = isfinite(item.number) ? PG_SQL_NUMBER : PG_SQL_NULL;
        } else {
            item.text = va_arg(arguments, pg_str);
            item.kind = item.text.ptr ? PG_SQL_TEXT : PG_SQL_NULL;
        }
        pg_sql_pack(&self->pending, item);
    }
    va_end(arguments);
}

bool pg_statements_commit(pg_statements *self)
{
    pg_buf_clear(&self->results);
    if (self->pending.failed)
        pg_sql_fail(&self->failure, "error", "out of memory");
    if (!self->failure.kind)
        pg_sql_run(self->sql, pg_buf_str(&self->pending), &self->results, &self->failure);
    pg_buf_clear(&self->pending);
    self->unread = pg_buf_str(&self->results);
    return !self->failure.kind;
}

bool pg_statements_row(pg_statements *self, pg_sql_item *row, size_t columns)
{
    size_t count = 0;

    while (!self->failure.kind && count < columns && pg_sql_unpack(&self->unread, &row[count]))
        count += row[count].kind != PG_SQL_STATEMENT && row[count].kind != PG_SQL_COLUMN;
    return count == columns;
}

void pg_statements_free(pg_statements *self)
{
    pg_buf_free(&self->pending);
    pg_buf_free(&self->results);
    self->unread = PG_STR_NONE;
}
