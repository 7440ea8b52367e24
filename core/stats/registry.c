#include "stats/registry.h"

#include <math.h>
#include <pthread.h>

#include "stats/exposition.h"
#include "util/hash.h"
#include "util/log.h"
#include "util/random.h"

#define LINE_CELLS 8 /* in a cache line */
#define OVERFLOW_VALUE "(overflow)"

const char *const pg_metric_kind_names[] = {"counter", "gauge", "histogram", NULL};

/* Guards the lists, the tables and all reference counts. Being listed counts as a reference, and a
 * series has one to its family. What is retired stays in its list for as long as a cursor, or
 * anyone else, holds it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pg_link families = {&families, &families};
static size_t thread_count = PG_MAX_THREADS, series_cap = 10000;
static uint64_t last_serial;

void pg_registry_configure(int threads, size_t max_series)
{
    thread_count = (size_t)threads;
    series_cap = max_series;
}

static void unref_family(pg_family *family)
{
    if (--family->refs)
        return;
    pg_list_remove(&family->link);
    for (const char **label = family->spec.labels; *label; label++)
        free((char *)*label);
    free((char *)family->spec.name);
    free((char *)family->spec.help);
    free((double *)family->spec.bounds);
    free(family->slots);
    free(family);
}

static void unref_series(pg_series *series)
{
    if (--series->refs)
        return;
    pg_list_remove(&series->link);
    unref_family(series->family);
    free(series->labels);
    free(series);
}

static pg_series **slot_of(const pg_family *family, uint64_t hash)
{
    return &family->slots[hash & (family->slot_count - 1)];
}

static void retire_series(pg_series *series)
{
    if (atomic_exchange(&series->retired, true))
        return;
    pg_series **place = slot_of(series->family, series->hash);
    while (*place != series)
        place = &(*place)->next_in_slot;
    *place = series->next_in_slot;
    series->family->count--;
    unref_series(series);
}

static void retire_family(pg_family *family)
{
    if (family->retired)
        return;
    family->retired = true;
    family->overflow = NULL;
    PG_LIST_EACH (link, &family->series)
        retire_series(PG_OWNER(link, pg_series, link));
    unref_family(family);
}

static bool same_shape(const pg_family_spec *a, const pg_family_spec *b)
{
    if (a->kind != b->kind || a->tended != b->tended || a->bound_count != b->bound_count)
        return false;
    for (int i = 0; i < a->bound_count; i++) {
        if (a->bounds[i] != b->bounds[i])
            return false;
    }
    int i = 0;
    while (a->labels[i] && b->labels[i] && strcmp(a->labels[i], b->labels[i]) == 0)
        i++;
    return !a->labels[i] && !b->labels[i];
}

static pg_family *new_family(const pg_family_spec *spec)
{
    pg_family *family = PG_NEW(pg_family);
    double *bounds = pg_alloc(((size_t)spec->bound_count + 1) * sizeof *bounds);

    for (int i = 0; i < spec->bound_count; i++)
        bounds[i] = spec->bounds[i];
    family->spec = (pg_family_spec){.name = pg_str_dup(pg_str_of(spec->name)),
                                    .kind = spec->kind,
                                    .bounds = bounds,
                                    .bound_count = spec->bound_count,
                                    .tended = spec->tended,
                                    .apart = spec->apart};
    for (int i = 0; spec->labels[i]; i++)
        family->spec.labels[i] = pg_str_dup(pg_str_of(spec->labels[i]));
    family->refs = 1;
    family->seed = pg_random();
    family->slot_count = 1;
    family->slots = PG_NEW(pg_series *);
    pg_list_init(&family->series);
    pg_list_append(&families, &family->link);
    return family;
}

pg_family *pg_family_open(const pg_family_spec *spec)
{
    pg_family *family = NULL;

    pthread_mutex_lock(&lock);
    PG_LIST_EACH (link, &families) {
        pg_family *known = PG_OWNER(link, pg_family, link);
        if (known->retired || known->spec.apart != spec->apart ||
            strcmp(known->spec.name, spec->name) != 0)
            continue;
        if (same_shape(&known->spec, spec))
            family = known;
        else
            retire_family(known);
    }
    family = family ? family : new_family(spec);
    free((char *)family->spec.help);
    family->spec.help = pg_str_dup(pg_str_of(spec->help));
    family->refs++;
    pthread_mutex_unlock(&lock);
    return family;
}

void pg_family_unref(pg_family *family)
{
    pthread_mutex_lock(&lock);
    unref_family(family);
    pthread_mutex_unlock(&lock);
}

void pg_family_retire(pg_family *family)
{
    pthread_mutex_lock(&lock);
    retire_family(family);
    pthread_mutex_unlock(&lock);
}

static void put_in_slot(pg_series *series)
{
    pg_series **slot = slot_of(series->family, series->hash);

    series->next_in_slot = *slot;
    *slot = series;
}

static void grow_slots(pg_family *family)
{
    free(family->slots);
    family->slot_count *= 2;
    family->slots = pg_alloc(family->slot_count * sizeof(pg_series *));
    PG_LIST_EACH (link, &family->series) {
        if (!PG_OWNER(link, pg_series, link)->retired)
            put_in_slot(PG_OWNER(link, pg_series, link));
    }
}

/* Takes `labels`. The series has the caller's reference. */
static pg_series *new_series(pg_family *family, char *labels, uint64_t hash)
{
    const pg_family_spec *spec = &family->spec;
    size_t cells = spec->kind == PG_HISTOGRAM ? (size_t)spec->bound_count + 2 : 1;
    size_t stride = (cells + LINE_CELLS - 1) / LINE_CELLS * LINE_CELLS;
    size_t size =
        sizeof(pg_series) + stride * sizeof(double) * (spec->kind == PG_GAUGE ? 1 : thread_count);
    pg_series *series = aligned_alloc(_Alignof(pg_series), size);

    if (!series)
        pg_fatal("out of memory (%zu bytes)", size);
    memset(series, 0, size);
    series->bounds = spec->bounds;
    series->bound_count = (uint32_t)spec->bound_count;
    series->stride = spec->kind == PG_GAUGE ? 0 : (uint32_t)stride;
    series->cells[0] = spec->kind == PG_GAUGE ? NAN : 0;
    series->family = family;
    series->labels = labels;
    series->hash = hash;
    series->serial = ++last_serial;
    series->retired = family->retired;
    series->refs = family->retired ? 1 : 2;
    family->refs++;
    if (!family->retired) {
        if (++family->count > family->slot_count)
            grow_slots(family);
        put_in_slot(series);
    }
    pg_list_append(&family->series, &series->link);
    return series;
}

/* With no `values`, those of the overflow series. */
static char *write_labels(const pg_family *family, const pg_str *values)
{
    pg_buf text = {0};

    for (int i = 0; family->spec.labels[i]; i++) {
        if (i)
            pg_buf_add_char(&text, ',');
        pg_exposition_add_label(&text, pg_str_of(family->spec.labels[i]),
                                values ? values[i] : PG_STR(OVERFLOW_VALUE));
    }
    if (text.failed)
        pg_fatal("out of memory (a metric's labels)");
    char *labels = pg_str_dup(pg_buf_str(&text));
    pg_buf_free(&text);
    return labels;
}

/* The listed series, with a reference. If there is none and `may_make`, a new one. */
static pg_series *look_up(pg_family *family, const pg_str *values, bool may_make)
{
    char *labels = write_labels(family, values);
    uint64_t hash = pg_hash_xxh64(pg_str_of(labels), family->seed);
    pg_series *series = *slot_of(family, hash);

    while (series && (series->hash != hash || strcmp(series->labels, labels) != 0))
        series = series->next_in_slot;
    if (!series && may_make)
        return new_series(family, labels, hash);
    free(labels);
    if (series)
        series->refs++;
    return series;
}

/* NULL if there is none and no room for it. */
static pg_series *open_series(pg_family *family, const pg_str *values)
{
    pg_series *series = look_up(family, values, family->count - !!family->overflow < series_cap);

    if (!series && !family->warned) {
        family->warned = true;
        pg_log(PG_LOG_WARNING,
               "the metric %s has reached %zu series (--max-metric-series); further label values "
               "become " OVERFLOW_VALUE,
               family->spec.name, series_cap);
    }
    return series;
}

pg_series *pg_series_open(pg_family *family, const pg_str *values)
{
    pthread_mutex_lock(&lock);
    pg_series *series = open_series(family, values);
    if (!series)
        series = family->overflow = look_up(family, NULL, true);
    pthread_mutex_unlock(&lock);
    return series;
}

pg_series *pg_series_find(pg_family *family, const pg_str *values)
{
    pthread_mutex_lock(&lock);
    pg_series *series = look_up(family, values, false);
    pthread_mutex_unlock(&lock);
    return series;
}

pg_series *pg_series_open_computed(pg_family *family, const pg_str *values, pg_series_reader read,
                                   const void *source, int field)
{
    pthread_mutex_lock(&lock);
    pg_series *series = open_series(family, values);
    if (series) {
        series->read = read;
        series->source = source;
        series->field = field;
    }
    pthread_mutex_unlock(&lock);
    return series;
}

void pg_series_retire(pg_series *series)
{
    if (!series)
        return;
    pthread_mutex_lock(&lock);
    if (series != series->family->overflow)
        retire_series(series);
    pthread_mutex_unlock(&lock);
}

void pg_series_unref(pg_series *series)
{
    if (!series)
        return;
    pthread_mutex_lock(&lock);
    unref_series(series);
    pthread_mutex_unlock(&lock);
}

/* What follows the first of these written labels. */
static const char *skip_label(const char *labels)
{
    const char *at = strchr(labels, '"') + 1;

    while (*at != '"')
        at += *at == '\\' ? 2 : 1;
    return at + 2;
}

static void forget(pg_family *family, const char *label, pg_str value)
{
    pg_buf wanted = {0};
    int position = 0;

    while (family->spec.labels[position] && strcmp(family->spec.labels[position], label) != 0)
        position++;
    if (!family->spec.labels[position] || family->retired)
        return;
    pg_exposition_add_label(&wanted, pg_str_of(label), value);
    if (wanted.failed)
        pg_fatal("out of memory (a metric's labels)");
    PG_LIST_EACH (link, &family->series) {
        pg_series *series = PG_OWNER(link, pg_series, link);
        const char *labels = series->labels;
        for (int i = 0; i < position; i++)
            labels = skip_label(labels);
        if (strncmp(labels, wanted.ptr, wanted.len) == 0 && series != family->overflow)
            retire_series(series);
    }
    pg_buf_free(&wanted);
}

void pg_family_forget(pg_family *family, const char *label, pg_str value)
{
    pthread_mutex_lock(&lock);
    forget(family, label, value);
    pthread_mutex_unlock(&lock);
}

void pg_registry_forget(const char *label, pg_str value)
{
    pthread_mutex_lock(&lock);
    PG_LIST_EACH (link, &families) {
        if (!PG_OWNER(link, pg_family, link)->spec.tended)
            forget(PG_OWNER(link, pg_family, link), label, value);
    }
    pthread_mutex_unlock(&lock);
}

double pg_series_cell(const pg_series *series, size_t cell)
{
    double total = 0;

    if (series->read)
        return series->read(series->source, series->field);
    for (size_t i = 0; i < (series->stride ? thread_count : 1); i++)
        total +=
            atomic_load_explicit(&series->cells[i * series->stride + cell], memory_order_relaxed);
    return total;
}

void pg_gauge_add(pg_series *series, double amount)
{
    double seen = atomic_load(&series->cells[0]);

    while (
        !atomic_compare_exchange_weak(&series->cells[0], &seen, (isnan(seen) ? 0 : seen) + amount))
        continue;
}

/* The next one that is listed; the first for NULL. */
static pg_series *next_series(const pg_series *after)
{
    const pg_link *family_link = after ? &after->family->link : families.next;

    for (; family_link != &families; family_link = family_link->next, after = NULL) {
        const pg_link *head = &PG_OWNER(family_link, pg_family, link)->series;
        for (pg_link *link = after ? after->link.next : head->next; link != head;
             link = link->next) {
            if (!PG_OWNER(link, pg_series, link)->retired)
                return PG_OWNER(link, pg_series, link);
        }
    }
    return NULL;
}

bool pg_registry_visit(pg_registry_cursor *cursor, bool (*visit)(const pg_series *, void *context),
                       void *context)
{
    pthread_mutex_lock(&lock);
    if (!cursor->last)
        cursor->newest = last_serial;
    pg_series *series = next_series(cursor->last);
    while (series && (series->serial > cursor->newest ||
                      series->family->spec.apart != cursor->apart || visit(series, context)))
        series = next_series(series);
    if (series)
        series->refs++;
    if (cursor->last)
        unref_series(cursor->last);
    pthread_mutex_unlock(&lock);
    cursor->last = series;
    return series != NULL;
}
