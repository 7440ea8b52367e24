/* perigee.core.form: the running job's request, when its body is a multipart form. The first
 * argument of each function is that job's state table. */
#include "http/headers.h"
#include "http/multipart.h"
#include "script/bind.h"
#include "script/job.h"
#include "script/lua_http.h"
#include "json/value.h"

#define MAX_FIELD_SIZE (64 * PG_KIB)
/* Of their JSON, which takes the scripts' memory. */
#define MAX_FIELDS_SIZE PG_MIB

typedef struct {
    pg_multipart parser;
    pg_str body, sought;
    pg_buf *fields; /* JSON, or NULL */
    pg_buf name;
    size_t size; /* of the current part */
    bool is_file;
    pg_str found; /* the value of the last field that has the sought name */
    int found_count;
} form;

static void on_begin(pg_multipart *parser, pg_str name, pg_str filename)
{
    form *self = PG_OWNER(parser, form, parser);

    pg_buf_clear(&self->name);
    pg_buf_add(&self->name, name);
    self->is_file = filename.ptr != NULL;
    self->size = 0;
}

static void on_data(pg_multipart *parser, pg_str piece)
{
    PG_OWNER(parser, form, parser)->size += piece.len;
}

static void on_end(pg_multipart *parser)
{
    form *self = PG_OWNER(parser, form, parser);
    pg_str name = pg_buf_str(&self->name),
           value = {self->body.ptr + parser->part_start, self->size};
    bool is_sought = pg_str_eq(name, self->sought);

    if (is_sought) {
        self->found = value;
        self->found_count++;
    }
    if (!self->fields || self->is_file || value.len > MAX_FIELD_SIZE)
        return;
    if (is_sought ? self->found_count > 1 : self->fields->len + value.len > MAX_FIELDS_SIZE)
        return;
    pg_buf_add_char(self->fields, self->fields->len ? ',' : '{');
    pg_json_add_string(self->fields, name);
    pg_buf_add_char(self->fields, ':');
    pg_json_add_string(self->fields, value);
}

/* Returns NULL, or what is wrong. */
static const char *read_form(form *self, const pg_request *request)
{
    static const pg_multipart_events events = {on_begin, on_data, on_end};

    self->body = pg_body_text(request->body);
    if (pg_multipart_init(&self->parser, pg_headers_get(&request->fields, PG_STR("content-type")),
                          &events) &&
        pg_multipart_read(&self->parser, self->body))
        pg_multipart_finish(&self->parser);
    pg_multipart_free(&self->parser);
    pg_buf_free(&self->name);
    return self->parser.error;
}

/* (state, name) */
static int l_fields(lua_State *L)
{
    const pg_request *request = &pg_job_check(L)->exchange.request;
    form self = {.sought = pg_lua_check_str(L, 2), .fields = pg_lua_scratch()};
    const char *problem = read_form(&self, request);

    if (problem)
        return pg_lua_fail(L, "%s", problem);
    pg_buf_add(self.fields, self.fields->len ? PG_STR("}") : PG_STR("{}"));
    pg_lua_push_buf(L, self.fields);
    lua_pushinteger(L, self.found_count);
    return 2;
}

/* The body with that value for the field. One that it lacks goes first, and any preamble goes. */
static void write_form(const form *self, pg_str value, pg_buf *out)
{
    pg_str body = self->body, delimiter = pg_multipart_delimiter(&self->parser);
    pg_str opening = pg_str_after(delimiter, 2);

    pg_buf_reserve(out, body.len + value.len + 256);
    if (self->found_count) {
        size_t start = (size_t)(self->found.ptr - body.ptr);
        pg_buf_add(out, pg_str_cut(body, start));
        pg_buf_add(out, value);
        pg_buf_add(out, pg_str_after(body, start + self->found.len));
        return;
    }
    if (!pg_str_starts(body, opening)) {
        const char *first = memmem(body.ptr, body.len, delimiter.ptr, delimiter.len);
        body = pg_str_after(body, (size_t)(first - body.ptr) + 2);
    }
    pg_buf_printf(out, "%.*s\r\nContent-Disposition: form-data; name=\"%.*s\"\r\n\r\n",
                  PG_STR_ARG(opening), PG_STR_ARG(self->sought));
    pg_buf_add(out, value);
    pg_buf_add(out, PG_STR("\r\n"));
    pg_buf_add(out, body);
}

/* (state, name, value) */
static int l_set(lua_State *L)
{
    pg_request *request = &pg_job_check(L)->exchange.request;
    form self = {.sought = pg_lua_check_str(L, 2)};
    pg_str value = pg_lua_check_str(L, 3);
    const char *problem = read_form(&self, request);

    if (problem)
        pg_lua_raise(L, "the body is not a form: %s", problem);
    if (memchr(value.ptr, '\r', value.len))
        pg_lua_raise(L, "this value cannot have a line break");
    pg_body *body = pg_body_new();
    write_form(&self, value, &body->doc.text);
    pg_lua_replace_body(L, &request->body, body);
    return 0;
}

int pg_open_form(lua_State *L)
{
    static const luaL_Reg functions[] = {{"fields", l_fields}, {"set", l_set}, {NULL, NULL}};

    return pg_lua_module(L, functions);
}
