/* A document's index of top-level members, and the lookups that use it. */
#include "json/doc.h"

#include "json/text.h"
#include "json/trail.h"
#include "json/value.h"

/* Members past these are found by walking, so that a client cannot choose the index's size. */
#define INDEXED_MEMBERS 32
#define SPARE_MEMBERS 3
/* In a smaller text, the table of strings would cost more memory than it saves time. */
#define LARGE_TEXT (16 * PG_KIB)

/* An open stream holds its request, so this takes room for a few edits only. */
static void set_index(pg_json_index *index, const pg_json_index *from)
{
    size_t indexed = PG_MIN(from->count, from->capacity);

    index->capacity =
        indexed < from->count ? indexed : PG_MIN(indexed + SPARE_MEMBERS, INDEXED_MEMBERS);
    index->members = pg_realloc(index->members, index->capacity * sizeof *index->members);
    index->count = from->count;
    for (size_t i = 0; i < indexed; i++)
        index->members[i] = from->members[i];
}

static size_t indexed_count(const pg_json_doc *doc)
{
    return PG_MIN(doc->index.count, doc->index.capacity);
}

static pg_str root_of(const pg_json_doc *doc)
{
    return pg_json_root(pg_buf_str(&doc->text));
}

static void forget_strings(pg_json_doc *doc)
{
    free(doc->strings);
    doc->strings = NULL;
}

bool pg_json_doc_index(pg_json_doc *doc, int max_depth, pg_json_error *error)
{
    size_t bom_len = doc->text.len - pg_json_without_bom(pg_buf_str(&doc->text)).len;
    pg_json_member members[INDEXED_MEMBERS];
    pg_json_index index = {members, INDEXED_MEMBERS, 0};

    if (doc->text.failed) {
        *error = (pg_json_error){"not enough memory", doc->text.len};
        return false;
    }
    if (bom_len)
        pg_buf_splice(&doc->text, 0, bom_len, PG_STR(""));
    forget_strings(doc);
    if (doc->text.len >= LARGE_TEXT)
        doc->strings = pg_realloc(NULL, sizeof *doc->strings);
    if (pg_json_scan_strings(pg_buf_str(&doc->text), max_depth, &index, doc->strings, error)) {
        set_index(&doc->index, &index);
        return true;
    }
    forget_strings(doc);
    error->offset += bom_len;
    return false;
}

bool pg_json_doc_copy(pg_json_doc *copy, const pg_json_doc *doc)
{
    pg_buf_add(&copy->text, pg_buf_str(&doc->text));
    if (copy->text.failed) {
        pg_json_doc_free(copy);
        return false;
    }
    set_index(&copy->index, &doc->index);
    return true;
}

void pg_json_doc_free(pg_json_doc *doc)
{
    pg_buf_free(&doc->text);
    free(doc->index.members);
    doc->index = (pg_json_index){0};
    forget_strings(doc);
}

static int compare_starts(const void *start, const void *string)
{
    uint32_t a = *(const uint32_t *)start, b = ((const pg_json_string *)string)->start;

    return (a > b) - (a < b);
}

const pg_json_string *pg_json_doc_string(const pg_json_doc *doc, const char *content)
{
    if (!doc->strings)
        return NULL;
    uint32_t start = (uint32_t)(content - doc->text.ptr);
    return bsearch(&start, doc->strings->list, doc->strings->count, sizeof(pg_json_string),
                   compare_starts);
}

/* Walks the root's entries after the first `skipped`, which are in the index. */
static pg_json_iter iterate_after(const pg_json_doc *doc, size_t skipped)
{
    pg_json_iter iter = pg_json_iterate(root_of(doc));

    if (skipped) {
        const pg_json_member *last = &doc->index.members[skipped - 1];
        iter.at = doc->text.ptr + last->value + last->value_len;
    }
    return iter;
}

static void index_after(pg_json_doc *doc, size_t kept)
{
    pg_json_index *index = &doc->index;
    pg_json_iter iter = iterate_after(doc, kept);

    forget_strings(doc);
    index->count = kept;
    for (pg_str key, value; iter.in_object && pg_json_next(&iter, &key, &value); index->count++) {
        if (index->count < index->capacity)
            index->members[index->count] =
                (pg_json_member){(uint32_t)(key.ptr - doc->text.ptr), (uint32_t)key.len,
                                 (uint32_t)(value.ptr - doc->text.ptr), (uint32_t)value.len};
    }
}

void pg_json_doc_reindex(pg_json_doc *doc)
{
    index_after(doc, 0);
}

void pg_json_doc_spliced(pg_json_doc *doc, size_t offset, size_t removed, size_t added)
{
    /* Wraps around when the text shrank, and so does each sum. */
    uint32_t growth = (uint32_t)(added - removed);
    size_t kept = 0;

    for (size_t i = 0; i < indexed_count(doc); i++) {
        pg_json_member member = doc->index.members[i];

        if (member.key >= offset + removed) {
            member.key += growth;
            member.value += growth;
        } else if (member.key >= offset) {
            continue;
        } else if (offset < member.value + member.value_len) {
            member.value_len += growth;
        }
        doc->index.members[kept++] = member;
    }
    index_after(doc, kept);
}

/* The last entry that a step names, and how many it names. */
typedef struct {
    pg_str key, value;
    size_t count;
} match;

static match match_members(pg_json_iter iter, pg_str name, match found)
{
    for (pg_str key, value; iter.in_object && pg_json_next(&iter, &key, &value);) {
        if (pg_json_key_is(key, name))
            found = (match){key, value, found.count + 1};
    }
    return found;
}

static match match_top_level(const pg_json_doc *doc, pg_str name)
{
    size_t indexed = indexed_count(doc);
    match found = {0};

    for (size_t i = 0; i < indexed; i++) {
        const pg_json_member *member = &doc->index.members[i];
        pg_str key = {doc->text.ptr + member->key, member->key_len};

        if (pg_json_key_is(key, name))
            found =
                (match){key, {doc->text.ptr + member->value, member->value_len}, found.count + 1};
    }
    if (doc->index.count > indexed)
        return match_members(iterate_after(doc, indexed), name, found);
    return found;
}

static match match_element(pg_str array, long position)
{
    pg_json_iter iter = pg_json_iterate(array);
    match last = {0};
    long seen = 0;

    if (iter.in_object)
        return last;
    if (position < -1)
        position = PG_MAX(position + (long)pg_json_count(array) + 1, 0);
    for (; seen != position && pg_json_next(&iter, NULL, &last.value); seen++)
        last.count = 1;
    return seen == position || position == -1 ? last : (match){0};
}

/* `doc` is NULL, or the document whose root is `root`. */
static pg_json_trail follow(const pg_json_doc *doc, pg_str root, const pg_json_step *steps,
                            int count)
{
    pg_json_trail trail = {.value = root};

    while (trail.depth < count) {
        const pg_json_step *step = &steps[trail.depth];
        match found;

        if (!step->name.ptr)
            found = match_element(trail.value, step->position);
        else if (doc && trail.depth == 0)
            found = match_top_level(doc, step->name);
        else
            found = match_members(pg_json_iterate(trail.value), step->name, (match){0});
        if (!found.count)
            break;
        trail = (pg_json_trail){trail.depth + 1, found.value, found.key,
                                trail.duplicates || found.count > 1};
    }
    return trail;
}

pg_json_trail pg_json_doc_follow(const pg_json_doc *doc, const pg_json_place *place)
{
    return follow(doc, root_of(doc), place->steps, place->count);
}

pg_json_trail pg_json_follow_step(pg_str value, const pg_json_step *step)
{
    return follow(NULL, value, step, 1);
}

pg_str pg_json_doc_member(const pg_json_doc *doc, pg_str name, size_t *count)
{
    match found = match_top_level(doc, name);

    if (count)
        *count = found.count;
    return found.value;
}

pg_str pg_json_doc_find(const pg_json_doc *doc, const pg_json_place *place)
{
    pg_json_trail trail = pg_json_doc_follow(doc, place);

    return trail.depth == place->count ? trail.value : PG_STR_NONE;
}

pg_str pg_json_find(pg_str value, const pg_json_place *place)
{
    pg_json_trail trail = follow(NULL, value, place->steps, place->count);

    return trail.depth == place->count ? trail.value : PG_STR_NONE;
}
