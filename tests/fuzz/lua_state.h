/* A Lua state for the bindings, without the runtime. */
#pragma once

#include <lauxlib.h>

#include "fuzz.h"

/* Calls `function` with `context` as its argument, and fails if it raises. */
void call_in_lua(lua_CFunction function, void *context);
