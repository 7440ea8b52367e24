#include "json_edits.h"

#include "reference.h"
#include "json/doc.h"
#include "json/value.h"

#define MAX_EDITS 8

typedef struct {
    enum { SET, INSERT, APPEND, REMOVE } kind;
    pg_json_place place;
    pg_str text;
    json_t *value;
} edit;

static pg_json_step read_step(pg_str word)
{
    char digits[8] = {0}, *end;

    memcpy(digits, word.ptr, PG_MIN(word.len, sizeof digits - 1));
    long position = strtol(digits, &end, 10);
    return position && (size_t)(end - digits) == word.len ? (pg_json_step){.position = position}
                                                          : (pg_json_step){.name = fuzz_copy(word)};
}

static bool read_edit(pg_str part, edit *e)
{
    pg_str path = pg_str_split(&part, ' ');

    if (!path.len || fuzz_has_byte(path, '\0'))
        return false;
    *e = (edit){.kind = path.ptr[0] == '-' ? REMOVE : path.ptr[0] == '+' ? APPEND : SET};
    for (path = pg_str_after(path, 1); path.len && e->place.count < PG_JSON_MAX_STEPS;)
        e->place.steps[e->place.count++] = read_step(pg_str_split(&path, '.'));
    if (e->kind == APPEND && e->place.count && !e->place.steps[e->place.count - 1].name.ptr)
        e->kind = INSERT;
    if (e->kind == REMOVE)
        return true;
    e->text = fuzz_copy(part);
    e->value = reference_parse(part);
    return e->value != NULL;
}

/* Beyond any array if the position is before the first. */
static size_t index_in(const json_t *array, const pg_json_step *step)
{
    return (size_t)(step->position > 0 ? step->position - 1
                                       : (long)json_array_size(array) + step->position);
}

static json_t *child_of(const json_t *parent, const pg_json_step *step)
{
    return step->name.ptr ? json_object_getn(parent, step->name.ptr, step->name.len)
                          : json_array_get(parent, index_in(parent, step));
}

/* Takes `child`. */
static bool put(json_t *parent, const pg_json_step *step, json_t *child, bool inserts)
{
    size_t index = index_in(parent, step);

    if (step->name.ptr)
        return json_object_setn_new(parent, step->name.ptr, step->name.len, child) == 0;
    if (inserts || index == json_array_size(parent))
        return json_array_insert_new(parent, index, child) == 0;
    return json_array_set_new(parent, index, child) == 0;
}

/* What takes the place of `old`, which may be missing. NULL if the edit is to be refused. */
// NOLINTNEXTLINE(misc-no-recursion)
static json_t *edited(json_t *old, const edit *e, int depth)
{
    const pg_json_step *step = &e->place.steps[depth];
    bool is_new = !old || json_is_null(old), is_last = depth + 1 == e->place.count, is_done = true;

    if (depth == e->place.count && e->kind != APPEND)
        return depth ? json_incref(e->value) : NULL;
    if (e->kind == REMOVE && !child_of(old, step))
        return json_incref(old);
    bool wants_object = depth < e->place.count && step->name.ptr;
    json_t *made = !is_new ? json_copy(old) : wants_object ? json_object() : json_array();

    if (depth == e->place.count)
        is_done = json_array_append(made, e->value) == 0;
    else if (e->kind == REMOVE && is_last && step->name.ptr)
        json_object_deln(made, step->name.ptr, step->name.len);
    else if (e->kind == REMOVE && is_last)
        json_array_remove(made, index_in(made, step));
    else
        is_done = put(made, step, edited(child_of(made, step), e, depth + 1),
                      e->kind == INSERT && is_last);
    if (is_done)
        return made;
    json_decref(made);
    return NULL;
}

/* Whether `longer` is `shorter` with one run of bytes put in. */
static bool has_one_more_run(pg_str longer, pg_str shorter)
{
    size_t front = 0;

    if (longer.len < shorter.len)
        return false;
    while (front < shorter.len && longer.ptr[front] == shorter.ptr[front])
        front++;
    return pg_str_eq(pg_str_after(longer, longer.len - shorter.len + front),
                     pg_str_after(shorter, front));
}

static void check_other_bytes(pg_str before, pg_str after, const edit *e)
{
    pg_json_place reached = e->place;
    pg_str old;

    while (!(old = pg_json_find(pg_json_root(before), &reached)).ptr)
        reached.count--;
    bool exists = reached.count == e->place.count;
    size_t front = (size_t)(old.ptr - before.ptr), back = before.len - front - old.len;
    bool fills_null = pg_str_eq(old, PG_STR("null")) && !(exists && e->kind == INSERT);

    if (e->kind == REMOVE) {
        REQUIRE(exists ? has_one_more_run(before, after) : pg_str_eq(before, after));
    } else if (fills_null || (exists && e->kind == SET)) {
        REQUIRE(after.len > front + back);
        REQUIRE_SAME(pg_str_cut(after, front), pg_str_cut(before, front));
        REQUIRE_SAME(pg_str_after(after, after.len - back),
                     pg_str_after(before, before.len - back));
    } else {
        REQUIRE(has_one_more_run(after, before));
    }
    pg_str value = pg_json_root(e->text);
    REQUIRE(!value.len || memmem(after.ptr, after.len, value.ptr, value.len));
}

static size_t count_named(pg_str object, pg_str name)
{
    pg_json_iter iter = pg_json_iterate(object);
    size_t count = 0;

    for (pg_str key, value; pg_json_next(&iter, &key, &value);)
        count += pg_json_key_is(key, name);
    return count;
}

/* No parser may find a value that the edit has missed. A removal from an array moves the rest. */
static void check_no_name_twice(pg_str text, const edit *e)
{
    for (pg_json_place parent = e->place; parent.count--;) {
        pg_str name = parent.steps[parent.count].name;
        REQUIRE(!name.ptr || count_named(pg_json_find(pg_json_root(text), &parent), name) <= 1);
    }
}

static void check_index(const pg_json_doc *doc, const json_t *tree, const pg_json_place *place)
{
    pg_str root = pg_json_root(pg_buf_str(&doc->text));
    pg_json_member members[64];
    pg_json_index fresh = {members, PG_COUNT(members), 0};
    pg_json_error error;

    if (!pg_json_scan(pg_buf_str(&doc->text), PG_JSON_MAX_DEPTH, &fresh, &error))
        return; /* an edit may go deeper than that */
    size_t kept = PG_MIN(doc->index.count, doc->index.capacity);
    REQUIRE(doc->index.count == fresh.count);
    REQUIRE(!kept || memcmp(doc->index.members, members, kept * sizeof *members) == 0);

    for (int i = 0; i < place->count; i++)
        tree = child_of(tree, &place->steps[i]);
    pg_str found = pg_json_doc_find(doc, place);
    REQUIRE(!found.ptr == !tree);
    if (tree)
        reference_require(found, tree);
    if (place->count && place->steps[0].name.ptr) {
        size_t count;
        pg_str name = place->steps[0].name;
        REQUIRE(pg_json_doc_member(doc, name, &count).ptr == pg_json_get(root, name).ptr);
        REQUIRE(count == count_named(root, name));
    }
}

static void check_edit(pg_json_doc *doc, json_t **tree, const edit *e)
{
    pg_str before = fuzz_copy(pg_buf_str(&doc->text));
    json_t *wanted = edited(*tree, e, 0);
    const char *refusal = e->kind == SET || e->kind == REMOVE
                              ? pg_json_doc_set(doc, &e->place, e->text)
                              : pg_json_doc_insert(doc, &e->place, e->text);
    pg_str after = fuzz_copy(pg_buf_str(&doc->text));

    REQUIRE(!refusal != !wanted);
    if (refusal) {
        REQUIRE_SAME(after, before);
        return;
    }
    json_decref(*tree);
    *tree = wanted;
    reference_require(after, wanted);
    if (reference_is_unambiguous(before))
        check_other_bytes(before, after, e);
    else
        check_no_name_twice(after, e);
    check_index(doc, wanted, &e->place);
}

void check_edits(pg_str text, pg_str edits)
{
    pg_json_doc original = {0}, doc = {0};
    json_t *tree = reference_parse(text);
    pg_json_error error;

    pg_buf_add(&original.text, fuzz_below(2) ? PG_STR("\xEF\xBB\xBF") : PG_STR(""));
    pg_buf_add(&original.text, text);
    REQUIRE(pg_json_doc_index(&original, PG_JSON_MAX_DEPTH, &error));
    REQUIRE(pg_json_doc_copy(&doc, &original));
    pg_json_doc_free(&original);
    REQUIRE_SAME(pg_buf_str(&doc.text), text);
    for (int i = 0; tree && edits.len && i < MAX_EDITS; i++) {
        edit e;
        if (!read_edit(fuzz_take_part(&edits), &e))
            continue;
        check_index(&doc, tree, &e.place);
        check_edit(&doc, &tree, &e);
        json_decref(e.value);
    }
    json_decref(tree);
    pg_json_doc_free(&doc);
}
