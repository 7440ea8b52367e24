/* The string scanner for any instruction set. It takes 64 bytes at a time and reasons on masks of
 * one bit a byte, so that neither escapes nor multi-byte characters slow it down.
 *
 * The including file defines SIMD_TARGET, SIMD_WIDTH and the functions declared first. */
#pragma once

#include <string.h>

#include "json/simd.h"

#define SIMD_INLINE SIMD_TARGET __attribute__((always_inline)) static inline
#define PARTS (PG_JSON_BLOCK / SIMD_WIDTH)
#define UNROLLED _Pragma("GCC unroll 4")

typedef uint8_t vector __attribute__((vector_size(SIMD_WIDTH)));

SIMD_INLINE vector all_of(uint8_t byte);
SIMD_INLINE vector high_nibbles(vector bytes);
SIMD_INLINE vector lookup(const uint8_t table[16], vector nibbles);
/* Looks up each byte's low nibble. A byte that is not ASCII may give 0 instead. */
SIMD_INLINE vector lookup_ascii(const uint8_t table[16], vector bytes);
/* a - b, but at least 0. */
SIMD_INLINE vector excess(vector a, vector b);
SIMD_INLINE uint64_t where_equal(const vector a[PARTS], const vector b[PARTS]);
/* Only for bytes up to 0x7F. */
SIMD_INLINE uint64_t where_greater(const vector a[PARTS], const vector b[PARTS]);

SIMD_INLINE vector load(const char *block, size_t part)
{
    vector bytes;

    memcpy(&bytes, block + part * SIMD_WIDTH, sizeof bytes);
    return bytes;
}

SIMD_INLINE uint64_t find_byte(const char *block, uint8_t byte)
{
    vector bytes[PARTS], wanted[PARTS];

    UNROLLED
    for (size_t i = 0; i < PARTS; i++) {
        bytes[i] = load(block, i);
        wanted[i] = all_of(byte);
    }
    return where_equal(bytes, wanted);
}

/* Finds / b f n r t, by a hash that gives each its own slot. */
SIMD_INLINE uint64_t find_escape_letters(const char *block)
{
#define SLOT(c) [((c) ^ (c) >> 4) & 15] = (c)
    static const uint8_t letters[16] = {SLOT('/'), SLOT('b'), SLOT('f'),
                                        SLOT('n'), SLOT('r'), SLOT('t')};
#undef SLOT
    vector bytes[PARTS], wanted[PARTS];

    UNROLLED
    for (size_t i = 0; i < PARTS; i++) {
        bytes[i] = load(block, i);
        wanted[i] = lookup_ascii(letters, bytes[i] ^ high_nibbles(bytes[i]));
    }
    return where_equal(bytes, wanted);
}

/* In the ASCII table, columns 1 to 6 hold digits in rows 3, 4 and 6; 0 and 7 to 9 only in row 3. */
SIMD_INLINE uint64_t find_hex_digits(const char *block)
{
    static const uint8_t column_rank[16] = {1, 2, 2, 2, 2, 2, 2, 1, 1, 1};
    static const uint8_t row_rank[16] = {2, 2, 2, 0, 1, 2, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2};
    vector columns[PARTS], rows[PARTS];

    UNROLLED
    for (size_t i = 0; i < PARTS; i++) {
        columns[i] = lookup_ascii(column_rank, load(block, i));
        rows[i] = lookup(row_rank, high_nibbles(load(block, i)));
    }
    return where_greater(columns, rows);
}

SIMD_INLINE uint64_t where_nonzero(const vector bytes[PARTS])
{
    const vector zeroes[PARTS] = {0};

    return ~where_equal(bytes, zeroes);
}

/* The ways in which two neighbouring bytes can be wrong. Each is a condition on three nibbles, so
 * three lookups find them all (Keiser and Lemire, "Validating UTF-8 in less than one instruction
 * per byte"). */
enum {
    CUT_SHORT = 1 << 0,  /* C0..FF, then no continuation byte */
    STRAY = 1 << 1,      /* 00..7F 80..BF */
    OVERLONG_2 = 1 << 2, /* C0..C1 80..BF */
    OVERLONG_3 = 1 << 3, /* E0 80..9F */
    SURROGATE = 1 << 4,  /* ED A0..BF */
    BAD_4_LOW = 1 << 5,  /* F0 or F5..FF, 80..8F */
    BAD_4_HIGH = 1 << 6, /* F4..FF 90..BF */
    CONTINUED = 1 << 7,  /* 80..BF 80..BF, which is right only within a long character */
    ANY_LOW = CUT_SHORT | STRAY | CONTINUED,
    ANY_CONTINUATION = STRAY | OVERLONG_2 | CONTINUED,
    PAST_F4 = ANY_LOW | BAD_4_LOW | BAD_4_HIGH,
};

/* Nonzero at each control character, and at each byte that UTF-8 forbids after those before it. */
SIMD_INLINE vector bad_characters(const char *block, size_t part)
{
    // clang-format off
    static const uint8_t by_previous_high[16] = {
        STRAY, STRAY, STRAY, STRAY, STRAY, STRAY, STRAY, STRAY,
        CONTINUED, CONTINUED, CONTINUED, CONTINUED,
        [0xC] = CUT_SHORT | OVERLONG_2,
        [0xD] = CUT_SHORT,
        [0xE] = CUT_SHORT | OVERLONG_3 | SURROGATE,
        [0xF] = CUT_SHORT | BAD_4_LOW | BAD_4_HIGH,
    };
    static const uint8_t by_previous_low[16] = {
        [0x0] = ANY_LOW | OVERLONG_2 | OVERLONG_3 | BAD_4_LOW,
        [0x1] = ANY_LOW | OVERLONG_2, ANY_LOW, ANY_LOW,
        [0x4] = ANY_LOW | BAD_4_HIGH,
        [0x5] = PAST_F4, PAST_F4, PAST_F4, PAST_F4, PAST_F4, PAST_F4, PAST_F4, PAST_F4,
        [0xD] = PAST_F4 | SURROGATE, PAST_F4, PAST_F4,
    };
    static const uint8_t by_own_high[16] = {
        CUT_SHORT, CUT_SHORT, CUT_SHORT, CUT_SHORT, CUT_SHORT, CUT_SHORT, CUT_SHORT, CUT_SHORT,
        [0x8] = ANY_CONTINUATION | OVERLONG_3 | BAD_4_LOW,
        [0x9] = ANY_CONTINUATION | OVERLONG_3 | BAD_4_HIGH,
        [0xA] = ANY_CONTINUATION | SURROGATE | BAD_4_HIGH,
        [0xB] = ANY_CONTINUATION | SURROGATE | BAD_4_HIGH,
        CUT_SHORT, CUT_SHORT, CUT_SHORT, CUT_SHORT,
    };
    // clang-format on
    vector bytes = load(block, part), previous = load(block - 1, part);
    vector pair_faults = lookup(by_previous_high, high_nibbles(previous)) &
                         lookup(by_previous_low, previous & all_of(15)) &
                         lookup(by_own_high, high_nibbles(bytes));
    /* The top bit is set two bytes after E0..FF and three after F0..FF. */
    vector within_long = excess(load(block - 2, part), all_of(0xE0 - CONTINUED)) |
                         excess(load(block - 3, part), all_of(0xF0 - CONTINUED));

    return (pair_faults ^ (within_long & all_of(CONTINUED))) | excess(all_of(' '), bytes);
}

SIMD_INLINE uint64_t find_bad_characters(const char *block)
{
    vector faults[PARTS];

    UNROLLED
    for (size_t i = 0; i < PARTS; i++)
        faults[i] = bad_characters(block, i);
    return where_nonzero(faults);
}

/* Finds the bytes that a backslash escapes. `carry` is 1 if the block's first byte is one, and is
 * updated for the next block. */
SIMD_INLINE uint64_t find_escaped(uint64_t backslashes, uint64_t *carry)
{
    const uint64_t even = UINT64_C(0x5555555555555555);
    uint64_t runs = backslashes & ~*carry;
    /* Every other backslash of a run escapes, from its first. Adding its first bit clears a run,
     * which tells those that start at even places from the rest. */
    uint64_t odd_runs = runs + (runs & ~(runs << 1) & even);
    uint64_t escaping = runs & (odd_runs ^ even);
    uint64_t escaped = escaping << 1 | *carry;

    *carry = escaping >> 63;
    return escaped;
}

/* What a block passes on to the next. */
typedef struct {
    uint64_t escaped;
    uint64_t digits;  /* the bytes that must be hexadecimal digits */
    uint64_t respelt; /* the escaped u and / of the last block */
} carries;

/* Returns the unescaped quotes and sets `bad` to the bytes that break an escape. The block's first
 * `seen` bytes are left out of both masks. */
SIMD_INLINE uint64_t check_escapes(carries *carry, const char *block, unsigned seen, uint64_t *bad)
{
    uint64_t quotes = find_byte(block, '"') >> seen;
    uint64_t backslashes = find_byte(block, '\\') >> seen;
    uint64_t letter_u = find_byte(block, 'u') >> seen;
    uint64_t escapable = quotes | backslashes | letter_u | find_escape_letters(block) >> seen;
    uint64_t escaped = find_escaped(backslashes, &carry->escaped);
    /* Spreads each \u to the four bytes after it. Where two overlap, the sum still has the bit of
     * the second's backslash, which is no digit. */
    unsigned __int128 digits = (unsigned __int128)(escaped & letter_u) * 0x1E;

    *bad = (escaped & ~escapable) |
           (((uint64_t)digits | carry->digits) & ~(find_hex_digits(block) >> seen));
    carry->digits = (uint64_t)(digits >> 64);
    carry->respelt = escaped & (letter_u | find_byte(block, '/') >> seen);
    return quotes & ~escaped;
}

/* Every block gets every check: branches that follow the text cost more than they save. */
SIMD_TARGET static const char *check_string(const char *at, const char *end, const char **respelt)
{
    const char *last_block = end - PG_JSON_BLOCK, *first = NULL;
    carries carry = {0};
    vector faults[PARTS] = {0};
    uint64_t closing = 0, bad = 0;

    for (; at <= last_block; at += PG_JSON_BLOCK) {
        closing = check_escapes(&carry, at, 0, &bad);
        if (closing | bad)
            break;
        if (!first && carry.respelt)
            first = at + __builtin_ctzll(carry.respelt) - 1;
        UNROLLED
        for (size_t i = 0; i < PARTS; i++)
            faults[0] |= bad_characters(at, i);
    }
    if (at == end || where_nonzero(faults))
        return NULL;

    /* A short last block overlaps the one before it. */
    const char *block = PG_MIN(at, last_block);
    unsigned seen = (unsigned)(at - block);

    if (seen)
        closing = check_escapes(&carry, block, seen, &bad);
    bad |= find_bad_characters(block) >> seen;
    uint64_t through_quote = closing ^ (closing - 1);
    if (!closing || bad & through_quote)
        return NULL;
    const char *quote = at + __builtin_ctzll(closing);
    if (!first && carry.respelt & through_quote)
        first = at + __builtin_ctzll(carry.respelt) - 1;
    *respelt = first ? first : quote;
    return quote + 1;
}

SIMD_TARGET static const char *skip_string(const char *at, const char *end)
{
    const char *last_block = end - PG_JSON_BLOCK;
    uint64_t carry = 0;

    for (; at < last_block; at += PG_JSON_BLOCK) {
        uint64_t closing = find_byte(at, '"') & ~find_escaped(find_byte(at, '\\'), &carry);
        if (closing)
            return at + __builtin_ctzll(closing) + 1;
    }
    unsigned seen = (unsigned)(at - last_block);
    uint64_t escaped = find_escaped(find_byte(last_block, '\\') >> seen, &carry);

    return at + __builtin_ctzll(find_byte(last_block, '"') >> seen & ~escaped) + 1;
}

SIMD_TARGET static const char *find_respelling(const char *at, const char *end)
{
    for (; end - at > PG_JSON_BLOCK; at += PG_JSON_BLOCK) {
        uint64_t found = find_byte(at, '\\') & (find_byte(at + 1, 'u') | find_byte(at + 1, '/'));
        if (found)
            return at + __builtin_ctzll(found);
    }
    return at;
}
