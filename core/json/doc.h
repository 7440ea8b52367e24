/* A JSON text that is edited by splicing: every byte outside the edited value stays as it was. */
#pragma once

#include "util/buf.h"
#include "json/scan.h"

#define PG_JSON_MAX_STEPS 32

/* One step of a path: a member's name or, when that is absent, a position in an array. Positions
 * count from 1, and from -1 at the end. */
typedef struct {
    pg_str name;
    long position;
} pg_json_step;

/* With no steps, a place is the whole document. */
typedef struct {
    pg_json_step steps[PG_JSON_MAX_STEPS];
    int count;
} pg_json_place;

/* All zeroes is an empty document. Fill `text`, then call pg_json_doc_index. */
typedef struct {
    pg_buf text;
    pg_json_index index;
    pg_json_strings *strings; /* of a large text, until it is edited; or NULL */
} pg_json_doc;

/* Drops a leading byte order mark, validates the text and indexes its top-level members. The
 * functions below need a document for which this succeeded. */
bool pg_json_doc_index(pg_json_doc *doc, int max_depth, pg_json_error *error);

/* Makes `copy`, which is empty, an independent twin. False when out of memory. */
bool pg_json_doc_copy(pg_json_doc *copy, const pg_json_doc *doc);
void pg_json_doc_free(pg_json_doc *doc);

/* What the scan found of the string whose content starts at `content`, or NULL. */
const pg_json_string *pg_json_doc_string(const pg_json_doc *doc, const char *content);

/* The last top-level member called `name`, or absent. `count`, unless NULL, gets how many have
 * that name. Like every value from a document, it is valid until the next edit. */
pg_str pg_json_doc_member(const pg_json_doc *doc, pg_str name, size_t *count);

pg_str pg_json_doc_find(const pg_json_doc *doc, const pg_json_place *place);

/* The same in a value that has no index. */
pg_str pg_json_find(pg_str value, const pg_json_place *place);

/* The edits take a valid `value`, and names, from outside the document. They return NULL, or a
 * static text that says why nothing was changed. Where a name on the path appears more than once,
 * they drop all but the last, so that no parser can read a value that the edit missed. */

/* Replaces or adds the value; the position after an array's last appends. A parent that is missing
 * or null becomes an object, or an array for position 1. An absent `value` removes, and it is no
 * error if the place leads nowhere. The whole document cannot be set. */
const char *pg_json_doc_set(pg_json_doc *doc, const pg_json_place *place, pg_str value);

/* If `place` ends in a position, inserts there and moves later elements up. Otherwise appends to
 * the array that it names, making that if it is missing. */
const char *pg_json_doc_insert(pg_json_doc *doc, const pg_json_place *place, pg_str value);
