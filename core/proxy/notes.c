#include "proxy/notes.h"

#include "util/utf8.h"

#define MAX_NAME 255
#define MAX_TEXT 1024
#define FEW_NOTES 12
#define MARK_WORDS 16
#define USUAL_SIZE 320                 /* three scores for each of two backends */
#define MAX_SPARE_BYTES (256 * PG_KIB) /* about 5,000 scores */

/* The key, the URL and the text follow it. */
typedef struct {
    double number;
    uint16_t text_len;
    uint8_t key_len, url_len, kind;
} note_head;

static pg_str take(pg_str *packed, size_t len)
{
    pg_str front = {packed->ptr, len};

    *packed = pg_str_after(*packed, len);
    return front;
}

bool pg_notes_next(pg_str *packed, pg_note *note)
{
    note_head head;

    if (!packed->len)
        return false;
    memcpy(&head, take(packed, sizeof head).ptr, sizeof head);
    note->kind = (pg_note_kind)head.kind;
    note->number = head.number;
    note->key = take(packed, head.key_len);
    note->url = take(packed, head.url_len);
    note->text = take(packed, head.text_len);
    return true;
}

static bool append(pg_buf *out, const pg_note *note)
{
    note_head head = {note->number, (uint16_t)note->text.len, (uint8_t)note->key.len,
                      (uint8_t)note->url.len, (uint8_t)note->kind};
    size_t size = sizeof head + note->key.len + note->url.len + note->text.len;

    if (!pg_buf_reserve(out, out->cap ? size : PG_MAX(size, USUAL_SIZE)))
        return false;
    char *at = out->ptr + out->len;
    memcpy(at, &head, sizeof head);
    pg_copy_short(at += sizeof head, note->key);
    pg_copy_short(at += note->key.len, note->url);
    pg_copy_short(at + note->url.len, note->text);
    out->len += size;
    return true;
}

/* Weak but quick: equal marks cost only a search. */
static uint64_t mix_in(uint64_t hash, pg_str text)
{
    const uint64_t odd = UINT64_C(0x9E3779B97F4A7C15);
    uint64_t word = 0;

    for (; text.len > sizeof word; text = pg_str_after(text, sizeof word)) {
        memcpy(&word, text.ptr, sizeof word);
        hash = (hash ^ word) * odd;
    }
    pg_copy_short((char *)&word, text);
    hash = (hash ^ word) * odd;
    return (hash ^ hash >> 32) * odd;
}

/* False if there was none. */
static bool remove_note(pg_notes *notes, pg_str key, pg_str url)
{
    pg_str all = pg_buf_str(&notes->packed), rest = all;
    pg_note known;

    for (const char *start = rest.ptr; pg_notes_next(&rest, &known); start = rest.ptr) {
        if (pg_str_eq(known.url, url) && pg_str_eq(known.key, key)) {
            pg_buf_splice(&notes->packed, (size_t)(start - all.ptr), (size_t)(rest.ptr - start),
                          PG_STR(""));
            notes->counts[url.len > 0]--;
            return true;
        }
    }
    return false;
}

/* Returns whether it had its mark already. One that has no room gets none. */
static bool mark(pg_notes *notes, const pg_note *note, bool has_room)
{
    uint64_t hash = mix_in(mix_in(0, note->key), note->url) >> 32;
    uint64_t *word = notes->marks ? &notes->marks[hash / 64 % MARK_WORDS] : &notes->few_marks;
    uint64_t bit = (uint64_t)1 << hash % 64, before = *word;

    *word |= has_room ? bit : 0;
    return before & bit;
}

static void widen_marks(pg_notes *notes)
{
    pg_str rest = pg_buf_str(&notes->packed);

    notes->marks = pg_alloc(MARK_WORDS * sizeof *notes->marks);
    for (pg_note known; pg_notes_next(&rest, &known);)
        mark(notes, &known, true);
}

/* False if the note is new, and `limit` of its kind are there already. */
static bool keep(pg_notes *notes, const pg_note *note, int limit)
{
    uint8_t *count = &notes->counts[note->url.len > 0];

    if (!notes->marks && notes->counts[0] + notes->counts[1] >= FEW_NOTES)
        widen_marks(notes);
    bool replaces = mark(notes, note, *count < limit) && remove_note(notes, note->key, note->url);
    if (note->kind == PG_NOTE_NONE)
        return true;
    if (!replaces && *count >= limit)
        return false;
    *count += append(&notes->packed, note);
    return true;
}

void pg_notes_set(pg_notes *notes, const pg_note *note)
{
    pg_note cut = {pg_utf8_cut(note->key, MAX_NAME), pg_utf8_cut(note->url, MAX_NAME), note->kind,
                   note->number, pg_utf8_cut(note->text, MAX_TEXT)};
    bool is_kept = keep(notes, &cut, PG_MAX_NOTES);

    if (!cut.url.len || (is_kept && !notes->spare.len))
        return;
    /* The older changes go, so that none of them can outlast a later one. */
    if (notes->spare.len >= MAX_SPARE_BYTES || !append(&notes->spare, &cut))
        pg_notes_drop_spare(notes);
}

void pg_notes_choose(pg_notes *notes, pg_str url)
{
    pg_str rest = pg_buf_str(&notes->spare);

    url = pg_utf8_cut(url, MAX_NAME);
    for (pg_note note; pg_notes_next(&rest, &note);) {
        if (pg_str_eq(note.url, url))
            keep(notes, &note, 2 * PG_MAX_NOTES);
    }
    pg_notes_drop_spare(notes);
}

void pg_notes_drop_spare(pg_notes *notes)
{
    pg_buf_free(&notes->spare);
}

void pg_notes_free(pg_notes *notes)
{
    free(notes->marks);
    pg_buf_free(&notes->packed);
    pg_buf_free(&notes->spare);
}
