/* The process's metrics: families of counters, gauges and histograms, and their series.
 *
 * Each thread has its own cells in a counter or a histogram, so an observation is a plain load and
 * store. The one lock is taken only to make, drop or list series. */
#pragma once

#include <stdatomic.h>

#include "net/loop.h"
#include "util/buf.h"

#define PG_MAX_LABELS 16
#define PG_MAX_BOUNDS 64

typedef enum { PG_COUNTER, PG_GAUGE, PG_HISTOGRAM } pg_metric_kind;

/* Indexed by kind; ends with NULL. */
extern const char *const pg_metric_kind_names[];

/* The caller vouches for valid names, and for finite bounds in rising order. */
typedef struct {
    const char *name, *help;
    pg_metric_kind kind;
    const char *labels[PG_MAX_LABELS + 1]; /* ends with NULL */
    const double *bounds;                  /* of a histogram's buckets, without +Inf */
    int bound_count;
    /* Whoever opens a series also retires it, so pg_registry_forget leaves the family alone. */
    bool tended;
    bool apart; /* on a second page, which has names of its own */
} pg_family_spec;

typedef struct pg_series pg_series;

typedef struct {
    pg_link link;
    pg_family_spec spec; /* its own copy */
    int refs;
    bool retired;
    pg_link series;
    pg_series **slots; /* a hash table of the series that are not retired */
    size_t slot_count, count;
    uint64_t seed;       /* secret, because a script may put a client's text in a label */
    pg_series *overflow; /* NULL until the cap is passed; it does not count towards that */
    bool warned;
} pg_family;

/* Gives a computed series' value, or NaN to leave it out. Runs under the registry's lock. */
typedef double (*pg_series_reader)(const void *source, int field);

struct pg_series {
    const double *bounds;
    uint32_t bound_count;
    uint32_t stride; /* cells from one thread's to the next; 0 in a gauge */
    atomic_bool retired;

    int refs;
    pg_link link;
    pg_family *family;
    pg_series *next_in_slot;
    uint64_t hash;
    uint64_t serial; /* its place among all that were ever made */
    char *labels;    /* as they are written between the braces */
    pg_series_reader read;
    const void *source;
    int field;

    /* A histogram's are its sum and then its buckets, which are not cumulative. */
    _Alignas(64) _Atomic double cells[];
};

/* Call once, before any other thread starts. Threads' indexes are below `threads`. */
void pg_registry_configure(int threads, size_t max_series);

/* The family of that name, with a reference. One of another shape is retired first. */
pg_family *pg_family_open(const pg_family_spec *spec);
void pg_family_unref(pg_family *family);

/* What is retired is no longer listed or found, but stays safe to write to. */
void pg_family_retire(pg_family *family);

/* The series with these label values, with a reference. It stays listed until it is retired.
 * Past the cap, all further values share one series. A new gauge is unset, and so left out. */
pg_series *pg_series_open(pg_family *family, const pg_str *values);

/* The same, but NULL if it is not listed. */
pg_series *pg_series_find(pg_family *family, const pg_str *values);

/* A new gauge or counter that is worked out at each scrape; NULL past the cap. `source` must last
 * until the series is retired. */
pg_series *pg_series_open_computed(pg_family *family, const pg_str *values, pg_series_reader read,
                                   const void *source, int field);

/* These two take NULL too. The overflow series goes only with its family. */
void pg_series_retire(pg_series *series);
void pg_series_unref(pg_series *series);

/* These retire every series with this label: in one family, or in all that are not tended. */
void pg_family_forget(pg_family *family, const char *label, pg_str value);
void pg_registry_forget(const char *label, pg_str value);

/* A cell's total over all threads. */
double pg_series_cell(const pg_series *series, size_t cell);

static inline void pg_cell_add(_Atomic double *cell, double amount)
{
    double value = atomic_load_explicit(cell, memory_order_relaxed);

    atomic_store_explicit(cell, value + amount, memory_order_relaxed);
}

static inline _Atomic double *pg_series_own_cells(pg_series *series)
{
    return series->cells + (size_t)pg_this_loop->index * series->stride;
}

static inline void pg_counter_add(pg_series *series, double amount)
{
    pg_cell_add(pg_series_own_cells(series), amount);
}

static inline void pg_histogram_observe(pg_series *series, double value)
{
    _Atomic double *cells = pg_series_own_cells(series);
    uint32_t bucket = 0;

    while (bucket < series->bound_count && value > series->bounds[bucket])
        bucket++;
    pg_cell_add(&cells[0], value);
    pg_cell_add(&cells[1 + bucket], 1);
}

/* NaN unsets it. */
static inline void pg_gauge_set(pg_series *series, double value)
{
    atomic_store_explicit(&series->cells[0], value, memory_order_relaxed);
}

void pg_gauge_add(pg_series *series, double amount);

/* All zeroes is the start of the list. */
typedef struct {
    pg_series *last; /* the one visited last, with a reference */
    uint64_t newest; /* the last serial that had been given when the walk began */
    bool apart;      /* which page is walked */
} pg_registry_cursor;

/* Calls `visit`, under the lock, for the series after the cursor, family by family, until it
 * returns false. At the end of the list the result is false, and the cursor is at the start again.
 * A walk skips what is made after it began, so what is retired and made again never comes twice. */
bool pg_registry_visit(pg_registry_cursor *cursor, bool (*visit)(const pg_series *, void *context),
                       void *context);
