/* Between a string's bytes and its JSON spelling. */
#include "json/simd.h"
#include "json/text.h"
#include "json/value.h"

#define MAX_UTF8_LENGTH 4
#define REPLACEMENT_CHARACTER 0xFFFD

static uint32_t read_hex4(const char *at)
{
    uint32_t unit = 0;

    for (int i = 0; i < 4; i++)
        unit = unit << 4 | (uint32_t)pg_json_hex_value(at[i]);
    return unit;
}

/* Consumes the \u escape that starts `rest`, and a second one if the two are a surrogate pair. */
static uint32_t take_code_point(pg_str *rest)
{
    uint32_t high = read_hex4(rest->ptr + 2);

    *rest = pg_str_after(*rest, 6);
    if (high < 0xD800 || high > 0xDFFF)
        return high;
    if (high >= 0xDC00 || !pg_str_starts(*rest, PG_STR("\\u")))
        return REPLACEMENT_CHARACTER;
    uint32_t low = read_hex4(rest->ptr + 2);
    if (low < 0xDC00 || low > 0xDFFF)
        return REPLACEMENT_CHARACTER;
    *rest = pg_str_after(*rest, 6);
    return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

static size_t write_utf8(char *out, uint32_t code_point)
{
    static const unsigned char lead_bits[] = {0x00, 0xC0, 0xE0, 0xF0};
    size_t last = (size_t)(code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);

    for (size_t i = last; i > 0; i--, code_point >>= 6)
        out[i] = (char)(0x80 | (code_point & 0x3F));
    out[0] = (char)(lead_bits[last] | code_point);
    return last + 1;
}

/* Consumes the escape that starts `rest`. Returns how many bytes it stands for, which are always
 * fewer than it took. */
static size_t take_escape(pg_str *rest, char *out)
{
    static const char meanings[128] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                       ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};

    if (rest->ptr[1] == 'u')
        return write_utf8(out, take_code_point(rest));
    *out = meanings[(unsigned char)rest->ptr[1]];
    *rest = pg_str_after(*rest, 2);
    return 1;
}

bool pg_json_key_spells(pg_str key, pg_str name)
{
    while (name.len && key.len >= name.len) {
        char bytes[MAX_UTF8_LENGTH];
        size_t len = 1;

        if (key.ptr[0] == '\\') {
            len = take_escape(&key, bytes);
            if (!pg_str_starts(name, (pg_str){bytes, len}))
                return false;
        } else if (key.ptr[0] == name.ptr[0]) {
            key = pg_str_after(key, 1);
        } else {
            return false;
        }
        name = pg_str_after(name, len);
    }
    return key.ptr && !key.len && !name.len;
}

void pg_json_unescape(pg_buf *out, pg_str content)
{
    if (!content.len || !pg_buf_reserve(out, content.len))
        return;
    char *to = out->ptr + out->len;

    while (content.len) {
        if (content.ptr[0] == '\\') {
            to += take_escape(&content, to);
            continue;
        }
        const char *escape = memchr(content.ptr, '\\', content.len);
        size_t len = escape ? (size_t)(escape - content.ptr) : content.len;
        memcpy(to, content.ptr, len);
        to += len;
        content = pg_str_after(content, len);
    }
    out->len = (size_t)(to - out->ptr);
}

pg_str pg_json_first_characters(pg_str content, size_t count)
{
    pg_str rest = content;

    for (; count && rest.len; count--) {
        if (rest.ptr[0] == '\\') {
            take_escape(&rest, (char[MAX_UTF8_LENGTH]){0});
            continue;
        }
        do
            rest = pg_str_after(rest, 1);
        while (rest.len && (rest.ptr[0] & 0xC0) == 0x80);
    }
    return (pg_str){content.ptr, content.len - rest.len};
}

/* `c` is a control character, a quote or a backslash. */
static pg_str spell_escape(unsigned char c, char out[PG_JSON_MAX_PIECE])
{
    static const char letters[128] = {['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
                                      ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'};
    static const char hex[] = "0123456789abcdef";

    memcpy(out, (char[]){'\\', 'u', '0', '0', hex[c >> 4], hex[c & 15]}, 6);
    if (letters[c])
        out[1] = letters[c];
    return (pg_str){out, letters[c] ? 2 : 6};
}

static bool may_be_respelt(const char *at)
{
    return at[0] == '\\' && (at[1] == 'u' || at[1] == '/');
}

/* The first \u or \/ escape, or `end`. `start` is between two characters. */
static const char *find_unusual(const char *start, const char *end)
{
    for (const char *at = start; at < end - 1; at++) {
        if (pg_json_simd_in_use && end - at > PG_JSON_BLOCK)
            at = pg_json_simd_in_use->find_respelling(at, end);
        at = memchr(at, '\\', (size_t)(end - 1 - at));
        if (!at)
            break;
        const char *first = at;
        while (may_be_respelt(at) && first > start && first[-1] == '\\')
            first--;
        if (may_be_respelt(at) && (at - first) % 2 == 0)
            return at;
    }
    return end;
}

pg_str pg_json_take_usual(pg_str *content, char spare[PG_JSON_MAX_PIECE])
{
    if (!may_be_respelt(content->ptr)) {
        pg_str usual =
            pg_json_between(content->ptr, find_unusual(content->ptr, content->ptr + content->len));
        *content = pg_str_after(*content, usual.len);
        return usual;
    }
    size_t len = take_escape(content, spare);
    unsigned char first = (unsigned char)spare[0];

    return first < 0x80 && !pg_json_is_plain(spare[0]) ? spell_escape(first, spare)
                                                       : (pg_str){spare, len};
}

void pg_json_add_string(pg_buf *out, pg_str bytes)
{
    const char *at = bytes.ptr ? bytes.ptr : "";
    const char *end = at + bytes.len;
    const char *unwritten = at;

    pg_buf_add_char(out, '"');
    while ((at = pg_json_skip_plain(at, end)) < end) {
        unsigned char c = (unsigned char)*at;
        int length = c < 0x80 ? -1 : pg_utf8_length(at, end);

        if (length > 0) {
            at += length;
            continue;
        }
        pg_buf_add(out, pg_json_between(unwritten, at));
        if (c < 0x80)
            pg_buf_add(out, spell_escape(c, (char[PG_JSON_MAX_PIECE]){0}));
        else
            pg_buf_add(out, PG_UTF8_REPLACEMENT);
        at -= length;
        unwritten = at;
    }
    pg_buf_add(out, pg_json_between(unwritten, end));
    pg_buf_add_char(out, '"');
}
