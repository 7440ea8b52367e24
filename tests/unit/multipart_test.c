/* A form gives back the parts that it was made of, wherever its bytes are split. */
#include "http/multipart.h"

#include "check.h"

#define TYPE "Multipart/Form-Data; boundary=ab"
#define ROUNDS 20000

typedef struct {
    pg_multipart form;
    pg_buf seen;
} recorder;

static void on_begin(pg_multipart *form, pg_str name, pg_str filename)
{
    pg_buf_printf(&PG_OWNER(form, recorder, form)->seen, "<%.*s%s%.*s>", PG_STR_ARG(name),
                  filename.ptr ? ":" : "", PG_STR_ARG(filename));
}

static void on_data(pg_multipart *form, pg_str piece)
{
    pg_buf_add(&PG_OWNER(form, recorder, form)->seen, piece);
}

static void on_end(pg_multipart *form)
{
    pg_buf_add_char(&PG_OWNER(form, recorder, form)->seen, '|');
}

static unsigned random_below(unsigned limit)
{
    static uint64_t state = 7;

    state = state * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(state >> 33) % limit;
}

static void check_in_pieces(pg_str body, size_t longest, pg_str expected)
{
    static const pg_multipart_events events = {on_begin, on_data, on_end};
    recorder self = {0};

    CHECK(pg_multipart_init(&self.form, PG_STR(TYPE), &events));
    while (body.len) {
        pg_str piece = pg_str_cut(body, 1 + random_below((unsigned)longest));
        char *alone = malloc(piece.len); /* so that ASan sees a read past it */
        memcpy(alone, piece.ptr, piece.len);
        pg_multipart_read(&self.form, (pg_str){alone, piece.len});
        free(alone);
        body = pg_str_after(body, piece.len);
    }
    if (!pg_multipart_finish(&self.form))
        pg_buf_add(&self.seen, pg_str_of(self.form.error));
    check_text_at(pg_buf_str(&self.seen), expected, __FILE__, __LINE__);
    pg_multipart_free(&self.form);
    pg_buf_free(&self.seen);
}

static void check(const char *body, const char *expected)
{
    check_in_pieces(pg_str_of(body), 1, pg_str_of(expected));
    check_in_pieces(pg_str_of(body), 100000, pg_str_of(expected));
}

static void test_headers(void)
{
#define PART(disposition) \
    "--ab \t\r\nX: y\r\ncontent-DISPOSITION:" disposition "\r\n\r\nv\r\n--ab--"
    check(PART("form-data;name=a"), "<a>v|");
    check(PART(" form-data; filename=\"x; name=b\" ; NAME = \"a\""), "<a:x; name=b>v|");
    check(PART("form-data; name=a; filename=\"C:\\dir\\\"x\\\\\""), "<a:C:\\dir\"x\\>v|");
    check(PART("form-data; flag; name=a; filename=\"\""), "<a:>v|");
    check(PART("form-data; name"), "a part has no Content-Disposition with a name");
    check("--ab\r\n\r\nv\r\n--ab--", "a part has no Content-Disposition with a name");
    check("--abc\r\n", "a boundary is not followed by CR LF");
    check("--ab--", "");
    check("--ab-", "it ends before its closing boundary");
    check("x--ab--", "its boundary is nowhere in it");
}

/* Full of the delimiter's beginnings. */
static void add_random_data(pg_buf *data)
{
    static const char *const bits[] = {"\r",      "\n", "\r\n", "\r\n-", "\r\n--",
                                       "\r\n--a", "-",  "x",    "--ab"};

    do {
        pg_buf_clear(data);
        for (unsigned left = random_below(8); left; left--)
            pg_buf_add(data, pg_str_of(bits[random_below(PG_COUNT(bits))]));
    } while (data->len && memmem(data->ptr, data->len, "\r\n--ab", 6));
}

static void test_random_forms(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        pg_buf body = {0}, expected = {0}, data = {0};
        pg_buf_add(&body, random_below(2) ? PG_STR("before\r\r\n") : PG_STR(""));
        for (unsigned left = random_below(4); left; left--) {
            add_random_data(&data);
            pg_buf_printf(&body, "--ab\r\nContent-Disposition: form-data; name=p%u\r\n\r\n%.*s\r\n",
                          left, PG_STR_ARG(pg_buf_str(&data)));
            pg_buf_printf(&expected, "<p%u>%.*s|", left, PG_STR_ARG(pg_buf_str(&data)));
        }
        pg_buf_add(&body, PG_STR("--ab--\r\nafter\r\n--ab\r\n"));
        check_in_pieces(pg_buf_str(&body), 1 + random_below(100), pg_buf_str(&expected));
        pg_buf_free(&body);
        pg_buf_free(&expected);
        pg_buf_free(&data);
    }
}

int main(void)
{
    test_headers();
    test_random_forms();
    return 0;
}
