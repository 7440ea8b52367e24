/* perigee.core.upload: forms whose file goes to disk as it arrives. */
#include "http/headers.h"
#include "http/server.h"
#include "script/arguments.h"
#include "script/job.h"
#include "script/lua_disk.h"
#include "store/upload.h"

typedef struct {
    pg_resource resource;
    char *directory, *path, *rooted_path;
    uint64_t max_size;
} upload_route;

static _Thread_local upload_route route;

static bool is_route(pg_str target)
{
    pg_str path = pg_str_split(&target, '?');

    path.len -= path.len && path.ptr[path.len - 1] == '/';
    return pg_str_eq(path, pg_str_of(route.path)) || pg_str_eq(path, pg_str_of(route.rooted_path));
}

static pg_spool *spool_upload(const pg_request *request, uint64_t length)
{
    if (strcmp(request->method, "POST") != 0 || !is_route(pg_buf_str(&request->target)))
        return NULL;
    return pg_upload_begin(pg_headers_get(&request->fields, PG_STR("content-type")), length,
                           pg_str_of(route.directory), route.max_size);
}

static void forget_route(pg_resource *resource)
{
    pg_list_remove(&resource->link);
    pg_server_spool(NULL);
    free(route.directory);
    free(route.path);
    free(route.rooted_path);
}

/* (path, rooted_path, directory, max_size) */
static int l_accept(lua_State *L)
{
    pg_str path = pg_lua_check_str(L, 1), rooted_path = pg_lua_check_str(L, 2);
    pg_str directory = pg_lua_check_str(L, 3);
    uint64_t max_size = pg_arg_integer(L, 4, "max_size", 1);

    if (route.path)
        pg_lua_raise(L, "this thread accepts uploads already");
    route = (upload_route){.directory = pg_str_dup(directory),
                           .path = pg_str_dup(path),
                           .rooted_path = pg_str_dup(rooted_path),
                           .max_size = max_size};
    pg_loop_own(&route.resource, forget_route);
    pg_server_spool(spool_upload);
    return 0;
}

static int l_take(lua_State *L)
{
    pg_spool *spool = pg_job_check(L)->exchange.request.spool;

    if (!spool)
        return pg_lua_fail(L, "the body must be multipart/form-data, with a boundary");
    pg_upload *upload = PG_OWNER(spool, pg_upload, spool);
    if (!pg_multipart_finish(&upload->form))
        return pg_lua_fail(L, "%s", upload->form.error);

    lua_newtable(L);
    lua_newtable(L);
    for (size_t i = 0; i < upload->field_count; i++) {
        pg_lua_push_buf(L, &upload->fields[i].name);
        pg_lua_push_buf(L, &upload->fields[i].value);
        lua_rawset(L, -3);
    }
    lua_setfield(L, -2, "fields");
    if (!upload->has_file || !upload->file)
        return 1;
    pg_lua_set_str(L, "filename", pg_buf_str(&upload->filename));
    pg_lua_set_str(L, "rest", pg_buf_str(&upload->pending));
    pg_lua_set_number(L, "written", (double)(upload->size - upload->pending.len));
    pg_disk_file **slot = pg_lua_new_disk_file(L);
    *slot = upload->file;
    upload->file = NULL;
    lua_setfield(L, -2, "file");
    return 1;
}

int pg_open_upload(lua_State *L)
{
    static const luaL_Reg functions[] = {{"accept", l_accept}, {"take", l_take}, {NULL, NULL}};

    return pg_lua_module(L, functions);
}
