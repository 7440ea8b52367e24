#include "request_forms.h"

#include "http/multipart.h"

typedef struct {
    pg_multipart form;
    pg_buf names, parts;
} transcript;

typedef struct {
    pg_str delimiter, names, parts, error;
} outcome;

static void on_begin(pg_multipart *form, pg_str name, pg_str filename)
{
    transcript *log = PG_OWNER(form, transcript, form);

    pg_buf_add(&log->names, name);
    pg_buf_add(&log->names, filename.ptr ? PG_STR(" is the file ") : PG_STR(" is a field"));
    pg_buf_add(&log->names, filename);
    pg_buf_printf(&log->parts, "<at %zu>", form->part_start);
}

static void on_data(pg_multipart *form, pg_str piece)
{
    pg_buf_add(&PG_OWNER(form, transcript, form)->parts, piece);
}

static void on_end(pg_multipart *form)
{
    pg_buf_add(&PG_OWNER(form, transcript, form)->parts, PG_STR("<end>"));
}

static outcome read_form(pg_str content_type, pg_str body, fuzz_cut cut)
{
    static const pg_multipart_events events = {on_begin, on_data, on_end};
    transcript log = {0};
    bool is_well = pg_multipart_init(&log.form, content_type, &events);

    while (is_well && body.len)
        is_well = pg_multipart_read(&log.form, fuzz_take_piece(&body, cut));
    REQUIRE(pg_multipart_finish(&log.form) == !log.form.error);
    pg_multipart_free(&log.form);
    return (outcome){fuzz_copy(pg_multipart_delimiter(&log.form)), fuzz_keep(&log.names),
                     fuzz_keep(&log.parts), pg_str_of(log.form.error ? log.form.error : "")};
}

/* Moves past `mark`, and gives what came before it. Absent if there is none. */
static pg_str take_until(pg_str *rest, pg_str mark)
{
    const char *found = memmem(rest->ptr, rest->len, mark.ptr, mark.len);

    if (!found)
        return PG_STR_NONE;
    pg_str before = {rest->ptr, (size_t)(found - rest->ptr)};
    *rest = pg_str_after(*rest, before.len + mark.len);
    return before;
}

/* RFC 2046's grammar. False unless the body is whole. */
static bool search_form(pg_str delimiter, pg_str body, pg_buf *parts)
{
    pg_buf padded = {0};

    pg_buf_add(&padded, PG_STR("\r\n"));
    pg_buf_add(&padded, body);
    pg_str rest = fuzz_keep(&padded);
    if (!take_until(&rest, delimiter).ptr)
        return false;
    while (!pg_str_starts(rest, PG_STR("--"))) {
        while (pg_str_starts(rest, PG_STR(" ")) || pg_str_starts(rest, PG_STR("\t")))
            rest = pg_str_after(rest, 1);
        if (!pg_str_starts(rest, PG_STR("\r\n")) || !take_until(&rest, PG_STR("\r\n\r\n")).ptr)
            return false;
        pg_buf_printf(parts, "<at %zu>", body.len - rest.len);
        pg_str data = take_until(&rest, delimiter);
        if (!data.ptr)
            return false;
        pg_buf_add(parts, data);
        pg_buf_add(parts, PG_STR("<end>"));
    }
    return true;
}

static void add_quoted(pg_buf *out, pg_str text)
{
    pg_buf_add_char(out, '"');
    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] == '"' || text.ptr[i] == '\\')
            pg_buf_add_char(out, '\\');
        pg_buf_add_char(out, text.ptr[i]);
    }
    pg_buf_add_char(out, '"');
}

/* Whatever a line can hold comes back as a name, and never as a further parameter. */
static void check_names(pg_str name)
{
    pg_buf body = {0}, wanted = {0};

    pg_buf_add(&body, PG_STR("--b\r\nContent-Disposition: form-data; name="));
    add_quoted(&body, name);
    pg_buf_add(&body, PG_STR("; filename="));
    add_quoted(&body, name);
    pg_buf_add(&body, PG_STR("\r\n\r\n\r\n--b--"));
    pg_buf_add(&wanted, name);
    pg_buf_add(&wanted, PG_STR(" is the file "));
    pg_buf_add(&wanted, name);
    outcome read =
        read_form(PG_STR("multipart/form-data; boundary=b"), fuzz_keep(&body), FUZZ_WHOLE);
    pg_str names = fuzz_keep(&wanted);
    REQUIRE_SAME(read.error, PG_STR(""));
    REQUIRE_SAME(read.names, names);
}

void check_form(pg_str content_type, pg_str body)
{
    outcome whole = read_form(content_type, body, FUZZ_WHOLE);
    outcome split = read_form(content_type, body, fuzz_choose_cut());
    pg_buf parts = {0};

    REQUIRE_SAME(split.error, whole.error);
    REQUIRE_SAME(split.names, whole.names);
    REQUIRE_SAME(split.parts, whole.parts);
    if (whole.delimiter.len && !fuzz_has(whole.error, "a part")) {
        REQUIRE(search_form(whole.delimiter, body, &parts) == !whole.error.len);
        if (!whole.error.len)
            REQUIRE_SAME(whole.parts, pg_buf_str(&parts));
    }
    pg_buf_free(&parts);
    check_names(pg_str_cut(pg_str_split(&content_type, '\n'), 256));
}
