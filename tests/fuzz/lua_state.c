#include "lua_state.h"

#include "script/vm.h"

_Thread_local pg_vm *pg_this_vm;

void call_in_lua(lua_CFunction function, void *context)
{
    static pg_vm vm;

    if (!vm.L)
        vm.L = luaL_newstate();
    pg_this_vm = &vm;
    if (lua_cpcall(vm.L, function, context) != 0)
        fuzz_fail(__FILE__, __LINE__, "nothing is raised", pg_str_of(lua_tostring(vm.L, -1)),
                  PG_STR_NONE);
    pg_buf_free(&vm.scratch);
}
