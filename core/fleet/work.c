#include "fleet/work.h"

#include <math.h>

/* Until a backend has shown its own: a mid-sized model on one GPU. */
#define ASSUMED_RATE 10000.0
#define MEMORY (1 - 1.0 / 64)
/* A sample's error grows with its tokens, from about this many on. */
#define NOISE_TOKENS 512
/* A token of output takes about as long as this many of a prompt. */
#define OUTPUT_WEIGHT 256
/* With prompts so short that the fixed costs are more than this, the slope says little. */
#define MAX_RATE_OVER_MEAN 8
/* A first token that takes this many times as long as expected is late. */
#define LATE_FACTOR 4
/* More late ones in a row than this show that the backend is slow. */
#define MAX_STALLS 2
/* One that is this many times too quick for the known speed, after such a rest, disproves it. */
#define EARLY_FACTOR 2
#define PASSED_OVER_SECONDS 2
/* What streams have shown outranks what whole answers suggest, for this many seconds. */
#define STREAM_EVIDENCE_SECONDS 60
/* With each stream, so that one quick first token is forgotten. */
#define FLOOR_DRIFT 1.02
/* A float holds every whole number up to here. */
#define MAX_TOKENS 16777216.0

/* Only the holder of the lock writes, so no step need be atomic as a whole. */
static double get(const _Atomic double *figure)
{
    return atomic_load_explicit(figure, memory_order_relaxed);
}

static void set(_Atomic double *figure, double value)
{
    atomic_store_explicit(figure, value, memory_order_relaxed);
}

static void add(_Atomic double *figure, double amount)
{
    set(figure, get(figure) + amount);
}

static double rate_of(const pg_work *work)
{
    return get(&work->rate) ? get(&work->rate) : ASSUMED_RATE;
}

/* The longer a stream is overdue, the longer it is likely to take. fleet/member.lua repeats this.
 */
static double wait_at(const pg_work *work, double now)
{
    double left = get(&work->busy_until) - now;

    return left > 0 || get(&work->watched) ? fabs(left) : 0;
}

void pg_work_init(pg_work *work)
{
    pthread_mutex_init(&work->lock, NULL);
    work->last_first_token = -INFINITY;
}

void pg_work_charge(pg_work *work, pg_work_share *share, double tokens, double uncached,
                    bool is_stream, double now)
{
    tokens = PG_MIN(tokens, MAX_TOKENS);
    uncached = PG_MIN(uncached, tokens);
    pthread_mutex_lock(&work->lock);
    double wait = wait_at(work, now), rate = rate_of(work);
    work->sent += uncached;
    *share = (pg_work_share){.sent_at = now,
                             .sent_mark = work->sent,
                             .tokens = (float)tokens,
                             .uncached = (float)uncached,
                             .ahead = (float)(wait * rate),
                             .is_pending = true,
                             .is_stream = is_stream,
                             .is_telling = work->unwatched_until <= now};
    add(&work->pending, uncached);
    add(&work->active, tokens);
    set(&work->busy_until, now + wait + uncached / rate);
    if (is_stream) {
        work->streamed += uncached;
        add(&work->watched, uncached);
    } else {
        work->unwatched_until = get(&work->busy_until);
    }
    pthread_mutex_unlock(&work->lock);
}

static void limit_wait_to_pending(pg_work *work, double now)
{
    double latest = now + get(&work->pending) / rate_of(work);

    set(&work->busy_until, PG_MIN(get(&work->busy_until), latest));
    work->unwatched_until = PG_MIN(work->unwatched_until, latest);
}

static void end_pending(pg_work *work, pg_work_share *share, double now)
{
    share->is_pending = false;
    add(&work->pending, -share->uncached);
    if (share->is_stream) {
        work->streamed -= share->uncached;
        if (share->sent_mark > work->read_mark)
            add(&work->watched, -share->uncached);
        set(&work->watched, fmin(get(&work->watched), work->streamed));
    }
    limit_wait_to_pending(work, now);
}

/* Whether a stream's time is put down to a stall or a cold start. So are those of the streams that
 * waited with it, which come all at once and would seem to cost nothing. */
static bool met_stall(pg_work *work, const pg_work_share *share, double seconds, double now)
{
    /* Until a speed is known, the floor may be the cold start's. */
    double fixed = get(&work->rate) ? get(&work->floor) : 0;
    /* One step may have read the other pending prompts too. */
    double expected = fixed + (share->uncached + get(&work->pending)) / rate_of(work);

    if (share->sent_at < work->last_stall)
        return true;
    if (seconds <= LATE_FACTOR * expected) {
        work->stalls = 0;
        return false;
    }
    if (work->stalls == MAX_STALLS)
        return false;
    work->stalls++;
    work->last_stall = now;
    return true;
}

/* A backend that seems slow gets too few streams for its old times to fade. */
static bool has_recovered(const pg_work *work, const pg_work_share *share, double seconds)
{
    return share->sent_at > work->last_first_token + PASSED_OVER_SECONDS &&
           seconds * EARLY_FACTOR < share->uncached / rate_of(work);
}

/* The time since the backend could begin is that for the tokens and, if it was idle, a fixed cost:
 * the way there and back, and the step that was under way. */
static void learn_from_stream(pg_work *work, const pg_work_share *share, double now)
{
    pg_fit *fit = &work->streams;
    bool was_idle = share->sent_at >= work->last_first_token;
    double seconds = now - (was_idle ? share->sent_at : work->last_first_token);

    if (met_stall(work, share, seconds, now))
        return;
    pg_fit_add(fit, share->uncached, was_idle, seconds, 1.0 / (share->uncached + NOISE_TOKENS),
               has_recovered(work, share, seconds) ? 0 : MEMORY);
    if (!(fit->x > 0 && fit->y > 0))
        return;
    double mean = fit->x / fit->y, slope = pg_fit_slope(fit);
    set(&work->rate, slope ? fmin(fmax(1 / slope, mean), mean * MAX_RATE_OVER_MEAN) : mean);
}

void pg_work_read(pg_work *work, pg_work_share *share, bool is_timely, double now)
{
    if (!share->is_pending)
        return;
    pthread_mutex_lock(&work->lock);
    end_pending(work, share, now);
    if (is_timely && share->is_stream) {
        if (share->is_telling && share->uncached > 0)
            learn_from_stream(work, share, now);
        double seconds = now - share->sent_at, quickest = get(&work->floor);
        set(&work->floor, quickest ? fmin(seconds, quickest * FLOOR_DRIFT) : seconds);
        work->last_first_token = now;
        work->read_mark = fmax(work->read_mark, share->sent_mark);
        /* All that was sent before it has been read, but for streams that it has passed. Those may
         * be stuck, so they keep the time that they had, and get no more. */
        double behind = fmin(work->sent - share->sent_mark, get(&work->pending));
        double with_passed = fmin(get(&work->busy_until), now + work->streamed / rate_of(work));
        set(&work->watched, fmin(get(&work->watched), behind));
        set(&work->busy_until, fmax(now + behind / rate_of(work), with_passed));
    }
    pthread_mutex_unlock(&work->lock);
}

void pg_work_release(pg_work *work, pg_work_share *share, double now)
{
    pthread_mutex_lock(&work->lock);
    if (share->is_pending)
        end_pending(work, share, now);
    add(&work->active, -share->tokens);
    pthread_mutex_unlock(&work->lock);
}

void pg_work_learn_from_whole(pg_work *work, const pg_work_share *share, double output_tokens,
                              double now)
{
    double tokens = (double)share->ahead + share->uncached;

    pthread_mutex_lock(&work->lock);
    if (now > work->last_first_token + STREAM_EVIDENCE_SECONDS || !get(&work->rate)) {
        /* One more, for the fixed cost of an answer that has no output at all. */
        pg_fit_add(&work->wholes, tokens, output_tokens + 1, now - share->sent_at,
                   1 / (tokens + NOISE_TOKENS + output_tokens * OUTPUT_WEIGHT), MEMORY);
        double slope = pg_fit_slope(&work->wholes);
        if (slope)
            set(&work->rate, 1 / slope);
    }
    pthread_mutex_unlock(&work->lock);
}

pg_work_tokens pg_work_own(pg_work *work)
{
    pthread_mutex_lock(&work->lock);
    pg_work_tokens own = {get(&work->pending) - work->others.pending,
                          get(&work->active) - work->others.active, work->sent - work->others.sent};
    pthread_mutex_unlock(&work->lock);
    return own;
}

void pg_work_set_others(pg_work *work, pg_work_tokens others, double now)
{
    double unread = fmin(others.sent, others.pending);

    pthread_mutex_lock(&work->lock);
    add(&work->pending, others.pending - work->others.pending);
    add(&work->active, others.active - work->others.active);
    work->sent += unread;
    work->others = (pg_work_tokens){others.pending, others.active, work->others.sent + unread};
    if (unread > 0) {
        work->unwatched_until = now + wait_at(work, now) + unread / rate_of(work);
        set(&work->busy_until, work->unwatched_until);
    }
    limit_wait_to_pending(work, now);
    pthread_mutex_unlock(&work->lock);
}
