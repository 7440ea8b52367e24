/* perigee.core.files: reads a script directory, or one file, on libuv's thread pool, while a task
 * waits. */
#include "script/arguments.h"
#include "script/task.h"
#include "store/file.h"
#include "store/tree.h"

/* Freed by the later of two events: the pool returning it, and the task's wait ending. */
typedef struct {
    uv_work_t work;
    pg_task *waiter; /* NULL once cancelled */
    bool returned;

    char *path;
    size_t max_file_size; /* 0 for a directory */
    pg_buf file;
    const char *file_problem;
    bool with_contents;
    bool succeeded;
    pg_tree tree;
} read_job;

static void free_job(read_job *job)
{
    pg_tree_free(&job->tree);
    pg_buf_free(&job->file);
    free(job->path);
    free(job);
}

static void run_in_pool(uv_work_t *work)
{
    read_job *job = PG_OWNER(work, read_job, work);

    if (job->max_file_size)
        job->file_problem = pg_file_read(job->path, job->max_file_size, &job->file);
    else
        job->succeeded = (job->with_contents ? pg_tree_read : pg_tree_scan)(&job->tree, job->path);
}

static void on_returned(uv_work_t *work, int status PG_UNUSED)
{
    read_job *job = PG_OWNER(work, read_job, work);

    job->returned = true;
    if (job->waiter)
        pg_task_wake(job->waiter);
    else
        free_job(job);
}

static void cancel_job(void *operation)
{
    read_job *job = operation;

    job->waiter = NULL;
    if (job->returned)
        free_job(job);
    else
        uv_cancel((uv_req_t *)&job->work);
}

static int push_result(lua_State *L, const read_job *job)
{
    const pg_tree *tree = &job->tree;

    if (job->file_problem)
        return pg_lua_fail(L, "%s", job->file_problem);
    if (job->max_file_size) {
        pg_lua_push_str(L, pg_buf_str(&job->file));
        return 1;
    }
    if (!job->succeeded)
        return pg_lua_fail(L, "%s", tree->problem);
    if (job->with_contents) {
        lua_createtable(L, 0, (int)tree->count);
        for (size_t i = 0; i < tree->count; i++) {
            const pg_tree_file *file = &tree->files[i];
            pg_lua_set_str(L, file->path, (pg_str){file->contents, file->stamp.size});
        }
    }
    lua_pushstring(L, tree->fingerprint);
    return job->with_contents ? 2 : 1;
}

/* Runs between tasks, where the memory cap does not bind, so nothing here raises. */
static int finish_job(lua_State *L, void *job)
{
    int count = push_result(L, job);

    free_job(job);
    return count;
}

static int wait_for_job(lua_State *L, bool with_contents, size_t max_file_size)
{
    static const pg_wait_kind working = {finish_job, cancel_job};
    const char *path = pg_arg_path(L, 1, max_file_size ? "path" : "dir");
    pg_task *task = pg_task_check_can_wait(L);
    read_job *job = PG_NEW(read_job);

    job->waiter = task;
    job->path = pg_str_dup(pg_str_of(path));
    job->max_file_size = max_file_size;
    job->with_contents = with_contents;
    uv_queue_work(&pg_this_loop->uv, &job->work, run_in_pool, on_returned);
    return pg_task_wait(task, &working, job, 0);
}

static int l_read_tree(lua_State *L)
{
    return wait_for_job(L, true, 0);
}

static int l_fingerprint(lua_State *L)
{
    return wait_for_job(L, false, 0);
}

static int l_read(lua_State *L)
{
    return wait_for_job(L, true, pg_arg_integer(L, 2, "max_size", 1));
}

int pg_open_files(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"read_tree", l_read_tree},
        {"fingerprint", l_fingerprint},
        {"read", l_read},
        {NULL, NULL},
    };

    return pg_lua_module(L, functions);
}
