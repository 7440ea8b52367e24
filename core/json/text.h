/* Steps over bytes that the files of this folder share. */
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "util/utf8.h"

#define PG_WORD_SIZE 8
/* A string must outlast this many spans to be worth the vector code's start. */
#define PG_SHORT_STRING_SPANS 3

static inline pg_str pg_json_between(const char *start, const char *end)
{
    return (pg_str){start, (size_t)(end - start)};
}

static inline bool pg_json_is_space(char c)
{
    return (unsigned char)c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t');
}

/* In valid text: to the next key, value or closing bracket. */
static inline const char *pg_json_skip_separators(const char *at)
{
    while (*at == ',' || *at == ':' || pg_json_is_space(*at))
        at++;
    return at;
}

static inline bool pg_json_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Whether it is ASCII and stands for itself in a string. */
static inline bool pg_json_is_plain(char c)
{
    return (signed char)c >= ' ' && c != '"' && c != '\\';
}

/* -1 unless `c` is a hexadecimal digit. */
static inline int pg_json_hex_value(char c)
{
    int lower = pg_ascii_lower(c);

    if (pg_json_is_digit(c))
        return c - '0';
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

/* Eight bytes at a time. A search flags a byte by its top bit. Borrows can flag bytes after the
 * first match too, so only the first flag counts. */
#define PG_WORD_OF(byte) (UINT64_C(0x0101010101010101) * (byte))

static inline uint64_t pg_word_load(const char *at)
{
    uint64_t word;

    memcpy(&word, at, sizeof word);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word;
}

static inline void pg_word_store(char *at, uint64_t word)
{
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    memcpy(at, &word, sizeof word);
}

static inline uint64_t pg_word_find_quote_or_backslash(uint64_t word)
{
    uint64_t quotes = (word ^ PG_WORD_OF('"')) - PG_WORD_OF(1);
    uint64_t backslashes = (word ^ PG_WORD_OF('\\')) - PG_WORD_OF(1);

    return (quotes | backslashes) & ~word & PG_WORD_OF(0x80);
}

/* Finds what is not plain: quotes, backslashes, control characters and all that is not ASCII. */
static inline uint64_t pg_word_find_special(uint64_t word)
{
    uint64_t quotes = (word ^ PG_WORD_OF('"')) - PG_WORD_OF(1);
    uint64_t backslashes = (word ^ PG_WORD_OF('\\')) - PG_WORD_OF(1);

    return (quotes | backslashes | (word - PG_WORD_OF(' ')) | word) & PG_WORD_OF(0x80);
}

static inline uint64_t pg_word_find_non_digit(uint64_t word)
{
    uint64_t values = word ^ PG_WORD_OF('0');

    return ((values + PG_WORD_OF(0x80 - 10)) | values) & PG_WORD_OF(0x80);
}

/* The number that the word's first `count` bytes spell. They are digits, and from 1 to 8. */
static inline uint32_t pg_word_digits_value(uint64_t word, unsigned count)
{
    word = (word ^ PG_WORD_OF('0')) << 8 * (PG_WORD_SIZE - count);
    word = (word * 10 + (word >> 8)) & UINT64_C(0x00FF00FF00FF00FF);
    word = (word * 100 + (word >> 16)) & UINT64_C(0x0000FFFF0000FFFF);
    return (uint32_t)(word * 10000 + (word >> 32));
}

static inline unsigned pg_word_first(uint64_t flags)
{
    return (unsigned)__builtin_ctzll(flags) / 8;
}

/* A span is the most that every processor of a kind can search at once. Of a search's flags only
 * the first counts. */
#ifdef __SSE2__
#define PG_SPAN_SIZE 16

static inline __m128i pg_span_quotes_and_backslashes(__m128i span)
{
    return _mm_or_si128(_mm_cmpeq_epi8(span, _mm_set1_epi8('"')),
                        _mm_cmpeq_epi8(span, _mm_set1_epi8('\\')));
}

static inline uint64_t pg_span_find_quote_or_backslash(const char *at)
{
    __m128i span = _mm_loadu_si128((const __m128i *)at);

    return (unsigned)_mm_movemask_epi8(pg_span_quotes_and_backslashes(span));
}

static inline uint64_t pg_span_find_special(const char *at)
{
    __m128i span = _mm_loadu_si128((const __m128i *)at);
    __m128i not_printable = _mm_cmplt_epi8(span, _mm_set1_epi8(' '));

    return (unsigned)_mm_movemask_epi8(
        _mm_or_si128(pg_span_quotes_and_backslashes(span), not_printable));
}

static inline unsigned pg_span_first(uint64_t flags)
{
    return (unsigned)__builtin_ctzll(flags);
}
#else
#define PG_SPAN_SIZE PG_WORD_SIZE
#define pg_span_find_quote_or_backslash(at) pg_word_find_quote_or_backslash(pg_word_load(at))
#define pg_span_find_special(at) pg_word_find_special(pg_word_load(at))
#define pg_span_first(flags) pg_word_first(flags)
#endif

/* Reads up to seven digits and the comma after them, as in a list of token ids, with no branch on
 * their number. Returns the bytes read, or 0 if anything else is there. */
static inline unsigned pg_json_take_id(const char *at, const char *end, uint32_t *id)
{
    if (end - at < PG_WORD_SIZE)
        return 0;
    uint64_t word = pg_word_load(at), others = pg_word_find_non_digit(word);
    unsigned count = others ? pg_word_first(others) : 0;

    if (!count || at[count] != ',')
        return 0;
    *id = pg_word_digits_value(word, count);
    return count + 1;
}

/* The first byte that is not plain, or `end`. */
static inline const char *pg_json_skip_plain(const char *at, const char *end)
{
    for (; end - at >= PG_WORD_SIZE; at += PG_WORD_SIZE) {
        uint64_t special = pg_word_find_special(pg_word_load(at));
        if (special)
            return at + pg_word_first(special);
    }
    while (at < end && pg_json_is_plain(*at))
        at++;
    return at;
}
