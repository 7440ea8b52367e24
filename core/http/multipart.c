#include "http/multipart.h"

#define MAX_PART_HEAD (16 * PG_KIB)
#define MAX_PARTS 1024

enum { PREAMBLE, AFTER_DELIMITER, AFTER_HYPHEN, PADDING, AFTER_CR, HEAD, DATA, EPILOGUE };

/* Appends a quoted string's content, and takes the string off `rest`. Browsers leave a backslash
 * as it is, so only one before a quote or another backslash escapes. */
static void take_quoted(pg_str *rest, pg_buf *value)
{
    size_t i = 1;

    for (; i < rest->len && rest->ptr[i] != '"'; i++) {
        i += rest->ptr[i] == '\\' && i + 1 < rest->len &&
             (rest->ptr[i + 1] == '"' || rest->ptr[i + 1] == '\\');
        pg_buf_add_char(value, rest->ptr[i]);
    }
    *rest = pg_str_after(*rest, PG_MIN(i + 1, rest->len));
    pg_str_split(rest, ';');
}

/* The last parameter of that name, as engines read it, in a field such as `form-data; name="a"`. */
static bool find_parameter(pg_str field, pg_str wanted, pg_buf *value)
{
    pg_buf other = {0};
    bool is_found = false;

    pg_str_split(&field, ';');
    while (field.len) {
        size_t len = 0;
        while (len < field.len && field.ptr[len] != '=' && field.ptr[len] != ';')
            len++;
        bool has_value = len < field.len && field.ptr[len] == '=';
        bool is_wanted = has_value && pg_str_ieq(pg_str_trim((pg_str){field.ptr, len}), wanted);
        pg_buf *out = is_wanted ? value : &other;

        field = pg_str_trim(pg_str_after(field, PG_MIN(len + 1, field.len)));
        out->len = 0;
        if (has_value && pg_str_starts(field, PG_STR("\"")))
            take_quoted(&field, out);
        else if (has_value)
            pg_buf_add(out, pg_str_trim(pg_str_split(&field, ';')));
        is_found |= is_wanted;
    }
    pg_buf_free(&other);
    return is_found;
}

bool pg_multipart_init(pg_multipart *form, pg_str content_type, const pg_multipart_events *events)
{
    pg_str rest = content_type;
    pg_buf boundary = {0};

    /* The first delimiter needs no line break before it. */
    *form = (pg_multipart){.events = events, .delimiter = "\r\n--", .matched = 2};
    if (!rest.len ||
        !pg_str_ieq(pg_str_trim(pg_str_split(&rest, ';')), PG_STR("multipart/form-data"))) {
        form->error = "the Content-Type is not multipart/form-data";
    } else if (!find_parameter(content_type, PG_STR("boundary"), &boundary) || !boundary.len ||
               boundary.len > PG_MAX_BOUNDARY || memchr(boundary.ptr, '\r', boundary.len)) {
        form->error = "the Content-Type has no valid boundary";
    } else {
        memcpy(form->delimiter + 4, boundary.ptr, boundary.len);
        form->delimiter_len = 4 + boundary.len;
    }
    pg_buf_free(&boundary);
    return !form->error;
}

static void give(pg_multipart *form, pg_str data)
{
    if (form->state == DATA && data.len && !form->error)
        form->events->data(form, data);
}

/* Reads up to the end of a delimiter. Only its first byte is a CR, so one that fails to match
 * hides the start of no other. Returns how much it has taken. */
static size_t read_data(pg_multipart *form, pg_str piece)
{
    size_t at = 0;

    if (!form->matched) {
        const char *found = memmem(piece.ptr, piece.len, form->delimiter, form->delimiter_len);
        size_t tail = PG_MIN(piece.len, form->delimiter_len);
        found = found ? found : memrchr(piece.ptr + piece.len - tail, '\r', tail);
        at = found ? (size_t)(found - piece.ptr) : piece.len;
        give(form, (pg_str){piece.ptr, at});
    }
    for (; at < piece.len && form->matched < form->delimiter_len; at++, form->matched++) {
        if (piece.ptr[at] != form->delimiter[form->matched]) {
            give(form, (pg_str){form->delimiter, form->matched});
            form->matched = 0;
            return at;
        }
    }
    if (form->matched == form->delimiter_len) {
        if (form->state == DATA && !form->error)
            form->events->end(form);
        form->matched = 0;
        form->state = AFTER_DELIMITER;
    }
    return at;
}

static pg_str find_disposition(pg_str head)
{
    pg_str found = PG_STR_NONE;

    while (head.len) {
        pg_str line = pg_str_split(&head, '\n');
        line.len -= line.len && line.ptr[line.len - 1] == '\r';
        if (pg_str_ieq(pg_str_split(&line, ':'), PG_STR("content-disposition")))
            found = line;
    }
    return found;
}

static void begin_part(pg_multipart *form)
{
    pg_str disposition = find_disposition(pg_buf_str(&form->head));
    pg_buf name = {0}, filename = {0};

    form->state = DATA;
    form->part_start = form->offset + 1;
    if (++form->parts > MAX_PARTS) {
        form->error = "it has too many parts";
    } else if (!disposition.len || !find_parameter(disposition, PG_STR("name"), &name)) {
        form->error = "a part has no Content-Disposition with a name";
    } else {
        bool is_file = find_parameter(disposition, PG_STR("filename"), &filename) ||
                       find_parameter(disposition, PG_STR("filename*"), &filename);
        form->events->begin(form, pg_buf_str(&name), is_file ? pg_buf_str(&filename) : PG_STR_NONE);
    }
    pg_buf_free(&name);
    pg_buf_free(&filename);
}

static void read_head(pg_multipart *form, char c)
{
    pg_buf *head = &form->head;

    pg_buf_add_char(head, c);
    if (head->failed || head->len > MAX_PART_HEAD)
        form->error = "a part's headers are too long";
    else if (head->len >= 4 && memcmp(head->ptr + head->len - 4, "\r\n\r\n", 4) == 0)
        begin_part(form);
}

static void read_after_delimiter(pg_multipart *form, char c)
{
    bool is_in_line = form->state == AFTER_DELIMITER || form->state == PADDING;

    if (c == '-' && (form->state == AFTER_DELIMITER || form->state == AFTER_HYPHEN)) {
        form->state = form->state == AFTER_HYPHEN ? EPILOGUE : AFTER_HYPHEN;
    } else if (is_in_line && (c == ' ' || c == '\t' || c == '\r')) {
        form->state = c == '\r' ? AFTER_CR : PADDING;
    } else if (form->state == AFTER_CR && c == '\n') {
        form->state = HEAD;
        form->head.len = 0;
        pg_buf_add(&form->head, PG_STR("\r\n"));
    } else {
        form->error = "a boundary is not followed by CR LF";
    }
}

bool pg_multipart_read(pg_multipart *form, pg_str piece)
{
    while (piece.len && !form->error && form->state != EPILOGUE) {
        size_t taken = 1;
        if (form->state == PREAMBLE || form->state == DATA)
            taken = read_data(form, piece);
        else if (form->state == HEAD)
            read_head(form, piece.ptr[0]);
        else
            read_after_delimiter(form, piece.ptr[0]);
        form->offset += taken;
        piece = pg_str_after(piece, taken);
    }
    return !form->error;
}

bool pg_multipart_finish(pg_multipart *form)
{
    if (!form->error && form->state != EPILOGUE)
        form->error = form->state == PREAMBLE ? "its boundary is nowhere in it"
                                              : "it ends before its closing boundary";
    return !form->error;
}

void pg_multipart_free(pg_multipart *form)
{
    pg_buf_free(&form->head);
}
