#include "net/lane.h"

#include <pthread.h>
#include <signal.h>

struct pg_lane {
    pg_lane *earlier;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    pg_link jobs;
    size_t backlog;
    bool is_stopping;
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static pg_lane *latest;

static void deliver(pg_mail *mail)
{
    pg_lane_job *job = PG_OWNER(mail, pg_lane_job, mail);

    job->done(job);
}

/* NULL once the lane is to stop. */
static pg_lane_job *await_job(pg_lane *lane)
{
    pg_link *link;

    pthread_mutex_lock(&lane->lock);
    while (!(link = pg_list_shift(&lane->jobs)) && !lane->is_stopping)
        pthread_cond_wait(&lane->has_work, &lane->lock);
    pthread_mutex_unlock(&lane->lock);
    return link ? PG_OWNER(link, pg_lane_job, link) : NULL;
}

static void *work(void *argument)
{
    pg_lane *lane = argument;

    for (pg_lane_job *job; (job = await_job(lane));) {
        bool returns = job->done;
        job->run(job);
        pthread_mutex_lock(&lane->lock);
        lane->backlog--;
        pthread_mutex_unlock(&lane->lock);
        if (returns && !pg_mail_post(job->thread_index, &job->mail))
            job->done(job);
    }
    return NULL;
}

pg_lane *pg_lane_new(const char *name)
{
    pg_lane *lane = PG_NEW(pg_lane);
    sigset_t all, before;

    pthread_mutex_init(&lane->lock, NULL);
    pthread_cond_init(&lane->has_work, NULL);
    pg_list_init(&lane->jobs);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&lane->thread, NULL, work, lane))
        pg_fatal("cannot start the thread %s", name);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_setname_np(lane->thread, name);

    pthread_mutex_lock(&list_lock);
    lane->earlier = latest;
    latest = lane;
    pthread_mutex_unlock(&list_lock);
    return lane;
}

void pg_lane_add(pg_lane *lane, pg_lane_job *job)
{
    pg_mail_open();
    job->mail = (pg_mail){.deliver = deliver};
    job->thread_index = pg_this_loop->index;
    pg_lane_give(lane, job);
}

void pg_lane_give(pg_lane *lane, pg_lane_job *job)
{
    pthread_mutex_lock(&lane->lock);
    pg_list_append(&lane->jobs, &job->link);
    lane->backlog++;
    pthread_cond_signal(&lane->has_work);
    pthread_mutex_unlock(&lane->lock);
}

size_t pg_lane_backlog(pg_lane *lane)
{
    pthread_mutex_lock(&lane->lock);
    size_t backlog = lane->backlog;
    pthread_mutex_unlock(&lane->lock);
    return backlog;
}

void pg_lane_stop_all(void)
{
    for (pg_lane *lane; (lane = latest); free(lane)) {
        latest = lane->earlier;
        pthread_mutex_lock(&lane->lock);
        lane->is_stopping = true;
        pthread_cond_signal(&lane->has_work);
        pthread_mutex_unlock(&lane->lock);
        pthread_join(lane->thread, NULL);
        pthread_cond_destroy(&lane->has_work);
        pthread_mutex_destroy(&lane->lock);
    }
}
