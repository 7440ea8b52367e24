/* The timers of loop.h: a binary heap behind one libuv timer. A libuv timer is five times the
 * size, and can only be freed from a callback. */
#include "net/loop.h"

static void place(pg_loop *loop, pg_timer *timer, size_t position)
{
    loop->heap[position] = timer;
    timer->position = position;
}

/* Puts `timer` where it belongs, starting from the vacant `position`. */
static void sift(pg_loop *loop, pg_timer *timer, size_t position)
{
    pg_timer **heap = loop->heap;

    for (; position > 1 && heap[position / 2]->sorted_by > timer->sorted_by; position /= 2)
        place(loop, heap[position / 2], position);
    for (size_t child; (child = position * 2) <= loop->heap_len; position = child) {
        if (child < loop->heap_len && heap[child + 1]->sorted_by < heap[child]->sorted_by)
            child++;
        if (heap[child]->sorted_by >= timer->sorted_by)
            break;
        place(loop, heap[child], position);
    }
    place(loop, timer, position);
}

static void on_alarm(uv_timer_t *alarm);

static void set_alarm(pg_loop *loop, uint64_t due)
{
    if (due >= loop->alarm_due)
        return;
    uint64_t now = pg_loop_now();
    loop->alarm_due = due;
    /* Never 0, which libuv would run again before polling any socket. */
    uv_timer_start(&loop->alarm, on_alarm, due > now ? due - now : 1, 0);
}

static void on_alarm(uv_timer_t *alarm)
{
    pg_loop *loop = PG_OWNER(alarm, pg_loop, alarm);
    uint64_t now = pg_loop_now();

    /* What the last poll found comes first, or a long turn would time out work that it has not
     * begun. */
    pg_defer_flush();
    loop->alarm_due = UINT64_MAX;
    while (loop->heap_len && loop->heap[1]->sorted_by <= now) {
        pg_timer *timer = loop->heap[1];
        if (timer->due > timer->sorted_by) {
            timer->sorted_by = timer->due;
            sift(loop, timer, 1);
        } else {
            pg_timer_stop(timer);
            timer->fire(timer);
        }
    }
    if (loop->heap_len)
        set_alarm(loop, loop->heap[1]->sorted_by);
}

void pg_timer_start(pg_timer *timer, uint64_t delay_ms, void (*fire)(pg_timer *))
{
    pg_loop *loop = pg_this_loop;

    timer->fire = fire;
    timer->due = pg_loop_now() + PG_MAX(delay_ms, 1);
    if (timer->position && timer->sorted_by <= timer->due)
        return;
    if (!timer->position) {
        timer->position = ++loop->heap_len;
        if (loop->heap_len >= loop->heap_cap) {
            loop->heap_cap = loop->heap_cap * 2 + 64;
            loop->heap = pg_realloc(loop->heap, loop->heap_cap * sizeof(pg_timer *));
        }
    }
    timer->sorted_by = timer->due;
    sift(loop, timer, timer->position);
    set_alarm(loop, timer->due);
}

void pg_timer_stop(pg_timer *timer)
{
    if (!timer->position)
        return;
    pg_loop *loop = pg_this_loop;
    pg_timer *last = loop->heap[loop->heap_len--];

    if (last != timer)
        sift(loop, last, timer->position);
    timer->position = 0;
}
