/* What a client sends. An input is the bytes of an HTTP request or, in two parts, a content type
 * and a multipart body. A request that ends in an asterisk goes on with enough to be read into
 * place. */
#include <ctype.h>

#include "http/limits.h"
#include "http/request_reader.h"
#include "request_forms.h"

#define FILLER_SIZE (20 * PG_KIB)

typedef struct {
    bool is_whole;
    bool has_long_framing; /* that limit is judged read by read */
    size_t used;
    pg_str verdict, target, fields, body;
} outcome;

static size_t feed(pg_request_reader *reader, pg_str *rest, fuzz_cut cut)
{
    size_t room;
    char *place = cut == FUZZ_WHOLE ? NULL : pg_request_reader_room(reader, &room);

    if (!place)
        return pg_request_reader_feed(reader, fuzz_take_piece(rest, cut));
    pg_str piece = pg_str_cut(*rest, 1 + fuzz_below(room));
    *rest = pg_str_after(*rest, piece.len);
    return pg_request_reader_feed(reader, (pg_str){memcpy(place, piece.ptr, piece.len), piece.len});
}

static outcome read_request(pg_str bytes, fuzz_cut cut)
{
    pg_request_reader reader;
    pg_request *request = &reader.request;
    pg_buf verdict = {0};
    outcome result = {0};

    pg_request_reader_begin(&reader);
    while (bytes.len && reader.stage < PG_READ_WHOLE)
        result.used += feed(&reader, &bytes, cut);
    result.is_whole = reader.stage == PG_READ_WHOLE;
    result.has_long_framing = reader.framing_size > pg_limits.max_head_size;
    pg_buf_printf(&verdict, "stage %d, status %d", reader.stage, reader.refusal.status);
    if (result.is_whole) {
        pg_buf_printf(&verdict, ", %s in %zu bytes, flags %d %d %d %d", request->method,
                      result.used, reader.wants_continue, reader.keep_alive, reader.old_client,
                      reader.head_only);
        REQUIRE(pg_request_id(request).len);
        pg_headers_set(&request->fields, PG_STR("x-request-id"), PG_STR_NONE);
        result.target = fuzz_copy(pg_buf_str(&request->target));
        result.fields = fuzz_copy(pg_buf_str(&request->fields));
        result.body = fuzz_copy(pg_body_text(request->body));
    }
    result.verdict = fuzz_keep(&verdict);
    pg_request_free(request);
    REQUIRE(pg_buffered_total() == 0);
    return result;
}

/* RFC 9112 lets a line of a head or of trailers end in a bare LF. */
static pg_str take_line(pg_str *rest)
{
    REQUIRE(fuzz_has_byte(*rest, '\n'));
    pg_str line = pg_str_split(rest, '\n');

    line.len -= line.len && line.ptr[line.len - 1] == '\r';
    REQUIRE(!fuzz_has_byte(line, '\r'));
    return line;
}

static pg_str take_crlf_line(pg_str *rest)
{
    pg_str line = take_line(rest);

    REQUIRE(line.ptr[line.len] == '\r');
    return line;
}

static bool is_continued(pg_str rest)
{
    return pg_str_starts(rest, PG_STR(" ")) || pg_str_starts(rest, PG_STR("\t"));
}

static pg_str unfold(pg_str line, pg_str *rest)
{
    pg_buf field = {0};

    for (pg_buf_add(&field, line); is_continued(*rest);)
        pg_buf_add(&field, take_line(rest));
    return fuzz_keep(&field);
}

static size_t number_in(pg_str text, size_t base)
{
    size_t number = 0, i = 0;

    for (; i < text.len && (base == 16 ? isxdigit : isdigit)((unsigned char)text.ptr[i]); i++)
        number = number * base + (size_t)(text.ptr[i] & 15) + (text.ptr[i] > '9' ? 9 : 0);
    pg_str after = pg_str_trim(pg_str_after(text, i));
    REQUIRE(i && (!after.len || (base == 16 && after.ptr[0] == ';')));
    return number;
}

static void take_bytes(pg_str *rest, size_t count, pg_buf *body)
{
    REQUIRE(count <= rest->len);
    pg_buf_add(body, pg_str_cut(*rest, count));
    *rest = pg_str_after(*rest, count);
}

static void take_chunks(pg_str *rest, pg_buf *body)
{
    for (size_t size; (size = number_in(take_crlf_line(rest), 16));) {
        take_bytes(rest, size, body);
        REQUIRE(!take_crlf_line(rest).len);
    }
    while (take_line(rest).len)
        continue;
}

/* What was accepted must end where RFC 9112 says, and have the fields and the body that it says. */
static void check_against_rfc(pg_str bytes, const outcome *read)
{
    pg_str rest = bytes, length = PG_STR_NONE;
    pg_buf fields = {0}, body = {0};
    bool is_chunked = false, is_comparable = true;

    while (rest.ptr[0] == '\r' || rest.ptr[0] == '\n')
        rest = pg_str_after(rest, 1);
    take_line(&rest);
    for (pg_str line; (line = take_line(&rest)).len;) {
        bool is_folded = is_continued(rest);
        line = is_folded ? unfold(line, &rest) : line;
        pg_str name = pg_str_split(&line, ':'), value = pg_str_trim(line);
        is_comparable &= !is_folded && !pg_str_ieq(name, PG_STR("connection"));
        if (pg_str_ieq(name, PG_STR("content-length"))) {
            REQUIRE(!length.ptr);
            length = value;
        }
        is_chunked |= pg_str_ieq(name, PG_STR("transfer-encoding"));
        if (!pg_str_ieq(name, PG_STR("x-request-id")))
            pg_headers_add(&fields, name, value);
    }
    REQUIRE(!is_chunked || !length.ptr);
    if (is_chunked)
        take_chunks(&rest, &body);
    else if (length.ptr)
        take_bytes(&rest, number_in(length, 10), &body);
    REQUIRE(read->used == bytes.len - rest.len);
    REQUIRE_SAME(read->body, pg_buf_str(&body));
    if (is_comparable)
        REQUIRE_SAME(read->fields, pg_buf_str(&fields));
    pg_buf_free(&fields);
    pg_buf_free(&body);
}

/* Nothing that goes on to an engine can end a line or a head, or frame a body. */
static void check_forwarded(const outcome *read)
{
    pg_buf forwarded = {0};

    REQUIRE(read->target.len);
    for (size_t i = 0; i < read->target.len; i++)
        REQUIRE((unsigned char)read->target.ptr[i] > ' ');
    pg_headers_forward_request(&forwarded, read->fields);
    for (pg_str rest = fuzz_keep(&forwarded); rest.len;) {
        pg_str value = take_crlf_line(&rest), name = pg_str_split(&value, ':');
        REQUIRE(pg_header_name_valid(name) && pg_header_value_valid(value));
        REQUIRE(!pg_str_ieq(name, PG_STR("content-length")));
        REQUIRE(!pg_str_ieq(name, PG_STR("transfer-encoding")));
    }
}

static void check_request(pg_str bytes)
{
    outcome whole = read_request(bytes, FUZZ_WHOLE), split = read_request(bytes, fuzz_choose_cut());

    if (!whole.has_long_framing && !split.has_long_framing) {
        REQUIRE_SAME(split.verdict, whole.verdict);
        REQUIRE_SAME(split.target, whole.target);
        REQUIRE_SAME(split.fields, whole.fields);
        REQUIRE_SAME(split.body, whole.body);
    }
    if (whole.is_whole) {
        check_against_rfc(bytes, &whole);
        check_forwarded(&whole);
    }
}

void fuzz_one(pg_str input)
{
    pg_str first = fuzz_take_part(&input);
    pg_buf bytes = {0};

    if (input.len) {
        check_form(first, input);
        return;
    }
    /* One at a time: a body that is over both may be refused for either. */
    pg_limits = (pg_limit_values){
        .max_head_size = 512, .max_body_size = PG_MIB, .max_buffered_size = PG_MIB};
    *(fuzz_below(2) ? &pg_limits.max_body_size : &pg_limits.max_buffered_size) = 16 * PG_KIB;
    pg_buf_add(&bytes, first);
    while (first.len && first.ptr[first.len - 1] == '*' && bytes.len < FILLER_SIZE)
        pg_buf_add(&bytes, PG_STR("A body that is too long for the fuzzer to write by itself. "));
    check_request(fuzz_keep(&bytes));
}
