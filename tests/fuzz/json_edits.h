/* Edits to a document, compared with the same edits to Jansson's tree. */
#pragma once

#include "fuzz.h"

/* `text` is valid. Each part of `edits` is `=PLACE VALUE` to set, `+PLACE VALUE` to insert or
 * `-PLACE` to remove, with a place such as `messages.-1.content`. */
void check_edits(pg_str text, pg_str edits);
