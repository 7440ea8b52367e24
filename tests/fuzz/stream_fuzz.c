/* Server-sent events, the relay and the ledger. An input is a line of option letters and stop
 * strings, with spaces between them, and then the stream of each leg. */
#include "http/limits.h"
#include "reference.h"
#include "stream_events.h"
#include "stream_legs.h"

#define MAX_LEGS 4
#define MAX_STOPS 4

typedef struct {
    pg_str letters, stops[MAX_STOPS];
    size_t stop_count, leg_count;
    pg_str legs[MAX_LEGS];
} scenario;

typedef struct {
    event_list events; /* that the client gets */
    pg_str kept[2];    /* the ledger's reasoning and content, unless it has let them go */
    pg_str counts;
    size_t legs_used;
} outcome;

static bool asks(const scenario *s, char letter)
{
    return fuzz_has_byte(s->letters, letter);
}

static scenario read_scenario(pg_str input)
{
    pg_str options = fuzz_take_part(&input);
    scenario s = {.letters = pg_str_split(&options, ' ')};

    while (options.len && s.stop_count < MAX_STOPS) {
        pg_str stop = pg_str_cut(pg_str_split(&options, ' '), PG_MAX_STOP_SIZE);
        json_t *text = json_stringn(stop.ptr, stop.len); /* a request's strings are UTF-8 */
        if (text && stop.len)
            s.stops[s.stop_count++] = stop;
        json_decref(text);
    }
    while (input.len && s.leg_count < MAX_LEGS)
        s.legs[s.leg_count++] = fuzz_take_part(&input);
    /* An event's last CR LF may be split, which changes its size by one. */
    bool limits_events = asks(&s, 'E');
    for (size_t i = 0; i < s.leg_count; i++)
        limits_events &= !fuzz_has_byte(s.legs[i], '\r');
    pg_limits = (pg_limit_values){.max_event_size = limits_events ? 128 : PG_MIB,
                                  .max_ledger_size = asks(&s, 'L') ? 16 : PG_MIB,
                                  .max_ledgers_size = PG_MIB,
                                  .max_buffered_size = PG_MIB};
    return s;
}

static pg_ledger *new_ledger(const scenario *s)
{
    pg_ledger *ledger = pg_ledger_new();

    ledger->keeps = asks(s, 'k');
    ledger->wants_usage = asks(s, 'u');
    ledger->sees_tokens = asks(s, 't');
    ledger->keeps_stop = asks(s, 's');
    ledger->engine_stops = asks(s, 'e');
    ledger->hidden = (asks(s, 'U') ? PG_EXTRA_USAGE : 0) |
                     (asks(s, 'I') ? PG_EXTRA_IDS | PG_EXTRA_PROMPT_IDS : 0);
    ledger->choices = asks(s, '2') ? 2 : 1;
    ledger->min_tokens = asks(s, 'm') ? 3 : 0;
    ledger->amendment = asks(s, 'a') ? usual_amendment() : NULL;
    for (size_t i = 0; i < s->stop_count; i++)
        pg_stops_add(&ledger->stops, s->stops[i]);
    return ledger;
}

static pg_str describe(const pg_ledger *ledger)
{
    const pg_answer *sent = &ledger->sent;
    pg_buf text = {0};

    pg_buf_printf(&text, "%u events, %zu bytes, %u+%u ids, usage %d+%d, %s ", ledger->events,
                  sent->output_bytes, sent->prompt_ids, sent->output_ids, sent->usage.prompt_tokens,
                  sent->usage.completion_tokens, sent->finish_reason);
    pg_ids_write(&ledger->ids, 0, UINT32_MAX, &text);
    return fuzz_keep(&text);
}

/* Goes from leg to leg as recovery does or, with the option j, as a script that joins answers. */
static outcome play(const scenario *s, fuzz_cut cut)
{
    pg_ledger *ledger = new_ledger(s);
    pg_buf client = {0};
    outcome result = {0};
    bool is_complete = false;

    while (result.legs_used < s->leg_count && !is_complete &&
           (asks(s, 'j') || !pg_ledger_finished(ledger))) {
        pg_str stream = s->legs[result.legs_used++];
        is_complete = relay_leg(ledger, (int)result.legs_used, stream, cut, asks(s, 'S'), &client);
        ledger->given_up = asks(s, 'g');
    }
    if (!is_complete)
        pg_ledger_close(ledger, PG_STR("length"), (pg_usage){1, 1, 0, true}, &client);
    result.events = read_as_client(fuzz_keep(&client));
    result.counts = describe(ledger);
    if (ledger->keeps && !ledger->overflowed && ledger->choices == 1) {
        result.kept[0] = fuzz_copy(pg_buf_str(&ledger->reasoning.text));
        result.kept[1] = fuzz_copy(pg_buf_str(&ledger->content.text));
    }
    pg_ledger_free(ledger);
    REQUIRE(pg_ledger_total_size() == 0 && pg_buffered_total() == 0);
    return result;
}

static pg_str event_at(const outcome *result, size_t index)
{
    return index < result->events.count ? result->events.data[index] : PG_STR("(no more events)");
}

static void require_same_outcome(const outcome *got, const outcome *wanted)
{
    for (size_t i = 0; i < PG_MAX(got->events.count, wanted->events.count); i++)
        REQUIRE_SAME(event_at(got, i), event_at(wanted, i));
    REQUIRE_SAME(got->counts, wanted->counts);
    REQUIRE_SAME(got->kept[0], wanted->kept[0]);
    REQUIRE_SAME(got->kept[1], wanted->kept[1]);
}

/* Whatever is not JSON must be an engine's own. */
static void require_no_new_garbage(pg_str data, const event_list *legs, size_t leg_count)
{
    json_t *tree;

    for (size_t leg = 0; leg < leg_count; leg++) {
        for (size_t i = 0; i < legs[leg].count; i++) {
            if (pg_str_eq(data, legs[leg].data[i]))
                return;
        }
    }
    if (reference_judge(data, &tree) == REFERENCE_INVALID)
        REQUIRE_SAME(data, PG_STR("[DONE]"));
    json_decref(tree);
}

/* What a client makes of events. It is regular if they are one answer, such as engines give. */
typedef struct {
    pg_buf prose[2]; /* the reasoning and the content */
    bool is_irregular, has_delta, has_text, has_ids, has_usage, is_done, ends_in_stop;
    int finishes;
} summary;

static void add_choice(summary *sum, const json_t *choice)
{
    const json_t *delta = json_object_get(choice, "delta"), *text = json_object_get(choice, "text");
    const json_t *index = json_object_get(choice, "index");
    const json_t *finish = json_object_get(choice, "finish_reason");
    const json_t *reasoning = json_object_get(delta, "reasoning");

    if (!json_is_string(reasoning))
        reasoning = json_object_get(delta, "reasoning_content");
    sum->has_delta |= delta != NULL;
    sum->has_text |= text != NULL;
    sum->has_ids |= json_object_get(choice, "token_ids") != NULL;
    sum->is_irregular |= sum->finishes || (!delta && !text) || (sum->has_delta && sum->has_text) ||
                         (index && (!json_is_real(index) || json_real_value(index) != 0)) ||
                         (json_string_length(reasoning) && sum->prose[1].len) ||
                         reference_is(finish, "abort") || reference_is(finish, "error");
    pg_buf_add(&sum->prose[0], reference_text(reasoning));
    pg_buf_add(&sum->prose[1], reference_text(delta ? json_object_get(delta, "content") : text));
    sum->finishes += json_string_length(finish) > 0;
    sum->ends_in_stop = reference_is(finish, "stop");
}

static void summarize(summary *sum, event_list events)
{
    static const char *const unmodelled[] = {"error", "recomputed", "message", "_call"};

    for (size_t i = 0; i < events.count; i++) {
        pg_str data = events.data[i];
        sum->is_irregular |= sum->is_done;
        if (pg_str_eq(data, PG_STR("[DONE]"))) {
            sum->is_done = true;
            sum->is_irregular |= !sum->finishes;
            continue;
        }
        json_t *tree = reference_parse(data), *choices = json_object_get(tree, "choices");
        for (size_t k = 0; k < PG_COUNT(unmodelled); k++)
            sum->is_irregular |= fuzz_has(data, unmodelled[k]);
        sum->is_irregular |= !json_is_array(choices) || json_array_size(choices) > 1 ||
                             fuzz_has(data, "\\u00") || !reference_is_unambiguous(data);
        sum->has_ids |= json_object_get(tree, "prompt_token_ids") != NULL;
        sum->has_usage |= json_is_object(json_object_get(tree, "usage"));
        if (json_array_size(choices))
            add_choice(sum, json_array_get(choices, 0));
        json_decref(tree);
    }
}

/* Cuts the text at the stop string that ends first. False if it has none. */
static bool cut_at_stop(const scenario *s, pg_buf *text)
{
    for (size_t end = 1; end <= text->len; end++) {
        for (size_t i = 0; i < s->stop_count; i++) {
            pg_str stop = s->stops[i];
            if (stop.len <= end && memcmp(text->ptr + end - stop.len, stop.ptr, stop.len) == 0) {
                text->len = asks(s, 's') ? end : end - stop.len;
                return true;
            }
        }
    }
    return false;
}

/* The client gets all that the engines said, up to a stop string, and one finish reason. */
static void check_answer(const scenario *s, const outcome *result, const event_list *legs)
{
    summary said = {0}, heard = {0};

    for (size_t i = 0; i < result->legs_used; i++)
        summarize(&said, legs[i]);
    summarize(&heard, result->events);
    if (!said.is_irregular) {
        bool stops_early = cut_at_stop(s, &said.prose[0]);
        if (stops_early)
            said.prose[1].len = 0;
        bool is_stopped = stops_early || cut_at_stop(s, &said.prose[1]);
        for (int i = 0; i < 2; i++) {
            REQUIRE_SAME(pg_buf_str(&heard.prose[i]), pg_buf_str(&said.prose[i]));
            if (result->kept[i].ptr && !is_stopped)
                REQUIRE_SAME(result->kept[i], pg_buf_str(&said.prose[i]));
        }
        REQUIRE(heard.is_done && heard.finishes == 1 && (heard.ends_in_stop || !is_stopped));
        REQUIRE(!asks(s, 'I') || !heard.has_ids);
        REQUIRE(!asks(s, 'U') || asks(s, 'u') || !heard.has_usage);
    }
    for (int i = 0; i < 2; i++) {
        pg_buf_free(&said.prose[i]);
        pg_buf_free(&heard.prose[i]);
    }
}

void fuzz_one(pg_str input)
{
    scenario s = read_scenario(input);
    outcome whole = play(&s, FUZZ_WHOLE);
    event_list legs[MAX_LEGS] = {0};
    bool is_modelled =
        !(asks(&s, 'e') || asks(&s, 'm') || asks(&s, 'j') || asks(&s, '2') || asks(&s, 'E'));

    for (size_t i = 0; i < s.leg_count; i++) {
        check_events(s.legs[i]);
        legs[i] = read_as_client(s.legs[i]);
    }
    outcome split = play(&s, fuzz_choose_cut());
    require_same_outcome(&split, &whole);
    for (size_t i = 0; i < whole.events.count; i++)
        require_no_new_garbage(whole.events.data[i], legs, s.leg_count);
    if (is_modelled)
        check_answer(&s, &whole, legs);
}
