/* The vector index against a search that compares with every vector. */
#include "store/vectors.h"

#include <math.h>

#include "check.h"

#define SLOTS 400
#define MOST_DIMENSIONS 400
#define CLUSTERS 4

static struct {
    bool is_present;
    size_t dimensions;
    const char *partition;
    double expires;
    float numbers[MOST_DIMENSIONS];
} slots[SLOTS];
static double centres[CLUSTERS][MOST_DIMENSIONS];
static uint64_t state = 8;
static size_t checks;

static double uniform(void)
{
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (double)(state >> 11) / 0x1p53;
}

static size_t below(size_t bound)
{
    return (size_t)(uniform() * (double)bound);
}

static pg_str bytes_of(const float *numbers, size_t dimensions)
{
    return (pg_str){(const char *)numbers, dimensions * sizeof *numbers};
}

/* From copies of a centre to plain noise, and some with one large number, which coarsens codes. */
static pg_str invent(float *numbers, size_t dimensions)
{
    static const double spreads[] = {0, 0.01, 0.1, 0.5, 10};
    const double *centre = centres[below(CLUSTERS)];
    double spread = spreads[below(PG_COUNT(spreads))], raw[MOST_DIMENSIONS], squares = 0;
    size_t peak = below(dimensions * 5);

    for (size_t i = 0; i < dimensions; i++) {
        raw[i] = centre[i] + spread * (uniform() - 0.5) + (i == peak ? 30 : 0);
        squares += raw[i] * raw[i];
    }
    for (size_t i = 0; i < dimensions; i++)
        numbers[i] = (float)(raw[i] / sqrt(squares));
    CHECK(pg_vector_is_valid(bytes_of(numbers, dimensions)));
    return bytes_of(numbers, dimensions);
}

static double exact(int64_t id, void *context)
{
    const pg_vector_query *query = context;

    checks++;
    CHECK(slots[id].is_present && slots[id].expires > query->now);
    CHECK(pg_str_eq(pg_str_of(slots[id].partition), query->partition));
    CHECK(slots[id].dimensions * sizeof(float) == query->vector.len);
    return pg_vector_cosine(bytes_of(slots[id].numbers, slots[id].dimensions), query->vector);
}

static int falling(const void *a, const void *b)
{
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

/* Returns how many matched. */
static size_t compare_search(pg_vectors *index, size_t dimensions, double now)
{
    float numbers[MOST_DIMENSIONS];
    double all[SLOTS];
    size_t count = 0, expected = 0;
    pg_vector_match matches[PG_VECTORS_MAX_LIMIT];
    pg_vector_query query = {PG_STR("a"), invent(numbers, dimensions), -1, now, 1, exact, &query};

    for (int id = 0; id < SLOTS; id++) {
        if (slots[id].is_present && slots[id].expires > now && *slots[id].partition == 'a' &&
            slots[id].dimensions == dimensions)
            all[count++] = exact(id, &query);
    }
    qsort(all, count, sizeof *all, falling);
    query.limit = below(2) ? 1 + below(3) : PG_VECTORS_MAX_LIMIT;
    if (count && below(4)) /* the hardest: a vector is exactly at the threshold */
        query.threshold = all[below(PG_MIN(count, query.limit))];
    while (expected < PG_MIN(count, query.limit) && all[expected] >= query.threshold)
        expected++;
    CHECK(pg_vectors_search(index, &query, matches) == (int)expected);
    for (size_t i = 0; i < expected; i++) {
        CHECK(matches[i].similarity == all[i] && exact(matches[i].id, &query) == all[i]);
        for (size_t j = 0; j < i; j++)
            CHECK(matches[j].id != matches[i].id);
    }
    return expected;
}

static size_t churn(const pg_dot *dot, size_t dimensions)
{
    pg_vectors *index = pg_vectors_new(dot);
    size_t matched = 0;

    memset(slots, 0, sizeof slots);
    for (int step = 0; step < 2400; step++) {
        int64_t id = (int64_t)below(SLOTS);
        pg_vectors_remove(index, id);
        slots[id].is_present = uniform() < (step < 1200 ? 0.9 : 0.1);
        slots[id].dimensions = dimensions + !below(10);
        slots[id].partition = below(10) ? "a" : "b";
        slots[id].expires = below(4) ? INFINITY : step + (double)below(300);
        if (slots[id].is_present)
            CHECK(pg_vectors_add(index, id, pg_str_of(slots[id].partition),
                                 invent(slots[id].numbers, slots[id].dimensions),
                                 slots[id].expires));
        if (step % 25 == 0)
            matched += compare_search(index, dimensions, step);
    }
    pg_vectors_free(index);
    return matched;
}

static double one(PG_UNUSED int64_t id, PG_UNUSED void *context)
{
    checks++;
    return 1;
}

/* Even numbers give the largest product of codes. Copies of the query need one check. */
static void test_the_longest_vectors(const pg_dot *dot)
{
    static float numbers[PG_VECTOR_MAX_DIMENSIONS];
    pg_str vector = bytes_of(numbers, PG_COUNT(numbers));
    pg_vector_query query = {PG_STR(""), vector, 1, 0, 1, one, NULL};
    pg_vectors *index = pg_vectors_new(dot);
    pg_vector_match match;

    for (size_t i = 0; i < PG_COUNT(numbers); i++)
        numbers[i] = 1.0F / 256;
    for (int id = 0; id < 3; id++)
        CHECK(pg_vectors_add(index, id, PG_STR(""), vector, INFINITY));
    checks = 0;
    CHECK(pg_vectors_search(index, &query, &match) == 1 && checks == 1);
    pg_vectors_free(index);
}

int main(void)
{
    static const size_t dimensions[] = {1, 2, 15, 16, 17, 49, 100, 384};

    for (size_t i = 0; i < CLUSTERS; i++) {
        for (size_t j = 0; j < MOST_DIMENSIONS; j++)
            centres[i][j] = uniform() - 0.5;
    }
    for (const pg_dot *const *dot = pg_dot_available(); *dot; dot++) {
        size_t matched = 0;
        for (size_t i = 0; i < PG_COUNT(dimensions); i++)
            matched += churn(*dot, dimensions[i]);
        CHECK(matched > 1000);
        test_the_longest_vectors(*dot);
        printf("%s agrees with a naive search on %zu matches\n", (*dot)->name, matched);
    }
    return 0;
}
