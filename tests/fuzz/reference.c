#include "reference.h"

#include <ctype.h>

__attribute__((constructor)) static void fix_seed(void)
{
    json_object_seed(1);
}

/* The code unit of the \u escape at `at`, or 0. */
static unsigned long unit_at(pg_str text, size_t at)
{
    char digits[5] = {0};

    if (at + 6 > text.len || text.ptr[at] != '\\' || text.ptr[at + 1] != 'u')
        return 0;
    for (size_t i = 0; i < 4; i++) {
        digits[i] = text.ptr[at + 2 + i];
        if (!isxdigit((unsigned char)digits[i]))
            return 0;
    }
    return strtoul(digits, NULL, 16);
}

static void replace_lone_surrogates(pg_buf *text)
{
    for (size_t at = 0; at < text->len; at++) {
        if (text->ptr[at] != '\\')
            continue;
        unsigned long unit = unit_at(pg_buf_str(text), at);
        if (unit >> 10 == 0x36 && unit_at(pg_buf_str(text), at + 6) >> 10 == 0x37)
            at += 6;
        else if (unit >> 11 == 0x1B)
            pg_buf_splice(text, at + 2, 4, PG_STR("fffd"));
        at++;
    }
}

static reference_verdict load(pg_str text, size_t flags, json_t **value)
{
    pg_buf mended = {0};
    json_error_t error;

    *value = NULL;
    if (!text.len || fuzz_has_byte(text, '\0'))
        return REFERENCE_INVALID;
    pg_buf_add(&mended, text);
    replace_lone_surrogates(&mended);
    *value = json_loadb(mended.ptr, mended.len,
                        flags | JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);
    pg_buf_free(&mended);
    if (*value)
        return REFERENCE_VALID;
    enum json_error_code code = json_error_code(&error);
    return code == json_error_numeric_overflow || code == json_error_null_byte_in_key
               ? REFERENCE_UNSURE
               : REFERENCE_INVALID;
}

reference_verdict reference_judge(pg_str text, json_t **value)
{
    return load(text, 0, value);
}

json_t *reference_parse(pg_str text)
{
    json_t *value;

    load(text, 0, &value);
    return value;
}

bool reference_is_unambiguous(pg_str text)
{
    json_t *value;
    bool is_valid = load(text, JSON_REJECT_DUPLICATES, &value) == REFERENCE_VALID;

    json_decref(value);
    return is_valid;
}

pg_str reference_spell(const json_t *value, size_t flags)
{
    char *text = json_dumps(value, flags | JSON_ENCODE_ANY);

    REQUIRE(text);
    pg_str copy = fuzz_copy(pg_str_of(text));
    free(text);
    return copy;
}

void reference_require(pg_str text, const json_t *wanted)
{
    json_t *got;

    if (reference_judge(text, &got) != REFERENCE_UNSURE && !json_equal(got, wanted))
        fuzz_fail(__FILE__, __LINE__, "the JSON means what it should", text,
                  reference_spell(wanted, JSON_COMPACT));
    json_decref(got);
}

json_t *reference_parse_plain(pg_str text)
{
    json_t *value = NULL;

    if (!fuzz_has(text, "\\u00"))
        load(text, JSON_REJECT_DUPLICATES, &value);
    return value;
}
