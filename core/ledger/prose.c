#include "ledger/prose.h"

#include "ledger/compose.h"
#include "json/value.h"

void pg_prose_forget_front(pg_prose *prose)
{
    pg_buf *text = &prose->text;

    if (text->len > PG_MAX_STOP_SIZE)
        pg_buf_splice(text, 0, text->len - PG_MAX_STOP_SIZE, PG_STR(""));
    if (text->cap > 4 * PG_KIB)
        pg_buf_resize(text, PG_KIB);
}

void pg_prose_release(pg_ledger *ledger, pg_prose *prose, pg_buf *out)
{
    if (prose->held)
        pg_compose_text(ledger, prose,
                        pg_str_after(pg_buf_str(&prose->text), prose->text.len - prose->held), out);
    prose->held = 0;
}

/* Of an event that crosses min_tokens, only the engine knows which text lies past that. */
static bool may_stop(const pg_ledger *ledger, const pg_event *event)
{
    uint32_t made = ledger->sent.output_ids;

    return ledger->sent.lacks_ids || made - event->id_count >= ledger->min_tokens ||
           (event->finished && made > ledger->min_tokens);
}

/* An engine cuts its text at the first stop string that it sees. That may overlap an earlier one,
 * which began before the seam, so the part that was cut is put back for a search. */
static void find_stop_in_cut(pg_passage *self, pg_prose *prose)
{
    pg_ledger *ledger = self->ledger;
    pg_str named = self->event->stop_reason;
    size_t known = prose->text.len;
    bool is_at_end = prose == &ledger->content || self->event->content.len <= 2;

    if (!self->event->finished || !is_at_end || !ledger->is_resumed || !ledger->engine_stops ||
        ledger->keeps_stop || pg_json_type_of(named) != PG_JSON_STRING)
        return;
    pg_json_unescape(&prose->text, (pg_str){named.ptr + 1, named.len - 2});
    pg_str text = pg_buf_str(&prose->text);
    pg_str found = pg_stops_find(&ledger->stops, text, text.len - known);
    if (found.ptr && found.ptr < text.ptr + known)
        self->stop_text = found;
    else
        prose->text.len = known;
}

/* No text came with the end of this prose. */
static void end_prose(pg_passage *self, pg_prose *prose)
{
    size_t from = prose->text.len - prose->held;

    if (prose->held && !self->stop_text.ptr) {
        find_stop_in_cut(self, prose);
        if (self->stop_text.ptr) {
            prose->text.len = PG_MAX((size_t)(self->stop_text.ptr - prose->text.ptr), from);
            prose->held = prose->text.len - from;
        }
    }
    pg_prose_release(self->ledger, prose, self->out);
}

/* Adds the JSON string `value` to the prose. Returns what the client is to get in its place, kept
 * in `scratch`; or absent if that is the same. With `is_last`, no stop string can end later. */
static pg_str advance(pg_passage *self, pg_prose *prose, pg_str value, bool is_last,
                      pg_buf *scratch)
{
    pg_ledger *ledger = self->ledger;
    size_t known = prose->text.len, from = known - prose->held;

    if (!value.ptr) {
        if (is_last)
            end_prose(self, prose);
        return PG_STR_NONE;
    }
    if (self->stop_text.ptr)
        return PG_STR("\"\"");
    if (pg_ledger_is_keeping(ledger) || ledger->stops.packed.len)
        pg_json_unescape(&prose->text, (pg_str){value.ptr + 1, value.len - 2});
    if (!ledger->stops.packed.len ||
        (ledger->engine_stops && !ledger->is_resumed && !self->event->breaks))
        return PG_STR_NONE;

    if (may_stop(ledger, self->event))
        self->stop_text =
            pg_stops_find(&ledger->stops, pg_buf_str(&prose->text), prose->text.len - known);
    if (!self->stop_text.ptr && from < known)
        find_stop_in_cut(self, prose);
    pg_str text = pg_buf_str(&prose->text);
    size_t to = text.len;
    self->out->failed |= prose->text.failed;
    if (self->stop_text.ptr)
        to = (size_t)(self->stop_text.ptr - text.ptr) +
             (ledger->keeps_stop ? self->stop_text.len : 0);
    else if (!is_last && !ledger->keeps_stop)
        to -= pg_stops_begun(&ledger->stops, text);
    to = PG_MAX(to, from);
    prose->held = self->stop_text.ptr ? 0 : text.len - to;
    if (from == known && to == text.len)
        return PG_STR_NONE;
    pg_json_add_string(scratch, (pg_str){text.ptr + from, to - from});
    self->out->failed |= scratch->failed;
    return pg_buf_str(scratch);
}

void pg_prose_record(pg_passage *self)
{
    pg_ledger *ledger = self->ledger;
    const pg_event *event = self->event;
    bool is_last = event->finished || event->has_tool_calls;
    pg_str reasoning = event->reasoning[event->reasoning[0].ptr ? 0 : 1];

    pg_str changed = advance(self, &ledger->reasoning, reasoning, is_last || event->content.len > 2,
                             &self->texts[0]);
    for (int i = 0; i < 2; i++) {
        ledger->names_reasoning[i] |= event->reasoning[i].len > 2;
        if (changed.ptr)
            pg_patch_replace(&self->patch, event->reasoning[i], changed);
    }
    changed = advance(self, &ledger->content, event->content, is_last, &self->texts[1]);
    if (changed.ptr)
        pg_patch_replace(&self->patch, event->content, changed);
}
