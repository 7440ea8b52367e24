/* Prometheus' text format. An input is two pages, which are parsed, read one in the likeness of the
 * other, and merged. The second opinion is a regular expression and strtod. */
#include <math.h>
#include <regex.h>

#include "reference.h"
#include "stats/merge.h"

#define BLANKS "[ \t]*"
#define DECIMAL "[-+]?([0-9]+\\.?[0-9]*|\\.[0-9]+)(e[-+]?[0-9]+)?"
#define LABEL "[a-z_][a-z0-9_]*" BLANKS "=" BLANKS "\"([^\"\\]|\\\\[\"\\n])*\"" BLANKS
#define LABELS "\\{" BLANKS "(" LABEL "," BLANKS ")*(" LABEL ")?\\}"
#define SAMPLE                                                                    \
    "^[a-z_:][a-z0-9_:]*(" BLANKS LABELS BLANKS "|[ \t]+)(" DECIMAL "|[-+]?(inf|" \
    "infinity|nan))([ \t]+" DECIMAL ")?([ \t]+#.*|" BLANKS ")$"

static bool matches_grammar(pg_str line)
{
    static regex_t grammar;
    static bool is_compiled;
    char *text = pg_realloc(NULL, line.len + 1);

    if (!is_compiled)
        REQUIRE(regcomp(&grammar, SAMPLE, REG_EXTENDED | REG_NOSUB) == 0);
    is_compiled = true;
    /* Case matters only in an escape. Bytes of a kind are made one, which keeps the matcher fast.
     */
    for (size_t i = 0; i < line.len; i++) {
        bool is_escaped_n = line.ptr[i] == 'N' && i && line.ptr[i - 1] == '\\';
        bool is_other = (signed char)line.ptr[i] <= 0 || is_escaped_n;
        text[i] = (char)(is_other ? '?' : pg_ascii_lower(line.ptr[i]));
    }
    text[line.len] = '\0';
    bool matches = regexec(&grammar, text, 0, NULL, 0) == 0;
    free(text);
    return matches;
}

static pg_str take_while(pg_str *rest, const char *set, bool is_in_set)
{
    pg_str taken = {rest->ptr, 0};

    while (taken.len < rest->len &&
           fuzz_has_byte(pg_str_of(set), rest->ptr[taken.len]) == is_in_set)
        taken.len++;
    *rest = pg_str_after(*rest, taken.len);
    return taken;
}

static double take_number(pg_str *rest)
{
    take_while(rest, " \t", true);
    char *word = pg_str_dup(take_while(rest, " \t\r", false));
    double number = strtod(word, NULL);

    free(word);
    return number;
}

static json_t *take_label_value(pg_str *rest)
{
    pg_buf value = {0};

    pg_str_split(rest, '"');
    for (; rest->ptr[0] != '"'; *rest = pg_str_after(*rest, 1)) {
        bool is_escape = rest->ptr[0] == '\\';
        *rest = pg_str_after(*rest, is_escape);
        pg_buf_add_char(&value, (char)(is_escape && rest->ptr[0] == 'n' ? '\n' : rest->ptr[0]));
    }
    *rest = pg_str_after(*rest, 1);
    pg_str text = fuzz_keep(&value);
    return fuzz_has_byte(text, '\0') ? NULL : json_stringn(text.ptr, text.len);
}

/* A sample is an object of its labels, with its name as __name__ and its value as "=". */
static json_t *new_sample(pg_str name)
{
    return json_pack("{ss%}", "__name__", name.ptr, name.len);
}

static void set_value(json_t *sample, double value)
{
    json_object_set_new(sample, "=",
                        isfinite(value) ? json_real(value + 0.0)
                        : isnan(value)  ? json_null()
                                        : json_boolean(value > 0));
}

/* NULL unless the line is a valid sample. */
static json_t *read_sample(pg_str line)
{
    if (!matches_grammar(line))
        return NULL;
    json_t *sample = new_sample(take_while(&line, " \t{", false));
    bool is_valid = true, has_labels = fuzz_has_byte(take_while(&line, " \t{", true), '{');

    while (has_labels && line.ptr[0] != '}') {
        pg_str name = take_while(&line, " \t=", false);
        is_valid &= !json_object_getn(sample, name.ptr, name.len);
        is_valid &= json_object_setn_new(sample, name.ptr, name.len, take_label_value(&line)) == 0;
        take_while(&line, " \t,", true);
    }
    line = pg_str_after(line, has_labels);
    set_value(sample, take_number(&line));
    if (is_valid && isfinite(take_number(&line)))
        return sample;
    json_decref(sample);
    return NULL;
}

/* NULL if a sample is not valid. */
static json_t *read_samples(pg_str text)
{
    json_t *samples = json_array();

    while (text.len) {
        pg_str line = pg_str_split(&text, '\n');
        line =
            pg_str_trim(pg_str_cut(line, line.len - (line.len && line.ptr[line.len - 1] == '\r')));
        if (!line.len)
            continue;
        if (line.ptr[0] == '#' && pg_str_eq(pg_str_trim(pg_str_after(line, 1)), PG_STR("EOF")))
            break;
        if (line.ptr[0] != '#' && json_array_append_new(samples, read_sample(line)) != 0) {
            json_decref(samples);
            return NULL;
        }
    }
    return samples;
}

static void count_visit(size_t index PG_UNUSED, void *count)
{
    ++*(size_t *)count;
}

static void check_finding(const pg_page *page, const json_t *samples)
{
    const json_t *name =
        json_object_get(json_array_get(samples, fuzz_below(json_array_size(samples))), "__name__");
    size_t found = 0, wanted = 0;

    pg_page_find(page, reference_text(name), count_visit, &found);
    for (size_t i = 0; i < json_array_size(samples); i++)
        wanted += json_equal(json_object_get(json_array_get(samples, i), "__name__"), name);
    REQUIRE(found == wanted);
}

/* The same, through Perigee's readers. */
static json_t *list_samples(const pg_page *page)
{
    const pg_layout *layout = page->layout;
    json_t *samples = json_array();

    for (size_t i = 0; i < layout->sample_count; i++) {
        json_t *sample = new_sample(pg_layout_text(layout, pg_layout_sample(layout, i)->name));
        pg_str labels = pg_layout_text(layout, pg_layout_sample(layout, i)->labels);
        for (pg_str rest = labels, name, value; pg_labels_next(&rest, &name, &value);) {
            pg_buf unescaped = {0};
            pg_page_unescape(&unescaped, value);
            pg_str text = fuzz_keep(&unescaped);
            REQUIRE(pg_page_value_is(pg_labels_get(labels, name), text));
            json_object_setn_new(sample, name.ptr, name.len, json_stringn(text.ptr, text.len));
        }
        set_value(sample, page->values[i]);
        json_array_append_new(samples, sample);
    }
    if (layout->sample_count)
        check_finding(page, samples);
    return samples;
}

/* Takes both lists. */
static void require_same_samples(json_t *got, json_t *wanted)
{
    REQUIRE(got && wanted);
    if (!json_equal(got, wanted))
        fuzz_fail(__FILE__, __LINE__, "the samples are the same", reference_spell(got, 0),
                  reference_spell(wanted, 0));
    json_decref(got);
    json_decref(wanted);
}

/* Perigee overlooks some, which no server writes. */
static bool has_stray_returns(pg_str text)
{
    for (size_t i = 0; i + 1 < text.len; i++) {
        if (text.ptr[i] == '\r' && text.ptr[i + 1] != '\n')
            return true;
    }
    return false;
}

static pg_page *parse(pg_str text)
{
    pg_page_error error;
    pg_page *page = pg_page_parse(text, &error);

    if (has_stray_returns(text))
        return page;
    json_t *wanted = read_samples(text);
    if (page) {
        require_same_samples(list_samples(page), wanted);
    } else {
        pg_str cause = pg_str_of(error.cause);
        REQUIRE(!wanted || fuzz_has(cause, "TYPE") || fuzz_has(cause, "too many labels"));
        json_decref(wanted);
    }
    return page;
}

/* By their text, since the blanks before a value may move it. */
static void require_same_runs(const pg_layout *left, const pg_layout *right)
{
    REQUIRE(left->run_count == right->run_count);
    for (size_t i = 0; i < left->run_count; i++) {
        const pg_run *a = (const pg_run *)left->runs.ptr + i,
                     *b = (const pg_run *)right->runs.ptr + i;
        REQUIRE(a->kind == b->kind && a->first == b->first && a->count == b->count);
        REQUIRE(pg_str_eq(pg_layout_text(left, a->family), pg_layout_text(right, b->family)));
        REQUIRE(pg_str_eq(pg_layout_text(left, a->help), pg_layout_text(right, b->help)));
    }
}

/* `parsed` is what parsing `text` gave. */
static void check_rereading(const pg_page *similar, pg_str text, const pg_page *parsed)
{
    pg_page *page = pg_page_reread(similar, text);

    REQUIRE(page || similar != parsed);
    if (!page)
        return;
    REQUIRE(parsed);
    require_same_samples(list_samples(page), list_samples(parsed));
    require_same_runs(page->layout, parsed->layout);
    pg_page_unref(page);
}

static const char *const servers[] = {"http://a", "b \"\\\n"};

static pg_str merge_pages(pg_page *const pages[2], fuzz_cut cut)
{
    pg_merge merge = {0};
    pg_buf out = {0};

    for (int i = 0; i < 2; i++) {
        if (pages[i])
            pg_merge_add(&merge, pages[i], pg_str_of(servers[i]));
    }
    while (pg_merge_next(&merge, &out, cut == FUZZ_WHOLE ? PG_MIB : 1 + fuzz_below(64)))
        continue;
    pg_merge_close(&merge);
    return fuzz_keep(&out);
}

static void add_to_tally(json_t *tally, const json_t *sample)
{
    pg_str key = reference_spell(sample, JSON_SORT_KEYS);
    json_int_t count = json_integer_value(json_object_getn(tally, key.ptr, key.len));

    json_object_setn_new(tally, key.ptr, key.len, json_integer(count + 1));
}

/* Every label server, exported_server, exported_exported_server and so on gets one more prefix. */
static json_t *as_merged(json_t *sample, const char *server)
{
    json_t *merged = json_pack("{ss}", "server", server);

    for (void *at = json_object_iter(sample); at; at = json_object_iter_next(sample, at)) {
        const char *name = json_object_iter_key(at), *stem = name;
        while (strncmp(stem, "exported_", 9) == 0)
            stem += 9;
        json_t *renamed =
            json_sprintf("%s%s", strcmp(stem, "server") == 0 ? "exported_" : "", name);
        json_object_set(merged, json_string_value(renamed), json_object_iter_value(at));
        json_decref(renamed);
    }
    return merged;
}

/* Prometheus refuses a page that is not UTF-8, or that declares a family twice. */
static void check_declarations(pg_str text)
{
    json_t *seen = json_object(), *whole = json_stringn(text.ptr, text.len);

    REQUIRE(whole);
    while (text.len) {
        pg_str line = pg_str_split(&text, '\n'), rest = line;
        if (line.ptr[0] != '#')
            continue;
        for (int word = 0; word < 3; word++)
            pg_str_split(&rest, ' ');
        REQUIRE(!json_object_getn(seen, line.ptr, line.len - rest.len));
        json_object_setn_new(seen, line.ptr, line.len - rest.len, json_null());
    }
    json_decref(seen);
    json_decref(whole);
}

static void check_merging(pg_page *const pages[2])
{
    pg_str text = merge_pages(pages, FUZZ_WHOLE), in_pieces = merge_pages(pages, FUZZ_PIECES);
    json_t *samples = read_samples(text), *got = json_object(), *wanted = json_object();

    REQUIRE_SAME(in_pieces, text);
    REQUIRE(samples);
    check_declarations(text);
    for (size_t i = 0; i < json_array_size(samples); i++)
        add_to_tally(got, json_array_get(samples, i));
    json_decref(samples);
    for (int server = 0; server < 2; server++) {
        samples = pages[server] ? list_samples(pages[server]) : NULL;
        for (size_t i = 0; i < json_array_size(samples); i++) {
            json_t *merged = as_merged(json_array_get(samples, i), servers[server]);
            add_to_tally(wanted, merged);
            json_decref(merged);
        }
        json_decref(samples);
    }
    require_same_samples(got, wanted);
}

void fuzz_one(pg_str input)
{
    pg_str first = fuzz_take_part(&input), second = fuzz_take_part(&input);
    pg_page *pages[] = {parse(first), parse(second)};

    if (pages[0]) {
        check_rereading(pages[0], first, pages[0]);
        check_rereading(pages[0], second, pages[1]);
    }
    check_merging(pages);
    pg_page_unref(pages[0]);
    pg_page_unref(pages[1]);
}
