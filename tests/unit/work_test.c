/* A backend's pending tokens, its wait and its learnt speed, against engines of known behaviour. */
#include "fleet/work.h"

#include <math.h>

#include "check.h"

#define RATE 4000.0

static uint32_t seed = 7;

static double draw(void)
{
    seed = seed * 1664525 + 1013904223;
    return (seed >> 8) / 16777216.0;
}

static bool is_near(double value, double expected, double share)
{
    return fabs(value - expected) <= fabs(expected) * share + 1e-9;
}

/* On an idle backend. Returns the time. */
static double serve_stream(pg_work *work, double now, double tokens, double seconds)
{
    pg_work_share share;

    pg_work_charge(work, &share, tokens, tokens, true, now);
    pg_work_read(work, &share, true, now + seconds);
    pg_work_release(work, &share, now + seconds + 1);
    return now + seconds + 1;
}

/* One stream at a time, each taking `fixed` seconds and its tokens at `rate`. Returns the time. */
static double serve_streams(pg_work *work, double now, double rate, double fixed, double most)
{
    for (int i = 0; i < 400; i++) {
        double tokens = 1 + floor(draw() * most);
        now = serve_stream(work, now, tokens, fixed * (0.5 + draw()) + tokens / rate);
    }
    return now;
}

static void counts_return_to_zero(void)
{
    pg_work work = {0};
    pg_work_share first, second, third;

    pg_work_init(&work);
    pg_work_charge(&work, &first, 5000, 1000, true, 10);
    pg_work_charge(&work, &second, 3000, 3000, false, 10);
    pg_work_charge(&work, &third, 1e12, 1e12, true, 10);
    pg_work_release(&work, &third, 10);
    CHECK(work.pending == 4000 && work.active == 8000 && work.watched == 1000);
    CHECK(is_near(work.busy_until, 10.4, 1e-6));
    pg_work_read(&work, &first, true, 10.1);
    pg_work_read(&work, &first, true, 10.2);
    CHECK(work.pending == 3000 && work.active == 8000 && work.watched == 0);
    pg_work_release(&work, &second, 10.2);
    pg_work_release(&work, &first, 10.2);
    CHECK(work.pending == 0 && work.active == 0 && work.busy_until <= 10.2);
}

static void speed_is_learnt_apart_from_the_fixed_cost_and_followed(void)
{
    pg_work work = {0};

    pg_work_init(&work);
    CHECK(work.rate == 0 && work.floor == 0);
    double now = serve_streams(&work, 10, RATE, 0.2, 2000);
    CHECK(is_near(work.rate, RATE, 0.15));
    CHECK(work.floor > 0.1 && work.floor < 0.3);
    serve_streams(&work, now, RATE / 4, 0.2, 2000);
    CHECK(is_near(work.rate, RATE / 4, 0.15));
}

static void a_cold_start_and_a_stall_do_not_look_like_slowness(void)
{
    pg_work work = {0};
    double now = 10;

    pg_work_init(&work);
    for (int stall = 0; stall < 3; stall++) {
        now = serve_stream(&work, now, RATE / 10, 20);
        now = serve_stream(&work, now, RATE / 10, 10);
        now = serve_stream(&work, now, RATE / 10, 0.1);
        CHECK(is_near(work.rate, RATE, 0.01));
    }
}

static void lasting_slowness_is_learnt_and_a_quick_trial_undoes_it(void)
{
    pg_work work = {0};
    double now = 10;

    pg_work_init(&work);
    for (int i = 0; i < 3; i++)
        now = serve_stream(&work, now, RATE / 10, 10);
    CHECK(is_near(work.rate, RATE / 100, 0.01));
    /* On a backend in use, that may be a cache hit that the router did not know of. */
    now = serve_stream(&work, now, RATE / 10, 0.1);
    CHECK(work.rate < RATE / 40);
    serve_stream(&work, now + 5, RATE / 10, 0.1);
    CHECK(is_near(work.rate, RATE, 0.01));
}

/* Ten streams, with a second's work in all, whose first tokens come together. Returns the time. */
static double serve_batch(pg_work *work, double now, double seconds)
{
    pg_work_share shares[10];

    for (size_t i = 0; i < PG_COUNT(shares); i++)
        pg_work_charge(work, &shares[i], RATE / 10, RATE / 10, true, now);
    now += seconds;
    for (size_t i = 0; i < PG_COUNT(shares); i++) {
        pg_work_read(work, &shares[i], true, now += 1e-6);
        pg_work_release(work, &shares[i], now);
    }
    return now + 1;
}

static void a_batch_is_believed_or_doubted_as_a_whole(void)
{
    pg_work work = {0};

    pg_work_init(&work);
    double now = serve_batch(&work, 10, 20);
    CHECK(work.rate == 0);
    now = serve_streams(&work, now, RATE, 0, 2000);
    now = serve_batch(&work, now, 20);
    CHECK(is_near(work.rate, RATE, 1e-6));
    now = serve_batch(&work, now, 1);
    CHECK(work.last_stall < now - 2); /* that was only the time for ten prompts */
    for (int i = 0; i < 100; i++)
        now = serve_batch(&work, now, 20);
    CHECK(is_near(work.rate, RATE / 20, 0.1));
}

static void a_queue_does_not_look_like_slowness(void)
{
    pg_work work = {0};
    pg_work_share shares[20];
    double now = 10;

    pg_work_init(&work);
    for (int burst = 0; burst < 10; burst++) {
        double behind = 0;
        now += 5;
        for (size_t i = 0; i < PG_COUNT(shares); i++) {
            double tokens = 1 + floor(draw() * 8000);
            pg_work_charge(&work, &shares[i], tokens, tokens, true, now);
            behind += tokens;
        }
        for (size_t i = 0; i < PG_COUNT(shares); i++) {
            pg_work_read(&work, &shares[i], true, now += shares[i].uncached / RATE);
            behind -= shares[i].uncached;
            CHECK(is_near(work.busy_until - now, behind / RATE, 0.01));
            pg_work_release(&work, &shares[i], now);
        }
    }
    CHECK(is_near(work.rate, RATE, 0.01));
}

static void a_stuck_stream_counts_once_if_others_pass_it(void)
{
    pg_work work = {0};
    pg_work_share stuck, other;

    pg_work_init(&work);
    double now = serve_streams(&work, 10, RATE, 0, 2000);
    pg_work_charge(&work, &stuck, 2 * RATE, 2 * RATE, true, now);
    pg_work_charge(&work, &other, RATE / 10, RATE / 10, true, now);
    pg_work_read(&work, &other, true, now += 0.1);
    pg_work_release(&work, &other, now);
    CHECK(is_near(work.busy_until - now, 2, 0.01) && work.watched == 0);
    pg_work_charge(&work, &other, RATE / 10, RATE / 10, true, now += 5);
    CHECK(work.watched == RATE / 10);
    pg_work_read(&work, &other, true, now += 0.1);
    pg_work_release(&work, &other, now);
    CHECK(work.busy_until - now < 1e-6 && work.watched == 0);
    pg_work_release(&work, &stuck, now);
    CHECK(work.pending == 0 && work.watched == 0);
}

static void wholly_cached_prompts_leave_a_usable_speed(void)
{
    pg_work work = {0};
    pg_work_share share;

    pg_work_init(&work);
    double now = serve_streams(&work, 10, RATE, 0, 2000);
    for (int i = 0; i < 5000; i++) {
        pg_work_charge(&work, &share, 1000, 0, true, now);
        pg_work_read(&work, &share, true, now += 0.02);
        pg_work_release(&work, &share, now);
    }
    CHECK(is_near(work.rate, RATE, 0.01));
}

static double rate_from_whole_answers(double most_prompt)
{
    pg_work work = {0};
    double now = 10;

    pg_work_init(&work);
    for (int i = 0; i < 300; i++) {
        pg_work_share share;
        double tokens = 1 + floor(draw() * most_prompt), output = floor(draw() * 300);
        pg_work_charge(&work, &share, tokens, tokens, false, now);
        now += tokens / RATE + output * 0.02 * (0.8 + 0.4 * draw());
        pg_work_read(&work, &share, false, now);
        pg_work_release(&work, &share, now);
        pg_work_learn_from_whole(&work, &share, output, now);
    }
    CHECK(work.floor == 0);
    return work.rate;
}

int main(void)
{
    counts_return_to_zero();
    speed_is_learnt_apart_from_the_fixed_cost_and_followed();
    a_cold_start_and_a_stall_do_not_look_like_slowness();
    lasting_slowness_is_learnt_and_a_quick_trial_undoes_it();
    a_batch_is_believed_or_doubted_as_a_whole();
    a_queue_does_not_look_like_slowness();
    a_stuck_stream_counts_once_if_others_pass_it();
    wholly_cached_prompts_leave_a_usable_speed();
    CHECK(is_near(rate_from_whole_answers(20000), RATE, 0.1));
    CHECK(rate_from_whole_answers(20) == 0); /* lost in the output's noise, so not believed */
    return 0;
}
