#include "store/vectors.h"

#include <math.h>

#include "store/table.h"

/* With PG_VECTOR_MAX_DIMENSIONS, this keeps a product of codes below 2^31. */
#define QUERY_SCALE 32000.0
#define CODE_MAX 127
#define LENGTH_TOLERANCE 1e-5
#define ROUNDING_SLACK 1e-4 /* for that tolerance, and the arithmetic of the bounds */
#define BOOKKEEPING_BYTES 384
#define PREFETCH_BYTES 2048
#define CACHE_LINE 64

typedef struct {
    float scale;       /* of its codes */
    float error;       /* the length of what they lose */
    float tail_length; /* of the true vector */
} summary;

/* A vector's first third is its head. Heads lie apart from tails, since a head and the length of
 * its tail rule out most vectors, whose tails then need not come from memory. */
enum { HEADS, TAILS, SUMMARIES, MEMBERS, COLUMN_COUNT };

/* The vectors of one partition that have the same dimensions. */
typedef struct {
    pg_entry entry;
    size_t count, capacity;
    size_t widths[COLUMN_COUNT];
    pg_buf columns[COLUMN_COUNT];
} group;

typedef struct {
    pg_entry entry; /* its key is the id, and its deadline the expiry */
    group *group;
    size_t row;
} member;

struct pg_vectors {
    pg_table members;
    pg_table *groups;
    const pg_dot *dot;
    pg_buf group_name;
};

static size_t dimensions_of(pg_str vector)
{
    return vector.len / sizeof(float);
}

static double component(pg_str vector, size_t i)
{
    float number;

    memcpy(&number, vector.ptr + i * sizeof number, sizeof number);
    return number;
}

static double squares_from(pg_str vector, size_t first)
{
    double sum = 0;

    for (size_t i = first; i < dimensions_of(vector); i++)
        sum += component(vector, i) * component(vector, i);
    return sum;
}

bool pg_vector_is_valid(pg_str vector)
{
    return vector.len % sizeof(float) == 0 && dimensions_of(vector) <= PG_VECTOR_MAX_DIMENSIONS &&
           fabs(squares_from(vector, 0) - 1) < LENGTH_TOLERANCE;
}

double pg_vector_cosine(pg_str a, pg_str b)
{
    double ab = 0, aa = 0, bb = 0;

    if (pg_str_eq(a, b))
        return 1;
    for (size_t i = 0; i < dimensions_of(a); i++) {
        double x = component(a, i), y = component(b, i);
        ab += x * y;
        aa += x * x;
        bb += y * y;
    }
    return fmax(-1, fmin(1, ab / sqrt(aa * bb)));
}

static size_t padded(size_t dimensions)
{
    return (dimensions + PG_DOT_STEP - 1) / PG_DOT_STEP * PG_DOT_STEP;
}

size_t pg_vectors_cost(pg_str partition, pg_str vector)
{
    size_t row = padded(dimensions_of(vector)) + sizeof(summary) + sizeof(member *);

    return row * 3 / 2 + BOOKKEEPING_BYTES + partition.len;
}

pg_vectors *pg_vectors_new(const pg_dot *dot)
{
    pg_vectors *index = pg_table_new(sizeof *index);

    index->groups = pg_table_new(sizeof *index->groups);
    index->dot = dot;
    return index;
}

static void free_columns(group *self)
{
    for (int i = 0; i < COLUMN_COUNT; i++)
        pg_buf_free(&self->columns[i]);
}

void pg_vectors_free(pg_vectors *index)
{
    if (!index)
        return;
    for (size_t i = 0; i < PG_SHARD_COUNT; i++) {
        const pg_shard *shard = &index->groups->shards[i];
        for (size_t j = 0; j < shard->count; j++)
            free_columns((group *)shard->heap[j]);
    }
    pg_table_free(index->groups);
    pg_buf_free(&index->group_name);
    pg_table_free(&index->members);
}

static void *cell(const group *self, int column, size_t row)
{
    return self->widths[column] ? self->columns[column].ptr + row * self->widths[column] : NULL;
}

/* Leaves a quarter to spare. After a failure there is still room for the rows that it has. */
static bool fit(group *self, size_t rows)
{
    size_t capacity = rows + rows / 4;

    self->capacity = PG_MIN(self->capacity, capacity);
    for (int i = 0; i < COLUMN_COUNT; i++) {
        self->columns[i].len = self->count * self->widths[i];
        if (self->widths[i] && !pg_buf_resize(&self->columns[i], capacity * self->widths[i]))
            return false;
    }
    self->capacity = capacity;
    return true;
}

static void delete_from(pg_table *table, pg_entry *entry)
{
    pg_shard_delete(&table->shards[pg_table_key(table, entry->key).shard], entry);
}

static void drop_if_empty(pg_vectors *index, group *self)
{
    if (self->count)
        return;
    free_columns(self);
    delete_from(index->groups, &self->entry);
}

static group *find_group(pg_vectors *index, pg_str partition, pg_str vector, bool may_create)
{
    pg_buf *name = &index->group_name;

    pg_buf_clear(name);
    pg_buf_printf(name, "%zu:", vector.len);
    pg_buf_add(name, partition);
    if (name->failed)
        return NULL;
    pg_key key = pg_table_key(index->groups, pg_buf_str(name));
    pg_shard *shard = &index->groups->shards[key.shard];
    group *self = (group *)pg_shard_find(shard, &key);
    if (self || !may_create || !(self = (group *)pg_shard_add(shard, &key, sizeof *self, INFINITY)))
        return self;
    self->widths[HEADS] = padded((dimensions_of(vector) + 2) / 3);
    self->widths[TAILS] = padded(dimensions_of(vector)) - self->widths[HEADS];
    self->widths[SUMMARIES] = sizeof(summary);
    self->widths[MEMBERS] = sizeof(member *);
    return self;
}

static void quantise(group *self, size_t row, pg_str vector)
{
    size_t dimensions = dimensions_of(vector), head = self->widths[HEADS];
    int8_t *heads = cell(self, HEADS, row), *tails = cell(self, TAILS, row);
    double largest = 0, lost = 0;

    for (size_t i = 0; i < dimensions; i++)
        largest = PG_MAX(largest, fabs(component(vector, i)));
    float scale = (float)(largest / CODE_MAX);
    for (size_t i = 0; i < padded(dimensions); i++) {
        double number = i < dimensions ? component(vector, i) : 0, code = rint(number / scale);
        lost += (number - code * scale) * (number - code * scale);
        *(i < head ? heads + i : tails + (i - head)) = (int8_t)code;
    }
    *(summary *)cell(self, SUMMARIES, row) =
        (summary){scale, (float)sqrt(lost), (float)sqrt(squares_from(vector, head))};
}

bool pg_vectors_add(pg_vectors *index, int64_t id, pg_str partition, pg_str vector, double expires)
{
    pg_key key = pg_table_key(&index->members, (pg_str){(const char *)&id, sizeof id});
    group *self = find_group(index, partition, vector, true);
    member *added = NULL;

    if (!self)
        return false;
    if (self->count < self->capacity || fit(self, self->count + 1))
        added =
            (member *)pg_shard_add(&index->members.shards[key.shard], &key, sizeof *added, expires);
    if (!added) {
        drop_if_empty(index, self);
        return false;
    }
    added->group = self;
    added->row = self->count++;
    *(member **)cell(self, MEMBERS, added->row) = added;
    quantise(self, added->row, vector);
    return true;
}

static void remove_member(pg_vectors *index, member *gone)
{
    group *self = gone->group;
    size_t row = gone->row, last = --self->count;

    for (int i = 0; i < COLUMN_COUNT; i++) {
        if (self->widths[i])
            memmove(cell(self, i, row), cell(self, i, last), self->widths[i]);
    }
    (*(member **)cell(self, MEMBERS, row))->row = row;
    delete_from(&index->members, &gone->entry);
    if (self->count && self->count * 3 < self->capacity * 2)
        fit(self, self->count);
    drop_if_empty(index, self);
}

void pg_vectors_remove(pg_vectors *index, int64_t id)
{
    pg_key key = pg_table_key(&index->members, (pg_str){(const char *)&id, sizeof id});
    pg_entry *entry = pg_shard_find(&index->members.shards[key.shard], &key);

    if (entry)
        remove_member(index, (member *)entry);
}

static void drop_expired(pg_vectors *index, double now)
{
    for (size_t i = 0; i < PG_SHARD_COUNT; i++) {
        for (pg_entry *entry; (entry = pg_shard_overdue(&index->members.shards[i], now));)
            remove_member(index, (member *)entry);
    }
}

typedef struct {
    pg_vector_match *best;
    size_t count, limit;
    double floor; /* what is below it cannot get in */
} ranking;

static void rank(ranking *self, pg_vector_match match)
{
    bool is_full = self->count == self->limit;

    if (match.similarity < self->floor || (is_full && match.similarity <= self->floor))
        return;
    size_t at = is_full ? self->count - 1 : self->count++;
    for (; at > 0 && self->best[at - 1].similarity < match.similarity; at--)
        self->best[at] = self->best[at - 1];
    self->best[at] = match;
    if (self->count == self->limit)
        self->floor = self->best[self->count - 1].similarity;
}

/* Returns the length of what the codes lose. */
static double quantise_query(pg_str vector, int16_t *codes)
{
    double lost = 0;

    for (size_t i = 0; i < dimensions_of(vector); i++) {
        codes[i] = (int16_t)rint(component(vector, i) * QUERY_SCALE);
        double difference = component(vector, i) - codes[i] / QUERY_SCALE;
        lost += difference * difference;
    }
    return sqrt(lost);
}

static void prefetch_ahead(const int8_t *codes, size_t length)
{
    for (size_t i = 0; i < length; i += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)codes + PREFETCH_BYTES + i)); /* NOLINT */
}

/* Lists all that may be among the best, each with the most that its similarity can be. The bounds
 * are Cauchy-Schwarz's: a product is at most that of the lengths. */
static void scan(const pg_dot *dot, const group *self, const pg_vector_query *query,
                 pg_buf *candidates)
{
    size_t head = self->widths[HEADS], tail = self->widths[TAILS], last_read = 0;
    int16_t *codes = pg_alloc((head + tail) * sizeof *codes);
    double query_error = quantise_query(query->vector, codes);
    double query_tail = sqrt(squares_from(query->vector, head));
    const summary *summaries = cell(self, SUMMARIES, 0);
    pg_vector_match lower_bounds[PG_VECTORS_MAX_LIMIT] = {0};
    ranking certain = {lower_bounds, 0, query->limit, query->threshold};

    for (size_t row = 0; row < self->count; row++) {
        summary about = summaries[row];
        double scale = about.scale * (1 / QUERY_SCALE);
        double margin = about.error * (1 + query_error) + (query_error + ROUNDING_SLACK);
        prefetch_ahead(cell(self, HEADS, row), head);
        double estimate = scale * dot->product(cell(self, HEADS, row), codes, head);
        if (estimate + margin + query_tail * about.tail_length < certain.floor)
            continue;
        if (row == last_read + 1)
            prefetch_ahead(cell(self, TAILS, row), tail);
        last_read = row;
        estimate += scale * dot->product(cell(self, TAILS, row), codes + head, tail);
        if (estimate + margin < certain.floor)
            continue;
        pg_vector_match candidate = {(int64_t)row, estimate + margin};
        pg_buf_add(candidates, (pg_str){(const char *)&candidate, sizeof candidate});
        rank(&certain, (pg_vector_match){.similarity = estimate - margin});
    }
    free(codes);
}

static int by_falling_similarity(const void *a, const void *b)
{
    const pg_vector_match *first = a, *second = b;

    return (first->similarity < second->similarity) - (first->similarity > second->similarity);
}

static int check_candidates(const group *self, const pg_vector_query *query, const pg_buf *list,
                            pg_vector_match *matches)
{
    pg_vector_match *candidates = (pg_vector_match *)list->ptr;
    size_t count = list->len / sizeof *candidates;
    ranking exact = {matches, 0, query->limit, query->threshold};

    if (count)
        qsort(candidates, count, sizeof *candidates, by_falling_similarity);
    for (size_t i = 0; i < count && candidates[i].similarity >= exact.floor; i++) {
        const member *found = *(member **)cell(self, MEMBERS, (size_t)candidates[i].id);
        pg_vector_match match;
        memcpy(&match.id, found->entry.key.ptr, sizeof match.id);
        match.similarity = query->check(match.id, query->context);
        if (isnan(match.similarity))
            return -1;
        rank(&exact, match);
        if (exact.count == exact.limit && exact.floor >= 1)
            break; /* there may be any number of copies of the vector */
    }
    return (int)exact.count;
}

int pg_vectors_search(pg_vectors *index, const pg_vector_query *query, pg_vector_match *matches)
{
    pg_buf candidates = {0};

    drop_expired(index, query->now);
    const group *self = find_group(index, query->partition, query->vector, false);
    if (!self)
        return index->group_name.failed ? -1 : 0;
    scan(index->dot, self, query, &candidates);
    int count = candidates.failed ? -1 : check_candidates(self, query, &candidates, matches);
    pg_buf_free(&candidates);
    return count;
}
