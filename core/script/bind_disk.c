/* perigee.core.disk: stored files and their directories, off the loops. */
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "script/arguments.h"
#include "script/errand.h"
#include "script/lua_disk.h"
#include "store/directory.h"

#define CLASS "perigee.DiskFile"

typedef struct call {
    pg_errand errand;
    int (*work)(struct call *); /* returns 0 or an errno */
    pg_disk_file *file;
    char *path;
    uint64_t offset;
    size_t size;
    bool is_private;
    pg_buf input, output;
    int error;
    const char *problem; /* in place of the errno's text */
} call;

static void run(pg_errand *errand)
{
    call *self = PG_OWNER(errand, call, errand);

    self->error = self->input.failed ? ENOMEM : self->work(self);
}

static int push_result(lua_State *L, pg_errand *errand)
{
    const call *self = PG_OWNER(errand, call, errand);
    bool is_full = pg_disk_is_full(self->error);
    const char *problem = is_full ? "the disk is full" : self->problem;

    if (!self->error) {
        /* The collector takes one small step for a string of any size, and would fall behind. */
        lua_gc(L, LUA_GCSTEP, (int)(self->output.len / PG_KIB));
        pg_lua_push_str(L, pg_buf_str(&self->output));
        return 1;
    }
    pg_lua_fail(L, "%s", problem ? problem : strerror(self->error));
    lua_pushstring(L, is_full ? "full" : self->error == ENOENT ? "missing" : "error");
    return 3;
}

static void free_call(pg_errand *errand)
{
    call *self = PG_OWNER(errand, call, errand);

    pg_buf_free(&self->input);
    pg_buf_free(&self->output);
    free(self->path);
    free(self);
}

/* Copies `path`, which may be NULL, and `input`. */
static int await(lua_State *L, call wanted, const char *path, pg_str input)
{
    static const pg_errand_kind kind = {run, push_result, free_call};
    pg_task *task = pg_task_check_can_wait(L);
    call *self = PG_NEW(call);

    *self = wanted;
    self->path = path ? pg_str_dup(pg_str_of(path)) : NULL;
    pg_buf_add(&self->input, input);
    pg_lane *lane = self->file ? self->file->lane : pg_disk_writing_lane();
    return pg_errand_await(task, lane, &self->errand, &kind);
}

static int claim_directory(call *self)
{
    self->problem = pg_directory_claim(self->path, self->is_private);
    return self->problem ? EPERM : 0;
}

static int l_claim(lua_State *L)
{
    call wanted = {.work = claim_directory, .is_private = lua_toboolean(L, 2)};

    return await(L, wanted, pg_arg_path(L, 1, "path"), PG_STR_NONE);
}

static int list_directory(call *self)
{
    return pg_directory_list(self->path, &self->output);
}

static int l_list(lua_State *L)
{
    return await(L, (call){.work = list_directory}, pg_arg_path(L, 1, "path"), PG_STR_NONE);
}

/* Without opening it: closing any descriptor of a database would drop this process's lock. */
static int check_filled(call *self)
{
    struct stat status;

    return stat(self->path, &status) ? errno : status.st_size ? 0 : ENODATA;
}

static int l_is_filled(lua_State *L)
{
    return await(L, (call){.work = check_filled}, pg_arg_path(L, 1, "path"), PG_STR_NONE);
}

static int remove_file(call *self)
{
    return unlink(self->path) && errno != ENOENT ? errno : 0;
}

static int l_remove(lua_State *L)
{
    return await(L, (call){.work = remove_file}, pg_arg_path(L, 1, "path"), PG_STR_NONE);
}

pg_disk_file **pg_lua_new_disk_file(lua_State *L)
{
    return (pg_disk_file **)pg_lua_new_object(L, CLASS, sizeof(pg_disk_file *));
}

static int l_open(lua_State *L)
{
    const char *path = pg_arg_path(L, 1, "path");
    pg_disk_file **slot = pg_lua_new_disk_file(L);

    *slot = pg_disk_open(pg_str_of(path));
    return 1;
}

static int l_draft(lua_State *L)
{
    const char *directory = pg_arg_path(L, 1, "directory");
    pg_disk_file **slot = pg_lua_new_disk_file(L);

    *slot = pg_disk_draft(pg_str_of(directory));
    return 1;
}

static pg_disk_file *check_file(lua_State *L)
{
    pg_disk_file **slot = (pg_disk_file **)luaL_checkudata(L, 1, CLASS);

    if (!*slot)
        pg_lua_raise(L, "the file is closed");
    return *slot;
}

static int read_piece(call *self)
{
    return pg_disk_read(self->file, self->offset, self->size, &self->output);
}

static int l_read(lua_State *L)
{
    call wanted = {.work = read_piece,
                   .file = check_file(L),
                   .offset = pg_arg_integer(L, 2, "offset", 0),
                   .size = pg_arg_integer(L, 3, "size", 0)};

    return await(L, wanted, NULL, PG_STR_NONE);
}

static int append_piece(call *self)
{
    return pg_disk_append(self->file, pg_buf_str(&self->input));
}

static int l_append(lua_State *L)
{
    call wanted = {.work = append_piece, .file = check_file(L)};

    return await(L, wanted, NULL, pg_arg_str(L, 2, "bytes"));
}

static int keep_file(call *self)
{
    pg_buf_add(&self->output, pg_str_of(strrchr(self->file->path, '/') + 1));
    return self->output.failed ? ENOMEM : pg_disk_keep(self->file);
}

static int l_keep(lua_State *L)
{
    return await(L, (call){.work = keep_file, .file = check_file(L)}, NULL, PG_STR_NONE);
}

static int l_close(lua_State *L)
{
    pg_disk_file **slot = (pg_disk_file **)luaL_checkudata(L, 1, CLASS);

    pg_disk_close(*slot);
    *slot = NULL;
    return 0;
}

int pg_open_disk(lua_State *L)
{
    static const luaL_Reg methods[] = {{"read", l_read},   {"append", l_append}, {"keep", l_keep},
                                       {"close", l_close}, {"__gc", l_close},    {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"claim", l_claim}, {"list", l_list},   {"remove", l_remove}, {"is_filled", l_is_filled},
        {"open", l_open},   {"draft", l_draft}, {NULL, NULL}};

    pg_lua_class(L, CLASS, methods);
    return pg_lua_module(L, functions);
}
