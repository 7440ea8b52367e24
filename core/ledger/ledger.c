#include "ledger/ledger.h"

#include <stdatomic.h>

#include "http/limits.h"
#include "http/sse.h"
#include "ledger/compose.h"
#include "ledger/passage.h"
#include "ledger/prose.h"
#include "json/value.h"

/* Far more than a character takes. Past it the engine's parser is reading a tool call. */
#define MAX_WITHHELD (16 * PG_KIB)

static atomic_size_t total_size;

pg_ledger *pg_ledger_new(void)
{
    pg_ledger *ledger = PG_NEW(pg_ledger);

    ledger->sent = PG_EMPTY_ANSWER;
    ledger->choices = 1;
    return ledger;
}

void pg_ledger_free(pg_ledger *ledger)
{
    if (!ledger)
        return;
    total_size -= ledger->charged;
    pg_buf_free(&ledger->stops.packed);
    pg_buf_free(&ledger->head);
    pg_buf_free(&ledger->content.text);
    pg_buf_free(&ledger->reasoning.text);
    pg_buf_free(&ledger->withheld);
    pg_buf_free(&ledger->logprobs);
    pg_ids_free(&ledger->ids);
    free(ledger);
}

size_t pg_ledger_total_size(void)
{
    return total_size;
}

static void overflow(pg_ledger *ledger)
{
    ledger->overflowed = true;
    total_size -= ledger->charged;
    ledger->charged = 0;
    pg_ids_free(&ledger->ids);
    pg_buf_free(&ledger->logprobs);
}

static void charge(pg_ledger *ledger)
{
    const pg_buf *parts[] = {&ledger->ids.bytes, &ledger->content.text, &ledger->reasoning.text,
                             &ledger->logprobs};
    size_t used = 0, size = 0;
    bool fits = true;

    for (size_t i = 0; i < PG_COUNT(parts) && pg_ledger_is_keeping(ledger); i++) {
        used += parts[i]->len;
        size += parts[i]->cap;
        fits &= !parts[i]->failed;
    }
    if (size != ledger->charged) {
        size_t change = size - ledger->charged; /* wraps when shrinking, and the sum wraps back */
        size_t total = atomic_fetch_add(&total_size, change) + change;
        fits &= size < ledger->charged || total <= pg_limits.max_ledgers_size;
        ledger->charged = size;
    }
    if (!fits || used > pg_limits.max_ledger_size)
        overflow(ledger);
    if (!pg_ledger_is_keeping(ledger)) {
        pg_prose_forget_front(&ledger->content);
        pg_prose_forget_front(&ledger->reasoning);
    }
}

bool pg_ledger_finished(const pg_ledger *ledger)
{
    const pg_answer *sent = &ledger->sent;

    return sent->choices_finished == sent->choices_begun &&
           (uint32_t)__builtin_popcountll(sent->choices_finished) >= ledger->choices;
}

bool pg_ledger_has_ids(const pg_ledger *ledger)
{
    const pg_answer *sent = &ledger->sent;

    return sent->prompt_ids && !sent->lacks_ids &&
           ledger->ids.count == sent->prompt_ids + sent->output_ids;
}

uint32_t pg_ledger_output_ids(const pg_ledger *ledger)
{
    uint32_t settled = ledger->sent.output_ids - ledger->unsettled;

    return settled - PG_MIN(ledger->given_up, settled);
}

/* Goes back to the last text, for another leg to go on from there. */
static void rewind_to_text(pg_ledger *ledger)
{
    pg_answer *sent = &ledger->sent;

    sent->output_ids = pg_ledger_output_ids(ledger);
    if (!sent->output_events)
        sent->prompt_ids = sent->output_ids = 0; /* the next leg may be another model's */
    pg_ids_cut(&ledger->ids, sent->prompt_ids + sent->output_ids);
    pg_buf_free(&ledger->withheld);
    ledger->has_prompt_ids &= ledger->events > 0;
    ledger->unsettled = ledger->given_up = 0;
}

static void change_source(pg_ledger *ledger, int source)
{
    pg_answer *sent = &ledger->sent;

    if (ledger->source && sent->choices_finished) {
        /* A script is joining whole answers into one stream. */
        *sent = PG_EMPTY_ANSWER;
        ledger->unsettled = ledger->given_up = 0;
        overflow(ledger);
        ledger->stopped = ledger->has_usage = ledger->has_prompt_ids = false;
        ledger->content.text.len = ledger->reasoning.text.len = 0;
        ledger->content.held = ledger->reasoning.held = 0;
    } else if (ledger->source) {
        rewind_to_text(ledger);
        sent->usage = PG_NO_USAGE;
        sent->done = false;
        ledger->is_resumed = ledger->events > 0;
    }
    ledger->source = source;
}

static void record_tokens(pg_passage *self)
{
    pg_ledger *ledger = self->ledger;
    const pg_event *event = self->event;
    uint32_t prompt_ids = ledger->sent.prompt_ids;

    /* A later leg's prompt has the output in it. */
    self->brings_prompt = event->prompt_ids.ptr && !prompt_ids && !ledger->sent.output_events;
    if (pg_ledger_is_keeping(ledger) && self->brings_prompt) {
        ledger->sent.lacks_ids |= ledger->ids.count || !pg_ids_add(&ledger->ids, event->prompt_ids);
    }
    if (pg_ledger_is_keeping(ledger) && event->id_count && event->ids.ptr)
        ledger->sent.lacks_ids |= !pg_ids_add(&ledger->ids, event->ids);
    pg_answer_add(&ledger->sent, event);
    if (!self->brings_prompt)
        ledger->sent.prompt_ids = prompt_ids;
    if (event->breaks)
        ledger->sent.usage = PG_NO_USAGE;

    if (!event->output_bytes && !event->finished) {
        ledger->unsettled += event->id_count;
        return;
    }
    ledger->unsettled = ledger->given_up = 0;
    ledger->last_ids = event->id_count;
    ledger->last_lacks_ids = !event->ids.ptr;
    if (event->logprobs.ptr && !ledger->is_chat && pg_ledger_is_keeping(ledger)) {
        ledger->logprobs.len = 0;
        pg_buf_add(&ledger->logprobs, event->logprobs);
    }
}

static void release_withheld(pg_ledger *ledger, pg_buf *out)
{
    if (!ledger->withheld.len)
        return;
    pg_buf_add(out, pg_buf_str(&ledger->withheld));
    pg_buf_free(&ledger->withheld);
    ledger->events++;
}

static void release_all(pg_ledger *ledger, pg_buf *out)
{
    release_withheld(ledger, out);
    pg_prose_release(ledger, &ledger->reasoning, out);
    pg_prose_release(ledger, &ledger->content, out);
}

static void mend_finish(pg_passage *self)
{
    const pg_event *event = self->event;

    if (event->breaks) {
        pg_patch_replace(&self->patch, event->finish_reason, PG_STR("null"));
        pg_patch_replace(&self->patch, event->stop_reason, PG_STR("null"));
    } else if (self->stop_text.ptr && event->finished) {
        pg_json_add_string(&self->stop, self->stop_text);
        self->out->failed |= self->stop.failed;
        pg_patch_replace(&self->patch, event->finish_reason, PG_STR("\"stop\""));
        pg_patch_replace(&self->patch, event->stop_reason, pg_buf_str(&self->stop));
    }
}

/* Returns the extras that stay. */
static unsigned remove_extras(pg_passage *self)
{
    const pg_event *event = self->event;
    unsigned hidden = self->ledger->hidden | (event->breaks ? PG_EXTRA_USAGE : 0), shown = 0;

    if (self->ledger->is_resumed && event->prompt_ids.ptr &&
        (self->ledger->has_prompt_ids || !self->brings_prompt))
        hidden |= PG_EXTRA_PROMPT_IDS;
    for (int i = 0; i < event->extra_count; i++) {
        if (event->extras[i].kind & hidden)
            pg_patch_remove(&self->patch, event->extras[i].member);
    }
    shown |= event->has_usage ? PG_EXTRA_USAGE : 0;
    shown |= event->id_count ? PG_EXTRA_IDS : 0;
    shown |= event->prompt_ids.ptr ? PG_EXTRA_PROMPT_IDS : 0;
    return shown & ~hidden;
}

/* Whether the client would not have had the event, but for Perigee or for a break. */
static bool is_needless(const pg_ledger *ledger, const pg_event *event, unsigned shown)
{
    if (!event->choice_count)
        return event->has_usage && !shown && !event->error.ptr;
    if (event->output_bytes || event->finished || event->has_role || event->logprobs.ptr ||
        event->error.ptr || shown & ~(unsigned)PG_EXTRA_USAGE)
        return false;
    return event->breaks || ledger->is_resumed || (event->id_count && event->delta.len == 2);
}

/* Whether the event lists tokens that another leg would make, and list, again. */
static bool must_wait_for_text(const pg_ledger *ledger, const pg_event *event)
{
    if (!ledger->sees_tokens || event->output_bytes || event->has_role || event->error.ptr)
        return false;
    return (ledger->unsettled || event->logprobs.ptr) && pg_ledger_is_keeping(ledger) &&
           !ledger->sent.choices_finished;
}

static void send_on(pg_passage *self, pg_str text, pg_str data)
{
    pg_ledger *ledger = self->ledger;
    const pg_event *event = self->event;
    unsigned shown = remove_extras(self);

    if (is_needless(ledger, event, shown))
        return;
    ledger->has_prompt_ids |= (shown & PG_EXTRA_PROMPT_IDS) != 0;
    ledger->has_usage |= shown & PG_EXTRA_USAGE && ledger->sent.choices_finished;
    if (must_wait_for_text(ledger, event)) {
        pg_patch_write(&self->patch, text, data, &ledger->withheld);
        self->out->failed |= ledger->withheld.failed;
        if (ledger->withheld.len > MAX_WITHHELD) {
            ledger->ids_lead = true;
            release_withheld(ledger, self->out);
        }
        return;
    }
    release_withheld(ledger, self->out);
    pg_patch_write(&self->patch, text, data, self->out);
    ledger->events++;
}

static void pass(pg_ledger *ledger, int source, pg_str text, pg_str data, const pg_event *event,
                 pg_buf *out)
{
    pg_passage self;

    if (source != ledger->source)
        change_source(ledger, source);
    if (ledger->stopped)
        return;
    if (!event->is_json || ledger->sent.done) {
        if (event->is_done)
            release_all(ledger, out);
        pg_answer_add(&ledger->sent, event);
        pg_buf_add(out, text);
        ledger->events += data.ptr != NULL;
        return;
    }

    self.ledger = ledger;
    self.event = event;
    self.out = out;
    self.patch.count = 0;
    self.texts[0] = self.texts[1] = self.stop = (pg_buf){0};
    self.stop_text = PG_STR_NONE;
    if (event->choice_count && (!ledger->head.cap || !ledger->events))
        pg_compose_remember_head(ledger, event);
    ledger->has_role |= event->has_role;
    ledger->has_tool_calls |= event->has_tool_calls;
    ledger->has_other_output |=
        event->has_other_output ||
        !(event->has_choices || ledger->sent.has_choices || event->error.ptr);
    record_tokens(&self);
    if (event->choice_count)
        pg_prose_record(&self);
    mend_finish(&self);
    send_on(&self, text, data);
    if (self.stop_text.ptr) {
        ledger->stopped = !event->finished;
        if (ledger->stopped) {
            ledger->sent.usage = PG_NO_USAGE;
            pg_compose_finish(ledger, PG_STR("stop"), self.stop_text, out);
        }
        pg_answer_finish(&ledger->sent, PG_STR("stop"));
    }
    if (ledger->stops.packed.len) {
        pg_buf_free(&self.texts[0]);
        pg_buf_free(&self.texts[1]);
        pg_buf_free(&self.stop);
    }
    charge(ledger);
}

static void pass_amended(pg_ledger *ledger, int source, pg_str text, pg_str data, pg_buf *out)
{
    pg_buf json = {0}, amended = {0}, joined = {0};
    pg_patch patch;
    pg_event event;

    pg_amend(ledger->amendment, data, &json);
    patch.count = 0;
    pg_patch_replace(&patch, data, pg_buf_str(&json));
    pg_patch_write(&patch, text, data, &amended);
    data = pg_sse_data(pg_buf_str(&amended), &joined);
    pg_event_read(&event, data);
    out->failed |= json.failed || amended.failed;
    pass(ledger, source, pg_buf_str(&amended), data, &event, out);
    pg_buf_free(&json);
    pg_buf_free(&amended);
    pg_buf_free(&joined);
}

void pg_ledger_pass(pg_ledger *ledger, int source, pg_str text, pg_str data, const pg_event *event,
                    pg_buf *out)
{
    if (ledger->amendment && event->is_json &&
        pg_amend_may_apply(ledger->amendment, data, event->has_usage))
        pass_amended(ledger, source, text, data, out);
    else
        pass(ledger, source, text, data, event, out);
}

void pg_ledger_pass_all(pg_ledger *ledger, int source, pg_str events, pg_buf *out)
{
    pg_buf joined = {0};

    while (events.len) {
        size_t len = pg_sse_event_length(events, 0);
        pg_str text = {events.ptr, len ? len : events.len}, data = pg_sse_data(text, &joined);
        pg_event event;
        pg_event_read(&event, data);
        pg_ledger_pass(ledger, source, text, data, &event, out);
        events = pg_str_after(events, text.len);
    }
    pg_buf_free(&joined);
}

void pg_ledger_close(pg_ledger *ledger, pg_str finish_reason, pg_usage estimate, pg_buf *out)
{
    pg_answer *sent = &ledger->sent;

    if (!pg_ledger_finished(ledger))
        rewind_to_text(ledger);
    release_all(ledger, out);
    if (!pg_ledger_finished(ledger)) {
        pg_compose_finish(ledger, finish_reason, PG_STR_NONE, out);
        pg_answer_finish(sent, finish_reason);
    }
    bool is_counted = sent->usage.prompt_tokens != PG_TOKENS_UNKNOWN;
    if (!pg_answer_usage(sent, &sent->usage))
        sent->usage = estimate;
    else if (!is_counted && ledger->is_resumed && ledger->last_lacks_ids)
        sent->usage.estimated = true; /* the last engine's tokens are not among the ids */
    if (ledger->wants_usage && !ledger->has_usage)
        pg_compose_usage(ledger, &sent->usage, out);
    pg_buf_add(out, PG_STR("data: [DONE]\n\n"));
    sent->done = true;
}
