/* What scripts have noted about a request, or about a backend as a candidate for it. */
#pragma once

#include "util/buf.h"

typedef enum { PG_NOTE_NONE, PG_NOTE_NUMBER, PG_NOTE_BOOLEAN, PG_NOTE_TEXT } pg_note_kind;

typedef struct {
    pg_str key;
    pg_str url; /* empty unless it is about a backend */
    pg_note_kind kind;
    double number;
    pg_str text;
} pg_note;

/* All zeroes has none. `packed` holds no pointer, so it can be copied anywhere. */
typedef struct {
    pg_buf packed;
    /* Every change about a backend from the first that found no room. A policy scores them all
     * before it chooses, so any of these may yet be the ones that matter. */
    pg_buf spare;
    /* A bit for each note that was ever kept, by its hash. A new note then needs no search. There
     * is one word of them until the notes are too many for that. */
    uint64_t few_marks, *marks;
    uint8_t counts[2]; /* about the request, and about backends */
} pg_notes;

#define PG_MAX_NOTES 64 /* of each of those two */

/* Replaces the note with that key and URL; PG_NOTE_NONE only removes it. Long texts are cut, and a
 * new note past the limit is left out. */
void pg_notes_set(pg_notes *notes, const pg_note *note);

/* This backend is chosen. What was left out about it is kept after all, up to twice the limit, and
 * what was left out about others is forgotten. */
void pg_notes_choose(pg_notes *notes, pg_str url);

/* None is chosen for now. */
void pg_notes_drop_spare(pg_notes *notes);

void pg_notes_free(pg_notes *notes);

/* Takes the first note off `packed`, whose bytes it borrows. */
bool pg_notes_next(pg_str *packed, pg_note *note);
