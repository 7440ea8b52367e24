#include "fleet/queue.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "http/limits.h"
#include "util/clock.h"

/* How far down a line one nudge reaches, which bounds the routing that it causes. */
#define MAX_PASSES 32
/* A policy may wait for anything, even for a request of the model that is giving way to it. */
#define MAX_GIVING_WAY_SECONDS 0.5

typedef struct pg_queue_line {
    pg_link link;
    char *model;
    int stage;
    pg_link waiters;
    pg_waiter *turn;
    uint64_t round; /* the number of its latest */
    int passes;
    bool nudged;       /* since the turn was given */
    double owed_since; /* when another line first left it some room, or 0 */
    bool saw_room;     /* its round began after that */
    /* Its first has left room to another line, so until then none behind it takes that. */
    double reserved_until;
} queue_line;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pg_link lines = {&lines, &lines}; /* the one that was served longest ago is first */
static atomic_size_t length;
static _Atomic uint64_t rounds;

static void give_turn(queue_line *line, pg_link *position)
{
    line->turn = PG_OWNER(position, pg_waiter, link);
    pg_mail_post(line->turn->thread_index, &line->turn->turn);
}

static void start_round(queue_line *line)
{
    line->round = ++rounds;
    line->nudged = false;
    line->reserved_until = 0;
    line->saw_room = line->owed_since != 0;
    line->passes = 0;
    give_turn(line, line->waiters.next);
}

static void nudge(queue_line *line)
{
    if (line->turn)
        line->nudged = true;
    else
        start_round(line);
}

static void nudge_all(void)
{
    PG_LIST_EACH (link, &lines)
        nudge(PG_OWNER(link, queue_line, link));
}

/* The line has had its chance, so those that gave way to it look again. */
static void go_last(queue_line *line)
{
    pg_list_remove(&line->link);
    if (line->owed_since)
        nudge_all();
    line->owed_since = 0;
    line->saw_room = false;
    pg_list_append(&lines, &line->link);
}

static queue_line *find_line(pg_str model, int stage)
{
    PG_LIST_EACH (link, &lines) {
        queue_line *known = PG_OWNER(link, queue_line, link);
        if (known->stage == stage && pg_str_eq(pg_str_of(known->model), model))
            return known;
    }
    return NULL;
}

static queue_line *line_for(pg_str model, int stage)
{
    queue_line *line = find_line(model, stage);

    if (line)
        return line;
    line = PG_NEW(queue_line);
    line->model = pg_str_dup(model);
    line->stage = stage;
    pg_list_init(&line->waiters);
    pg_list_append(&lines, &line->link);
    return line;
}

static bool goes_before(const pg_waiter *a, const pg_waiter *b)
{
    return a->priority != b->priority ? a->priority > b->priority : a->rank < b->rank;
}

bool pg_queue_join(pg_waiter *waiter, pg_str model, int stage, double priority, double rank,
                   bool has_begun, void (*on_turn)(pg_mail *))
{
    pthread_mutex_lock(&lock);
    bool has_room = has_begun || length < pg_limits.max_queue;
    if (has_room) {
        queue_line *line = line_for(model, stage);
        *waiter = (pg_waiter){.turn.deliver = on_turn,
                              .line = line,
                              .thread_index = pg_this_loop->index,
                              .priority = has_begun ? INFINITY : priority,
                              .rank = rank};
        pg_link *position = &line->waiters;
        while (position->prev != &line->waiters &&
               goes_before(waiter, PG_OWNER(position->prev, pg_waiter, link)))
            position = position->prev;
        pg_list_append(position, &waiter->link);
        length++;
        /* Load may have dropped after this request looked and before it was here to be told. */
        if (line->waiters.next == &waiter->link)
            nudge(line);
    }
    pthread_mutex_unlock(&lock);
    return has_room;
}

void pg_queue_stay(pg_waiter *waiter, bool pass_on)
{
    queue_line *line = waiter->line;

    pthread_mutex_lock(&lock);
    if (line->turn == waiter) {
        line->turn = NULL;
        if (line->saw_room)
            go_last(line);
        if (line->nudged)
            start_round(line);
        else if (pass_on && waiter->link.next != &line->waiters && line->passes++ < MAX_PASSES)
            give_turn(line, waiter->link.next);
    }
    pthread_mutex_unlock(&lock);
}

bool pg_queue_ask_for_turn(pg_waiter *waiter)
{
    queue_line *line = waiter->line;

    if (!line)
        return true;
    pthread_mutex_lock(&lock);
    bool has_turn = line->turn == waiter;
    if (!line->turn)
        start_round(line);
    pthread_mutex_unlock(&lock);
    return has_turn;
}

bool pg_queue_out_of_turn(const pg_waiter *waiter, pg_str model, int stage)
{
    if (!length)
        return false;
    pthread_mutex_lock(&lock);
    const queue_line *line = waiter->line ? waiter->line : find_line(model, stage);
    bool out_of_turn = line && line->turn != waiter && line->waiters.next != &waiter->link &&
                       (line->turn || pg_clock_monotonic() < line->reserved_until);
    pthread_mutex_unlock(&lock);
    return out_of_turn;
}

void pg_queue_foresee_room(pg_backend *backend)
{
    if (length)
        backend->freed_in_round = rounds;
}

bool pg_queue_would_overtake(const pg_waiter *waiter, const pg_meter *meter, int stage)
{
    if (!length)
        return false;
    pthread_mutex_lock(&lock);
    const queue_line *line =
        waiter->line ? waiter->line : find_line(pg_str_of(meter->model), stage);
    bool overtakes = line && line->waiters.next != &waiter->link &&
                     meter->backend->freed_in_round >= line->round;
    pthread_mutex_unlock(&lock);
    return overtakes;
}

bool pg_queue_give_way(const pg_meter *meter, int stage)
{
    bool gives_way = false;

    if (!length)
        return false;
    pthread_mutex_lock(&lock);
    double now = pg_clock_monotonic();
    PG_LIST_EACH (link, &lines) {
        queue_line *line = PG_OWNER(link, queue_line, link);
        if (line->stage != stage)
            continue;
        if (strcmp(line->model, meter->model) == 0)
            break;
        gives_way = line->turn &&
                    (!line->owed_since || now < line->owed_since + MAX_GIVING_WAY_SECONDS) &&
                    pg_meter_exists(meter->backend, pg_str_of(line->model));
        if (gives_way) {
            line->owed_since = line->owed_since ? line->owed_since : now;
            line->nudged |= !line->saw_room; /* it may have looked before there was room */
            break;
        }
    }
    queue_line *own = gives_way ? find_line(pg_str_of(meter->model), stage) : NULL;
    if (own)
        own->reserved_until = now + MAX_GIVING_WAY_SECONDS;
    pthread_mutex_unlock(&lock);
    return gives_way;
}

void pg_queue_leave(pg_waiter *waiter)
{
    queue_line *line = waiter->line;

    if (!line)
        return;
    pthread_mutex_lock(&lock);
    pg_list_remove(&waiter->link);
    length--;
    if (line->turn == waiter || pg_list_empty(&line->waiters))
        go_last(line);
    if (pg_list_empty(&line->waiters)) {
        pg_list_remove(&line->link);
        free(line->model);
        free(line);
    } else if (line->turn == waiter) {
        start_round(line);
    }
    pthread_mutex_unlock(&lock);
    pg_mail_cancel(&waiter->turn);
    waiter->line = NULL;
}

void pg_queue_nudge(void)
{
    if (!length)
        return;
    pthread_mutex_lock(&lock);
    nudge_all();
    pthread_mutex_unlock(&lock);
}

size_t pg_queue_length(void)
{
    return length;
}
