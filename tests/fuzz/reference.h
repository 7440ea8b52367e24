/* Jansson, as a second opinion on JSON. It differs from Perigee on purpose in three ways:
 *
 * - It refuses lone surrogate escapes, which Perigee reads as U+FFFD. So it is given them as that.
 * - It refuses numbers beyond a double, and \u0000 in a key. It then has no opinion.
 * - It overlooks a NUL byte after a number or a word. A text with one is invalid without asking. */
#pragma once

#include <jansson.h>

#include "fuzz.h"

typedef enum { REFERENCE_VALID, REFERENCE_INVALID, REFERENCE_UNSURE } reference_verdict;

/* The caller owns `*value`, which is NULL unless the text is valid. Every number is a real. */
reference_verdict reference_judge(pg_str text, json_t **value);

/* NULL unless the text is valid. */
json_t *reference_parse(pg_str text);

/* Whether the text is valid, and no object in it has a name twice. */
bool reference_is_unambiguous(pg_str text);

/* Absent unless `value` is a string. */
static inline pg_str reference_text(const json_t *value)
{
    return (pg_str){json_string_value(value), json_string_length(value)};
}

/* Fails unless `text` is valid and means `wanted`. */
void reference_require(pg_str text, const json_t *wanted);

/* As a fuzz_copy. */
pg_str reference_spell(const json_t *value, size_t flags);

static inline bool reference_is(const json_t *value, const char *text)
{
    return json_is_string(value) && pg_str_eq(reference_text(value), pg_str_of(text));
}

/* NULL unless the text is unambiguous and escapes no ASCII with \u. Answers are read on the
 * assumption that engines spell names plainly. */
json_t *reference_parse_plain(pg_str text);
