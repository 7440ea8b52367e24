#include "prefix/fingerprint.h"

#include "json/text.h"
#include "json/value.h"

enum { UNSET, TEXT, NUMBER, WORD, OBJECT };

/* The marks around a value, and after it. */
#define PUNCTUATION 3

void pg_chain_add_text(pg_chain *chain, pg_str content)
{
    char spare[PG_JSON_MAX_PIECE];

    while (content.len)
        pg_chain_add(chain, pg_json_take_usual(&content, spare));
}

static pg_fingerprint of_text(pg_str content)
{
    pg_chain chain;

    if (content.len < PG_PROMPT_BLOCK && !memchr(content.ptr, '\\', content.len))
        return (pg_fingerprint){pg_chain_of_short(content, TEXT), content.len + PUNCTUATION};
    pg_chain_init(&chain, TEXT, NULL);
    pg_chain_add_text(&chain, content);
    return (pg_fingerprint){pg_chain_result(&chain), chain.size + PUNCTUATION};
}

static pg_fingerprint of_scalar(pg_str value)
{
    uint64_t bits;
    double number;

    if (value.ptr[0] == '"')
        return of_text((pg_str){value.ptr + 1, value.len - 2});
    if (!pg_json_number(value, &number))
        return (pg_fingerprint){value.ptr[0] == 'n' ? UNSET : pg_chain_mix(value.len, WORD),
                                value.len + 1};
    memcpy(&bits, &number, sizeof bits);
    return (pg_fingerprint){pg_chain_mix(bits, NUMBER), PUNCTUATION};
}

void pg_fingerprint_add_member(pg_fingerprint *object, pg_str key, pg_fingerprint value)
{
    if (value.hash == UNSET)
        return;
    pg_fingerprint name = of_text(key);
    object->hash += pg_chain_mix(name.hash, value.hash);
    object->size += name.size + value.size;
}

/* Moves `*cursor` past the value. pg_json_next would pass over a nested one once for each level.
 * The recursion is as deep as the text, which the scan has bounded. */
// NOLINTNEXTLINE(misc-no-recursion)
static pg_fingerprint take_value(const char **cursor, const char *end)
{
    const char *at = *cursor;
    pg_fingerprint whole = {UNSET, 0};
    bool is_object = *at == '{';

    if (!is_object && *at != '[') {
        *cursor = pg_json_skip(at, end);
        return of_scalar(pg_json_between(at, *cursor));
    }
    for (at = pg_json_skip_separators(at + 1); *at != '}' && *at != ']';
         at = pg_json_skip_separators(at)) {
        if (is_object) {
            const char *after = pg_json_skip(at, end);
            pg_str key = pg_json_between(at + 1, after - 1);
            at = pg_json_skip_separators(after);
            pg_fingerprint_add_member(&whole, key, take_value(&at, end));
        } else {
            pg_fingerprint element = take_value(&at, end);
            whole.hash = pg_chain_mix(element.hash, whole.hash);
            whole.size += element.size;
        }
    }
    *cursor = at + 1;
    return (pg_fingerprint){is_object ? pg_chain_mix(whole.hash, OBJECT) : whole.hash,
                            whole.size + PUNCTUATION};
}

pg_fingerprint pg_fingerprint_of(pg_str value)
{
    const char *at = value.ptr;

    return take_value(&at, value.ptr + value.len);
}
