/* An index for the cosine of vectors, for one thread. It keeps a byte for each dimension and a
 * bound on what that loses, so it can name every vector that may be among the best. The caller
 * keeps the vectors themselves, and checks those.
 *
 * A vector is the bytes of its floats, at any alignment, and passes pg_vector_is_valid. */
#pragma once

#include "store/dot.h"
#include "util/buf.h"

#define PG_VECTOR_MAX_DIMENSIONS 65536
#define PG_VECTORS_MAX_LIMIT 100

typedef struct pg_vectors pg_vectors;

/* Whether it has an allowed number of dimensions, and a length of 1. */
bool pg_vector_is_valid(pg_str vector);

/* Exactly 1 for equal vectors. Both have the same dimensions. */
double pg_vector_cosine(pg_str a, pg_str b);

pg_vectors *pg_vectors_new(const pg_dot *dot);

/* Takes NULL too. */
void pg_vectors_free(pg_vectors *index);

/* The most memory that the index takes for such a vector. */
size_t pg_vectors_cost(pg_str partition, pg_str vector);

/* `id` is not in the index. False when out of memory. */
bool pg_vectors_add(pg_vectors *index, int64_t id, pg_str partition, pg_str vector, double expires);

/* Does nothing for an id that is not there. */
void pg_vectors_remove(pg_vectors *index, int64_t id);

typedef struct {
    pg_str partition, vector;
    double threshold, now;
    size_t limit; /* 1 to PG_VECTORS_MAX_LIMIT */
    /* The exact cosine with that vector; NaN ends the search. It must not change the index. */
    double (*check)(int64_t id, void *context);
    void *context;
} pg_vector_query;

typedef struct {
    int64_t id;
    double similarity;
} pg_vector_match;

/* Fills `matches` with up to `limit`, the best first. Returns their number, or -1 if `check` ended
 * the search or memory ran out. */
int pg_vectors_search(pg_vectors *index, const pg_vector_query *query, pg_vector_match *matches);
