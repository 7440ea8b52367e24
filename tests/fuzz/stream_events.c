#include "stream_events.h"

#include "http/sse.h"
#include "ledger/ids.h"
#include "ledger/reading.h"
#include "ledger/recast.h"
#include "reference.h"

#define FORM "{\"id\":\"first\",\"object\":\"chat.completion.chunk\",\"created\":1}"

static pg_str take_line(pg_str *rest)
{
    pg_str line = {rest->ptr, 0};

    while (line.len < rest->len && line.ptr[line.len] != '\r' && line.ptr[line.len] != '\n')
        line.len++;
    *rest = pg_str_after(*rest, line.len);
    *rest = pg_str_after(*rest, pg_str_starts(*rest, PG_STR("\r\n")) ? 2 : rest->len > 0);
    return line;
}

/* One intended difference from the standard: a line "data" with no colon, which would add only a
 * line break, is no data. */
event_list read_as_client(pg_str stream)
{
    pg_buf list = {0}, data = {0};

    while (stream.len || data.len) {
        pg_str line = take_line(&stream);
        if (pg_str_starts(line, PG_STR("data:"))) {
            pg_buf_add(&data, pg_str_after(line, pg_str_starts(line, PG_STR("data: ")) ? 6 : 5));
            pg_buf_add_char(&data, '\n');
        } else if (!line.len && data.len) {
            data.len--;
            pg_str kept = fuzz_keep(&data);
            pg_buf_add(&list, (pg_str){(const char *)&kept, sizeof kept});
        }
    }
    pg_str all = fuzz_keep(&list);
    return (event_list){all.len ? (const pg_str *)all.ptr : NULL, all.len / sizeof(pg_str)};
}

const pg_amendment *usual_amendment(void)
{
    static char hidden[] = "kv_transfer_params bootstrap_room ",
                details[] = "{\"cached_tokens\":7}";
    static const pg_amendment amendment = {.hidden = {.ptr = hidden, .len = sizeof hidden - 1},
                                           .details = {.ptr = details, .len = sizeof details - 1}};

    return &amendment;
}

static void hide(json_t *object)
{
    json_object_del(object, "kv_transfer_params");
    json_object_del(object, "bootstrap_room");
}

static void check_amending(pg_str data, const pg_event *event, const json_t *tree)
{
    pg_buf out = {0};
    json_t *read;

    pg_amend(usual_amendment(), data, &out);
    pg_str amended = fuzz_keep(&out);
    REQUIRE(reference_judge(amended, &read) != REFERENCE_INVALID);
    REQUIRE(!json_object_get(read, "kv_transfer_params"));
    json_decref(read);
    if (!pg_amend_may_apply(usual_amendment(), data, event->has_usage))
        REQUIRE_SAME(amended, data);
    if (!tree || json_is_object(json_object_get(tree, "choices")))
        return;

    json_t *wanted = json_deep_copy(tree), *usage = json_object_get(wanted, "usage");
    json_t *choices = json_object_get(wanted, "choices");
    hide(wanted);
    for (size_t i = 0; i < json_array_size(choices); i++)
        hide(json_array_get(choices, i));
    if (json_object_size(usage))
        json_object_set_new(usage, "prompt_tokens_details", json_pack("{sf}", "cached_tokens", 7.));
    reference_require(amended, wanted);
    json_decref(wanted);
}

static void check_recasting(pg_str text, pg_str data, const json_t *tree)
{
    pg_form form = pg_form_read(PG_STR(FORM));
    pg_buf out = {0};
    json_t *read;

    if (!pg_recast(&form, text, data, &out)) {
        REQUIRE(!out.len);
        return;
    }
    event_list recast = read_as_client(fuzz_keep(&out));
    REQUIRE(recast.count == 1 && reference_judge(recast.data[0], &read) != REFERENCE_INVALID);
    json_decref(read);
    if (!json_is_array(json_object_get(tree, "choices")))
        return;

    json_t *wanted = json_deep_copy(tree), *head = reference_parse(PG_STR(FORM));
    json_t *choice = json_array_get(json_object_get(wanted, "choices"), 0);
    json_t *content = json_object_get(choice, "text");
    json_object_update_existing(wanted, head);
    if (content && !json_object_get(choice, "delta")) {
        json_object_set_new(choice, "delta", json_pack("{sO}", "content", content));
        json_object_del(choice, "text");
    }
    if (!json_object_get(choice, "message"))
        reference_require(recast.data[0], wanted);
    json_decref(head);
    json_decref(wanted);
}

static int32_t count_of(const json_t *object, const char *name)
{
    const json_t *value = json_object_get(object, name);
    double count = json_is_real(value) ? json_real_value(value) : -1;

    return count >= 0 && count <= INT32_MAX ? (int32_t)count : PG_TOKENS_UNKNOWN;
}

static void check_usage(pg_usage read, const json_t *usage)
{
    REQUIRE(read.prompt_tokens == count_of(usage, "prompt_tokens"));
    REQUIRE(read.completion_tokens == count_of(usage, "completion_tokens"));
    REQUIRE(read.cached_tokens ==
            count_of(json_object_get(usage, "prompt_tokens_details"), "cached_tokens"));
}

static void check_ids(pg_str list)
{
    json_t *wanted = reference_parse(list);
    pg_ids ids = {0};
    pg_buf written = {0};
    bool is_whole = pg_ids_add(&ids, list), are_ids = true;

    for (size_t i = 1; i < list.len - 1; i++)
        are_ids &= fuzz_has_byte(PG_STR("0123456789, \t\n"), list.ptr[i]);
    for (size_t i = 0; i < json_array_size(wanted); i++)
        are_ids &= json_real_value(json_array_get(wanted, i)) <= UINT32_MAX;
    REQUIRE(!wanted || is_whole == are_ids);
    if (is_whole) {
        uint32_t from = (uint32_t)fuzz_below(ids.count + 1);
        pg_ids_cut(&ids, from + (uint32_t)fuzz_below(ids.count - from + 1));
        while (json_array_size(wanted) > ids.count)
            json_array_remove(wanted, ids.count);
        for (uint32_t i = 0; i < from; i++)
            json_array_remove(wanted, 0);
        pg_ids_write(&ids, from, UINT32_MAX, &written);
        reference_require(fuzz_keep(&written), wanted);
    }
    pg_ids_free(&ids);
    json_decref(wanted);
}

static void check_reading_by_rules(pg_str data, const json_t *tree)
{
    static const pg_reading reading = {
        .count = 9,
        .rules = {
            {PG_MEANS_OUTPUT, 2, {"delta", "text"}, "", ""},
            {PG_MEANS_WHOLE_OUTPUT, 3, {"content", "", "text"}, "", ""},
            {PG_MEANS_FINISH_REASON, 2, {"delta", "stop_reason"}, "", ""},
            {PG_MEANS_PROMPT_TOKENS, 2, {"usage", "input_tokens"}, "", ""},
            {PG_MEANS_CACHED_TOKENS, 2, {"usage", "cached"}, "", ""},
            {PG_MEANS_COMPLETION_TOKENS, 2, {"usage", "output_tokens"}, "", ""},
            {PG_MEANS_END, 1, {"type"}, "\"message_stop\"", ""},
            {PG_MEANS_FINISH_REASON, 1, {"type"}, "\"error\"", "error"},
            {PG_MEANS_ID, 1, {"id"}, "", ""},
        }};
    const json_t *usage = json_object_get(tree, "usage"), *delta = json_object_get(tree, "delta");
    pg_answer answer = PG_EMPTY_ANSWER;
    pg_str id;
    bool has_output = pg_reading_add(&reading, data, &answer, &id);

    if (!tree)
        return;
    REQUIRE(has_output || !json_string_length(json_object_get(delta, "text")));
    REQUIRE(!has_output || json_object_get(delta, "text") || json_object_get(tree, "content"));
    REQUIRE(answer.done == reference_is(json_object_get(tree, "type"), "message_stop"));
    REQUIRE(PG_MAX(answer.usage.prompt_tokens, 0) == PG_MAX(count_of(usage, "input_tokens"), 0));
    REQUIRE(answer.usage.cached_tokens == count_of(usage, "cached"));
    REQUIRE(answer.usage.completion_tokens == count_of(usage, "output_tokens"));
    REQUIRE(!id.ptr == !json_is_string(json_object_get(tree, "id")));
}

static void check_event(pg_str text, pg_str data)
{
    json_t *tree = reference_parse_plain(data), *usage = json_object_get(tree, "usage");
    pg_answer from_tail = PG_EMPTY_ANSWER;
    pg_event event;

    pg_event_read(&event, data);
    pg_answer_read_tail(&from_tail, data);
    if (tree) {
        REQUIRE(event.is_json && event.has_usage == json_is_object(usage));
        if (!json_object_get(tree, "timings"))
            check_usage(event.usage, usage);
    }
    if (event.ids.ptr)
        check_ids(event.ids);
    if (event.is_json)
        check_amending(data, &event, tree);
    check_recasting(text, data, tree);
    check_reading_by_rules(data, tree);
    json_decref(tree);
}

void check_events(pg_str stream)
{
    event_list wanted = read_as_client(stream);
    pg_buf joined = {0};
    size_t count = 0;

    while (stream.len) {
        size_t len = pg_sse_event_length(stream, 0);
        pg_str text = fuzz_copy(len ? pg_str_cut(stream, len) : stream);
        pg_str data = pg_sse_data(text, &joined);
        stream = pg_str_after(stream, text.len);
        if (!data.ptr)
            continue;
        REQUIRE(count < wanted.count);
        REQUIRE_SAME(data, wanted.data[count]);
        check_event(text, data);
        count++;
    }
    REQUIRE(count == wanted.count);
    pg_buf_free(&joined);
}
