#pragma once

#include "script/bind.h"
#include "store/disk.h"

/* Pushes a perigee.core.DiskFile, which owns whatever the caller then puts in the slot. */
pg_disk_file **pg_lua_new_disk_file(lua_State *L);
